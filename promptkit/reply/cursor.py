"""Reading a text that is still arriving.

A reading is a generator, which yields whenever it needs more text. It holds back only what a pattern
may yet match, and every pattern is of bounded length, so each new piece costs a constant amount.
"""

import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import regex

T = TypeVar("T")
Reading = Generator[None, None, T]


@dataclass(frozen=True, eq=False)
class Expected:
    pattern: regex.Pattern[str]
    first: str
    """The character that a match starts with, white space aside. Empty if that varies."""


Found = tuple[Expected, regex.Match[str]]


class Choice:
    """Patterns to look for, of which the earlier wins."""

    def __init__(self, options: Sequence[Expected]) -> None:
        self.options = options
        firsts = "".join(sorted({option.first for option in options}))
        self.find_candidate = re.compile(f"[{re.escape(firsts)}]" if firsts else "(?!)").search


class Cursor:
    def __init__(self) -> None:
        self.text = ""
        """What has arrived and has not been taken."""
        self.position = 0
        self.ended = False
        self.taken: list[str] | None = None
        """While set, a record of all that is taken."""

    def take(self, length: int) -> str:
        piece, self.text = self.text[:length], self.text[length:]
        self.position += len(piece)
        if self.taken is not None:
            self.taken.append(piece)
        return piece

    def peek(self, choice: Choice) -> Reading[Found | None]:
        """Which option the text starts with."""
        for option in choice.options:
            while (match := option.pattern.match(self.text, partial=not self.ended)) and match.partial:
                yield
            if match:
                return option, match
        return None

    def accept(self, choice: Choice) -> Reading[Found | None]:
        found = yield from self.peek(choice)
        if found:
            self.take(found[1].end())
        return found

    def until(self, choice: Choice, consume: Callable[[str], object]) -> Reading[Found | None]:
        """Hands over all text up to the first option, which is not taken. None means that the text ended."""
        while True:
            candidate = choice.find_candidate(self.text)
            consume(self.take(candidate.start() if candidate else len(self.text)))
            if candidate:
                if found := (yield from self.peek(choice)):
                    return found
                consume(self.take(1))
            elif self.ended:
                return None
            else:
                yield
