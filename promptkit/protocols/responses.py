"""OpenAI's `/v1/responses`, without the parts that need stored state: its body, and its responses."""

import json
from collections.abc import Callable
from itertools import count
from typing import Any

from pydantic import Field

from promptkit.errors import MessageError
from promptkit.messages import Json
from promptkit.protocols import body as b
from promptkit.protocols.body import Body, BodyObject, Count, read
from promptkit.protocols.events import BLANK, filling
from promptkit.protocols.input_items import InputItems, carried, needs_state
from promptkit.protocols.request import ChatRequest, ToolSource
from promptkit.protocols.writer import Block, Choice, Ending, Writer

_DELTAS = {"content": "output_text", "reasoning": "reasoning_text", "call": "function_call_arguments"}

_STATEFUL = ("previous_response_id", "conversation", "prompt", "background")


class TextConfig(BodyObject):
    format: Json | None = None


class ResponsesBody(Body):
    input: str | list[Json]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[Json] = Field(default_factory=list)
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    include: list[str] = Field(default_factory=list)
    text: TextConfig = TextConfig()
    metadata: dict[str, str] = Field(default_factory=dict)


def read_responses_request(body: Any) -> ChatRequest:
    """Reads the parsed JSON of a request to OpenAI's `/v1/responses`. A bad one raises `MessageError`."""
    for key in _STATEFUL:
        if isinstance(body, dict) and body.get(key):
            raise needs_state(key)
    fields, history = read(ResponsesBody, body), InputItems()
    if "message.output_text.logprobs" in fields.include:
        raise MessageError.at("include", "asks for logprobs.", "Use chat completions for them.", code="key_refused")
    history.read_tools(fields.tools, "tools")
    if fields.instructions:
        history.add("instructions", {"role": "system", "content": fields.instructions})
    if isinstance(fields.input, str):
        history.add("input", {"role": "user", "content": fields.input})
    else:
        for index, item in enumerate(fields.input):
            history.read_item(item, f"input[{index}]", index == len(fields.input) - 1)
    if not history.placed:
        raise MessageError.at("input", "holds no message.")
    if isinstance(fields.tool_choice, dict):
        history.show(str(fields.tool_choice.get("name")))

    request = history.request("responses")
    request.max_tokens = fields.max_output_tokens
    request.forcing = b.given(
        tool_choice=_choice(fields.tool_choice),
        parallel_tool_calls=fields.parallel_tool_calls,
        response_format=fields.text.format,
    )
    request._places["response_format"] = "text.format"
    request._echo = {
        **fields.model_dump(include={"instructions", "max_output_tokens", "temperature", "top_p", "metadata"}),
        "tools": fields.tools,
        "tool_choice": fields.tool_choice or "auto",
        "parallel_tool_calls": fields.parallel_tool_calls is not False,
        "reasoning": {"effort": fields.reasoning.effort},
        "text": {"format": fields.text.format or {"type": "text"}},
    }
    return fields.complete(request, history.effort)


def _choice(choice: str | Json | None) -> str | Json | None:
    if isinstance(choice, dict) and choice.get("type") == "custom":
        return {**choice, "type": "function"}
    return choice


