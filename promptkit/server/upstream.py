"""Talking to the engine over HTTP."""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import httpx

from promptkit.server.engines.adapter import Adapter, EngineError, Finish, Step, Task
from promptkit.server.faults import Fault, too_long
from promptkit.server.settings import Settings

SILENCE_SECONDS = 600
"""How long an engine may say nothing. A request can wait that long for a slot, or for a long prompt to be read."""

_TOO_LONG = re.compile(r"exceed_context_size|context (length|size)|maximum model length|maximum allowed length")


def client_options(settings: Settings) -> dict[str, Any]:
    """Clients are given a transport of their own too, so that no proxy variable sends prompts elsewhere."""
    headers = {"Authorization": f"Bearer {settings.upstream_key}"} if settings.upstream_key else {}
    timeout = httpx.Timeout(SILENCE_SECONDS, connect=10)
    return {"base_url": settings.upstream, "headers": headers | {"Accept-Encoding": "identity"}, "timeout": timeout}


class Upstream:
    def __init__(self, settings: Settings) -> None:
        # llama-server drops some requests that come on a connection which has carried a stream.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = httpx.AsyncClient(**client_options(settings), transport=httpx.AsyncHTTPTransport(limits=limits))

    async def close(self) -> None:
        await self._client.aclose()

    async def is_healthy(self) -> bool:
        try:
            return (await self._client.get("/health", timeout=30)).is_success
        except httpx.HTTPError:
            return False

    async def generate(self, adapter: Adapter, task: Task) -> AsyncGenerator[list[Step]]:
        """Steps, as many at a time as have arrived, up to a `Finish`. Closing this cancels the generation."""
        try:
            async with self._client.stream("POST", adapter.path, json=adapter.body(task)) as response:
                if not response.is_success:
                    raise _refusal(response.status_code, await response.aread())
                rest = b""
                async for data in response.aiter_raw():
                    *lines, rest = (rest + data).split(b"\n")
                    steps: list[Step] = []
                    try:
                        steps.extend(_steps(adapter, lines))
                    except Fault:
                        if steps:  # the reply may have ended before the fault
                            yield steps
                        raise
                    if steps:
                        yield steps
                        if isinstance(steps[-1], Finish):
                            return
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise Fault(503, "engine_unavailable", "The engine cannot be reached. Try again later.") from None
        except httpx.TimeoutException:
            raise Fault(504, "engine_timeout", f"The engine said nothing for {SILENCE_SECONDS} seconds.") from None
        except httpx.HTTPError:
            pass
        raise Fault(502, "engine_failed", "The engine broke off before the reply was finished. Try again.")


def _steps(adapter: Adapter, lines: list[bytes]) -> Iterator[Step]:
    for line in lines:
        field, _, data = line.partition(b":")
        if field == b"error":  # as older llama-servers report one
            raise _refusal(None, data)
        if field != b"data" or data.strip() in (b"[DONE]", b"null"):
            continue
        try:
            event = json.loads(data.decode(errors="replace"))
            if event.get("error"):
                raise _refusal(None, data)
            yield from adapter.read(event)
        except EngineError as error:
            raise _fault(error.status, error.message) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Fault(502, "engine_failed", f"The engine sent an event that is not {adapter.name}'s.") from None


def _refusal(status: int | None, body: bytes) -> Fault:
    """An error within a stream has no status but the one in its body."""
    try:
        content = json.loads(body)
        error = content.get("error", content)
        details = error if isinstance(error, dict) else {"message": error}
    except (ValueError, AttributeError):
        details = {}
    reported = EngineError(status or details.get("code"), details.get("message") or "it gave no reason")
    return _fault(reported.status, reported.message, str(details.get("type")))


def _fault(status: int, message: str, kind: str = "") -> Fault:
    message = message[:500].rstrip(". ")
    if status in (400, 422):
        if _TOO_LONG.search(f"{kind} {message}"):
            return too_long(f"the engine says: {message}")
        return Fault(400, "invalid_request", f"The engine refuses the request: {message}.")
    if status in (401, 403):  # its words could hold part of a key
        return Fault(502, "engine_failed", "The engine does not accept this server's key. Tell the server's operator.")
    if status in (429, 503):
        return Fault(503, "engine_unavailable", f"The engine is not ready: {message}. Try again later.")
    return Fault(502, "engine_failed", f"The engine failed with status {status}: {message}.")
