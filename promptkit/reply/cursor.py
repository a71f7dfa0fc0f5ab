"""Reading a text that is still arriving.

A reading is a generator, which yields whenever it needs more text. It holds back only what a pattern
may yet match, and every pattern is of bounded length, so each new piece costs a constant amount.
"""

import copy
import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TypeVar

import regex

from promptkit.reply.results import MalformedCode

T = TypeVar("T")
Reading = Generator[None, None, T]
Consumer = Callable[[str], object]

END = "\udfff"
"""Follows the text of a reply that the model itself has ended. Decoded text cannot hold it."""

_SHORT_RETURN, _MAX_LONG_RETURNS = 500, 16


class Malformed(Exception):
    """Why a call cannot be used."""

    def __init__(self, reason: str, code: MalformedCode = "bad_syntax") -> None:
        super().__init__(reason)
        self.code = code


@dataclass(frozen=True, eq=False)
class Expected:
    """A pattern that a reading looks for, such as a marker or the head of a call."""

    pattern: regex.Pattern[str]
    first: str
    """The character that a match starts with, white space aside. Empty if that varies."""
    word: str = ""
    """Where that is a letter, the text that a match starts with. It then counts only at the start of a word."""


Found = tuple[Expected, regex.Match[str]]


def exactly(text: str) -> Expected:
    return Expected(regex.compile(regex.escape(text)), text[0])


SkippableText = re.Pattern[str]
"""A pattern for a stretch of text, perhaps empty, in which nothing that a reading looks for can start."""

_SPACE = re.compile(r"\s*")


class Choice:
    """Patterns to look for, of which the earlier wins."""

    def __init__(self, options: Iterable[Expected], passes: str = "") -> None:
        """`passes` is a pattern for text that can be passed over, though it starts as an option does."""
        self.options = tuple(dict.fromkeys(options))
        passes = "|".join(filter(None, [passes, *map(self._other_words, {each.word for each in self.options})]))
        others = f"[^{re.escape(''.join(sorted({END, *(option.first for option in self.options)})))}]"
        self.skippable = re.compile(f"(?:{others}+|{passes})*+" if passes else f"{others}*")

    def _other_words(self, word: str) -> str:
        """A pattern for the first letter of `word` in any other word, or most words would have to wait."""
        if not word or any(each.first == word[0] and each.word != word for each in self.options):
            return ""
        unlike = (f"{re.escape(word[1:at])}[^{re.escape(word[at])}]" for at in range(1, len(word)))
        return rf"(?<=[^\W_]){word[0]}|{word[0]}(?={'|'.join(unlike) or '(?!)'})"


def following(source: str) -> Choice:
    """A choice of one pattern, to peek at or accept."""
    return Choice([Expected(regex.compile(source), "")])


class Cursor:
    """A position in a text that is still arriving. Text before it has been taken, and is not kept."""

    def __init__(self, text: str = "") -> None:
        self._text, self._at = text, 0
        self._run: tuple[SkippableText, Consumer] | None = None
        """Set while the reading waits within a run."""
        self.position = 0
        self.taken: list[str] | None = None
        """While set, a record of all that is taken."""
        self.in_value = False
        """Whether the reading is within the text of an argument."""
        self.scouting: Cursor | None = None
        """The copy that is reading ahead, if one is."""
        self._arrived: list[str] = []
        self._long_returns = 0

    @property
    def rest(self) -> str:
        """What has arrived and has not been taken."""
        return self._text[self._at :] + "".join(self._arrived)

    @property
    def record(self) -> str:
        """All of `taken` as one text. The pieces are joined only once, since it may be asked for after every id."""
        if self.taken:
            self.taken[:] = ["".join(self.taken)]
        return self.taken[0] if self.taken else ""

    def ahead(self, length: int) -> str:
        return "".join([self._text[self._at : self._at + length], *self._arrived])[:length]

    def add(self, text: str) -> bool:
        """Takes in more text, and returns whether the reading must be woken. Within a run, it can sleep on."""
        if self.scouting:
            self._arrived.append(text)
            return self.scouting.add(text)
        self._text, self._at = self._text[self._at :] + text, 0
        return not self._run or self._ends_run(self._run)

    def scout(self, question: Callable[["Cursor"], Reading[bool]]) -> Reading[bool]:
        """Answers a question with a copy that reads ahead. After many long searches in vain, the answer is no."""
        if self._long_returns > _MAX_LONG_RETURNS:
            return False
        scout = copy.copy(self)
        self.scouting, scout.taken, scout._arrived = scout, None, []
        answer = yield from question(scout)
        self._long_returns += not answer and scout.position - self.position > _SHORT_RETURN
        self.scouting, arrived, self._arrived = None, "".join(self._arrived), []
        if arrived:
            self.add(arrived)
        return answer

    def take(self, length: int) -> str:
        piece = self._text[self._at : self._at + length]
        length = len(piece)
        self._at += length
        self.position += length
        if self.taken is not None and piece:
            self.taken.append(piece)
        return piece

    def can_go_back(self, length: int) -> bool:
        """Whether so much text may be read again. Long stretches are counted, or the time would be quadratic."""
        self._long_returns += length > _SHORT_RETURN
        return length <= _SHORT_RETURN or self._long_returns <= _MAX_LONG_RETURNS

    def put_back(self, text: str) -> None:
        """Makes `text` the next to be read again. It stays in `taken`."""
        self.position -= len(text)
        if len(text) <= self._at and self._text.startswith(text, self._at - len(text)):
            self._at -= len(text)
        else:
            self._text, self._at = text + self.rest, 0

    def run(self, skippable: SkippableText, consume: Consumer = len) -> Reading[str]:
        """Hands over all skippable text, and returns the character after it, which is not taken."""
        if not self._ends_run(run := (skippable, consume)):
            self._run = run
            yield
            self._run = None
        return self._text[self._at]

    def _ends_run(self, run: tuple[SkippableText, Consumer]) -> bool:
        """Hands over the skippable text that has arrived, and returns whether anything follows it."""
        skippable, consume = run
        if (match := skippable.match(self._text, self._at)) and (length := match.end() - self._at):
            consume(self.take(length))
        return self._at < len(self._text)

    def after_space(self) -> Reading[str]:
        return self.run(_SPACE)

    def peek(self, choice: Choice, offset: int = 0) -> Reading[Found | None]:
        """Which option the text starts with, after `offset` characters."""
        for option in choice.options:
            while (
                match := option.pattern.match(self._text, self._at + offset, partial=self._text[-1:] != END)
            ) and match.partial:
                yield
            if match:
                return option, match
        return None

    def accept(self, choice: Choice) -> Reading[Found | None]:
        found = yield from self.peek(choice)
        if found:
            self.take(len(found[1][0]))
        return found

    def until(self, choice: Choice, consume: Consumer = len) -> Reading[Found | None]:
        """Hands over all text up to the first option, which is not taken. None means that the text ended."""
        while (yield from self.run(choice.skippable, consume)) != END:
            if found := (yield from self.peek(choice)):
                return found
            consume(self.take(1))
        return None


def read_at_once(reading: Reading[T]) -> T:
    """The result of a reading whose text is all there."""
    try:
        next(reading)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise Malformed("it ends too early")
