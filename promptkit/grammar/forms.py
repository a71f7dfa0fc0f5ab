"""The forms of a reply syntax, as symbols."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from itertools import takewhile

from promptkit.grammar.notations import GAP
from promptkit.grammar.rules import Repeat, Rule, Symbol, Symbols, TokenSymbol, chars, optional
from promptkit.reply.syntax import CallId, Count, Key, Node, ReplyForm, Text, TokenNode
from promptkit.spelling import MARKER, Atoms

_CALL_ID = Rule("call-id", [(Repeat(chars("az", "AZ", "09", "_", "-"), 1, 48),)])
_COUNT = Rule("count", [(Repeat(chars("09"), 1, 4),)])
_SPACE = optional(" ")
_NOTHING = Rule("nothing")
_BLANKS = re.compile(r"(\s+)")

Slots = Mapping[type, Symbol]
"""What stands for each kind of slot, such as `Name`."""


@dataclass(frozen=True)
class FormWriter:
    """Writes forms in the tokens of one vocabulary."""

    atoms: Atoms
    ids: Mapping[str, int]
    """The control tokens, by spelling."""
    end_ids: frozenset[int]
    terminators: frozenset[str]
    """What the template ends its turns with, be it a token or text."""
    after_call: str
    """What the template writes after the arguments of a lone call."""
    has_space_prefix: bool
    """The vocabulary may put a space before the text that follows a token."""

    def symbols(self, form: Iterable[Node], slots: Slots | None = None, exact: bool = False) -> Symbols:
        """The symbols for a form. Unless they are to be `exact`, any gap may stand for the template's line break."""
        return tuple(self._symbols(form, slots or {}, exact))

    def _symbols(self, form: Iterable[Node], slots: Slots, exact: bool) -> Iterator[Symbol]:
        for node in form:
            match node:
                case Text(text):
                    yield from (text,) if exact else map(_loosened, filter(None, _BLANKS.split(text)))
                case TokenNode(text):
                    yield _NOTHING if self._is_end(node) else TokenSymbol(self.ids[text])
                    if self.has_space_prefix and not exact:
                        yield _SPACE
                case CallId(parts):
                    yield from self._symbols(parts, slots, True) if parts else (_CALL_ID,)
                case Count():
                    yield _COUNT
                case _:
                    yield slots.get(type(node), _NOTHING)

    def with_key(self, form: ReplyForm, key: str) -> ReplyForm:
        """`form` with `key` in its slot. The template itself writes this key, so its tag may be a token."""
        nodes: list[Node] = []
        for node in ReplyForm(Text(key) if node == Key() else node for node in form):
            atoms = self.atoms.split(node.text) if isinstance(node, Text) else []
            nodes += [TokenNode(atom) if atom in self.ids else Text(atom) for atom in atoms] or [node]
        return ReplyForm(nodes)

    def before_the_end(self, form: ReplyForm) -> ReplyForm:
        """`form` up to its first end token, where an engine stops whatever the template goes on to write."""
        return ReplyForm(takewhile(lambda node: not self._is_end(node), form))

    def _is_end(self, node: Node) -> bool:
        return isinstance(node, TokenNode) and self.ids[node.text] in self.end_ids

    def ending(self) -> Symbols:
        """The end of a reply. It names our end tokens, since an engine may not know them all."""
        ends: list[Symbols] = [(TokenSymbol(token),) for token in sorted(self.end_ids)]
        return (GAP, Rule("end", [(), *ends, *((text, GAP) for text in sorted(self.terminators - self.ids.keys()))]))


def _loosened(text: str) -> Symbol:
    if not (text.isspace() and "\n" in text):
        return text
    return GAP if re.fullmatch(r"\n{1,3}[ \t]{0,32}", text) else Rule("gap", [(text,), (GAP,)])


def tokens_in(part: object) -> Iterator[str]:
    """The control tokens anywhere in a syntax, or in a part of one."""
    if isinstance(part, TokenNode):
        yield part.text
    for inner in vars(part).values() if is_dataclass(part) else part if isinstance(part, tuple) else ():
        yield from tokens_in(inner)


def lead_of(form: ReplyForm) -> str:
    """What `form` spells before its first slot."""
    return ReplyForm(takewhile(lambda node: isinstance(node, Text | TokenNode), form)).text


def signal_of(form: ReplyForm) -> str:
    """The text by which the parser spots `form`: its start up to the first marker, with no white space."""
    first = next((node for node in form if not (isinstance(node, Text) and node.text.isspace())), None)
    lead = first.text if isinstance(first, TokenNode) else lead_of(form)
    marker = None if isinstance(first, TokenNode) else MARKER.search(lead)
    return "".join(lead[: marker.end() if marker else None].split())


def signals_in(head: ReplyForm) -> Iterator[str]:
    """The signals of `head` and of each tag at its start, since a call is found even without its first markers."""
    yield signal_of(head)
    yield from ("".join(tag.split()) for tag in re.findall(r"<[^<>]+>?", lead_of(head)))