class ResponsesWriter(Writer):
    def __init__(self, request: ChatRequest, model: str, prompt_tokens: int) -> None:
        super().__init__(request, model, prompt_tokens)
        self._numbers = count()

    def start(self) -> str:
        self._opening = self.whole()
        return self._numbered("response.created", response=self._opening) + self.keep_alive()

    def keep_alive(self) -> str:
        """A real event, since Codex takes no comment for a sign of life."""
        return self._numbered("response.in_progress", response=self._opening)

    def fail(self, error: Json) -> str:
        """Two last events: OpenAI's SDK raises at one with the key `error`, and Codex reads `response.failed`."""
        details = {key: error["error"][key] for key in ("code", "message", "param")}
        failed = self.whole() | {"status": "failed", "error": {"code": "server_error", "message": details["message"]}}
        return self._numbered("error", **details, **error) + self._numbered("response.failed", response=failed)

    def whole(self) -> Json:
        ending = self.choices[0].ending
        is_cut_off = ending is not None and ending.finish_reason == "length"
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": "in_progress" if ending is None else "incomplete" if is_cut_off else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
            "output": [self._item(block) for block in self.choices[0].blocks],
            "store": False,
            **self.request._echo,
            "usage": ending
            and {
                "input_tokens": self.prompt_tokens,
                "input_tokens_details": {"cached_tokens": ending.cached_tokens or 0, "cache_write_tokens": 0},
                "output_tokens": ending.tokens,
                "output_tokens_details": {"reasoning_tokens": ending.reasoning_tokens},
                "total_tokens": self.prompt_tokens + ending.tokens,
            },
        }

    def _opened(self, choice: Choice, block: Block) -> str:
        item, index = self._item(block) | {"status": "in_progress"}, block.index
        if block.kind == "call":
            return self._numbered("response.output_item.added", output_index=index, item=item)
        added = self._numbered("response.output_item.added", output_index=index, item=item | {"content": []})
        return added + self._numbered("response.content_part.added", **_place(block), part=item["content"][0])

    def _delta_events(self, choice: Choice, block: Block) -> Callable[[str], str]:
        if block.kind == "call" and self._source(block).kind != "function":
            return filling("")  # what such a tool is given is known only once the JSON is whole
        head = {"type": f"response.{_DELTAS[block.kind]}.delta", "sequence_number": BLANK}
        logprobs: Json = {"logprobs": []} if block.kind == "content" else {}
        return filling(self._event({**head, **_place(block), "delta": BLANK, **logprobs}), self._numbers.__next__)

    def _closed(self, block: Block) -> str:
        item = self._item(block)
        steps: list[tuple[str, Json]]
        if item["type"] == "function_call":
            steps = [("function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]})]
        elif item["type"] == "custom_tool_call":
            steps = [("custom_tool_call_input.delta", {"delta": item["input"]})]
            steps += [("custom_tool_call_input.done", {"input": item["input"]})]
        elif item["type"] == "tool_search_call":
            steps = []
        else:
            (part,) = item["content"]
            logprobs: Json = {"logprobs": []} if item["type"] == "message" else {}
            steps = [
                (f"{part['type']}.done", {"text": part["text"], **logprobs}),
                ("content_part.done", {"part": part}),
            ]
        events = [self._numbered(f"response.{step}", **_place(block), **fields) for step, fields in steps]
        return "".join(events) + self._numbered("response.output_item.done", output_index=block.index, item=item)

    def _ended(self, choice: Choice, ending: Ending) -> str:
        response = self.whole()
        return self._numbered(f"response.{response['status']}", response=response)

    def _item(self, block: Block) -> Json:
        text = block.text
        item = {"id": _item_id(block), "status": "completed" if block.is_whole else "incomplete"}
        if block.kind == "content":
            part = {"type": "output_text", "text": text, "annotations": []}
            return {"type": "message", **item, "role": "assistant", "content": [part]}
        if block.kind == "reasoning":
            # Some clients send back only this key, and do not ask for it from a model whose name they do not know.
            item |= {"encrypted_content": carried(text)} if text else {}
            return {"type": "reasoning", **item, "summary": [], "content": [{"type": "reasoning_text", "text": text}]}
        source = self._source(block)
        if source.kind == "tool_search":
            search = {"execution": "client", "arguments": json.loads(text) if text and block.is_whole else {}}
            return {"type": "tool_search_call", **item, "call_id": block.call_id, **search}
        item |= {"call_id": block.call_id, "name": source.name}
        if source.namespace:
            item["namespace"] = source.namespace
        if source.kind == "custom":
            return {"type": "custom_tool_call", **item, "input": _input_of(text) if text and block.is_whole else ""}
        return {"type": "function_call", **item, "arguments": text}

    def _source(self, block: Block) -> ToolSource:
        return self.request._tool_sources.get(block.name) or ToolSource(block.name)

    def _numbered(self, kind: str, **fields: Any) -> str:
        return self._event({"type": kind, "sequence_number": next(self._numbers), **fields})


def _place(block: Block) -> Json:
    place = {"item_id": _item_id(block), "output_index": block.index}
    return place if block.kind == "call" else place | {"content_index": 0}


def _item_id(block: Block) -> str:
    return {"content": "msg_", "reasoning": "rs_", "call": "fc_"}[block.kind] + block.id


def _input_of(arguments: str) -> str:
    """A custom tool's input. If the model wrote no text there, the tool gets all it wrote, and can object."""
    text = json.loads(arguments).get("input")
    return text if isinstance(text, str) else arguments
