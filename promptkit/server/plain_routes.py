"""The routes on which the caller writes the whole prompt, so that a control token in its text is a real one."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import from_json

from promptkit.errors import MessageError
from promptkit.limits import MAX_CHARACTERS
from promptkit.messages import Json
from promptkit.protocols.body import Body, BodyObject, read
from promptkit.protocols.chat import MAX_CHOICES, StreamOptions, token_of
from promptkit.protocols.events import encode_json, quote
from promptkit.server.engines.adapter import EngineError, Reader, Served
from promptkit.server.engines.keys import engine_keys, limits_of
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.preparing import Preparer, check_ids, keep_caches_apart, room_after
from promptkit.stopping import CHECKPOINT, room_for

COMPLETIONS = "/v1/completions"
_MAX_PROMPTS = 2048
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


@dataclass(frozen=True, slots=True)
class Plain:
    body: str
    """The JSON for the engine's own `/v1/completions`, or on the other routes that of the answer."""
    stream: bool = False
    prompt_tokens: int = 0


class Completion(Reader[str]):
    """Passes on what the engine's own `/v1/completions` answers, in ASCII and on one line."""

    path = COMPLETIONS

    def __init__(self, served: Served) -> None:
        self.name, self.held = ADAPTERS[served.kind].name, []
        self.last: Json = {}

    def take(self, data: str) -> list[str]:
        if data == "null":
            return []
        if data != "[DONE]":
            self.last = from_json(data, cache_strings=False)
            if self.last.get("error") or "choices" not in self.last:
                raise EngineError.told(data)
        line = data.replace("\n", " ")
        return [line if line.isascii() else _NOT_ASCII.sub(lambda text: quote(text[0])[1:-1], line)]


class _CompletionBody(Body):
    prompt: Any
    max_tokens: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    echo: bool = False
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] | None = None
    stream_options: StreamOptions | None = None
    add_special_tokens: bool = True
    return_token_ids: bool | None = None
    return_tokens_as_token_ids: bool | None = None


class _TokenizeBody(BodyObject):
    """llama-server's `content` gets no BOS unless it asks, and vLLM's and SGLang's `prompt` does."""

    content: str = ""
    prompt: str | None = None
    add_special: bool | None = None
    add_special_tokens: bool | None = None
    parse_special: bool = True
    with_pieces: bool = False


class _DetokenizeBody(BodyObject):
    tokens: Annotated[list[int], Field(max_length=MAX_CHARACTERS)]
    skip_special_tokens: bool = False


def _completion(preparer: Preparer, served: Served, given: Any) -> Plain:
    fields, adapter, tokenizer = read(_CompletionBody, given), ADAPTERS[served.kind], preparer.builder.tokenizer
    for key, is_refused in (("echo", fields.echo and not adapter.echoes), ("suffix", given.get("suffix"))):
        if is_refused:
            raise MessageError.at(key, f"cannot be obeyed on {adapter.name}.", "Leave it out.", code="key_refused")
    others = {key: value for key, value in given.items() if key not in _CompletionBody.model_fields}
    body = fields.model_dump(exclude={"prompt", "chat_template_kwargs"}, exclude_unset=True)
    body |= engine_keys(others, adapter.name, adapter.keys) | adapter.naming(served, fields.model)
    if limit := fields.max_tokens is None and limits_of(given)[0]:
        body["max_tokens"] = limit
    if penalty := fields.repetition_penalty or fields.repeat_penalty:
        body |= {"repetition_penalty": penalty, "repeat_penalty": penalty}
    keep_caches_apart(body)
    check_ids(tokenizer, "logit_bias", [token_of(key) for key in body.get("logit_bias", ())])
    for key in ("stop_token_ids", "allowed_token_ids"):
        check_ids(tokenizer, key, body.get(key, ()))

    is_batch = isinstance(fields.prompt, list) and fields.prompt and isinstance(fields.prompt[0], str | list)
    prompts, batch = fields.prompt if is_batch else [fields.prompt], []
    if len(prompts) * fields.n > _MAX_PROMPTS:
        raise MessageError.at("prompt", f"asks for more than {_MAX_PROMPTS} completions.", "Send them in parts.")
    for ids in prompts:
        CHECKPOINT.get()()
        if isinstance(ids, str):
            with room_for(served.context):
                ids = tokenizer.encode(ids, parse_special=True, add_special=fields.add_special_tokens)
        if not (ids and isinstance(ids, list)):
            raise MessageError.at("prompt", "must be a text, a list of ids, or a list of those, and none may be empty.")
        room_after(len(ids), served)
        check_ids(tokenizer, "prompt", ids)
        batch.append(ids)
    if not fields.echo:  # or else it is to repeat the caller's text, and not what the ids spell
        prompts = batch
    return Plain(
        encode_json(body | {"prompt": prompts if is_batch else prompts[0]}), fields.stream, sum(map(len, batch))
    )


def _tokenize(preparer: Preparer, served: Served, given: Any) -> Plain:
    fields, tokenizer = read(_TokenizeBody, given), preparer.builder.tokenizer
    if not fields.model_fields_set & {"content", "prompt"}:
        raise MessageError.at("prompt", "is missing.", "Give a text. To count a chat, use /v1/messages/count_tokens.")
    choices = (fields.add_special, fields.add_special_tokens, fields.prompt is not None)
    add_special = next(each for each in choices if each is not None)
    ids = tokenizer.encode(fields.prompt or fields.content, parse_special=fields.parse_special, add_special=add_special)
    answer: Json = {"tokens": ids, "count": len(ids), "max_model_len": served.context}
    if fields.with_pieces:
        room_after(len(ids), served)  # the answer is many times the size of the body
        answer["tokens"] = [{"id": token, "piece": _piece(tokenizer.token_bytes(token))} for token in ids]
    return Plain(encode_json(answer))


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _detokenize(preparer: Preparer, served: Served, given: Any) -> Plain:
    fields, tokenizer = read(_DetokenizeBody, given), preparer.builder.tokenizer
    check_ids(tokenizer, "tokens", fields.tokens)
    if sum(len(tokenizer.token_bytes(token)) for token in fields.tokens) > preparer.settings.max_body_bytes:
        raise MessageError.at("tokens", "spell a text that is larger than a body may be.", "Send them in parts.")
    text = tokenizer.decode(fields.tokens, special=not fields.skip_special_tokens)
    return Plain(encode_json({adapter.decoded_key: text for adapter in ADAPTERS.values()}))


PLAIN_ROUTES = {COMPLETIONS: _completion, "/v1/tokenize": _tokenize, "/v1/detokenize": _detokenize}
