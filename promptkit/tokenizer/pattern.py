"""Running a vocabulary's pattern: on the reference's version of Unicode, and for a limited time."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import pairwise
from time import process_time

import regex

from promptkit.errors import ModelError
from promptkit.model import patterns, unicode_tables
from promptkit.model.oniguruma import translate
from promptkit.model.presets import PRESETS

_KNOWN = {patterns.ANY_DIGIT, patterns.ANY_DIGITS}.union(*(preset.splits for preset in PRESETS.values()))

_SECONDS, _SECONDS_PER_CHARACTER = 1.0, 5e-6
_THOUSANDS_OF_DIGITS = patterns.THOUSANDS.replace(r"\p{N}", r"\d")
# As written, these rescan a long run from each of its positions. The replacements match the same.
_LINEAR_FORMS = {
    patterns.THOUSANDS: rf"(?<=\p{{N}})\p{{N}}{{3}}|{patterns.THOUSANDS}",
    _THOUSANDS_OF_DIGITS: rf"(?<=\d)\d{{3}}|{_THOUSANDS_OF_DIGITS}",
    patterns.THOUSANDS_TO_WORD_END: r"\G(?<=\d)\d{3}|(?<!\d)\d{1,3}(?=(?:\d{3})*(?!\w))",
}
# Most patterns start so. The second form matches the same, and reaches a plain word with fewer tries.
_WORDS = rf"{patterns.CONTRACTIONS}|{patterns.LEAD}\p{{L}}+|"
_LIKELIEST_WORDS_FIRST = r"[^\r\n'\p{N}]\p{L}+|\p{L}|'(?:(?i:s|t|re|ve|m|ll|d)|\p{L}+)|"
_PROPERTY = re.compile(r"(\\[pP]\{[^}]*\}|\\[dD])|\\.", re.DOTALL)
_UNASSIGNED = "\U0010ffff"
# A small letter in Unicode 16, and of no case since.
_RETYPED, _LIKE_RETYPED = "\u0295", "\u0296"


def is_known(source: str) -> bool:
    """Whether the pattern is one that takes time in step with the text, and so needs no watching."""
    return source in _KNOWN or source.replace("\r", r"\r").replace("\n", r"\n") in _KNOWN


def portable_form(source: str) -> str:
    """The pattern as `regex` and PCRE2 should be given it."""
    linear = rf"(?<!\s){source}" if source == patterns.TRAILING_SPACE else source
    for written, form in _LINEAR_FORMS.items():
        linear = linear.replace(written, form)
    try:
        return translate(linear)
    except ValueError as error:
        raise ModelError(f"The tokenizer's pattern {source!r:.120} is not supported: {error}.") from error


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        self._is_known = is_known(source)
        is_usual = source.startswith(_WORDS)
        self._form = portable_form(source.replace(_WORDS, _LIKELIEST_WORDS_FIRST, 1) if is_usual else source)
        self._compiled = self._compile(self._form)
        self._has_properties = any(_PROPERTY.findall(self._compiled.pattern))

    def _compile(self, form: str) -> regex.Pattern[str]:
        try:
            # After an empty match `regex` looks for a longer one at the same place, unless the pattern is atomic.
            return regex.compile(form if self._is_known else f"(?>{form})", regex.V1)
        except (regex.error, OverflowError, RecursionError) as error:
            raise ModelError(f"The tokenizer's pattern {self.source!r:.120} does not compile: {error}.") from error

    @cached_property
    def _for_newer_characters(self) -> regex.Pattern[str]:
        return self._compile(_PROPERTY.sub(_as_in_unicode_16, self._form))

    def _compiled_for(self, text: str) -> regex.Pattern[str]:
        if text.isascii() or not self._has_properties or not has_newer_character(text):
            return self._compiled
        return self._for_newer_characters

    def deadline(self, characters: int) -> float | None:
        """When to give up on so much text, whether it comes whole or in words."""
        return None if self._is_known else process_time() + _SECONDS + _SECONDS_PER_CHARACTER * characters

    def texts(self, text: str, deadline: float | None) -> list[str]:
        """What each match spells. Some may be empty."""
        compiled = self._compiled_for(text)
        if compiled.groups:
            return [text[start:end] for start, end in self.spans(text, deadline)]
        try:
            return compiled.findall(text, concurrent=False, timeout=_seconds_until(deadline))
        except (TimeoutError, MemoryError):
            raise self._runaway() from None

    def spans(self, text: str, deadline: float | None) -> Iterator[tuple[int, int]]:
        """The span of each match. As in Oniguruma, an empty one that touches the one before is passed over."""
        reached = -1
        try:
            for match in self._compiled_for(text).finditer(text, concurrent=False, timeout=_seconds_until(deadline)):
                if match.end() != reached:
                    yield match.span()
                reached = match.end()
        except (TimeoutError, MemoryError):
            raise self._runaway() from None

    def _runaway(self) -> ModelError:
        return ModelError(
            f"The tokenizer's pattern {self.source!r:.120} backtracks without end on this text, and was stopped.",
            "Correct the pattern in the model's files.",
        )


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - process_time(), 1e-6)


@cache
def _newer_characters() -> str:
    """The characters that the installed `regex` knows and Unicode 16 does not, as the inside of a class."""
    bounds = [[int(code, 16) for code in part.split("-")] for part in unicode_tables.ASSIGNED.split()]
    ranges = []
    for before, after in pairwise(bounds):
        gap = "".join(map(chr, range(before[-1] + 1, after[0])))
        ranges += [f"{run[0]}-{run[-1]}" for run in _find_assigned(gap)]
    return "".join(ranges)


_find_assigned = regex.compile(r"[^\p{Cn}\p{Cs}]+").findall


@cache
def _unknown_to_patterns() -> Callable[[str], object]:
    return re.compile(f"[^{unicode_tables.characters(unicode_tables.ASSIGNED)}]").search


def has_newer_character(text: str) -> bool:
    """Whether `text` holds one that versions of Unicode since 16 may take for something else."""
    characters = text if len(text) < 500 else "".join(set(text))  # `re` tries an emoji against hundreds of ranges
    return _RETYPED in characters or _unknown_to_patterns()(characters) is not None


def _as_in_unicode_16(match: re.Match[str]) -> str:
    """A class in which each such character is a member only if one that is what it was then is too."""
    if not match[1]:
        return match[0]
    changes = {_UNASSIGNED: _newer_characters(), _LIKE_RETYPED: _RETYPED}
    members = "".join(changed for like, changed in changes.items() if regex.match(match[0], like))
    return f"[[{match[0]}--[{''.join(changes.values())}]]{members}]"
