"""A string that knows where each of its characters came from.

`Traced._codes` is a string of the same length, with one code for each character, so slicing and
joining stay at C speed. A plain `str` counts as untrusted. An operation that is not covered here gives
a plain `str`, and so can turn a marker into text, but never data into a marker.

A code is twice the number of its origin, plus one if it is untrusted. Only `grant` makes an even code: every
other function here copies the codes that it is given. Codes never leave this package.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex, TypeVar

from promptkit.limits import bounded_splits, check_length, check_pieces

TEMPLATE, UNKNOWN = 0, 1
"""The numbers of the two origins that are no part of the request."""
TEMPLATE_CODE, UNKNOWN_CODE = "\0", "\3"

_SAME_CODE = re.compile(r"(.)\1*+", re.DOTALL)
_LIKELY_RUN = re.compile("\0+|\3+|[^\0\3]+")  # many times as quick as a back reference
Kind = TypeVar("Kind", bound="Traced")


def traced(text: str, codes: str) -> "Traced":
    result = Traced(text)
    result._codes = codes
    return result


def uniform(text: str, code: str) -> "Traced":
    return traced(text, code * len(text))


def grant(text: str, origin: int = TEMPLATE) -> "Traced":
    """The one function that grants trust: control tokens in `text` will be parsed."""
    return uniform(text, chr(2 * origin))


def distrust(text: str, origin: int = UNKNOWN) -> "Traced":
    result = Traced(text)
    result._codes = chr(2 * origin + 1) * len(text)
    return result


def like(text: str, source: str) -> "Traced":
    """`text` with the origin of `source`. It is trusted only if `source` is, and is the same text."""
    code = sole_code(source)
    return uniform(text, code) if plain(text) == plain(source) else distrust(text, number_of(code) or UNKNOWN)


def recast(text: str, kind: type[Kind]) -> Kind:
    """The same text and origins, as another class of traced string."""
    result = str.__new__(kind, plain(text))
    result._codes = codes_of(text)
    return result


def number_of(code: str) -> int:
    return ord(code) >> 1


def is_trusted(code: str) -> bool:
    return not ord(code) & 1


def lift(text: str) -> "Traced":
    return text if isinstance(text, Traced) else distrust(text)


def codes_of(text: str) -> str:
    return text._codes if isinstance(text, Traced) else UNKNOWN_CODE * len(text)


plain: Callable[[str], str] = str.__str__


def sole_code(*texts: str) -> str:
    """The code of all of `texts`. A mixture counts as unknown."""
    codes = "".join(map(codes_of, texts))
    return codes[0] if codes and codes == codes[0] * len(codes) else UNKNOWN_CODE


def runs(codes: str, start: int = 0) -> Iterator[tuple[int, int, str]]:
    """Start, end and code of each stretch that has a single code, counted from `start`."""
    is_one_run = codes and codes == codes[0] * len(codes)
    for stretch in [codes] if is_one_run else _LIKELY_RUN.findall(codes):
        if stretch == stretch[0] * len(stretch):
            yield start, start + len(stretch), stretch[0]
        else:
            yield from ((start + each.start(), start + each.end(), each[1]) for each in _SAME_CODE.finditer(stretch))
        start += len(stretch)


def origin_runs(text: str) -> Iterator[tuple[int, int, int, bool]]:
    """Start, end, origin and trust of each stretch that has a single origin."""
    return ((start, end, number_of(code), is_trusted(code)) for start, end, code in runs(codes_of(text)))


def concat(pieces: Iterable[str]) -> "Traced":
    pieces = pieces if isinstance(pieces, (list, tuple)) else list(pieces)
    check_length(sum(map(len, pieces)))
    result = Traced("".join(pieces))
    try:
        result._codes = "".join([piece._codes for piece in pieces])  # type: ignore[union-attr]
    except AttributeError:
        result._codes = "".join(map(codes_of, pieces))
    return result


def _case_mapping(method: Callable[[str], str]) -> Callable[["Traced"], "Traced"]:
    def mapped(self: "Traced") -> "Traced":
        text = method(self)
        if len(text) == len(self):
            return traced(text, self._codes)
        # A character such as ß grew. No character ever shrinks.
        source, codes = plain(self), []
        for start, end, code in runs(self._codes):
            before = source[start - 1 : start] if start else ""  # it decides whether the run starts a word
            codes.append(code * (len(method(before + source[start:end])) - len(method(before))))
        return traced(text, "".join(codes))

    return mapped


class Traced(str):
    __slots__ = ("_codes", "lease")
    _codes: str
    lease: object
    """Returns this string's memory to the render's budget when the string is freed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return traced, (plain(self), self._codes)

    def __add__(self, other: str) -> "Traced":
        if not isinstance(other, str):
            return NotImplemented
        return concat((self, other))

    def __radd__(self, other: str) -> "Traced":
        return concat((other, self)) if isinstance(other, str) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> "Traced":
        if not isinstance(count, int):
            return NotImplemented
        check_length(len(self) * count)
        return traced(str.__mul__(self, count), self._codes * count)

    __rmul__ = __mul__

    def __getitem__(self, key: SupportsIndex | slice) -> "Traced":
        return traced(str.__getitem__(self, key), self._codes[key])

    def __iter__(self) -> Iterator["Traced"]:
        return map(traced, str.__iter__(self), self._codes)

    def strip(self, chars: str | None = None, /) -> "Traced":
        text = str.strip(self, chars)
        if len(text) == len(self):
            return self
        start = len(self) - len(str.lstrip(self, chars))
        return traced(text, self._codes[start : start + len(text)])

    def lstrip(self, chars: str | None = None, /) -> "Traced":
        start = len(self) - len(str.lstrip(self, chars))
        return self[start:] if start else self

    def rstrip(self, chars: str | None = None, /) -> "Traced":
        end = len(str.rstrip(self, chars))
        return self[:end] if end < len(self) else self

    def removeprefix(self, prefix: str, /) -> "Traced":
        return self[len(self) - len(str.removeprefix(self, prefix)) :]

    def removesuffix(self, suffix: str, /) -> "Traced":
        return self[: len(str.removesuffix(self, suffix))]

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return self._locate(str.split(self, sep, bounded_splits(maxsplit.__index__())), sep)

    def rsplit(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return self._locate(str.rsplit(self, sep, bounded_splits(maxsplit.__index__())), sep)

    def splitlines(self, keepends: bool = False) -> list[str]:
        check_pieces(sum(map(self.count, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")))
        lines = self._locate(str.splitlines(self, True), "")
        return lines if keepends else [line[: len(str.splitlines(line)[0])] for line in lines]

    def partition(self, sep: str, /) -> tuple[str, str, str]:
        before, found, after = self._locate(str.partition(self, sep), "")
        return before, found, after

    def rpartition(self, sep: str, /) -> tuple[str, str, str]:
        before, found, after = self._locate(str.rpartition(self, sep), "")
        return before, found, after

    def _locate(self, pieces: Any, separator: str | None) -> list[str]:
        """Gives consecutive pieces of this string their origins back."""
        check_pieces(len(pieces))
        located: list[str] = []
        position = 0
        for piece in pieces:
            if separator is None:
                position = self.find(piece, position)
            located.append(traced(piece, self._codes[position : position + len(piece)]))
            position += len(piece) + len(separator or "")
        return located

    def replace(self, old: str, new: str, count: SupportsIndex = -1, /) -> "Traced":
        limit = count.__index__()
        found = self.count(old) if limit < 0 else min(self.count(old), limit)
        if not found:
            return self
        check_length(len(self) + found * (len(new) - len(old)))
        check_pieces(found // 8)  # these pieces are far smaller than traced ones
        lengths = map(len, str.split(self, old, found)) if old else [0, *[1] * (found - 1), len(self) - found + 1]
        kept, position = [], 0
        for length in lengths:
            kept.append(self._codes[position : position + length])
            position += length + len(old)
        return traced(str.replace(self, old, new, found), codes_of(new).join(kept))

    def join(self, pieces: Iterable[str], /) -> "Traced":
        listed: list[str] = []
        length = 0
        for piece in pieces:
            listed.append(piece)
            length += len(piece) + len(self)
            check_length(length - len(self))
            check_pieces(len(listed))
        return traced(str.join(self, listed), self._codes.join(map(codes_of, listed)))

    lower = _case_mapping(str.lower)
    upper = _case_mapping(str.upper)
    title = _case_mapping(str.title)
    capitalize = _case_mapping(str.capitalize)
    casefold = _case_mapping(str.casefold)
    swapcase = _case_mapping(str.swapcase)
