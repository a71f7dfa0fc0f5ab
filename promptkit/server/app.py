"""The routes."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from promptkit.messages import Json
from promptkit.protocols.errors import Fault
from promptkit.server.access import denial
from promptkit.server.engines.adapter import Served
from promptkit.server.metrics import CONTENT_TYPE
from promptkit.server.preparing import Preparer
from promptkit.server.request_handler import ROUTES, RequestHandler, Shared, log
from promptkit.server.responding import json_response


def create_app(preparer: Preparer, served: Served) -> ASGIApp:
    shared, started = Shared(preparer, served), int(time.time())

    async def post(path: str, request: Request) -> ASGIApp:
        return lambda scope, receive, send: RequestHandler(shared, path, request, send).run()

    async def cards() -> dict[str, Json]:
        with suppress(Fault):
            await shared.engine.current()
        # Both vendors list models at this path, and each SDK ignores the other's keys.
        card: Json = {"object": "model", "created": started, "owned_by": "promptkit", "type": "model"}
        card |= {"lifecycle": "active", "created_at": datetime.fromtimestamp(started, UTC).isoformat()}
        card |= dict.fromkeys(("max_input_tokens", "max_model_len"), shared.engine.served.context)
        return {name: {"id": name, "display_name": name, **card} for name in shared.engine.served.names}

    async def models(request: Request) -> Response:
        data = list((await cards()).values())
        page = {"has_more": False, "first_id": data[0]["id"], "last_id": data[-1]["id"]}
        return json_response({"object": "list", "data": data, **page})

    async def model(request: Request) -> Response:
        if card := (await cards()).get(request.path_params["name"]):
            return json_response(card)
        return _refusal(request.scope, Fault(404, "model_not_found", "No model here has that name. See /v1/models."))

    async def health(request: Request) -> Response:
        with suppress(Fault):
            if await shared.engine.upstream.is_healthy() and await shared.engine.current():
                return json_response({"status": "ok"})
        return _refusal(request.scope, Fault(503, "engine_unavailable", "The engine is not ready."))

    async def metrics(request: Request) -> Response:
        return Response(shared.metrics.report(), media_type=CONTENT_TYPE)

    @asynccontextmanager
    async def lifespan(app: ASGIApp) -> AsyncIterator[None]:
        async with shared.engine.upstream:
            yield

    routes = [
        *(Route(path, partial(post, path), methods=["POST"]) for path in ROUTES),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    app: ASGIApp = Starlette(
        routes=routes,
        middleware=[Middleware(_Entrance, shared)],
        exception_handlers={HTTPException: _unknown_route},
        lifespan=lifespan,
    )
    if origins := shared.settings.allowed_origins:
        app = CORSMiddleware(app, origins, ["GET", "POST"], ["*"], allow_private_network=True, expose_headers=["*"])
    return app


@dataclass(frozen=True, slots=True)
class _Entrance:
    """Middleware that gives a path its `/v1`, and turns away those who may not use it. `/health` is open to all."""

    app: ASGIApp
    shared: Shared

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == "/health":
            return await self.app(scope, receive, send)
        if scope["path"] != "/metrics" and not scope["path"].startswith("/v1/"):
            scope = {**scope, "path": f"/v1{scope['path']}"}
        if not (fault := denial(self.shared.settings, scope)):
            return await self.app(scope, receive, send)
        route = scope["path"] if scope["path"] in ROUTES else "other"
        self.shared.metrics.requests.labels(route, fault.status).inc()
        log.info("%s %d error=%s", route, fault.status, fault.code)
        headers = {"www-authenticate": "Bearer"} if fault.status == 401 else None
        return await _refusal(scope, fault, headers)(scope, receive, send)


async def _unknown_route(request: Request, error: Any) -> Response:
    routes = ", ".join(f"POST {path}" for path in ROUTES)
    message = f"There is no such route. This server has {routes} and GET /v1/models."
    return _refusal(request.scope, Fault(error.status_code, "unknown_route", message), error.headers)


def _refusal(scope: Scope, fault: Fault, headers: dict[str, str] | None = None) -> Response:
    is_anthropics = scope["path"].startswith("/v1/messages") or "anthropic-version" in Headers(scope=scope)
    return json_response(fault.body("messages" if is_anthropics else "chat"), fault.status, headers)
