"""Remembered encodings, bounded in bytes."""

from collections.abc import Callable
from sys import getsizeof

_ENTRY_BYTES = 120  # a dict slot, its share of the table's slack, and a tuple's header
_ID_BYTES = 8


class IdCache(dict[str, tuple[int, ...]]):
    """Maps text to its ids, encoding on a miss. A hit is a plain dict look-up.

    When full it starts afresh, which needs no bookkeeping on a hit and no lock between threads.
    """

    def __init__(self, encode: Callable[[str], tuple[int, ...]], max_bytes: int) -> None:
        self._encode = encode
        self._max_bytes = max_bytes
        self._bytes = 0

    def __missing__(self, text: str) -> tuple[int, ...]:
        ids = self._encode(text)
        size = getsizeof(text) + _ID_BYTES * len(ids) + _ENTRY_BYTES
        if size * 4 <= self._max_bytes:
            if self._bytes + size > self._max_bytes:
                self.clear()
                self._bytes = 0
            self._bytes += size
            self[text] = ids
        return ids
