"""The notations in which values are written, apart from what any schema says of them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from promptkit.grammar.rules import Repeat, Rule, Symbol, Symbols, chars
from promptkit.grammar.strings import Quoting

GAP = Rule("gap", [(), (" ",), (Repeat("\n", 1, 3), Repeat(chars(" ", "\t"), 0, 32))])
"""White space, and only so much: a model that is denied its first choice likes to stall."""

JSON_WORDS = ("true", "false", "null")
PYTHON_WORDS = ("True", "False", "None")

ValueOf = Callable[[str | None], Rule]
"""The values that may stand in one place: those of one JSON type, or all."""


@dataclass(eq=False)
class Notation:
    """The ways to write each type of value in one place."""

    strings: tuple[Quoting, ...]
    words: tuple[tuple[str, str, str], ...]
    containers: list["Framing"] = field(default_factory=list)
    """The ways to write a list or an object."""
    is_untyped: bool = False
    """Nothing marks a string, so one must not look like a value of another type that the schema allows."""


@dataclass(eq=False)
class Framing:
    """One way to write lists and objects: what surrounds them, and each of their entries. This one is JSON's."""

    values: Notation
    keys: tuple[Quoting, ...]
    repeats_keys: bool = False
    """Whether a value's closing tag has its key again."""

    def around(self, kind: str, entries: Rule | None) -> Symbols:
        """A whole "object" or "array". None stands for no entries."""
        opener, closer = "{}" if kind == "object" else "[]"
        return (opener, GAP, entries, GAP, closer) if entries else (opener, GAP, closer)

    def entry(self, is_first: bool, key: Symbol | None, value: ValueOf) -> Symbols:
        """An object's member, or with no key an array's item."""
        comma: Symbols = () if is_first else (",", GAP)
        return (*comma, value(None)) if key is None else (*comma, key, ":", GAP, value(None))


def _bracketed(strings: tuple[Quoting, ...], words: tuple[str, str, str]) -> Framing:
    brackets = Framing(Notation(strings, (words,)), strings)
    brackets.values.containers.append(brackets)
    return brackets


def json_notation(tokens: frozenset[str], ends: frozenset[str] = frozenset()) -> Framing:
    return _bracketed((Quoting(('"',), ('"',), "json", ends, tokens),), JSON_WORDS)


def python_notation(tokens: frozenset[str], ends: frozenset[str] = frozenset()) -> Framing:
    return _bracketed(tuple(Quoting((quote,), (quote,), "python", ends, tokens) for quote in "'\""), PYTHON_WORDS)
