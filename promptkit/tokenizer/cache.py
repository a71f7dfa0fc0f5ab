"""Remembered encodings, bounded in bytes."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from promptkit.bounded import SALT, BoundedDict
from promptkit.stopping import CHECKPOINT

_ENTRY_BYTES = 120  # a dict slot, its share of the table's slack, and a value's header


class PackedCache(BoundedDict[str, bytes]):
    """Maps the many pieces of a text to their ids, as the bytes of an `array("I")`, which are quick to join."""

    def __init__(self, encode: Callable[[str], bytes], max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._encode = encode

    def joined(self, texts: Sequence[str]) -> bytes:
        if SALT.get() is not None:
            return b"".join([self.get(text) or self.__missing__(text) for text in texts])
        return b"".join(itemgetter(*texts)(self) if len(texts) > 1 else map(self.__getitem__, texts))

    def __missing__(self, text: str) -> bytes:
        CHECKPOINT.get()()
        packed = self._encode(text)
        self.remember(text, packed, text.__sizeof__() + len(packed) + _ENTRY_BYTES)
        return packed
