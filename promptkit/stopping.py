"""Stopping work that can be of no use: on a text that cannot fit, or for a caller who no longer waits."""

from collections.abc import Callable
from contextvars import ContextVar

from promptkit.errors import PromptTooLongError

ROOM = ContextVar[int | None]("room", default=None)
CHECKPOINT = ContextVar[Callable[[], None]]("checkpoint", default=lambda: None)
"""Called by each loop that can run long, at a place where an error leaves nothing half done. It may raise."""


class FarTooLongError(PromptTooLongError):
    """A text was not encoded, since it is far past its room. `needed` is only a lower bound."""

    needed: int


class room_for:
    """Within it, encoding a text of far more than `tokens` raises `FarTooLongError`. None lifts the limit."""

    def __init__(self, tokens: int | None) -> None:
        self._tokens = tokens

    def __enter__(self) -> None:
        self._before = ROOM.set(self._tokens)

    def __exit__(self, *failure: object) -> None:
        ROOM.reset(self._before)
