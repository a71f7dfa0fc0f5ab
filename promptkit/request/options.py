"""The options of `build_prompt`: declared once, and checked into one value."""

import datetime
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from promptkit.errors import MessageError
from promptkit.guard.policy import read_flag, read_trusted_roles
from promptkit.messages import ASSISTANT_ROLES, REASONING_KEYS
from promptkit.request.messages import NOTHING_KNOWN, Known, Request, read_request

_FLAGS = {"add_generation_prompt": "generate", "sealed": "sealed", "add_bos": "add_bos", "strict": "strict"}
"""The options that are a yes or a no, with their fields in a `BuildRequest`."""


class Options(TypedDict, total=False):
    """What `build_prompt`, and every call that builds prompts, takes beside the messages."""

    tools: Sequence[Any] | None
    documents: Sequence[Any] | None
    add_generation_prompt: bool | None
    """By default, yes unless the last message is the assistant's."""
    continue_final_message: bool | str
    """Leave the last message open, trailing space included. `"reasoning_content"` leaves its reasoning open."""
    chat_template_kwargs: Mapping[str, Any] | None
    """Template variables, such as `{"enable_thinking": False}`."""
    request_fields: Mapping[str, Any] | None
    """Fields such as `reasoning_effort` and `response_format`, which are put in the template's own terms."""
    add_bos: bool
    """Start with exactly one BOS, if the model has one."""
    on_injection: Literal["escape", "raise"]
    """Keep a control token that data spells as text, which is the default, or raise `InjectionError`."""
    trusted_roles: Collection[str]
    """Roles in whose messages control tokens are parsed."""
    strict: bool
    """Whether input that the template drops is an error, which is the default, or only a note."""
    max_prompt_tokens: int | None
    """Drop the oldest turns until the prompt fits."""
    sealed: bool
    """Hide what users and tools say from the template's searches, and respell markers that are plain text."""
    date: datetime.date | str | None
    """The day that the template takes for today, as a date or as `"2025-01-31"`."""
    expand_images: bool | Mapping[str, Any]
    """Write each image's tokens as the model's processor does. A mapping also overrides the processor's settings."""


@dataclass(slots=True)
class BuildRequest(Request):
    """A request, and how its prompt is to be built."""

    generate: bool = False
    leave_open: bool = False
    add_bos: bool = False
    raise_on_injection: bool = False
    strict: bool = True
    max_tokens: int | None = None
    image_settings: str = ""
    """Empty unless images are expanded. It is a JSON object's text, so that it can be hashed and stored."""


def read_build_request(messages: Sequence[Any], options: Options, known: Known = NOTHING_KNOWN) -> BuildRequest:
    """A checked copy of the messages and the options."""
    request = read_request(BuildRequest, messages, options, known)
    _read_options(request, options)
    if options.get("add_generation_prompt") is None:
        request.generate = not request.leave_open and request.messages[-1]["role"] not in ASSISTANT_ROLES
    return request


def check_names(options: Mapping[str, Any]) -> None:
    if not Options.__optional_keys__.issuperset(options):
        unknown = min(options.keys() - Options.__optional_keys__)
        raise TypeError(f"{unknown!r} is an unexpected keyword argument: build_prompt has no such option.")


def _read_options(request: BuildRequest, options: Options) -> None:
    check_names(options)
    for name, given in options.items():
        if name in _FLAGS:
            setattr(request, _FLAGS[name], read_flag(name, given))
        elif name == "continue_final_message":
            request.open_field = given if isinstance(given, str) and given in ("content", *REASONING_KEYS) else None
            request.leave_open = bool(request.open_field) or read_flag(name, given)
        elif name == "date":
            request.date = _read_date(given)
        elif name == "expand_images":
            request.image_settings = _read_image_settings(given)
        elif name == "trusted_roles":
            request.trusted_roles = read_trusted_roles(given)
        elif name == "on_injection":
            if given not in ("escape", "raise"):
                raise MessageError.at(name, f"must be 'escape' or 'raise', not {given!r:.40}.")
            request.raise_on_injection = given == "raise"
        elif name == "max_prompt_tokens" and given is not None:
            if type(given) is not int or given < 0:
                raise MessageError.at(name, f"must be a count or None, not {given!r:.40}.")
            request.max_tokens = given
    if request.generate and request.leave_open:
        raise MessageError(
            "A new turn cannot start while the last message is left open.",
            "Pass only one of add_generation_prompt and continue_final_message.",
            code="prefill_and_new_turn",
        )


def _read_image_settings(given: Any) -> str:
    if given is None or not isinstance(given, Mapping):
        return "{}" if read_flag("expand_images", given) else ""
    try:
        return json.dumps(dict(given))
    except (TypeError, ValueError) as error:
        raise MessageError.at("expand_images", f"must hold only JSON values: {error}.") from None


def _read_date(given: Any) -> datetime.date | None:
    if given is None or isinstance(given, datetime.date):
        return given
    try:
        return datetime.date.fromisoformat(given)
    except (TypeError, ValueError):
        raise MessageError.at("date", f"must be a day such as '2025-01-31', not {given!r:.40}.") from None
