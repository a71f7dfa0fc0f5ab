"""One request to a route that takes a body, from its first byte to its last."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from promptkit.errors import PromptkitError
from promptkit.protocols.body import parse_body
from promptkit.protocols.errors import Fault, fault_of_bug
from promptkit.protocols.events import encode_json
from promptkit.protocols.request import ChatRequest, Protocol
from promptkit.protocols.routes import read_body, writer_for
from promptkit.protocols.writer import Writer
from promptkit.server.answering import Answer
from promptkit.server.connections import Bodies
from promptkit.server.engine import Engine
from promptkit.server.engines.adapter import Served, Task
from promptkit.server.metrics import Metrics
from promptkit.server.plain_routes import COMPLETIONS, PLAIN_ROUTES, Completion, Plain
from promptkit.server.preparing import Job, Preparer
from promptkit.server.prompt_workers import PromptWorkers
from promptkit.server.responding import Responder

ROUTES: dict[str, Protocol] = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "messages",
    "/v1/responses": "responses",
    **dict.fromkeys(PLAIN_ROUTES, "chat"),
}

_LOCAL_ROUTES = ("/v1/messages/count_tokens", *PLAIN_ROUTES.keys() - {COMPLETIONS})
"""Those that are answered without the engine."""
_REQUEST_ID = re.compile(r"[\w.:=-]{1,128}", re.ASCII)

log = logging.getLogger("promptkit")


class Shared:
    """What the requests to one worker share. None of it depends on an earlier request."""

    def __init__(self, preparer: Preparer, served: Served) -> None:
        self.preparer, self.settings = preparer, preparer.settings
        self.engine = Engine(preparer.builder, preparer.settings, served)
        self.metrics = Metrics()
        self.prompt_workers = PromptWorkers()
        self.bodies = Bodies(self.settings.max_body_bytes)


class RequestHandler:
    def __init__(self, shared: Shared, route: str, request: Request, send: Send) -> None:
        self._shared, self._route, self._request = shared, route, request
        self._protocol, self._is_local = ROUTES[route], route in _LOCAL_ROUTES
        self._began = time.perf_counter()
        given = request.headers.get("x-request-id", "")
        self._id = given if _REQUEST_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        self._out = Responder(request, send)
        self._out.headers |= {"x-request-id": self._id, "request-id": self._id}  # as each vendor's SDK reads it
        self._facts: dict[str, object] = {"id": self._id}
        """For the log: never any text of the client's, or of the model's."""
        self._writer: Writer | None = None
        self._body = bytearray()
        self._is_streamed: bool | None = None
        self._has_started = self._has_token = False

    async def run(self) -> None:
        metrics = self._shared.metrics
        metrics.open.inc()
        try:
            await self._respond()
        finally:
            seconds = time.perf_counter() - self._began
            metrics.open.dec()
            metrics.requests.labels(self._route, self._out.status).inc()
            metrics.latency.labels(self._route).observe(seconds)
            facts = "".join(f" {name}={value}" for name, value in self._facts.items())
            log.info("%s %d %.3fs%s", self._route, self._out.status, seconds, facts)

    async def _respond(self) -> None:
        try:
            # An error in the group ends the building, and closes the connections to the engine, which cancels there.
            async with asyncio.TaskGroup() as group:
                async with self._shared.bodies.read(self._request) as self._body:
                    keep_alive = self._out.keep_alive(self._shared.settings.keep_alive, self._signs_of_life)
                    watchers = list(map(group.create_task, (self._out.raise_when_client_leaves(), keep_alive)))
                    answer = await self._prepare()
                await answer()
                for watcher in watchers:
                    watcher.cancel()
        except Exception as error:
            if fault := _fault_for(error):
                await self._fail(fault)

    async def _signs_of_life(self) -> str | None:
        if self._is_streamed is None:  # it still waits to be built
            early = await asyncio.to_thread(self._read_early, bytes(self._body))
            if self._is_streamed is None:
                self._is_streamed, self._writer = early
        if not self._is_streamed:
            return None
        return self._start(self._writer) + self._writer.keep_alive() if self._writer else ""

    def _read_early(self, body: bytes) -> tuple[bool, Writer | None]:
        """Whether a body asks for a stream, and its writer if comments cannot keep that stream alive."""
        with suppress(PromptkitError, AttributeError):
            if not self._is_local and (given := parse_body(body)).get("stream") is True:
                if self._protocol != "responses":
                    return True, None
                return True, writer_for(read_body("responses", given), self._shared.engine.served.model, 0)
        return False, None

    async def _prepare(self) -> Callable[[], Awaitable[None]]:
        """Builds what the body asks for, and gives the step that answers it."""
        shared, body = self._shared, self._body
        if shared.settings.log_messages:
            log.info("%s request: %r", self._route, body.decode(errors="replace"))
        run, preparer = partial(shared.prompt_workers.run, size=len(body)), shared.preparer
        served = shared.engine.served if self._is_local else await shared.engine.current()
        if read_plain := PLAIN_ROUTES.get(self._route):
            plain = await run(lambda: read_plain(preparer, served, parse_body(body)))
            return partial(self._out.send_whole, plain.body) if self._is_local else partial(self._answer_plain, plain)
        job = await run(partial(preparer.prepare, served, self._protocol, body, self._is_local))
        self._count_findings(job.injections, len(job.notes))
        self._facts["prompt_tokens"] = job.prompt_tokens
        self._log_text("notes", job.notes)
        if self._is_local:
            return partial(self._answer_count, job)
        writer = self._writer = self._writer or writer_for(job.request, served.model, job.prompt_tokens)
        writer.request, writer.prompt_tokens = job.request, job.prompt_tokens  # it may be older than the prompt
        self._is_streamed = job.request.stream
        return partial(self._answer, job, writer)

    async def _answer_plain(self, plain: Plain) -> None:
        self._is_streamed, self._facts["prompt_tokens"] = plain.stream, plain.prompt_tokens
        upstream, reader = self._shared.engine.upstream, Completion(self._shared.engine.served)
        if plain.stream:
            async with aclosing(upstream.stream(reader, plain.body, self._id)) as batches:
                async for lines in batches:
                    self._log_text("response", lines)
                    await self._out.send_events("data: " + "\n\ndata: ".join(lines) + "\n\n")
                    if "[DONE]" in lines:
                        break
        else:
            self._log_text("response", whole := await upstream.whole(reader, plain.body, self._id))
        self._count_tokens(plain.prompt_tokens, (reader.last.get("usage") or {}).get("completion_tokens", 0))
        await (self._out.end_stream() if plain.stream else self._out.send_whole(whole))

    def _log_text(self, kind: str, value: object) -> None:
        if self._shared.settings.log_messages and value:
            log.info("%s %s: %r", self._route, kind, value)

    def _count_tokens(self, prompt: int, completion: int) -> None:
        self._facts |= {"prompt_tokens": prompt, "completion_tokens": completion}
        self._shared.metrics.prompt_tokens.inc(prompt)
        self._shared.metrics.completion_tokens.inc(completion)

    def _count_findings(self, injections: int, notes: int) -> None:
        self._out.headers |= {"x-promptkit-injections": str(injections), "x-promptkit-notes": str(notes)}
        self._facts |= {"injections": injections, "notes": notes}
        self._shared.metrics.injections.inc(injections)
        self._shared.metrics.notes.inc(notes)

    async def _answer_count(self, job: Job) -> None:
        count = job.prompt_tokens
        if job.tasks and (illustrated := job.tasks[0].illustrated):
            async with aclosing(await self._shared.engine.generate(job.tasks[0], self._id)) as batches:
                await anext(batches)
            count = illustrated.tokens
        await self._out.send_whole({"input_tokens": count})

    async def _answer(self, job: Job, writer: Writer) -> None:
        builder, metrics = self._shared.preparer.builder, self._shared.metrics
        await self._shared.engine.current(job.request.model)
        async with asyncio.TaskGroup() as group:
            for index, (task, parser) in enumerate(zip(job.tasks, job.parsers, strict=True)):
                group.create_task(self._generate(task, Answer(builder, parser, writer, index), writer))
        replies = [parser.reply for parser in job.parsers]
        self._count_tokens(writer.prompt_tokens, sum(each.ending.tokens for each in writer.choices if each.ending))
        metrics.parse_errors.inc(sum(len(reply.errors) for reply in replies))
        metrics.repairs.inc(sum(len(reply.repairs) for reply in replies))
        if self._shared.settings.log_messages:
            log.info("%s response: %s", self._route, encode_json(writer.whole()))
        last_event = "data: [DONE]\n\n" if self._protocol == "chat" else ""
        await (self._out.end_stream(last_event) if job.request.stream else self._out.send_whole(writer.whole()))

    async def _generate(self, task: Task, answer: Answer, writer: Writer) -> None:
        """Relays one choice. The engine is read only as fast as the client reads, so nothing gathers between."""
        async with aclosing(await self._shared.engine.generate(task, self._id)) as batches:
            async for steps in batches:
                events = answer.events(steps) if self._has_token else self._begin(task, writer) + answer.events(steps)
                if events:
                    await self._out.send_events(events)
                if answer.fault:
                    self._shared.metrics.parse_errors.inc(answer.fault.code == "malformed_call")
                    raise answer.fault
                if answer.choice.ending:
                    return

    def _begin(self, task: Task, writer: Writer) -> str:
        self._has_token = True
        self._shared.metrics.first_token.labels(self._route).observe(time.perf_counter() - self._began)
        if task.illustrated:
            writer.prompt_tokens = task.illustrated.tokens
        return self._start(writer)

    def _start(self, writer: Writer) -> str:
        events, self._has_started = "" if self._has_started else writer.start(), True
        return events

    async def _fail(self, fault: Fault) -> None:
        self._facts["error"] = fault.code
        if fault.cause:
            self._facts["cause"] = repr(fault.cause)
        if fault.code == "control_token_in_input":
            self._count_findings(1, 0)
        if self._out.is_streaming:
            unread = ChatRequest(self._protocol, [], {}, stream=True)  # it was kept alive before it had a writer
            writer = self._writer or writer_for(unread, self._shared.engine.served.model, 0)
            await self._out.end_stream(writer.fail(fault.body(self._protocol)), fault.status)
        else:
            await self._out.send_whole(fault.body(self._protocol), fault.status)


def _fault_for(error: BaseException) -> Fault | None:
    """What a client is told of the first error that its request met. None if it has left."""
    while isinstance(error, BaseExceptionGroup):
        error.__traceback__, error = None, error.exceptions[0]
    fault = error if isinstance(error, Fault) else None if isinstance(error, ClientDisconnect) else fault_of_bug(error)
    error.__traceback__ = error.__context__ = None  # the frames hold the request's texts, in a cycle with its handler
    return fault
