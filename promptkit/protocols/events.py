"""The text of server-sent events. It is ASCII, since some clients break lines at U+2028."""

import json
import secrets
from collections.abc import Callable
from json.encoder import encode_basestring_ascii

from promptkit.messages import Json

encode_json = json.JSONEncoder(separators=(",", ":")).encode
quote = encode_basestring_ascii

BLANK = secrets.token_hex(16)
"""A value that is filled in later. It is random, so that no client's text is taken for it."""


def event(data: Json, is_named: bool = False) -> str:
    line = f"data: {encode_json(data)}\n\n"
    return f"event: {data['type']}\n{line}" if is_named else line


def filling(form: str, number: Callable[[], int] | None = None) -> Callable[[str], str]:
    """What puts a text at the last `BLANK` of an event, and a `number` at the first. Deltas differ in nothing else."""
    if not form:
        return lambda text: ""
    start, *middle, end = form.split(quote(BLANK))
    if number:
        return lambda text: f"{start}{number()}{middle[0]}{quote(text)}{end}"
    return lambda text: f"{start}{quote(text)}{end}"


def data_in(text: str) -> list[Json]:
    """The data of the events that this module wrote."""
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
