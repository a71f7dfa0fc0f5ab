"""OpenAI's `/v1/chat/completions`: its body, and its responses."""

import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from promptkit.errors import MessageError
from promptkit.guard import settable_by_data
from promptkit.messages import REASONING_TYPES, TEXT_TYPES, TOOL_ROLES, Json, is_list_of_parts
from promptkit.notes import Note
from promptkit.protocols.body import Body, BodyObject, Count, function_call, given, pass_on, read, request_for
from promptkit.protocols.events import BLANK, encode_json, filling
from promptkit.protocols.history import History
from promptkit.protocols.parts import is_media, stand_in, text_of
from promptkit.protocols.request import ChatRequest
from promptkit.protocols.writer import Block, Choice, Ending, Writer
from promptkit.request.options import Options

MAX_CHOICES = 32

_FORCING_KEYS = ("tool_choice", "parallel_tool_calls", "response_format")
_CHUNK = "chat.completion.chunk"
_NO_TOKENS = '"logprobs":null,"finish_reason":null'
_TEXT_TYPES = (*TEXT_TYPES, *REASONING_TYPES, "refusal")


class StreamOptions(BodyObject):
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
    return_token_ids: bool = False
    stream_options: StreamOptions = StreamOptions()
    modalities: list[Literal["text"]] = Field(default_factory=list)


def read_chat(body: Any, *, prefill: bool = True, effort: bool = True, idle_tools: bool = True) -> ChatRequest:
    """What a body says of its prompt and demands of its reply. The values are left for `build_prompt` to check.

    The defaults are the server's reading.

    Args:
        prefill: a last message of the assistant's is continued, and not taken as a finished turn.
        effort: `reasoning_effort` is passed on.
        idle_tools: the tools stay in the prompt when `tool_choice` is "none".
    """
    if not isinstance(body, dict) or "messages" not in body:
        raise MessageError("The input must be a JSON list of messages, or an object with 'messages'.")
    if body.get("functions"):
        raise MessageError("The request has the old 'functions' key.", "Give them as 'tools'.", code="old_functions")
    options = settable_by_data(body)
    for flag in ("add_generation_prompt", "continue_final_message"):
        if not isinstance(options.get(flag, False), bool):
            raise MessageError.at(flag, "must be true or false.")
    if not idle_tools and body.get("tool_choice") == "none":
        options["tools"] = None
    messages = options.pop("messages", None)
    request = request_for("chat", messages, cast(Options, options), prefill=prefill)
    request.forcing = {key: body[key] for key in _FORCING_KEYS if body.get(key) is not None}
    return pass_on(request, reasoning_effort=body.get("reasoning_effort") if effort else None)


def read_chat_request(body: Any) -> ChatRequest:
    """Reads the parsed JSON of a request to OpenAI's `/v1/chat/completions`. A bad one raises `MessageError`."""
    fields = read(ChatBody, body)
    request = read_chat(body)
    if fields.tools:
        request.options["tools"] = list(map(_without_default, fields.tools))
    else:
        request.options.pop("tools", None)
    history = History()
    for index, message in enumerate(fields.messages):
        history.add(place := f"messages[{index}]", _as_text(message, place, history.notes))
    history.refuse_new_media(request)
    request.messages, request.notes = [message for _, message in history.placed], history.notes
    if len(history.placed) < len(fields.messages):
        request._places = {f"messages[{index}]": place for index, (place, _) in enumerate(history.placed)}
    for index, tool in enumerate(fields.tools):
        if tool.get("type") not in ("function", None):
            raise MessageError.at(f"tools[{index}].type", f"must be 'function', not {tool['type']!r:.60}.")
    if fields.top_logprobs and not fields.logprobs:
        raise MessageError.at("top_logprobs", "needs logprobs to be true.")
    if fields.max_tokens == 0:
        raise MessageError.at("max_tokens", "must be at least 1.")

    fields.complete(request)
    # To llama-server's clients, -1 means no limit.
    request.max_tokens = fields.max_completion_tokens or (None if fields.max_tokens == -1 else fields.max_tokens)
    request.n, request.include_usage = fields.n, fields.stream_options.include_usage
    request.top_logprobs = fields.top_logprobs if fields.logprobs else None
    request.return_token_ids = fields.return_token_ids
    if fields.logit_bias:
        request.sampling["logit_bias"] = {token_of(key): bias for key, bias in fields.logit_bias.items()}
    return request


def _without_default(tool: Json) -> Json:
    """A tool as the other protocols give it. Many clients spell out `"strict": false`, which templates would print."""
    function = tool.get("function")
    if not isinstance(function, dict) or function.get("strict", True) not in (False, None):
        return tool
    return {**tool, "function": {key: value for key, value in function.items() if key != "strict"}}


