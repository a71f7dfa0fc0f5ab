"""Compiling forms into patterns.

The parser reads text in which each control token of the syntax has been replaced by a stand-in: a lone
surrogate, which decoded text cannot hold. So only the token counts, and never the same letters.
"""

import re
from collections.abc import Collection, Sequence

import regex

from promptkit.reply.cursor import END, Expected
from promptkit.reply.literals import SPACE
from promptkit.reply.syntax import CallId, Count, Key, Kind, Name, Node, Pattern, ReplyForm, Text, TokenNode
from promptkit.spelling import Atoms

NAME = r"(?P<name>[\w.:/-]{1,128})"
TAG_KEY = '(?P<key>(?!/)[^\n<>"\ud800-\udfff]{1,128}?)'
VARIANT_MARKER = re.compile(r"(<\|\w+\|>)")

_WORD = r"[\w.:/-]"
_WHOLE_WORD = f"(?!{_WORD})(?=(?s:.))"
_REST = "[^\n\ud800-\udfff]{0,100}?"
_FIRST_STAND_IN, _STAND_INS = 0xD800, 0x400


def _replaced(text: str, table: dict[str, str]) -> str:
    """`text` with each stand-in replaced from `table`. `str.translate` or a pattern would take many times as long."""
    if not text.isprintable():  # no stand-in is
        for stand_in, spelling in table.items():
            text = text.replace(stand_in, spelling)
    return text


class FormCompiler:
    """Compiles forms into regular expressions, and gives each of their control tokens a stand-in."""

    def __init__(self, atoms: Atoms, hidden: Collection[str]) -> None:
        """`hidden` are the control tokens that decoding leaves out."""
        self.atoms = atoms
        self.stand_ins: dict[str, str] = {}
        self._hidden = hidden
        self._spellings = {END: ""}
        self._shown = {END: ""}

    def mark(self, text: str) -> str:
        """Trusted text, with stand-ins for the control tokens of this syntax."""
        return "".join(self.stand_ins.get(atom, atom) for atom in self.atoms.split(text))

    def spell(self, text: str) -> str:
        return text if text.isascii() else _replaced(text, self._spellings)

    def show(self, text: str) -> str:
        """`text` with its stand-ins spelled out, but for the tokens that decoding hides."""
        return text if text.isascii() else _replaced(text, self._shown)

    def stand_in(self, atom: str) -> str:
        """What the parser sees for a token, or for a marker that the vocabulary has no token for."""
        if self.atoms.is_token(atom) and atom not in self.stand_ins:
            stand_in = chr(_FIRST_STAND_IN + len(self.stand_ins) % _STAND_INS)
            self.stand_ins[atom], self._spellings[stand_in] = stand_in, atom
            self._shown[stand_in] = "" if atom in self._hidden else atom
        return self.stand_ins.get(atom, atom)

    def source(self, form: Sequence[Node], key: str = TAG_KEY) -> str:
        """A regular expression for a form, less the white space at its ends. It is lenient about the rest."""
        source = "".join(self._node_source(node, key) for node in form)
        return re.sub(f"(?:{re.escape(SPACE)})+", lambda _: SPACE, source).removeprefix(SPACE).removesuffix(SPACE)

    def expect(
        self, form: Sequence[Node], followed_by: str = "", key: str = TAG_KEY, skip_space: bool = True
    ) -> Expected:
        """The pattern for a form. `followed_by` is a pattern that must come next, and is not taken."""
        source = self.source(form, key)
        nodes = [node for node in form if not (isinstance(node, Text) and node.text.isspace())]
        if nodes and self._ends_in_a_word(nodes):
            source += _WHOLE_WORD
        if followed_by:
            source += f"(?={SPACE}(?:{regex.sub(r'[(][?]P<[a-z]+>', '(?:', followed_by)}))"
        pattern = regex.compile(SPACE + source if nodes and skip_space else source)
        first = self._first(nodes[0]) if nodes else ""
        return Expected(pattern, first, ReplyForm(nodes[:1]).text.split()[0][:3] if first.isalpha() else "")

    def endings(self, form: ReplyForm, after_call: str, may_be_absent: bool = False) -> list[Expected]:
        """What ends a call: `form`, or `form` less its last marker if `after_call` shows that the call is over."""
        pieces = form.pieces()
        markers = [at for at, piece in enumerate(pieces) if piece.is_marker]
        if not markers:
            return [self.expect(form, "" if may_be_absent else after_call)]
        shorter = ReplyForm.join(pieces[: markers[-1]])
        is_enough = may_be_absent or shorter.text.rstrip().endswith((">", "}", ")"))
        return [self.expect(form), *([self.expect(shorter, after_call)] if is_enough else [])]

    def _node_source(self, node: Node, key: str) -> str:
        match node:
            case TokenNode(text):
                return SPACE + self.stand_in(text) + SPACE
            case Text(text):
                return SPACE.join(map(regex.escape, re.split(r"\s+", text)))
            case CallId(parts):
                return f"(?P<id>{self.source(parts) if parts else _WORD + '{0,128}'})"
            case Pattern(source):
                source = VARIANT_MARKER.sub(lambda marker: f"(?:{regex.escape(self.stand_in(marker[0]))})", source)
                return source.replace("{name}", NAME + _WHOLE_WORD).replace("{rest}", _REST)
        return {Name: NAME, Count: r"\d{1,9}", Key: key, Kind: r"(?P<kind>[\w\[\]|,]{1,64})"}[type(node)]

    def _first(self, node: Node) -> str:
        if isinstance(node, Pattern):
            marker = VARIANT_MARKER.match(node.source)
            return self.stand_in(marker[0])[0] if marker else ""
        return self.stand_in(node.text).lstrip()[0] if isinstance(node, TokenNode | Text) else ""

    @staticmethod
    def _ends_in_a_word(nodes: list[Node]) -> bool:
        """Whether the last node is a word, which must not match the first half of a longer one."""
        last = nodes[-1]
        if isinstance(last, Text):
            return len(nodes) == 1 and last.text.rstrip()[-1].isalnum()
        return isinstance(last, Name | CallId | Count)
