"""Finite automata over characters. They can be intersected, which rules cannot."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from promptkit.grammar.rules import Budget, Chars, Ranges, Rule, Symbol, merged, ranges_of, without

EVERYTHING: Ranges = ((0, 0xD7FF), (0xE000, 0x10FFFF))
AT_START = "\ud800"
"""Put before a word that is to be avoided only at the start of the text."""

Move = tuple[int, int, Any]
"""The first and last code point of a range, and the state that it leads to."""
Length = tuple[int, int | None]
"""The least and the most characters."""


class Unenforceable(Exception):
    """Why no grammar of a fair size can say this."""


class Machine(NamedTuple):
    """A finite automaton over characters. Its states are any hashable values, made only as they are reached."""

    start: Any
    moves: Callable[[Any], Sequence[Move]]
    accepts: Callable[[Any], bool]


def to_rule(
    machine: Machine, limit: int, budget: Budget, spell: Callable[[Ranges], Symbol] = Chars, length: Length = (0, None)
) -> Rule:
    """One rule for each state and length still to come, of which there may be `limit`. `spell` writes characters."""

    @cache
    def steps(state: Any) -> list[tuple[Symbol, Any]]:
        targets: dict[Any, list[tuple[int, int]]] = {}
        for low, high, target in (moves := machine.moves(state)):
            targets.setdefault(target, []).append((low, high))
        budget.spend(len(moves) + 2 * len(targets))
        return [(spell(merged(ranges)), target) for target, ranges in targets.items()]

    rules = {(machine.start, length): Rule("text")}
    pending = list(rules.items())
    while pending:
        (state, (least, most)), rule = pending.pop()
        left = (max(least - 1, 0), most and most - 1)
        for symbol, target in () if most == 0 else steps(state):
            if (following := rules.get((target, left))) is None:
                following = rules[target, left] = Rule("text")
                pending.append(((target, left), following))
            rule.alternatives.append((symbol, following))
        budget.spend(4 * len(rule.alternatives))
        if not least and machine.accepts(state):
            rule.alternatives.append(())
        if len(rules) > limit:
            raise Unenforceable("it needs too many rules")
    return rules[machine.start, length]


def both(one: Machine, other: Machine) -> Machine:
    """The texts that both machines accept. Each must give its moves in ascending order, with no overlap."""

    def moves(state: tuple[Any, Any]) -> list[Move]:
        ours, theirs = one.moves(state[0]), other.moves(state[1])
        found, i, j = [], 0, 0
        while i < len(ours) and j < len(theirs):
            low, high = max(ours[i][0], theirs[j][0]), min(ours[i][1], theirs[j][1])
            if low <= high:
                found.append((low, high, (ours[i][2], theirs[j][2])))
            if ours[i][1] == high:
                i += 1
            else:
                j += 1
        return found

    return Machine((one.start, other.start), moves, lambda state: one.accepts(state[0]) and other.accepts(state[1]))


def avoiding(words: Collection[str]) -> Machine:
    """Texts that hold none of `words`, even with white space put in, since the parser overlooks that.

    The state is the longest end of the text that starts a word: for `</a>`, "x</" is in state "</".
    """
    starts = {word[:length] for word in words for length in range(len(word))} | {""}
    letters = set("".join(words)) - {AT_START}
    spaces = set(" \t\r\n") - letters

    @cache
    def moves(state: str) -> list[Move]:
        targets: dict[str, str | None] = dict.fromkeys(spaces, state)
        for letter in letters:
            ends = [(state + letter)[at:] for at in range(len(state) + 1)]
            if any(end in words for end in ends):
                targets[letter] = None
            elif longest := next((end for end in ends if end in starts), ""):
                targets[letter] = longest
        return _moves(targets, "")

    return Machine(AT_START if AT_START in starts else "", moves, lambda state: True)


def other_than(words: Iterable[str]) -> Machine:
    """Any text but `words`. The state is the text so far, for as long as that starts one of them."""
    words = set(words)
    following: dict[str | bool, dict[str, str | None]] = {}
    for word in words:
        for at, letter in enumerate(word):
            following.setdefault(word[:at], {})[letter] = word[: at + 1]
    return Machine("", lambda state: _moves(following.get(state, {}), False), lambda state: state not in words)


def _moves(targets: dict[str, str | None], otherwise: Any) -> list[Move]:
    """A letter whose target is None cannot come."""
    named = [(ord(letter), ord(letter), target) for letter, target in targets.items() if target is not None]
    others = [(low, high, otherwise) for low, high in without(EVERYTHING, ranges_of(*targets))]
    return sorted([*named, *others], key=lambda move: move[0])
