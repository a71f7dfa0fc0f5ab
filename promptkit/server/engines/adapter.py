"""What is asked of an engine, and what comes back, in terms that hold for all of them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, final

from pydantic_core import from_json

from promptkit.chat.builder import PromptBuilder
from promptkit.messages import Json

_MOST_BIASES = 1024  # as many as vLLM takes


@dataclass(frozen=True, slots=True)
class Served:
    """What an engine says of itself."""

    kind: str
    """A key of `ADAPTERS`."""
    model: str
    context: int
    """How many tokens a prompt and its reply may have together."""
    vocabulary_size: int | None = None
    names: tuple[str, ...] = ()
    """All that it lists: the model, its aliases and its adapters."""
    defaults: Json = field(default_factory=dict)
    """The sampling options that hold on its chat route, and not on the route that takes ids."""
    media_marker: str = ""
    """What stands for an image in a prompt's text. Empty if it cannot be sent images."""
    added_ids: tuple[int, ...] = ()
    """Those that it adds to such a text by itself, as a BOS."""

    def __str__(self) -> str:
        return f"{self.model}, with a context of {self.context} tokens"


@dataclass(frozen=True, slots=True)
class Reasoning:
    """How the reasoning of a reply is followed, and closed. Texts are without white space."""

    opener: bytes
    """Empty if the prompt has opened it."""
    closers: tuple[bytes, ...]
    """The template's own comes first."""
    closing: list[int]
    skipping: list[int]
    """The ids that leave it empty."""
    budget: int | None
    grammar: str
    """For what follows it."""


@dataclass(slots=True)
class Illustrated:
    """A prompt with images, as escaped text."""

    texts: list[str]
    """Those before, between and after the images."""
    images: list[str]
    """In base64."""
    length: int
    """How many of a task's ids this stands for. Any others were generated after it."""
    is_prefilled: bool
    tokens: int = 0
    """The true length, once the engine has told it."""


@dataclass(frozen=True, slots=True)
class Task:
    ids: list[int]
    room: int
    """How many tokens the context has left."""
    max_tokens: int | None
    end_ids: list[int]
    sampling: dict[str, Any]
    grammar: str
    top_logprobs: int | None
    model: str | None = None
    reasoning: Reasoning | None = None
    """Set where we may have to close it."""
    illustrated: Illustrated | None = None


@dataclass(slots=True)
class SampledToken:
    id: int
    sampled: int
    """How many tokens have been sampled, this one included."""
    cached: int | None = None
    """How many of the prompt's tokens the engine had in its cache, if it has said so."""
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()
    text: str | None = None
    """Set where the engine left ids out: their text and this token's together."""


@final
@dataclass(slots=True)
class Finish:
    is_cut_off: bool
    sampled: int
    cached: int | None = None


EngineStep = SampledToken | Finish
Item = TypeVar("Item")


class EngineError(Exception):
    """An error that an engine reports."""

    def __init__(self, status: Any, message: Any, kind: Any = "") -> None:
        super().__init__(message)
        self.status, self.message, self.kind = status if isinstance(status, int) else 500, str(message), str(kind)

    @classmethod
    def told(cls, body: str, status: int | None = None) -> Self:
        """The error in a response or in an event, which has no status but that in its body."""
        try:
            content = json.loads(body)
            error = content.get("error", content)
            details = error if isinstance(error, dict) else {"message": error}
        except (ValueError, AttributeError):
            details = {}
        message = details.get("message") or body or "it gave no reason"
        return cls(status or details.get("code"), message, details.get("type"))


class Reader(ABC, Generic[Item]):
    """Reads the engine's answer to one request."""

    name: str
    path: ClassVar[str]
    held: list[Item]
    """The last items, while they wait for the event that counts the cached tokens."""

    @abstractmethod
    def take(self, data: str) -> list[Item]:
        """What the data of one event says."""


class Adapter(Reader[EngineStep]):
    """One generation on one kind of engine."""

    dialect: ClassVar[Literal["llama.cpp", "xgrammar"]] = "xgrammar"
    keys: ClassVar[Json]
    """Those of its own that a request may pass on to it."""
    holds_calls: ClassVar[bool] = False
    """Whether its own chat route holds every call to its schema."""
    may_hold_grammars: ClassVar[bool] = False
    """Whether it can be started so that a grammar applies only after the reasoning."""
    echoes: ClassVar[bool] = True
    """Whether its `/v1/completions` can repeat the prompt, with logprobs."""
    id_key: ClassVar[str | None] = None
    """Where the body has a request's id, if it does not read the usual header."""
    details_path: ClassVar[str | None] = None
    """Where it tells more of itself than its entry in `/v1/models` does. The two together are its details."""
    to_see: ClassVar[str] = "Images can be sent only through llama-server."
    """The advice for an image that it cannot be sent."""
    decoded_key: ClassVar[str]
    """Where `/detokenize` answers."""
    decoding_options: ClassVar[Json] = {}

    def __init__(self, served: Served, builder: PromptBuilder) -> None:
        self._served, self._builder = served, builder
        self._count = 0
        self._cached: int | None = None
        self.held = []

    @staticmethod
    @abstractmethod
    def described(served: Served, details: Json, model: str) -> Served:
        """`served` with its context and all else that `details` tell. `model` is the operator's --model."""

    @staticmethod
    def naming(served: Served, name: str | None) -> Json:
        """The keys that select the model or adapter which a client calls `name`."""
        return {"model": name if name in served.names else served.model}

    @abstractmethod
    def body(self, task: Task) -> Json:
        """The engine's request. It is always for a stream, since only closing one cancels on every engine."""

    @abstractmethod
    def read(self, event: Json) -> list[EngineStep]: ...

    def take(self, data: str) -> list[EngineStep]:
        if data in ("[DONE]", "null"):
            return []
        event = from_json(data, cache_strings=False)
        if event.get("error"):
            raise EngineError.told(data)
        return self.read(event)

    def _sampling(self, task: Task) -> Json:
        """The task's options for xgrammar, to which a control token passes for its letters unless it is banned."""
        if not task.grammar:
            return task.sampling
        biases = task.sampling.get("logit_bias", {})
        unnamed = self._builder.control_ids.difference(map(int, re.findall(r"Token\((\d+)\)", task.grammar)))
        banned = sorted(unnamed)[: max(_MOST_BIASES - len(biases), 0)]
        return task.sampling | {"logit_bias": dict.fromkeys(banned, -100) | biases}

    def _release(self, cached: int | None) -> list[EngineStep]:
        steps, self.held = self.held, []
        return [replace(step, cached=cached) for step in steps]
