"""The responses of OpenAI's `/v1/responses`."""

import json
import time
from itertools import count
from typing import Any

from promptkit.reply.writer import Block, BlockWriter
from promptkit.request.chat_request import ChatRequest, ToolSource
from promptkit.request.shapes import Json


class ResponsesWriter(BlockWriter):
    def __init__(self, request: ChatRequest, model: str, prompt_tokens: int) -> None:
        super().__init__(request, model, prompt_tokens)
        self._created = int(time.time())
        self._numbers = count()

    def start(self) -> list[Json]:
        return [self._event(f"response.{step}", response=self.whole()) for step in ("created", "in_progress")]

    def fail(self, error: Json) -> list[Json]:
        """OpenAI's SDK raises at an event with the key `error`, and Codex reads `response.failed`."""
        details = {key: error["error"][key] for key in ("code", "message", "param")}
        if self._is_open:
            self._blocks[-1].is_whole = False
        failed = self.whole() | {"status": "failed", "error": {"code": "server_error", "message": details["message"]}}
        return [self._event("error", **details, **error), self._event("response.failed", response=failed)]

    def whole(self) -> Json:
        ending = self._ending
        is_cut_off = ending is not None and ending.finish_reason == "length"
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": "in_progress" if ending is None else "incomplete" if is_cut_off else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
            "output": [self._item(block) for block in self._blocks],
            "store": False,
            **self._request.echo,
            "usage": ending
            and {
                "input_tokens": self._prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": ending.tokens,
                "output_tokens_details": {"reasoning_tokens": ending.reasoning_tokens},
                "total_tokens": self._prompt_tokens + ending.tokens,
            },
        }

    def _opened(self, block: Block, index: int) -> list[Json]:
        item = self._item(block) | {"status": "in_progress"}
        if block.head.kind == "call":
            return [self._event("response.output_item.added", output_index=index, item=item)]
        return [
            self._event("response.output_item.added", output_index=index, item=item | {"content": []}),
            self._within(block, index, "content_part.added", part=item["content"][0]),
        ]

    def _extended(self, block: Block, index: int, text: str) -> list[Json]:
        if block.head.kind == "content":
            return [self._within(block, index, "output_text.delta", delta=text, logprobs=[])]
        if block.head.kind == "reasoning":
            return [self._within(block, index, "reasoning_text.delta", delta=text)]
        if self._source(block).is_custom:
            return []  # its input is known only once the JSON around it is whole
        return [self._within(block, index, "function_call_arguments.delta", delta=text)]

    def _closed(self, block: Block, index: int) -> list[Json]:
        item = self._item(block)
        steps: list[tuple[str, Json]]
        if item["type"] == "function_call":
            steps = [("function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]})]
        elif item["type"] == "custom_tool_call":
            steps = [("custom_tool_call_input.delta", {"delta": item["input"]})]
            steps += [("custom_tool_call_input.done", {"input": item["input"]})]
        else:
            (part,) = item["content"]
            logprobs: Json = {"logprobs": []} if item["type"] == "message" else {}
            steps = [
                (f"{part['type']}.done", {"text": part["text"], **logprobs}),
                ("content_part.done", {"part": part}),
            ]
        events = [self._within(block, index, step, **fields) for step, fields in steps]
        return [*events, self._event("response.output_item.done", output_index=index, item=item)]

    def _ended(self) -> list[Json]:
        response = self.whole()
        return [self._event(f"response.{response['status']}", response=response)]

    def _item(self, block: Block) -> Json:
        head, text = block.head, block.text
        item = {"id": _item_id(block), "status": "completed" if block.is_whole else "incomplete"}
        if head.kind == "content":
            part = {"type": "output_text", "text": text, "annotations": []}
            return {"type": "message", **item, "role": "assistant", "content": [part]}
        if head.kind == "reasoning":
            return {"type": "reasoning", **item, "summary": [], "content": [{"type": "reasoning_text", "text": text}]}
        source = self._source(block)
        item |= {"call_id": head.call_id, "name": source.name}
        if source.namespace:
            item["namespace"] = source.namespace
        if source.is_custom:
            return {"type": "custom_tool_call", **item, "input": _input_of(text) if text and block.is_whole else ""}
        return {"type": "function_call", **item, "arguments": text}

    def _source(self, block: Block) -> ToolSource:
        return self._request.tool_sources.get(block.head.text) or ToolSource(block.head.text)

    def _within(self, block: Block, index: int, step: str, **fields: Any) -> Json:
        if block.head.kind != "call":
            fields["content_index"] = 0
        return self._event(f"response.{step}", item_id=_item_id(block), output_index=index, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}


def _item_id(block: Block) -> str:
    return {"content": "msg_", "reasoning": "rs_", "call": "fc_"}[block.head.kind] + block.id


def _input_of(arguments: str) -> str:
    """If the model wrote no text as `input`, the tool gets all that it did write, and can say what is wrong."""
    text = json.loads(arguments).get("input")
    return text if isinstance(text, str) else arguments
