"""The least that a server in front of an engine can do: it copies bytes, on the libraries that `promptkit serve` uses.

python -m benchmarks.relay UPSTREAM PORT
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route


@asynccontextmanager
async def _lifespan(app: Starlette) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    async with aiohttp.ClientSession(sys.argv[1], connector=aiohttp.TCPConnector(force_close=True, limit=0)) as session:
        yield {"session": session}


async def _relay(request: Request) -> StreamingResponse:
    body = await request.body()

    async def chunks() -> AsyncIterator[bytes]:
        async with request.state.session.post(request.url.path, data=body) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    return StreamingResponse(chunks(), media_type="text/event-stream")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/{path:path}", _relay, methods=["POST"])], lifespan=_lifespan)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), http="h11", ws="none", log_level="warning")
