"""The arguments of `build_prompt`, checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from promptkit.errors import MessageError
from promptkit.request.messages import Request, read_request
from promptkit.request.shapes import ASSISTANT_ROLES


class Options(TypedDict, total=False):
    """For the functions that take the same options as `build_prompt`."""

    tools: Sequence[Any] | None
    documents: Sequence[Any] | None
    add_generation_prompt: bool | None
    continue_final_message: bool
    chat_template_kwargs: Mapping[str, Any] | None
    add_bos: bool
    on_injection: Literal["escape", "raise"]
    trusted_roles: Collection[str]
    strict: bool
    max_prompt_tokens: int | None


@dataclass(slots=True)
class BuildRequest:
    request: Request
    generate: bool
    leave_open: bool
    add_bos: bool
    raise_on_injection: bool
    strict: bool
    max_tokens: int | None


def read_build_request(
    messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    documents: Sequence[Any] | None = None,
    add_generation_prompt: bool | None = None,
    continue_final_message: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    add_bos: bool = False,
    on_injection: str = "escape",
    trusted_roles: Collection[str] = (),
    strict: bool = True,
    max_prompt_tokens: int | None = None,
) -> BuildRequest:
    if on_injection not in ("escape", "raise"):
        raise MessageError.at("on_injection", f"must be 'escape' or 'raise', not {on_injection!r:.40}.")
    if max_prompt_tokens is not None and (type(max_prompt_tokens) is not int or max_prompt_tokens < 0):
        raise MessageError.at("max_prompt_tokens", f"must be a count or None, not {max_prompt_tokens!r:.40}.")
    if add_generation_prompt and continue_final_message:
        raise MessageError(
            "add_generation_prompt starts a new turn and continue_final_message does not. Pass only one."
        )
    request = read_request(messages, tools, documents, chat_template_kwargs, trusted_roles)
    if add_generation_prompt is None:
        add_generation_prompt = not continue_final_message and request.messages[-1]["role"] not in ASSISTANT_ROLES
    raises = on_injection == "raise"
    return BuildRequest(
        request, add_generation_prompt, continue_final_message, add_bos, raises, strict, max_prompt_tokens
    )
