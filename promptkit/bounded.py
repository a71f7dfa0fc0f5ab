"""A cache that is bounded in bytes."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedDict(dict[Key, Value]):
    """A hit is a plain look-up. When full it starts afresh, which needs no lock between threads."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0

    def has_room_for(self, size: int) -> bool:
        """One entry may not push out all the others."""
        return size * 4 <= self._max_bytes

    def remember(self, key: Key, value: Value, size: int) -> None:
        if self.has_room_for(size):
            if self._bytes + size > self._max_bytes:
                self.clear()
                self._bytes = 0
            self._bytes += size
            self[key] = value
