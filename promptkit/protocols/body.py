"""What the request bodies of the three protocols share."""

import json
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationError, model_validator

from promptkit.errors import MessageError
from promptkit.limits import MAX_MESSAGES
from promptkit.messages import ASSISTANT_ROLES, Json
from promptkit.notes import Note
from promptkit.protocols.request import ChatRequest, Protocol
from promptkit.request.options import Options

MAX_STOPS, MAX_STOP_LENGTH = 64, 1000

Count = Annotated[int, Field(ge=1)]
Stop = Annotated[str, Field(max_length=MAX_STOP_LENGTH)]
Stops = Annotated[list[Stop], Field(max_length=MAX_STOPS)]

_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "seed"}
_SAMPLING |= {"presence_penalty", "frequency_penalty", "repetition_penalty"}
_GRAMMAR_KEYS = (
    "grammar json_schema structured_outputs structural_tag ebnf regex "
    "guided_json guided_grammar guided_regex guided_choice"
).split()
# Ignoring one of these would leave the client believing that it holds.
_REFUSED = {
    **dict.fromkeys(_GRAMMAR_KEYS, ("cannot be passed to the engine.", "Give a JSON schema as the output format.")),
    "chat_template": ("cannot be chosen by a request.", ""),
}
_OF_ONE_ROUTE: Json = {
    **dict.fromkeys("system instructions response_format text output_config output_format".split()),
    **dict.fromkeys("max_tokens max_completion_tokens max_output_tokens stop_sequences logit_bias mcp_servers".split()),
    "n": 1,
    "logprobs": False,
    "return_token_ids": False,
    "top_logprobs": 0,
    "parallel_tool_calls": True,
}
"""Keys that only some protocols have, each with the value that asks for nothing."""
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def parse_body(body: bytes | bytearray | str) -> Any:
    try:
        return json.loads(body, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise MessageError(f"The body is not valid JSON: {problem}.", code="invalid_json") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def _bounded(schema: Any) -> Any:
    """Has pydantic stop at the first wrong item of a list or an object. To list millions takes it gigabytes."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict) and schema.get("type") == "list":
        schema.setdefault("max_length", MAX_MESSAGES)
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _bounded(inner)
    return schema


class BodyObject(BaseModel):
    """A JSON object in which null means absent. Unknown keys are ignored, since the protocols keep growing."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, frozen=True)  # or each default would be copied

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _bounded(handler(source))

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


AnyObject = TypeVar("AnyObject", bound=BodyObject)


def read(shape: type[AnyObject], given: Any, place: str = "") -> AnyObject:
    """`given`, checked against `shape`. `place` is where it lies in the body."""
    try:
        return shape.model_validate(given)
    except ValidationError as failure:
        errors = failure.errors(include_input=False, include_url=False)
    # Of the ways in which a value misses the members of a union, the deepest is what its writer meant.
    ways = (each for each in errors if each["loc"][:1] == errors[0]["loc"][:1])
    error = max(ways, key=lambda each: (len(each["loc"]), each["type"].endswith("too_long")))
    for step in error["loc"]:
        if isinstance(step, int):
            place += f"[{step}]"
        elif step.isidentifier() and step not in ("str", "list", "dict") and not step[0].isupper():  # not a member
            place += f".{step:.60}"
    problem = {"missing": "is missing", "model_type": "must be an object"}.get(error["type"], error["msg"])
    problem = problem.replace("a valid ", "a ").replace("a dictionary", "an object").replace("a integer", "an integer")
    if " should " in problem:
        problem = "must " + problem.partition(" should ")[2].replace(" after validation", "")
    raise MessageError.at(place.removeprefix(".") or "The body", f"{problem}.")


class Reasoning(BodyObject):
    effort: str | None = None
    enabled: bool | None = None


class Thinking(BodyObject):
    type: str = "enabled"
    budget_tokens: int | None = None


class Body(BodyObject):
    """The keys that all three protocols take, which include the engines' extensions of any one."""

    model: str | None = None
    stream: bool = False
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    repeat_penalty: Annotated[float, Field(gt=0)] | None = None
    stop: Stop | Stops = Field(default_factory=list)
    chat_template_kwargs: Json = Field(default_factory=dict)
    reasoning_effort: str | None = None
    reasoning: Reasoning = Reasoning()
    thinking: Thinking | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key in _REFUSED and value not in (None, ""):
                raise MessageError.at(key, *_REFUSED[key], code="key_refused")
            if key in _OF_ONE_ROUTE and key not in cls.model_fields and value not in (_OF_ONE_ROUTE[key], *_EMPTY):
                advice = "Leave it out, or give it as this route's protocol does."
                raise MessageError.at(key, "is not a key of this route.", advice, code="key_refused")
        return given

    def complete(self, request: ChatRequest, effort: str | None = None) -> ChatRequest:
        """Adds what these keys say to `request`, which has its `forcing`. `effort` is from a key of one protocol's."""
        for name in self.chat_template_kwargs:
            # Without its eos_token, a template would run one turn into the next.
            if name == "chat_template" or name.endswith("_token"):
                raise MessageError.at(
                    f"chat_template_kwargs.{name:.60}", "cannot be set by a request.", code="key_refused"
                )
        if self.chat_template_kwargs:
            request.options["chat_template_kwargs"] = self.chat_template_kwargs
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        sampling = {name: value for name in _SAMPLING if (value := getattr(self, name)) is not None}
        if self.repeat_penalty is not None:
            sampling.setdefault("repetition_penalty", self.repeat_penalty)
        request.model, request.stream, request.sampling = self.model, self.stream, sampling
        request.stop = tuple(filter(None, stops))
        return pass_on(
            request,
            reasoning_effort=effort or self.reasoning.effort or self.reasoning_effort,
            thinking=self.thinking.type != "disabled" if self.thinking else self.reasoning.enabled,
            thinking_budget=self.thinking and self.thinking.budget_tokens,
        )


def request_for(protocol: Protocol, messages: list[Any], options: Options, *, prefill: bool = True) -> ChatRequest:
    """A request for a prompt. A last message of the assistant's is a prefill, unless the options say otherwise."""
    is_decided = options.get("add_generation_prompt") or "continue_final_message" in options
    if prefill and messages and not is_decided and _is_assistants(messages[-1]):
        options["continue_final_message"] = True
    return ChatRequest(protocol, messages, options)


def _is_assistants(message: Any) -> bool:
    return isinstance(message, dict) and isinstance(message.get("role"), str) and message["role"] in ASSISTANT_ROLES


def pass_on(request: ChatRequest, **reasoning: Any) -> ChatRequest:
    """Adds the reasoning options and the demands on the reply to the options, for the templates that read them."""
    if fields := given(**reasoning) | request.forcing:
        request.options["request_fields"] = fields
    return request


def content_of(texts: list[str]) -> str | list[Json]:
    """A message's content. A single text is a string, so that a chat has the same prompt in every protocol."""
    return "".join(texts) if len(texts) < 2 else [{"type": "text", "text": text} for text in texts]


def function_tool(name: str, description: str | None, parameters: Json, strict: bool) -> Json:
    function = {"name": name, "description": description, "parameters": parameters, "strict": strict or None}
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


def function_call(call_id: str, name: str, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def encrypted_reasoning(place: str) -> Note:
    return Note("encrypted_reasoning", "{place} is encrypted reasoning, which was left out.", place=place)


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}
