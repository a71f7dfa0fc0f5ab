"""An httpx transport that opens one connection for each request.

Connections to an engine cannot be kept: closing one is what cancels a generation, and llama-server drops some requests
that come on one which has carried a stream. httpx's own pool would then only add a millisecond to each first token.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cached_property
from ssl import SSLContext

import h11
import httpx

_CONNECT_SECONDS = 10


class SingleUseTransport(httpx.AsyncBaseTransport):
    def __init__(self, silence_seconds: float) -> None:
        self._silence_seconds = silence_seconds

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, tls = request.url, self._tls if request.url.scheme == "https" else None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(url.host, url.port or (443 if tls else 80), ssl=tls)
        except OSError as error:  # a timeout is one too
            raise httpx.ConnectError(str(error)) from error
        connection = _Connection(reader, writer, self._silence_seconds)
        try:
            head = await connection.ask(request)
        except BaseException:
            await connection.aclose()
            raise
        return httpx.Response(head.status_code, headers=list(head.headers), stream=connection)


class _Connection(httpx.AsyncByteStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence_seconds: float) -> None:
        self._reader, self._writer, self._silence_seconds = reader, writer, silence_seconds
        self._http = h11.Connection(h11.CLIENT)

    async def ask(self, request: httpx.Request) -> h11.Response:
        with _as_httpx_errors():
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            parts = (head, h11.Data(request.content), h11.EndOfMessage())
            self._writer.write(b"".join(self._http.send(part) or b"" for part in parts))
            while not isinstance(event := self._http.next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    await self._receive()
            return event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """All that has arrived at a time, so that a backlog of tokens goes on to the client in one write."""
        pieces: list[bytes] = []
        with _as_httpx_errors():
            while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Data):
                    pieces.append(event.data)
                    continue
                if pieces:
                    yield b"".join(pieces)
                    pieces = []
                    await asyncio.sleep(0)  # a read that finds data waiting gives no other stream a turn
                await self._receive()
        if pieces:
            yield b"".join(pieces)

    async def _receive(self) -> None:
        async with asyncio.timeout(self._silence_seconds):
            self._http.receive_data(await self._reader.read(16384))

    async def aclose(self) -> None:
        self._writer.transport.abort()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx.ReadTimeout("The engine is silent.") from error
    except (OSError, h11.ProtocolError) as error:
        raise httpx.ReadError(str(error)) from error
