"""Remembered encodings, bounded in bytes."""

from collections.abc import Callable, Iterable

from promptkit.bounded import BoundedDict
from promptkit.guard import Ids
from promptkit.stopping import CHECKPOINT

_ENTRY_BYTES = 130  # a dict slot, its share of the table's slack, and a tuple's header
_BYTES_PER_ID = 8  # a pointer, since the number itself is the vocabulary's


class IdCache(BoundedDict[str, Ids]):
    """Maps the many pieces of a text to their ids."""

    def __init__(self, encode: Callable[[str], Ids], max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._encode = encode

    def joined(self, texts: Iterable[str]) -> list[int]:
        ids: list[int] = []
        known = self.finder()
        for text in texts:
            ids += known(text) or self._learned(text)
        return ids

    def _learned(self, text: str) -> Ids:
        CHECKPOINT.get()()
        ids = tuple(self._encode(text))
        self.remember(text, ids, text.__sizeof__() + _BYTES_PER_ID * len(ids) + _ENTRY_BYTES)
        return ids
