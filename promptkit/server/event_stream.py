"""Server-sent events, as the HTML standard defines them.

The libraries for this each bring an HTTP client of their own, and give one event at a time, not all that have arrived.
"""

import asyncio
from time import monotonic

from aiohttp import StreamReader

_RETURN = ord("\r")  # to look for it as bytes takes three times as long


class EventReader:
    def __init__(self) -> None:
        self._rest = b""
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that `chunk` completes. An event whose data is blank says nothing, and is left out."""
        if self._ended_in_return or _RETURN in chunk:
            chunk = chunk.removeprefix(b"\n") if self._ended_in_return else chunk
            self._ended_in_return = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        whole, _, self._rest = (self._rest + chunk).rpartition(b"\n\n")
        found = []
        for event in whole.decode("utf-8", "replace").split("\n\n"):
            data = ""
            for line in event.split("\n"):
                field, _, value = line.partition(":")
                if field in ("data", "\ufeffdata"):
                    data = f"{data}\n{value}" if data else value
                elif field == "error":  # as older llama-servers report one
                    found.append(f'{{"error": {value}}}')
            if data := data.strip():
                found.append(data)
        return found


class Watchdog:
    """Fails the reading of a stream once it has waited for `patience` seconds, until it is closed.

    aiohttp's own timeout would set a new timer for every token.
    """

    def __init__(self, content: StreamReader, patience: float) -> None:
        self.waits_since: float | None = None
        self._content, self._patience = content, patience
        self._look()

    def close(self) -> None:
        self._next_look.cancel()

    def _look(self) -> None:
        waited = 0 if self.waits_since is None else monotonic() - self.waits_since
        if waited >= self._patience:
            self._content.set_exception(TimeoutError())
        else:
            self._next_look = asyncio.get_running_loop().call_later(self._patience - waited, self._look)
