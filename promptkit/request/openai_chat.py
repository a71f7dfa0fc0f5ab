"""The body of OpenAI's `/v1/chat/completions`."""

from typing import Annotated, Any, Literal, cast

from pydantic import Field

from promptkit.errors import MessageError
from promptkit.request.body import Body, Count, Shape, effort_variables, given, not_text, read
from promptkit.request.chat_request import ChatRequest
from promptkit.request.openai import request_of
from promptkit.request.options import Options
from promptkit.request.shapes import PART_TYPES, TOOL_ROLES, Json

MAX_CHOICES = 32

_TEXT_TYPES = ("text", "input_text", "output_text", "thinking")


class StreamOptions(Shape):
    include_usage: bool = False


class ChatBody(Body):
    messages: Annotated[list[Json], Field(min_length=1)]
    tools: list[Json] = Field(default_factory=list)
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None
    max_tokens: Annotated[int, Field(ge=-1)] | None = None
    max_completion_tokens: Count | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = Field(default_factory=dict)
    reasoning_effort: str | None = None
    stream_options: StreamOptions = StreamOptions()
    modalities: list[Literal["text"]] = Field(default_factory=list)


def read_chat_request(body: Any) -> ChatRequest:
    """Reads the parsed JSON of a request to OpenAI's `/v1/chat/completions`. A bad one raises `MessageError`."""
    fields = read(ChatBody, body)
    options = request_of(body)
    del options["messages"]
    if not fields.tools:
        options.pop("tools", None)
    for index, message in enumerate(fields.messages):
        _check_text(message, f"messages[{index}]")
    for index, tool in enumerate(fields.tools):
        if tool.get("type") not in ("function", None):
            raise MessageError.at(f"tools[{index}].type", f"must be 'function', not {tool['type']!r:.60}.")
    if fields.top_logprobs and not fields.logprobs:
        raise MessageError.at("top_logprobs", "needs logprobs to be true.")
    if fields.max_tokens == 0:
        raise MessageError.at("max_tokens", "must be at least 1.")

    request = fields.request("chat", fields.messages, cast(Options, options), effort_variables(fields.reasoning_effort))
    # To llama-server's clients, -1 means no limit.
    request.max_tokens = fields.max_completion_tokens or (None if fields.max_tokens == -1 else fields.max_tokens)
    request.forcing = given(
        tool_choice=fields.tool_choice,
        parallel_tool_calls=fields.parallel_tool_calls,
        response_format=fields.response_format,
    )
    request.n, request.include_usage = fields.n, fields.stream_options.include_usage
    request.top_logprobs = fields.top_logprobs if fields.logprobs else None
    if fields.logit_bias:
        request.sampling["logit_bias"] = {_token(key): bias for key, bias in fields.logit_bias.items()}
    return request


def _check_text(message: Json, place: str) -> None:
    parts, role = message.get("content"), message.get("role")
    is_result = isinstance(role, str) and role in TOOL_ROLES
    for index, part in enumerate(parts if isinstance(parts, list) else ()):
        if not isinstance(part, dict):
            continue  # data in a result; elsewhere build_prompt refuses it
        kind = part.get("type")
        is_text = kind in _TEXT_TYPES or (kind is None and "text" in part)
        is_data = is_result and kind not in PART_TYPES
        if not (is_text or is_data):
            raise not_text(f"{place}.content[{index}]", kind)
    for key in ("images", "audio"):  # Ollama's clients, and OpenAI's spoken replies
        if message.get(key):
            raise not_text(f"{place}.{key}", key.removesuffix("s"))


def _token(key: str) -> int:
    if not (key.isascii() and key.isdigit() and len(key) < 10):
        raise MessageError.at("logit_bias", f"has the key {key!r:.40}, which is not a token id.")
    return int(key)
