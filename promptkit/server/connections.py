"""What a client can hold of the server: its time, and its memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import h11
from starlette.requests import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from promptkit.protocols.errors import Fault

_WAITING_BYTES = 96 << 20
_RESERVES = {1 << 20: 16 << 20, 64 << 10: 16 << 20}
"""More room that is kept for bodies up to a size, so that larger ones cannot lock them out."""


class Connection(H11Protocol):
    """A connection that is dropped if the server waits for the same thing at two looks, `seconds` apart.

    uvicorn bounds only the wait between requests. Its other parser, httptools, would not bound their headers' size.
    """

    def __init__(self, seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._seconds = seconds

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"transport": transport, "flow": self.flow}  # for `Responder`, as each request's state
        self._look(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def _look(self, before: object) -> None:
        is_sending = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.timeout_keep_alive_task
        unread = self.transport.get_write_buffer_size()
        awaited = (self.cycle, unread) if is_sending or unread else None
        self._next_look = self.loop.call_later(self._seconds, self._look, awaited)
        if awaited and awaited == before:
            self.transport.abort()


class Bodies:
    """The bodies that wait to be built. Bytes count as they arrive, so merely to announce them takes no room."""

    def __init__(self, largest: int) -> None:
        self._largest, self._room = largest, max(_WAITING_BYTES, largest)
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytearray]:
        """The body, which is emptied afterwards."""
        body = bytearray()
        self._check(int(request.headers.get("content-length", 0)), 0)
        try:
            async for chunk in request.stream():
                self._check(len(body) + len(chunk), len(chunk))
                self._held += len(chunk)
                body += chunk
            yield body
        finally:
            self._held -= len(body)
            body.clear()

    def _check(self, size: int, more: int) -> None:
        if size > self._largest:
            message = f"The body is larger than this server's limit of {self._largest:,} bytes."
            raise Fault(413, "request_too_large", message)
        if self._held + more > self._room + sum(room for most, room in _RESERVES.items() if size <= most):
            raise Fault(503, "server_busy", "Too many large requests are waiting. Try again later.")
