"""From a parser's deltas to a response, in any protocol: fresh call ids, and as text any call that must not be run."""

import random
import secrets
import string
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from promptkit.messages import Json
from promptkit.protocols.events import event
from promptkit.protocols.request import ChatRequest
from promptkit.reply.literals import dumps
from promptkit.reply.results import Delta, ToolCall

HELD_CHARACTERS = 64
"""How much of a call's arguments is held back before any is sent, since what is sent cannot be taken back."""

Kind = Literal["content", "reasoning", "call"]

_RANDOM = random.SystemRandom()


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a reply ended, and how many tokens it took."""

    finish_reason: Literal["stop", "tool_calls", "length"]
    stop_sequence: str | None
    tokens: int
    reasoning_tokens: int = 0
    cached_tokens: int | None = None
    """How many of the prompt's tokens the engine had in its cache, if it says."""


@dataclass(slots=True)
class Block:
    """A stretch of content, of reasoning, or one call, whose text is its arguments."""

    kind: Kind
    name: str = ""
    call_id: str = ""
    index: int = 0
    texts: list[str] = field(default_factory=list)
    is_whole: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def text(self) -> str:
        return "".join(self.texts)


@dataclass(slots=True)
class Choice:
    """What has been written of one reply."""

    index: int
    blocks: list[Block] = field(default_factory=list)
    open: Block | None = None
    event_for: Callable[[str], str] = str
    """Gives the event for more text in the open block."""
    held: Block | None = None
    """A call of which nothing has been sent yet."""
    call_count: int = 0
    is_broken: bool = False
    """Whether a call went bad after some of it was sent. The stream must then end with an error."""
    ending: Ending | None = None
    logprobs: list[Json] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)


class Writer(ABC):
    """Writes one response. Each step gives the text of its events, and after the last, `whole` gives it all."""

    def __init__(self, request: ChatRequest, model: str, prompt_tokens: int) -> None:
        self.request, self._model, self.prompt_tokens = request, model, prompt_tokens
        self._id, self._created = secrets.token_hex(16), int(time.time())
        self.choices = [Choice(index) for index in range(request.n)]
        self._takes_calls = bool(request.options.get("tools")) and request.forcing.get("tool_choice") != "none"
        self._takes_several = request.forcing.get("parallel_tool_calls") is not False

    def add(self, index: int, deltas: Iterable[Delta]) -> str:
        """More of the choice at `index`."""
        choice, events = self.choices[index], ""
        for delta in deltas:
            if delta.content:
                events += self._extend(choice, "content", delta.content)
            elif delta.reasoning:
                events += self._extend(choice, "reasoning", delta.reasoning)
            elif choice.open and choice.open.kind == "call":
                if delta.error or delta.call_name:
                    choice.is_broken = True
                    break
                events += self._send_call(choice, delta.arguments, delta.tool_call)
            else:
                events += self._hold_call(choice, delta)
        return events

    def end(self, index: int, ending: Ending) -> str:
        choice = self.choices[index]
        if ending.finish_reason == "tool_calls" and not choice.call_count:
            ending = replace(ending, finish_reason="stop")
        choice.ending = ending
        return self._close(choice, ending.finish_reason != "length") + self._ended(choice, ending)

    def with_tokens(self, index: int, events: str, logprobs: list[Json], ids: list[int]) -> str:
        """What `add` gave for a step, with its logprobs and ids. Only chat completions have a place for them."""
        return events

    def keep_alive(self) -> str:
        """The events that show a silent stream to be alive. With none, a comment does."""
        return ""

    def fail(self, error: Json) -> str:
        """The events that end a stream with `error`, the body that an error response would have."""
        return self._event(error)

    def _hold_call(self, choice: Choice, delta: Delta) -> str:
        call, fragment = delta.tool_call, delta.arguments
        if delta.error:
            choice.held = None
            return self._extend(choice, "content", delta.error.raw)
        if not self._takes_calls or (choice.call_count and not self._takes_several):
            return self._extend(choice, "content", _text_of(call)) if call else ""
        if delta.call_name:
            choice.held = Block("call", delta.call_name, _new_call_id())
        elif call and not choice.held:  # it comes whole
            choice.held, fragment = Block("call", call.name, _new_call_id()), dumps(call.arguments)
        if not (block := choice.held):
            return ""
        if not call and len(block.text + fragment) <= HELD_CHARACTERS:
            block.texts += [fragment] if fragment else []
            return ""
        fragments, block.texts, choice.held = block.texts, [], None
        events = self._open(choice, block) + "".join(self._extend(choice, "call", each) for each in fragments)
        return events + self._send_call(choice, fragment, call)

    def _send_call(self, choice: Choice, fragment: str, call: ToolCall | None) -> str:
        events = self._extend(choice, "call", fragment) if fragment else ""
        if call:
            choice.call_count += 1
            events += self._close(choice)
        return events

    def _extend(self, choice: Choice, kind: Kind, text: str) -> str:
        opening = "" if choice.open and choice.open.kind == kind else self._open(choice, Block(kind))
        choice.blocks[-1].texts.append(text)
        return opening + choice.event_for(text)

    def _open(self, choice: Choice, block: Block) -> str:
        events, block.index = self._close(choice), len(choice.blocks)
        choice.blocks.append(block)
        choice.open, choice.event_for = block, self._delta_events(choice, block)
        return events + self._opened(choice, block)

    def _close(self, choice: Choice, is_whole: bool = True) -> str:
        if not (block := choice.open):
            return ""
        choice.open, block.is_whole = None, is_whole
        return self._closed(block)

    def _event(self, data: Json) -> str:
        return event(data, self.request.protocol != "chat") if self.request.stream else ""

    @abstractmethod
    def start(self) -> str: ...

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def _opened(self, choice: Choice, block: Block) -> str: ...

    @abstractmethod
    def _delta_events(self, choice: Choice, block: Block) -> Callable[[str], str]:
        """What gives the event for each text of `block`."""

    def _closed(self, block: Block) -> str:
        return ""

    @abstractmethod
    def _ended(self, choice: Choice, ending: Ending) -> str: ...


def _new_call_id() -> str:
    # The parser's ids follow from the prompt, and a model's own, such as functions.f:0, come again in every reply.
    return "".join(_RANDOM.choices(string.ascii_letters + string.digits, k=9))  # a form that all templates take


def _text_of(call: ToolCall) -> str:
    return call.raw or dumps({"name": call.name, "arguments": call.arguments})
