"""Grammars as data: a graph of rules, and what is left of one after a given start."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from promptkit.errors import MessageError
from promptkit.stopping import CHECKPOINT

Ranges = tuple[tuple[int, int], ...]
"""Code points, as ascending ranges with both ends included."""

Result = TypeVar("Result")

_MAX_STEPS = 500_000


@dataclass(frozen=True, slots=True)
class Chars:
    """Any one character of these."""

    ranges: Ranges


@dataclass(frozen=True, slots=True)
class TokenSymbol:
    """This id, and never the letters that spell it."""

    id: int


@dataclass(frozen=True, slots=True)
class Repeat:
    """`symbol`, from `least` to `most` times. It must not match the empty text, on which engines loop."""

    symbol: "Symbol"
    least: int = 0
    most: int | None = None


@dataclass(eq=False, repr=False, slots=True)
class Rule:
    """Any one of its alternatives. With none it matches nothing, and whatever needs it is left out."""

    name: str
    alternatives: list["Symbols"] = field(default_factory=list)
    is_live: bool | None = None
    """Whether it matches any text, once `gbnf.is_live` has been asked. It must not change after that."""


Symbol = str | Chars | TokenSymbol | Repeat | Rule
Symbols = tuple[Symbol, ...]


class Budget:
    """Bounds the work for one grammar, and with it the grammar's size."""

    def __init__(self) -> None:
        self._left = _MAX_STEPS
        self.place = "tools"
        """What is being compiled, and takes the blame."""
        self._made: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., Result], *arguments: Hashable) -> Result:
        """`make(*arguments, budget)`. Tools repeat a few constraints, which then share their rules and their cost."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(*arguments, self)
        made: Result = self._made[make, arguments]
        return made

    def spend(self, steps: int) -> None:
        CHECKPOINT.get()()
        self._left -= steps
        if self._left < 0:
            problem = "makes the grammar too large."
            raise MessageError.at(
                self.place, problem, "Offer fewer tools, or simpler schemas.", code="grammar_too_large"
            )


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(high, result[-1][1]))
        else:
            result.append((low, high))
    return tuple(result)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    result = []
    for low, high in ranges:
        for first, last in removed:
            if first <= high and last >= low:
                if first > low:
                    result.append((low, first - 1))
                low = last + 1
        if low <= high:
            result.append((low, high))
    return tuple(result)


def holds(ranges: Ranges, char: str) -> bool:
    code = ord(char)
    return any(low <= code <= high for low, high in ranges)


def ranges_of(*spans: str) -> Ranges:
    """The ranges of spans, each one character or a first and a last: `ranges_of("az", "_")`."""
    return merged((ord(span[0]), ord(span[-1])) for span in spans)


def chars(*spans: str) -> Chars:
    return Chars(ranges_of(*spans))


def optional(*symbols: Symbol) -> Rule:
    return Rule("maybe", [symbols, ()])


def one_of(texts: Iterable[str]) -> Rule:
    """A rule for any of `texts`. It is a trie, since an engine tries each open alternative on every token."""
    groups: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        groups.setdefault(text[:1], []).append(text)
    rule = Rule("one-of")
    for group in groups.values():
        first, last = min(group), max(group)
        shared = next((at for at, char in enumerate(first) if char != last[at]), len(first))
        rule.alternatives.append((first,) if len(group) == 1 else (first[:shared], one_of(t[shared:] for t in group)))
    return rule


def after(rule: Rule, start: Iterable[str | TokenSymbol], budget: Budget) -> Rule:
    """What may follow `start`, which is single characters and tokens. After `a`, `"ab" x | "c"` leaves `"b" x`."""
    rests: tuple[Symbols, ...] = ((rule,),)
    # Free text keeps coming back to the same few states, so a long start costs one look-up a character.
    step = cache(lambda rests, unit: tuple(dict.fromkeys(_taking(unit, _unfolded(rests, budget)))))
    for unit in start:
        if not (rests := step(rests, unit)):
            break
    return Rule("rest", list(rests))


def matches(rule: Rule, text: str, budget: Budget) -> bool:
    return () in _unfolded(after(rule, text, budget).alternatives, budget)


def _taking(unit: str | TokenSymbol, sequences: Iterable[Symbols]) -> Iterator[Symbols]:
    for first, *rest in filter(None, sequences):
        if first == unit or (isinstance(first, Chars) and isinstance(unit, str) and holds(first.ranges, unit)):
            yield tuple(rest)
        elif isinstance(first, str) and first[0] == unit:
            yield (first[1:], *rest)


def _unfolded(sequences: Iterable[Symbols], budget: Budget) -> Iterator[Symbols]:
    """The same texts, as sequences that are empty or start with a character or a token."""
    pending, seen = list(sequences), set()
    while pending:
        if (sequence := pending.pop()) in seen:
            continue
        seen.add(sequence)
        budget.spend(1 + len(sequence) // 8)
        match sequence[:1]:
            case (Rule(alternatives=alternatives),):
                pending += [alternative + sequence[1:] for alternative in alternatives]
            case (Repeat(symbol, least, most),):
                if most != 0:
                    pending.append((symbol, Repeat(symbol, max(least - 1, 0), most and most - 1), *sequence[1:]))
                if least == 0:
                    pending.append(sequence[1:])
            case ("",):
                pending.append(sequence[1:])
            case _:
                yield sequence
