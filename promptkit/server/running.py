"""The life of the server's process: start, check the engine, serve, and end in good order."""

import gc
import ipaddress
import json
import logging.config
import math
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from promptkit.batch.workers import end_with
from promptkit.chat.builder import PromptBuilder, require_template
from promptkit.errors import PromptkitError
from promptkit.protocols.errors import Fault
from promptkit.server.app import create_app
from promptkit.server.connections import Connection
from promptkit.server.discovery import discover
from promptkit.server.engines.adapter import Served
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.launcher import llama_server
from promptkit.server.preparing import Preparer
from promptkit.server.request_handler import log
from promptkit.server.settings import Settings

_OPEN_FILES = 10_240
_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "promptkit": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def serve(
    builder: PromptBuilder,
    settings: Settings,
    address: tuple[str, int],
    workers: int,
    weights: Path | None = None,
    engine_arguments: Sequence[str] = (),
) -> None:
    """Serves until SIGTERM or Ctrl-C. With `weights`, the upstream is a llama-server that is started for them."""
    logging.config.dictConfig(_LOGGING)
    # uvicorn raises the signal again once replies have finished, and by default that would skip the cleaning up.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    require_template(builder)
    _allow_many_connections()
    with ExitStack() as stack:
        listener, is_running = stack.enter_context(_bind(*address)), None
        if weights:
            log.info("Starting llama-server.")
            url, key, is_running = stack.enter_context(llama_server(weights, engine_arguments))
            settings = replace(settings, upstream=url, upstream_key=key)
        preparer, served = Preparer(builder, settings), discover(settings, builder, is_running)
        config = config_for(partial(_worker_app, preparer, served), settings, workers=workers, log_config=_LOGGING)
        if workers == 1:
            config.load()
        else:
            stack.enter_context(_shared_metrics())
        listener.listen(config.backlog)
        _announce(preparer, served, listener)
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            Multiprocess(config, sockets=[listener]).run()


def config_for(make_app: Callable[[], ASGIApp], settings: Settings, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        http=cast(type[Connection], partial(Connection, settings.client_timeout)),
        ws="none",
        proxy_headers=False,  # nothing here reads a client's address
        access_log=False,  # it would print query strings, where some clients put their key
        timeout_keep_alive=75,  # longer than clients and load balancers keep an idle connection
        timeout_graceful_shutdown=math.ceil(settings.shutdown_timeout),
        timeout_worker_healthcheck=60,
        **more,
    )


def _allow_many_connections() -> None:
    """Raises the limit on open files, which can be as low as 256, since a stream takes two sockets."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _bind(host: str, port: int) -> socket.socket:
    """The server's socket. It is bound before the engine is started, so that a port in use is found at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a token can wait 40 ms for the one before
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OSError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port.") from None
    return listener


def _worker_app(preparer: Preparer, served: Served) -> ASGIApp:
    if supervisor := parent_process():  # or a worker would hold the port after the supervisor was killed
        end_with(supervisor.sentinel)
    # After each system call, the event loop waits this long for a thread that is building a prompt.
    sys.setswitchinterval(0.0002)
    # What is imported and derived on first use must not delay the first client.
    greeting = {"messages": [{"role": "user", "content": "Hi"}]}
    for body in (greeting, greeting | {"tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}]}):
        with suppress(Fault, PromptkitError):
            preparer.prepare(served, "chat", json.dumps(body).encode())
    gc.freeze()  # or each full collection would walk the vocabulary, while every stream waits
    gc.set_threshold(50_000)  # or collecting would be most of the time to parse a body of many small objects
    return create_app(preparer, served)


@contextmanager
def _shared_metrics() -> Iterator[None]:
    """Provides the folder in which workers keep their counts."""
    with tempfile.TemporaryDirectory(prefix="promptkit-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


def _announce(preparer: Preparer, served: Served, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if not (preparer.settings.api_key or ipaddress.ip_address(host).is_loopback):
        log.warning("Whoever can reach this port can use the model. Set --api-key or PROMPTKIT_API_KEY.")
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    engine = ADAPTERS[served.kind].name
    log.info("Serving %s from %s, with a context of %d tokens, at %s", served.model, engine, served.context, url)
