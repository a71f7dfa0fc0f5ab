"""A schema's `pattern` or `format`, as an automaton."""

import re
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from promptkit.grammar.machines import EVERYTHING, Machine, Move, Unenforceable
from promptkit.grammar.rules import Budget, Ranges, merged, ranges_of, without

_DAY = r"(0[1-9]|1\d|2[0-8])"
_LEAP_YEAR = r"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
_DATE = rf"([1-9]\d{{3}}-((0[1-9]|1[0-2])-{_DAY}|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|{_LEAP_YEAR}-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-fA-F]"
_LABEL = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
_URI_CHAR = rf"([\w.~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})"


def _groups(least: int, most: int) -> str:
    groups = f"{_HEX}{{1,4}}(:{_HEX}{{1,4}}){{{max(least - 1, 0)},{most - 1}}}"
    return "" if most == 0 else groups if least else f"({groups})?"


FORMATS = {
    name: f"^({pattern})$"
    for name, pattern in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}T{_TIME}",
        "duration": rf"P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS}|\d+W)",
        "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
        "email": rf"[\w%+'-]+(\.[\w%+'-]+)*@{_LABEL}(\.{_LABEL})+",
        "hostname": rf"{_LABEL}(\.{_LABEL})*",
        "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
        "ipv6": "|".join([_groups(8, 8), *(f"{_groups(left, left)}::{_groups(0, 7 - left)}" for left in range(8))]),
        "uri": f"[a-zA-Z][a-zA-Z0-9+.-]*:{_URI_CHAR}+(#{_URI_CHAR}*)?",
    }.items()
}
"""Any other format is only a remark, as JSON Schema has it."""

# As in JavaScript, whose expressions schemas use.
_CLASSES = {
    "DIGIT": ranges_of("09"),
    "WORD": ranges_of("09", "AZ", "az", "_"),
    "SPACE": ranges_of("\t\r", "\u2000\u200a", *" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
}
_LINE_ENDS = ranges_of(*"\n\r\u2028\u2029")
_ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "$", "AT_END_STRING": "$"}
_GROUP_NAME = re.compile(r"(?<!\\)\(\?<\w+>")
_MAX_LENGTH, _MAX_NODES = 4000, 20_000
_START, _FOUND = 0, 1


def matching(pattern: str, budget: Budget) -> Machine:
    """Texts in which `pattern` is found. Raises `re.error` if it is no regular expression."""
    if len(pattern) > _MAX_LENGTH:
        raise Unenforceable(f"it is longer than {_MAX_LENGTH:,} characters")
    budget.spend(len(pattern))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(_GROUP_NAME.sub("(?:", pattern))
        if tree.state.flags != re.UNICODE:
            raise Unenforceable("it sets flags")
        return _Graph(tree, budget).machine()
    except (RecursionError, OverflowError):
        raise Unenforceable("it is too large") from None
    except re.error as error:
        if error.msg.startswith(("bad escape", "incomplete escape", "bad character range")) and error.msg[-1] != ")":
            raise Unenforceable(f"it has an escape or a range that is not supported ({error.msg})") from None
        raise


class _Graph:
    """Thompson's construction. A state of the machine is the set of nodes that the text so far can reach."""

    def __init__(self, tree: Any, budget: Budget) -> None:
        self._budget = budget
        self._steps: list[list[Move]] = [[], []]
        self._jumps: list[list[tuple[str, int]]] = [[], []]
        """They take no character. Each has an anchor that must hold, or the empty text."""
        self._jumps[self._sequence(tree, _START)].append(("", _FOUND))
        self._steps[_FOUND] = [(low, high, _FOUND) for low, high in EVERYTHING]

    def machine(self) -> Machine:
        # The flag says that the text is still empty.
        start = (self._reach([_START], "^"), True)
        return Machine(start, cache(self._moves), cache(lambda s: _FOUND in self._reach(s[0], "^$" if s[1] else "$")))

    def _moves(self, state: tuple[frozenset[int], bool]) -> list[Move]:
        steps = [step for node in state[0] for step in self._steps[node]]
        edges = sorted({edge for low, high, *_ in (*steps, *EVERYTHING) for edge in (low, high + 1)})
        self._budget.spend(len(steps) * len(edges) // 16)
        moves = []
        for low, end in pairwise(edges):
            if not 0xD800 <= low <= 0xDFFF:
                # A match may begin at any character.
                nodes = self._reach([_START, *(node for first, last, node in steps if first <= low <= last)], "")
                if any(self._steps[node] or node != _START for node in nodes):
                    moves.append((low, end - 1, (nodes, False)))
        return moves

    def _reach(self, nodes: Iterable[int], anchors: str) -> frozenset[int]:
        reached = set(nodes)
        pending = list(reached)
        while pending:
            for anchor, node in self._jumps[pending.pop()]:
                if anchor in anchors and node not in reached:
                    reached.add(node)
                    pending.append(node)
        self._budget.spend(1 + len(reached) // 4)
        return frozenset([_FOUND] if _FOUND in reached else reached)

    def _node(self, *sources: int, anchor: str = "") -> int:
        self._budget.spend(2)
        if (node := len(self._steps)) > _MAX_NODES:
            raise Unenforceable("it repeats too much")
        self._steps.append([])
        self._jumps.append([])
        for source in sources:
            self._jumps[source].append((anchor, node))
        return node

    def _sequence(self, items: Any, node: int) -> int:
        """Adds `items` after `node`, and gives the node at which they end."""
        for operation, value in items:
            match operation.name, value:
                case "SUBPATTERN", (_, 0, 0, inner):
                    node = self._sequence(inner, node)
                case "BRANCH", (_, branches):
                    node = self._node(*(self._sequence(branch, self._node(node)) for branch in branches))
                case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                    node = self._repeat(inner, least, most, node)
                case "AT", anchor if anchor.name in _ANCHORS:
                    node = self._node(node, anchor=_ANCHORS[anchor.name])
                case _:
                    source, node = node, self._node()
                    self._steps[source] += [(low, high, node) for low, high in _ranges(operation.name, value)]
                    self._budget.spend(len(self._steps[source]))
        return node

    def _repeat(self, items: Any, least: int, most: int, node: int) -> int:
        for _ in range(least):
            node = self._sequence(items, self._node(node))
        if most == _parser.MAXREPEAT:
            loop = self._node(node)
            self._jumps[self._sequence(items, self._node(loop))].append(("", loop))
            return self._node(loop)
        exits = [node]
        for _ in range(most - least):
            exits.append(self._sequence(items, self._node(exits[-1])))
        return self._node(*exits)


def _ranges(operation: str, value: Any) -> Ranges:
    match operation:
        case "LITERAL":
            return ((value, value),)
        case "RANGE":
            return (value,)
        case "NOT_LITERAL":
            return without(EVERYTHING, ((value, value),))
        case "ANY":
            return without(EVERYTHING, _LINE_ENDS)
        case "CATEGORY":
            ranges = _CLASSES[value.name.rpartition("_")[2]]
            return without(EVERYTHING, ranges) if "_NOT_" in value.name else ranges
        case "IN":
            ranges = merged(span for kind, item in value if kind.name != "NEGATE" for span in _ranges(kind.name, item))
            return without(EVERYTHING, ranges) if value[0][0].name == "NEGATE" else ranges
    raise Unenforceable("it looks around, refers back, sets flags or tests for a word's edge")
