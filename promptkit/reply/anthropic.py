"""The responses of Anthropic's `/v1/messages`."""

import json

from promptkit.reply.writer import Block, BlockWriter
from promptkit.request.shapes import Json

# Clients send back only the reasoning that has a signature. Nothing checks this one.
_SIGNATURE = "unsigned"
_DELTAS = {
    "content": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesWriter(BlockWriter):
    def start(self) -> list[Json]:
        return [{"type": "message_start", "message": self.whole()}]

    def whole(self) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [_content(block) for block in self._blocks if block.is_whole or block.head.kind != "call"],
            **self._stop(),
            "usage": self._usage(),
        }

    def _opened(self, block: Block, index: int) -> list[Json]:
        return [{"type": "content_block_start", "index": index, "content_block": _content(block)}]

    def _extended(self, block: Block, index: int, text: str) -> list[Json]:
        kind, key = _DELTAS[block.head.kind]
        return [_delta(index, {"type": kind, key: text})]

    def _closed(self, block: Block, index: int) -> list[Json]:
        signature = _delta(index, {"type": "signature_delta", "signature": _SIGNATURE})
        return [
            *([signature] if block.head.kind == "reasoning" else []),
            {"type": "content_block_stop", "index": index},
        ]

    def _ended(self) -> list[Json]:
        return [{"type": "message_delta", "delta": self._stop(), "usage": self._usage()}, {"type": "message_stop"}]

    def _stop(self) -> Json:
        ending, reason = self._ending, None
        # Anthropic's SDK closes the JSON of a broken call by itself, so only the reason keeps a client from running it.
        has_broken_call = any(block.head.kind == "call" and not block.is_whole for block in self._blocks)
        if ending is None:
            pass
        elif ending.finish_reason == "length":
            reason = "max_tokens"
        elif ending.finish_reason == "tool_calls" and not has_broken_call:
            reason = "tool_use"
        elif ending.stop_sequence is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": ending.stop_sequence}
        else:
            reason = "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self) -> Json:
        return {"input_tokens": self._prompt_tokens, "output_tokens": self._ending.tokens if self._ending else 0}


def _content(block: Block) -> Json:
    head, text = block.head, block.text
    if head.kind == "call":
        return {"type": "tool_use", "id": head.call_id, "name": head.text, "input": json.loads(text or "{}")}
    if head.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": _SIGNATURE if text else ""}
    return {"type": "text", "text": text}


def _delta(index: int, delta: Json) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": delta}