def _as_text(message: Json, place: str, notes: list[Note]) -> Json:
    """`message` with a line of text for each part that is not text, and with custom tools' calls as functions'."""
    message, content, role = dict(message), message.get("content"), str(message.get("role"))
    as_given = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    parts = list(as_given)
    for at, part in enumerate(parts):
        if not isinstance(part, dict) or part.get("type") in _TEXT_TYPES or ("text" in part and not part.get("type")):
            continue
        if is_media(part) or is_list_of_parts(content, role):  # or else it is data in a result
            text = text_of(part, f"{place}.content[{at}]", notes, is_result=role in TOOL_ROLES)
            parts[at] = {"type": "text", "text": text}
    for key in ("images", "audio"):  # Ollama's clients, and OpenAI's spoken replies
        if message.pop(key, None):
            parts.append({"type": "text", "text": stand_in(key.removesuffix("s"), f"{place}.{key}", notes)})
    if isinstance(calls := message.get("tool_calls"), list):
        message["tool_calls"] = list(map(_as_function, calls))
    return message if parts == as_given else message | {"content": parts}


def _as_function(call: Any) -> Any:
    if isinstance(call, dict) and isinstance(custom := call.get("custom"), dict):
        return function_call(call.get("id", ""), custom.get("name", ""), {"input": custom.get("input", "")})
    return call


def token_of(key: str) -> int:
    if not (key.isascii() and key.isdigit() and len(key) < 10):
        raise MessageError.at("logit_bias", f"has the key {key!r:.40}, which is not a token id.")
    return int(key)


class ChatWriter(Writer):
    def __init__(self, request: ChatRequest, model: str, prompt_tokens: int) -> None:
        super().__init__(request, model, prompt_tokens)
        self._head = {"id": f"chatcmpl-{uuid.UUID(self._id, version=4)}", "created": self._created, "model": model}

    def start(self) -> str:
        first, *rest = (self._chunk(choice, {"role": "assistant", "content": ""}) for choice in self.choices)
        return "".join(map(self._event, [first | self.request._echo, *rest]))

    def with_tokens(self, index: int, events: str, logprobs: list[Json], ids: list[int]) -> str:
        choice = self.choices[index]
        if not self.request.stream:
            choice.logprobs += logprobs
            choice.ids += ids
        elif logprobs or ids:
            tokens = {"logprobs": {"content": logprobs} if logprobs else None, "finish_reason": None}
            fields = encode_json(tokens | {"token_ids": ids} if ids else tokens)[1:-1]
            # They go into the first chunk. No text can pass for the place, since its quotes are escaped.
            events = (events or self._event(self._chunk(choice, {}))).replace(_NO_TOKENS, fields, 1)
        return events

    def whole(self) -> Json:
        has_logprobs = self.request.top_logprobs is not None
        choices = [
            {
                "index": each.index,
                "message": _message(each.blocks),
                "logprobs": {"content": each.logprobs} if has_logprobs else None,
                "finish_reason": each.ending and each.ending.finish_reason,
                **({"token_ids": each.ids} if self.request.return_token_ids else {}),
            }
            for each in self.choices
        ]
        whole = {**self._head, "object": "chat.completion", "choices": choices, "usage": self._usage()}
        return whole | self.request._echo

    def _opened(self, choice: Choice, block: Block) -> str:
        call = {"index": choice.call_count, **function_call(block.call_id, block.name, "")}
        return self._event(self._chunk(choice, {"tool_calls": [call]})) if block.kind == "call" else ""

    def _delta_events(self, choice: Choice, block: Block) -> Callable[[str], str]:
        deltas: dict[str, Json] = {
            "content": {"content": BLANK},
            "reasoning": {"reasoning_content": BLANK},
            "call": {"tool_calls": [{"index": choice.call_count, "function": {"arguments": BLANK}}]},
        }
        return filling(self._event(self._chunk(choice, deltas[block.kind])))

    def _ended(self, choice: Choice, ending: Ending) -> str:
        events = self._event(self._chunk(choice, {}, ending.finish_reason))
        if self.request.include_usage and all(each.ending for each in self.choices):
            events += self._event({**self._head, "object": _CHUNK, "choices": [], "usage": self._usage()})
        return events

    def _chunk(self, choice: Choice, delta: Json, finish_reason: str | None = None) -> Json:
        fields = {"index": choice.index, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return {**self._head, "object": _CHUNK, "choices": [fields]}

    def _usage(self) -> Json:
        endings = [each.ending for each in self.choices if each.ending]
        prompt, completion = self.prompt_tokens, sum(ending.tokens for ending in endings)
        counts: Json = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        if reasoning := sum(ending.reasoning_tokens for ending in endings):
            counts["completion_tokens_details"] = {"reasoning_tokens": reasoning}
        if cached := [ending.cached_tokens for ending in endings if ending.cached_tokens is not None]:
            counts["prompt_tokens_details"] = {"cached_tokens": min(cached)}  # one choice fills the cache for the next
        return counts


def _message(blocks: list[Block]) -> Json:
    calls = [function_call(block.call_id, block.name, block.text) for block in blocks if block.kind == "call"]
    content = "".join(block.text for block in blocks if block.kind == "content")
    reasoning = "".join(block.text for block in blocks if block.kind == "reasoning")
    others = given(reasoning_content=reasoning or None, tool_calls=calls or None)
    return {"role": "assistant", "content": content or (None if calls else ""), **others}
