"""Protecting text for servers that accept no ids."""

from promptkit.errors import MessageError, ModelError
from promptkit.tokenizer.codec import Codec

_ZERO_WIDTH_SPACE = "\u200b"


def escape(codec: Codec, text: str) -> str:
    """Puts an invisible character after the first of each control token, overlapping ones included."""
    if not isinstance(text, str):
        raise MessageError(f"text must be a str, not {type(text).__name__}.")
    pieces, position = [], 0
    while match := codec.control_pattern.search(text, position):
        if len(match[0]) == 1:
            raise ModelError(
                f"The control token {match[0]!r} is a single character, so it cannot be escaped. Send ids."
            )
        pieces += [text[position : match.start() + 1], _ZERO_WIDTH_SPACE]
        position = match.start() + 1
    return "".join([*pieces, text[position:]])
