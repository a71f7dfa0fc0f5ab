"""Errors as an HTTP client is told of them."""

import logging
import traceback

from promptkit.errors import LOSS_CODES, InjectionError, PromptkitError, PromptTooLongError
from promptkit.messages import Json
from promptkit.protocols.request import Protocol

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}

ADVICE: dict[str, str] = {
    **dict.fromkeys(LOSS_CODES, "Change the request."),
    "bad_arguments": "Mend it.",
    "bad_prefill": "A last message of the assistant's is a prefill, which must end in text and have no calls.",
    "reserved_variable": "Give it as a key of the body.",
    "prompt_too_long": "Shorten the messages or the tools.",
    "injection": "Remove it.",
}
"""What a client is advised, by the error's code, where the error's own advice is for a caller in Python."""


class Fault(Exception):
    """An error response. `message` is for the client, and may quote it. Only `status` and `code` are for logs."""

    def __init__(self, status: int, code: str, message: str, place: str | None = None, cause: str = "") -> None:
        """`cause` is for the log too. It may name paths and hosts, so no client is told of it."""
        super().__init__(status, code, message, place, cause)  # all of them, for its pickle
        self.status, self.code, self.message, self.place, self.cause = status, code, message, place, cause

    def body(self, protocol: Protocol) -> Json:
        if protocol == "messages":
            kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
            return {"type": "error", "error": {"type": kind, "message": self.message, "code": self.code}}
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": self.message, "type": kind, "param": self.place, "code": self.code}}


def too_long(detail: str) -> Fault:
    """The fault of a long prompt. Anthropic's clients know it by its first words, and OpenAI's by its code."""
    message = f"prompt is too long: {detail} (context_length_exceeded). {ADVICE['prompt_too_long']}"
    return Fault(400, "context_length_exceeded", message)


def fault_of(error: PromptkitError) -> Fault:
    """The response to a request that raised `error`: its problem, and then advice that a client can follow."""
    if isinstance(error, PromptTooLongError):
        return too_long(f"at least {error.needed} tokens")
    code, problem = "invalid_json" if error.code == "invalid_json" else "invalid_request", error.problem
    if isinstance(error, InjectionError):
        code = "control_token_in_input"
        problem = f"{error.place or 'The request'} spells {error.token!r}, which this server refuses as a marker."
    return Fault(400, code, f"{problem} {ADVICE.get(error.code, error.advice)}".rstrip(), error.place)


def fault_of_bug(error: BaseException) -> Fault:
    """Logs where it happened, without the exception's own words, which could quote a message."""
    steps = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("promptkit").error("%s at:\n%s", type(error).__name__, steps)
    return Fault(500, "internal_error", "The server failed on this request. Its log says where.")
