"""OpenAI's request bodies, as arguments of `build_prompt`."""

from typing import Any

from promptkit.errors import MessageError

_REQUEST_KEYS = (
    "messages",
    "tools",
    "documents",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


def request_of(content: Any) -> dict[str, Any]:
    """The arguments of `build_prompt` in a list of messages, or in an OpenAI request body."""
    if isinstance(content, list):
        return {"messages": content}
    if not isinstance(content, dict) or "messages" not in content:
        raise MessageError("The input must be a JSON list of messages, or an object with 'messages'.")
    if content.get("functions"):
        raise MessageError("The request has the old 'functions' key. Give them as 'tools'.")
    request = {key: content[key] for key in _REQUEST_KEYS if content.get(key) is not None}
    for flag in ("add_generation_prompt", "continue_final_message"):
        if not isinstance(request.get(flag, False), bool):
            raise MessageError(f"{flag} must be true or false.")
    return {"messages": None, **request}
