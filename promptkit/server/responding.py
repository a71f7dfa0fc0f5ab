"""The way back to a client: one JSON body, or a stream of events that is never silent for long."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send
from uvicorn.protocols.http.flow_control import FlowControl

from promptkit.messages import Json
from promptkit.protocols.events import encode_json

_CLIENT_LEFT = 499
_NO_FINDINGS = {"x-promptkit-injections": "0", "x-promptkit-notes": "0"}
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


def json_response(body: Json | str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """A response of JSON in ASCII, since a client's words, which an error may quote, need not be valid Unicode."""
    return Response(body if isinstance(body, str) else encode_json(body), status, headers, "application/json")


class Responder:
    """Answers one request. Events go straight to its `Connection`, since h11 takes a tenth of a token's time."""

    def __init__(self, request: Request, send: Send) -> None:
        self.headers: dict[str, str] = {}
        self.status = _CLIENT_LEFT
        """Until the response is finished."""
        self.is_streaming = False
        """Until then, a fault can still be the response's status."""
        self._request, self._send = request, send
        self._transport: asyncio.Transport = request.state.transport
        self._flow: FlowControl = request.state.flow
        self._is_chunked = request.scope["http_version"] >= "1.1"
        self._was_silent = True

    async def send_whole(self, body: Json | str, status: int = 200) -> None:
        self.status, response = status, json_response(body, status, _NO_FINDINGS | self.headers)
        await response(self._request.scope, self._request.receive, self._send)

    async def raise_when_client_leaves(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def keep_alive(self, seconds: float, signs_of_life: Callable[[], Awaitable[str | None]]) -> None:
        """Breaks each silence of `seconds` with those events, or else a comment. None is for what is no stream."""
        while True:
            await asyncio.sleep(seconds)
            if self._was_silent and self.status == _CLIENT_LEFT and (events := await signs_of_life()) is not None:
                await self.send_events(events or ": keep-alive\n\n")
            self._was_silent = True

    async def send_events(self, text: str) -> None:
        """Sends events, once the client has room for them."""
        self._was_silent = False
        if not self.is_streaming:
            self.is_streaming = True
            headers = [(name.encode(), value.encode()) for name, value in (_STREAM_HEADERS | self.headers).items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        if self._flow.write_paused:
            await self._flow.drain()
        if text and not self._transport.is_closing():
            data = text.encode()
            self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)

    async def end_stream(self, last_events: str = "", status: int = 200) -> None:
        self.status = status
        await self.send_events(last_events)
        await self._send({"type": "http.response.body"})
