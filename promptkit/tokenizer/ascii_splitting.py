"""A quicker way to run the commonest split patterns.

The standard `re` is nearly twice as fast as `regex`, but knows no Unicode properties. So it gets the
stretches of ASCII, which in most text are nearly all of it.
"""

import re
from collections.abc import Callable, Iterator

import regex

from promptkit.model import patterns
from promptkit.tokenizer.pattern import Pattern

PATTERNS = frozenset({patterns.GPT2, patterns.LLAMA3, patterns.QWEN2})
"""These match every character, and always cut between a visible character and a space."""

_IN_ASCII = {r"\p{L}\p{N}]": "A-Za-z0-9]", r"\p{L}": "[A-Za-z]", r"\p{N}": "[0-9]"}
_CUT = "(?<=[!-~])(?= )"
_next_cut = re.compile(_CUT).search
_previous_cut = regex.compile(_CUT, regex.REVERSE).search
_next_non_ascii = re.compile("[^\0-\x7f]++(?:[\0-\x7f]{1,200}+[^\0-\x7f]++)*+").search


def blocks(text: str, size: int) -> Iterator[str]:
    """Stretches of at least `size` characters, but for the last, which these patterns split as they do the whole."""
    start = 0
    while cut := _next_cut(text, start + size):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]


def splitter(pattern: Pattern) -> Callable[[str], list[str]]:
    source = pattern.source
    for unicode_class, ascii_class in _IN_ASCII.items():
        source = source.replace(unicode_class, ascii_class)
    source = source.replace("]+", "]++")  # nothing that follows such a class needs it to give anything back
    quick = re.compile(source, re.ASCII).findall  # without the flag, \s would take in U+001C to U+001F

    def split(text: str) -> list[str]:
        if text.isascii():
            return quick(text)
        words: list[str] = []
        position = 0
        while stretch := _next_non_ascii(text, position):
            before, after = _previous_cut(text, position, stretch.start()), _next_cut(text, stretch.end())
            start, end = before.start() if before else position, after.start() if after else len(text)
            words += quick(text, position, start)
            words += pattern.texts(text[start:end], None)
            position = end
        return words + quick(text, position)

    return split
