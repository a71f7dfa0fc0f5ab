"""The engine while we serve. It may be restarted at any time, with another model or other flags."""

import asyncio
import logging
import secrets
import time
from contextlib import aclosing
from copy import copy

from promptkit.chat.builder import PromptBuilder
from promptkit.errors import ModelError
from promptkit.protocols.errors import Fault
from promptkit.server.discovery import check_vocabulary, identify
from promptkit.server.engines.adapter import SampledToken, Served, Task
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.reasoning import Steps, in_two_parts
from promptkit.server.settings import Settings
from promptkit.server.upstream import Upstream

TRUSTED_SECONDS = 5
"""How long what the engine said of itself is taken to hold."""

_SAMPLED_IDS, _TELLING_IDS = 499, 256
_HELD_BACK = (
    "Forced output cannot be enforced: the engine holds a grammar back until it sees the end of a reasoning that this "
    "template does not write. Start vLLM with --structured-outputs-config.enable_in_reasoning=true."
)


class Engine:
    def __init__(self, builder: PromptBuilder, settings: Settings, served: Served) -> None:
        self.upstream = Upstream(settings)
        self.served = served
        """As it was last seen."""
        self._builder, self._settings = builder, settings
        self._lock = asyncio.Lock()
        self._seen_at = time.monotonic()
        self._fault: Fault | None = None
        self._names: set[int] = set()
        self._holds: dict[tuple[int, ...], bool] = {}

    async def current(self, name: str | None = None) -> Served:
        """What the engine is now. A model's `name` that is new may be that of an adapter which was just loaded."""
        asked_at = time.monotonic()
        async with self._lock:
            if is_stale := self.upstream.was_lost or asked_at - self._seen_at > TRUSTED_SECONDS:
                self._names, self._holds = set(), {}
            is_new = name and name not in self.served.names and hash(name) not in self._names
            if (is_stale or is_new) and self._seen_at <= asked_at:  # or another request has asked meanwhile
                await self._learn()
            self._names.add(hash(name))
        if self._fault:
            raise copy(self._fault)  # each request gives its own a traceback
        return self.served

    async def _learn(self) -> None:
        try:
            served = await identify(self.upstream, self._settings)
            is_same = served == self.served and not (self.upstream.was_lost or self._fault)
            await check_vocabulary(self.upstream, served, self._builder, _SAMPLED_IDS if is_same else 1)
        except ModelError as error:
            is_other = error.code == "other_vocabulary"
            message = "The engine now runs another model." if is_other else "The engine is not ready. Try again later."
            self._fault = Fault(503, "engine_unavailable", message, cause=str(error))
            self.upstream.was_lost = not is_other
        else:
            if served != self.served:
                logging.getLogger("promptkit").info("The engine now serves %s.", served)
            self.served, self._fault, self.upstream.was_lost = served, None, False
        self._seen_at = time.monotonic()

    async def generate(self, task: Task, request_id: str) -> Steps:
        """The steps of one reply. They are to be closed after a `Finish`, or sooner to cancel the generation."""
        served, reasoning = self.served, task.reasoning

        def generate(part: Task) -> Steps:
            adapter = ADAPTERS[served.kind](served, self._builder)
            body = adapter.body(part)
            if adapter.id_key:  # no two generations may have the same
                body[adapter.id_key] = f"{request_id}-{secrets.token_hex(4)}"
            return self.upstream.stream(adapter, body, request_id)

        async def holds_back(ids: list[int]) -> bool:
            """Whether a grammar would not yet apply after `ids`: a token that it forbids is then sampled."""
            ids = ids[-_TELLING_IDS:]
            turn = tuple(ids[max((at for at, id in enumerate(ids) if id in self._builder.eog_ids), default=0) :])
            if (holds := self._holds.get(turn)) is None:
                bait = self._builder.tokenizer.encode("~")[-1]
                sampling = {"temperature": 0, "logit_bias": {bait: 100}}
                sampling |= {key: task.sampling[key] for key in task.sampling.keys() & {"cache_salt", "priority"}}
                async with aclosing(generate(Task([*turn], 1, None, [], sampling, 'root ::= "a"\n', None))) as batches:
                    step = (await anext(batches))[0]
                holds = self._holds[turn] = isinstance(step, SampledToken) and step.id == bait
            return holds

        is_held = bool(task.grammar) and ADAPTERS[served.kind].may_hold_grammars and await holds_back(task.ids)
        if is_held and (not reasoning or await holds_back(task.ids + reasoning.skipping)):
            raise Fault(400, "invalid_request", _HELD_BACK, cause=_HELD_BACK)
        if reasoning and (is_held or reasoning.budget is not None):
            return in_two_parts(generate, self._builder, task, reasoning, is_held)
        return generate(task)
