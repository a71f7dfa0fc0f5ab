"""OpenAI's chat completions and their chunks, for everything that answers in that shape."""

import time
import uuid
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]


class Completion:
    """What the chunks of one response share."""

    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4()}", "created": int(time.time()), "model": model}

    def whole(self, choices: Iterable[Json], **beside: Any) -> Json:
        return {**self._head, "object": "chat.completion", "choices": list(choices), **beside}

    def chunk(self, choices: Iterable[Json], **beside: Any) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": list(choices), **beside}


def choice(index: int = 0, finish_reason: str | None = None, logprobs: Json | None = None, **body: Json) -> Json:
    """`body` is `message=` in a whole response, and `delta=` in a chunk."""
    return {"index": index, **body, "logprobs": logprobs, "finish_reason": finish_reason}


def usage(prompt_tokens: int, completion_tokens: int) -> Json:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}
