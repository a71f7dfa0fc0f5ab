"""Remembered encodings, bounded in bytes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from promptkit.bounded import BoundedDict

Ids = Sequence[int]
"""They may be remembered, so nobody changes them."""
Encode = Callable[[Any], Ids]

_ENTRY_BYTES = 120  # a dict slot, its share of the table's slack, and a tuple's header
_ID_BYTES = 8


class IdCache(BoundedDict[Any, Ids]):
    """Maps a text, or a tuple of them, to its ids, encoding on a miss."""

    def __init__(self, encode: Encode, max_bytes: int, encode_tuple: Encode | None = None) -> None:
        super().__init__(max_bytes)
        self._encode, self._encode_tuple = encode, encode_tuple or encode

    def joined(self, texts: Iterable[str]) -> list[int]:
        ids: list[int] = []
        for text in texts:
            ids += self[text]
        return ids

    def __missing__(self, text: Any) -> Ids:
        ids = self._encode_tuple(text) if type(text) is tuple else self._encode(text)
        self.remember(text, ids, text.__sizeof__() + _ID_BYTES * len(ids) + _ENTRY_BYTES)
        return ids
