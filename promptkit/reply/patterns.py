"""A reply format, compiled into patterns.

The parser reads text in which each control token of the format has been replaced by a stand-in: a lone
surrogate, which decoded text cannot hold. So only the token counts, and never the same letters.
"""

import re
from collections.abc import Collection, Iterable

import regex

from promptkit.reply.cursor import Choice, Expected
from promptkit.reply.syntax import ANY, KIND, NAMED_ID, JsonCall, ReplySyntax, TaggedArguments
from promptkit.request import probes
from promptkit.spelling import LONE_SURROGATE, Atoms

SPACE = r"\s{0,64}"
_WORD = r"[\w.:/-]"
_WILDCARDS = {
    NAMED_ID: rf"(?P<id>functions\.(?P<name>{_WORD}{{1,128}}):\d{{1,9}})",
    probes.NAME: f"(?P<name>{_WORD}{{1,128}})",
    probes.CALL_ID: f"(?P<id>{_WORD}{{0,128}})",
    probes.KEY: '(?P<key>[^\n<>"\ud800-\udfff]{1,128}?)',
    KIND: r"(?P<kind>\w{1,32})",
    ANY: f"{_WORD}{{1,128}}",
}
_PIECES = re.compile(rf"{'|'.join(map(re.escape, _WILDCARDS))}|(?<![^\W_])\d+(?![^\W_])|\s+|.", re.DOTALL)
_FIRST_STAND_IN, _STAND_INS = 0xD800, 0x800


class ReplyPatterns:
    def __init__(self, reply: ReplySyntax, atoms: Atoms, hidden: Collection[str] = ()) -> None:
        """`hidden` are the control tokens that decoding leaves out."""
        self.syntax = reply
        self._atoms = atoms
        self.stand_ins: dict[str, str] = {}
        self.reasoning_open = self._optional(reply.reasoning_open)
        self.reasoning_close = self._optional(reply.reasoning_close)
        noise = [*reply.content_opens, reply.content_close, reply.reasoning_close, reply.header]
        switches = {text: self.expect(text) for text in sorted(noise, key=len, reverse=True) if text.strip()}
        if self.reasoning_open:
            switches = {reply.reasoning_open: self.reasoning_open} | {
                t: e for t, e in switches.items() if t != reply.reasoning_open
            }
        # Plain letters count only at the start of a block, unless they have the look of a closing marker.
        anywhere = [
            e
            for text, e in switches.items()
            if self._starts_with_token(text) or (text == reply.content_close and atoms.markers(text))
        ]
        self.calls = CallPatterns(self, list(switches)) if reply.calls else None
        triggers, loose = (self.calls.triggers, self.calls.loose_triggers) if self.calls else ([], [])
        self.at_block_start = Choice([*switches.values(), *triggers])
        self.in_content = Choice([*anywhere, *loose])
        self.in_reasoning = Choice(
            [*filter(None, [self.reasoning_close]), *(loose if reply.call_ends_reasoning else ())]
        )
        self._spellings = {ord(stand_in): token for token, stand_in in self.stand_ins.items()}
        self._shown = {code: "" if token in hidden else token for code, token in self._spellings.items()}

    def mark(self, text: str) -> str:
        """Trusted text, with stand-ins for the control tokens of this format."""
        return "".join(self.stand_ins.get(atom, atom) for atom in self._atoms.split(text))

    def spell(self, text: str) -> str:
        return text if text.isascii() else text.translate(self._spellings)

    def show(self, text: str) -> str:
        """As `spell`, for content and reasoning."""
        return text if text.isascii() else text.translate(self._shown)

    def source(self, text: str) -> str:
        """A pattern for a text of the format. It is lenient about white space, and takes any number."""
        pieces: list[str] = []
        for atom in self._atoms.split(text.strip()):
            if self._atoms.is_token(atom):
                stand_in = chr(_FIRST_STAND_IN + len(self.stand_ins) % _STAND_INS)
                pieces += [" ", self.stand_ins.setdefault(atom, stand_in), " "]
            else:
                pieces += _PIECES.findall(atom)
        marked = re.sub(r"\s+", " ", "".join(pieces)).strip()
        return "".join(map(_piece_source, _PIECES.findall(marked)))

    def expect(self, text: str, followed_by: str = "", skip_space: bool = True) -> Expected:
        """`followed_by` is a pattern that must come next, and is not taken."""
        source = self.source(text)
        if text.strip().endswith((*_WILDCARDS, *"0123456789")):
            source += f"(?!{_WORD})(?=(?s:.))"  # or half a word would match
        first = "" if text.strip().startswith(tuple(_WILDCARDS)) else self.mark(text.strip())[:1]
        ahead = f"(?={SPACE}(?:{followed_by}))" if followed_by else ""
        return Expected(regex.compile(f"{SPACE if source and skip_space else ''}{source}{ahead}"), first)

    def choice(self, texts: Iterable[str]) -> Choice:
        return Choice([self.expect(text) for text in dict.fromkeys(texts)])

    def through_first_marker(self, text: str) -> str:
        markers = [marker for marker in self._atoms.markers(text) if not probes.WORD.search(marker)]
        return text[: text.index(markers[0]) + len(markers[0])] if markers else ""

    def last_marker(self, text: str) -> str:
        return next(reversed(self._atoms.markers(text)), "")

    def _optional(self, text: str) -> Expected | None:
        return self.expect(text) if text.strip() else None

    def _starts_with_token(self, text: str) -> bool:
        return LONE_SURROGATE.match(self.mark(text.strip())) is not None


