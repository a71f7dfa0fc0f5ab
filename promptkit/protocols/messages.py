"""Anthropic's `/v1/messages`: its body, and its responses."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from promptkit.errors import MessageError
from promptkit.messages import Json
from promptkit.protocols import body as b
from promptkit.protocols.blocks import AnthropicMessage, Blocks
from promptkit.protocols.body import Body, BodyObject, Count, Stops, read
from promptkit.protocols.events import BLANK, filling
from promptkit.protocols.parts import texts_of
from promptkit.protocols.request import ChatRequest
from promptkit.protocols.writer import Block, Choice, Ending, Writer


class ToolChoice(BodyObject):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False


class Format(BodyObject):
    type: Literal["json_schema"]
    schema_: Json = Field(alias="schema")


class OutputConfig(BodyObject):
    effort: str | None = None
    format: Format | None = None


class MessagesBody(Body):
    messages: Annotated[list[AnthropicMessage], Field(min_length=1)]
    system: str | list[Json] = ""
    max_tokens: Count | None = None
    stop_sequences: Stops = Field(default_factory=list)
    tools: list[Json] = Field(default_factory=list)
    tool_choice: ToolChoice | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format | None = None


def read_messages_request(body: Any) -> ChatRequest:
    """Reads the parsed JSON of a request to Anthropic's `/v1/messages`. A bad one raises `MessageError`."""
    fields, history = read(MessagesBody, body), Blocks()
    history.read_tools(fields.tools)
    if fields.system:
        texts = texts_of(fields.system, "system", history.notes)
        history.add("system", {"role": "system", "content": b.content_of(texts)})
    last = max((index for index, turn in enumerate(fields.messages) if turn.role == "user"), default=0)
    for index, turn in enumerate(fields.messages):
        if turn.clear_at == "never" or index >= last:
            history.read_turn(turn, f"messages[{index}]")
    history.show(fields.tool_choice.name or "" if fields.tool_choice else "")

    request = history.request("messages")
    request.max_tokens, request.forcing = fields.max_tokens, _forcing(fields)
    request._places["response_format"] = "output_config.format" if fields.output_config.format else "output_format"
    fields.complete(request, fields.output_config.effort)
    request.stop += tuple(filter(None, fields.stop_sequences))
    return request


def _forcing(body: MessagesBody) -> Json:
    forcing: Json = {}
    if choice := body.tool_choice:
        if choice.type == "tool" and not choice.name:
            raise MessageError.at("tool_choice.name", "is missing.")
        named = {"type": "function", "function": {"name": choice.name}}
        forcing["tool_choice"] = {"any": "required", "tool": named}.get(choice.type, choice.type)
        if choice.disable_parallel_tool_use:
            forcing["parallel_tool_calls"] = False
    if form := body.output_config.format or body.output_format:
        forcing["response_format"] = {"type": "json_schema", "json_schema": {"schema": form.schema_, "strict": True}}
    return forcing


# Clients send back only the reasoning that has a signature. Nothing checks this one.
_SIGNATURE = "unsigned"
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_DELTAS = {
    "content": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesWriter(Writer):
    def start(self) -> str:
        return self._event({"type": "message_start", "message": self.whole()})

    def keep_alive(self) -> str:
        return self._event({"type": "ping"})

    def whole(self) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [_content(block) for block in self.choices[0].blocks],
            **self._stop(),
            "usage": self._usage(),
        }

    def _opened(self, choice: Choice, block: Block) -> str:
        return self._event({"type": "content_block_start", "index": block.index, "content_block": _content(block)})

    def _delta_events(self, choice: Choice, block: Block) -> Callable[[str], str]:
        kind, key = _DELTAS[block.kind]
        return filling(self._delta(block, {"type": kind, key: BLANK}))

    def _closed(self, block: Block) -> str:
        signature = {"type": "signature_delta", "signature": _SIGNATURE}
        signed = self._delta(block, signature) if block.kind == "reasoning" else ""
        return signed + self._event({"type": "content_block_stop", "index": block.index})

    def _delta(self, block: Block, delta: Json) -> str:
        return self._event({"type": "content_block_delta", "index": block.index, "delta": delta})

    def _ended(self, choice: Choice, ending: Ending) -> str:
        last = self._event({"type": "message_delta", "delta": self._stop(), "usage": self._usage()})
        return last + self._event({"type": "message_stop"})

    def _stop(self) -> Json:
        ending = self.choices[0].ending
        if ending and ending.finish_reason == "stop" and ending.stop_sequence is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": ending.stop_sequence}
        return {"stop_reason": ending and _STOP_REASONS[ending.finish_reason], "stop_sequence": None}

    def _usage(self) -> Json:
        ending = self.choices[0].ending
        cached, tokens = (ending.cached_tokens, ending.tokens) if ending else (None, 0)
        cache = {} if cached is None else {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 0}
        # Anthropic's counts do not overlap, and clients add them up.
        return {"input_tokens": self.prompt_tokens - (cached or 0), **cache, "output_tokens": tokens}


def _content(block: Block) -> Json:
    if block.kind == "call":
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": json.loads(block.text or "{}")}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE if block.texts else ""}
    return {"type": "text", "text": block.text}
