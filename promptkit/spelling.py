"""Finding token spellings in text."""

import re
from collections.abc import Iterable
from itertools import groupby, takewhile

WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)
"""Unicode's White_Space. Python's own idea of it also takes in U+001C to U+001F."""

# A pattern that starts with one character is found ten times as fast.
_IN_ANGLES, _IN_BRACKETS = re.compile(r"<[^<>\s]{1,80}>"), re.compile(r"\[(?:/?[A-Z][A-Z_]{1,40}|\|\w{1,40}\|)\]")
MARKER = re.compile(f"{_IN_ANGLES.pattern}|{_IN_BRACKETS.pattern}")
"""The look of a marker, whether or not a vocabulary has a token for it."""

LONE_SURROGATE = re.compile("[\ud800-\udfff]")
MASK = "\ud800"
"""What stands in for hidden characters. It is a lone surrogate, which neither a template nor a request can hold."""

_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)
_TERMINAL_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_BRANCHING_DEPTH = 24


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the leftmost, longest of `spellings`.

    It is shaped as a trie, so that thousands of tokens cost hardly more than a few.
    """
    words = sorted(set(spellings) - {""})
    return re.compile(_trie(words, 0) if words else "(?!)")


def _trie(words: list[str], depth: int) -> str:
    if depth == _MAX_BRANCHING_DEPTH or len(words) == 1:
        return "(?:" + "|".join(map(re.escape, sorted(words, key=len, reverse=True))) + ")"
    # The words are sorted, so all share what the first and the last do.
    shared = "".join(
        one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(words[0], words[-1], strict=False))
    )
    rests = [word[len(shared) :] for word in words]
    branches = [_trie(list(group), depth + 1) for _, group in groupby(filter(None, rests), lambda r: r[0])]
    return f"{re.escape(shared)}(?:{'|'.join(branches)}){'' if rests[0] else '?'}"


def without_surrogates(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def printable(text: str, strictly: bool = False) -> str:
    """`text` with what a terminal would obey written out, and `strictly` all else that is invisible."""
    if strictly:
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _TERMINAL_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class Atoms:
    """Compares pieces of template text without cutting a marker or a word in two.

    An atom is a control token, something shaped like a marker, a word, or any other single character.
    """

    def __init__(self, controls: re.Pattern[str]) -> None:
        self._controls = controls

    def split(self, text: str) -> list[str]:
        atoms, position = [], 0
        for match in self._controls.finditer(text):
            atoms += [*_ATOM.findall(text, position, match.start()), match[0]]
            position = match.end()
        return atoms + _ATOM.findall(text, position)

    def is_token(self, atom: str) -> bool:
        return self._controls.fullmatch(atom) is not None

    def is_marker(self, atom: str) -> bool:
        return self.is_token(atom) or MARKER.fullmatch(atom) is not None

    def markers(self, text: str) -> list[str]:
        return list(filter(self.is_marker, self.split(text)))

    def has_marker(self, text: str) -> bool:
        return bool(self._controls.search(text) or _IN_ANGLES.search(text) or _IN_BRACKETS.search(text))

    def common_prefix(self, one: str, other: str) -> str:
        # Only so much of a long text can matter, with room for the atom that straddles the end.
        reach = min(len(one), len(other)) + 128
        return "".join(_shared(self.split(one[:reach]), self.split(other[:reach])))

    def common_suffix(self, one: str, other: str) -> str:
        return "".join(_shared(self.split(one)[::-1], self.split(other)[::-1])[::-1])

    def after_common_prefix(self, text: str, other: str) -> str:
        return text[len(self.common_prefix(text, other)) :]


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