def _piece_source(piece: str) -> str:
    if piece.isspace():
        return SPACE
    return r"\d{1,9}" if piece.isdigit() else _WILDCARDS.get(piece) or regex.escape(piece)


class CallPatterns:
    def __init__(self, patterns: ReplyPatterns, other_switches: list[str]) -> None:
        calls = patterns.syntax.calls
        assert calls is not None
        self.body = body = calls.body
        self.python_literals = calls.python_literals
        opens_body = "" if isinstance(body, TaggedArguments) else r"\{"
        self.heads = Choice([patterns.expect(head, opens_body) for head in calls.heads])
        self.tail = patterns.choice([calls.tail])
        self.next_head = Choice([] if calls.next_head is None else [patterns.expect(calls.next_head, opens_body)])
        self.closer = patterns.choice([calls.closer]) if calls.closer.strip() else None

        self.triggers: list[Expected] = []
        """What shows that a call has begun."""
        self.loose_triggers: list[Expected] = []
        """Those that count in the middle of content too."""
        self.unmarked_triggers: list[Expected] = []
        """Those that honest content could start with."""
        has_blocks = any(map(patterns.through_first_marker, patterns.syntax.content_opens))
        for head in calls.heads:
            self._add_trigger(patterns, head, opens_body, other_switches, has_blocks)

        ending = calls.tail + calls.closer
        if isinstance(body, TaggedArguments):
            ending = body.ends[0] + calls.closer
            self.ends = [patterns.expect(end) for end in body.ends]
            keys = [patterns.expect(key) for key in body.keys]
            self.key_or_end = Choice([*self.ends, *keys] if all(map(str.strip, body.ends)) else [*keys, *self.ends])
            follows = "|".join(
                regex.sub(r"\(\?P<\w+>", "(?:", each.pattern.pattern) for each in self.key_or_end.options
            )
            self.value_end = patterns.expect(body.value_end, follows)
            opener, closer = body.wrapper or ("", "")
            self.wrapper = patterns.choice(filter(None, [opener]))
            self.wrapper_end = patterns.expect(closer + body.value_end, follows, skip_space=False)
            self.string_end = patterns.expect((body.quote or "") + body.value_end, follows, skip_space=False)
            self.quote = patterns.mark(body.quote or "")
        last = patterns.last_marker(ending)
        self.last_markers = [patterns.expect(last)] if last and not probes.WORD.search(last) else []
        """Where a malformed call is taken to end."""
        self.breaks = [each for each in (*self.last_markers, *self.loose_triggers) if LONE_SURROGATE.match(each.first)]
        """Tokens that cannot be part of a value."""

    def _add_trigger(
        self, patterns: ReplyPatterns, head: str, opens_body: str, other_switches: list[str], has_blocks: bool
    ) -> None:
        lead = probes.WORD.split(head)[0].strip()
        marker = patterns.through_first_marker(lead)
        if marker and any(other.strip().startswith(marker) for other in other_switches):
            marker = "" if any(other.strip().startswith(lead) for other in other_switches) else lead
        if isinstance(self.body, JsonCall):
            keys = (self.body.name_key, self.body.arguments_key, self.body.id_key or "id", "type")
            opens_body += rf'{SPACE}"(?:{"|".join(map(regex.escape, keys))})"'
        trigger = patterns.expect(marker) if marker else patterns.expect(head, opens_body)
        self.triggers.append(trigger)
        if marker or (len(lead) > 2 and not has_blocks):
            self.loose_triggers.append(trigger)
        elif not patterns.through_first_marker(head):
            self.unmarked_triggers.append(trigger)
