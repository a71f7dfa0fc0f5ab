"""A cache that is bounded in bytes."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

SALT = ContextVar[int | None]("salt", default=None)
"""While it is set, caches keep entries apart from those of any other salt, since timing shows what a cache holds."""


class BoundedDict(dict[Key, Value]):
    """When full it starts afresh, which needs no lock between threads."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._largest = max_bytes // 4
        """One entry may not push out all the others."""
        self._bytes = 0

    def get(self, key: Key) -> Value | None:  # type: ignore[override]
        return dict.get(self, _salted(key))

    def finder(self) -> Callable[[Key], Value | None]:
        """`get` for the salt that is set now, which is quicker in a loop."""
        return super().get if SALT.get() is None else self.get

    def remember(self, key: Key, value: Value, size: int) -> None:
        if size <= self._largest:
            if self._bytes + size > self._max_bytes:
                self.clear()
                self._bytes = 0
            self._bytes += size
            self[_salted(key)] = value

    def forget(self, key: Key, size: int) -> None:
        if self.pop(_salted(key), None) is not None:
            self._bytes = max(self._bytes - size, 0)


def _salted(key: Any) -> Any:
    return key if (salt := SALT.get()) is None else (SALT, salt, key)
