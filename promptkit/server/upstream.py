"""Talking to the engine over HTTP."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from time import monotonic
from typing import Self
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import StreamReader
from aiohttp.http import HttpProcessingError
from pydantic_core import PydanticSerializationError, to_json

from promptkit.messages import Json
from promptkit.protocols.errors import Fault, too_long
from promptkit.server.engines.adapter import EngineError, Item, Reader
from promptkit.server.event_stream import EventReader, Watchdog
from promptkit.server.settings import Settings

_CONNECT_SECONDS = 10
_BYTES_AT_ONCE = 16384
_TOO_LONG = re.compile(r"exceed_context_size|context (length|size)|maximum model length|maximum allowed length")
_ADDRESS = re.compile(r"\S*(?:[/\\]|\w\.[a-zA-Z]|\d\.\d+\.\d|\w:\d)\S*")
"""A word that may be a path or a host."""


class Upstream:
    """The engine, while an `async with` lasts. Each request to it has a connection of its own.

    Connections cannot be kept: closing one is what cancels a generation, and llama-server drops some requests that come
    on one which has carried a stream. Cookies, redirects and proxy variables are ignored.
    """

    def __init__(self, settings: Settings) -> None:
        parts = urlsplit(settings.upstream)
        user, _, host = parts.netloc.rpartition("@")
        self.url = parts._replace(netloc=host).geturl()
        """Without any password, so that it can be shown."""
        self.was_lost = False
        """Set when the engine fails, since it may come back as another."""
        self.patience = settings.engine_timeout
        self._headers = {"Accept-Encoding": "identity"}  # a compressed stream would hold tokens back
        if settings.upstream_key:
            self._headers["Authorization"] = f"Bearer {settings.upstream_key}"
        elif user:
            pair = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_BYTES_AT_ONCE,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        )
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    async def send(self, path: str, body: Json | str | None = None, request_id: str = "") -> aiohttp.ClientResponse:
        """Posts `body`, or else gets `path`."""
        method = "GET" if body is None else "POST"
        headers = {"Content-Type": "application/json"} | ({"X-Request-Id": request_id} if request_id else {})
        data = _encoded(body) if isinstance(body, dict) else body
        return await self._session.request(method, self.url + path, data=data, headers=headers, allow_redirects=False)

    async def is_healthy(self) -> bool:
        try:
            async with asyncio.timeout(min(30, self.patience)), await self.send("/health") as response:
                return response.status < 300
        except (aiohttp.ClientError, TimeoutError):
            self.was_lost = True
            return False

    async def stream(self, reader: Reader[Item], body: Json | str, request_id: str) -> AsyncGenerator[list[Item]]:
        """What `reader` makes of the events, as many at a time as have arrived.

        It never ends but with a fault: its user closes it after the last event, or sooner to cancel the generation.
        """
        events, backlog, items = EventReader(), b"", list[Item]()
        try:
            async with self._answer(reader, body, request_id) as content:
                with closing(Watchdog(content, self.patience)) as watchdog:
                    while True:
                        if backlog:
                            await asyncio.sleep(0)  # or no other stream would get a turn
                        else:
                            watchdog.waits_since = monotonic()
                            if not (backlog := await content.readany()):
                                raise EOFError("Its stream ended without a last event.")
                            watchdog.waits_since = None
                        for data in events.feed(backlog[:_BYTES_AT_ONCE]):
                            items += reader.take(data)
                        backlog = backlog[_BYTES_AT_ONCE:]
                        if items:
                            yield items
                            items = []
        except Fault:
            if items or reader.held:  # the reply may have ended before the fault
                yield items + reader.held
            raise

    async def whole(self, reader: Reader[Item], body: str, request_id: str) -> Item:
        """What `reader` makes of an answer that is no stream."""
        async with self._answer(reader, body, request_id) as content, asyncio.timeout(self.patience):
            return (await asyncio.to_thread(reader.take, (await content.read()).decode("utf-8", "replace")))[0]

    @asynccontextmanager
    async def _answer(self, reader: Reader[Item], body: Json | str, request_id: str) -> AsyncIterator[StreamReader]:
        """The body of the engine's response, with each failure to get or to read it as a fault."""
        try:
            async with asyncio.timeout(self.patience):
                response = await self.send(reader.path, body, request_id)
                if response.status >= 300:
                    async with response:
                        told = response.headers.get("location") or await response.text("utf-8", "replace")
                    raise EngineError.told(told, response.status)
            async with response:
                yield response.content
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            self.was_lost = True
            message = "The engine cannot be reached. Try again later."
            raise Fault(503, "engine_unavailable", message, cause=str(error)) from None
        except TimeoutError:
            raise Fault(504, "engine_timeout", f"The engine said nothing for {self.patience:g} seconds.") from None
        except (aiohttp.ClientError, HttpProcessingError, EOFError) as error:
            self.was_lost = True
            message = "The engine broke off before the reply was finished. Try again."
            raise Fault(502, "engine_failed", message, cause=f"{type(error).__name__}: {error}") from None
        except EngineError as error:
            raise _fault(error) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:  # the event itself could hold a reply
            message = f"The engine sent an event that is not {reader.name}'s."
            raise Fault(502, "engine_failed", message, cause=f"{message} {type(error).__name__}: {error}") from None


def _encoded(body: Json) -> bytes:
    try:
        return to_json(body)  # five times as quick with ids as the standard library, while every stream waits
    except PydanticSerializationError:
        raise Fault(400, "invalid_request", "A text for the engine holds half a surrogate pair. Remove it.") from None


def _fault(error: EngineError) -> Fault:
    status, message = error.status, error.message[:500].rstrip(". ")
    cause = f"Status {status}: {message}"
    if status in (400, 422):  # only a client can mend this, so it is told why
        reason = _ADDRESS.sub("...", message.partition("\n")[0])
        if _TOO_LONG.search(f"{error.kind} {message}"):
            return too_long(f"the engine says: {reason}")
        return Fault(400, "invalid_request", f"The engine refuses the request: {reason}.", cause=cause)
    if status in (401, 403):  # its words could hold part of a key
        message = "The engine does not accept this server's key. Tell the server's operator."
        return Fault(502, "engine_failed", message, cause=f"Status {status}")
    if status in (429, 503):
        return Fault(503, "engine_unavailable", "The engine is not ready. Try again later.", cause=cause)
    message = f"The engine failed with status {status}. The server's log says why."
    return Fault(502, "engine_failed", message, cause=cause)
