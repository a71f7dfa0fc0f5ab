"""The types in which the stages speak to one another about a prompt's text."""

from dataclasses import dataclass
from typing import Literal

Span = tuple[int, int]

Mark = tuple[int, int, str]
"""Start, end and spelling of a control token that trusted characters wrote."""


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of a prompt: exactly one control token (`special`), or anything else (`literal`)."""

    text: str
    kind: Literal["special", "literal"]
    message: int | None = None
    """The index of the message whose data this is."""


@dataclass(frozen=True, slots=True)
class Injection:
    """A control token that untrusted data spelled. `message` is None outside the messages."""

    token: str
    message: int | None = None
