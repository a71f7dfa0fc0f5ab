"""What the steps of adaptation share: the messages that they pass on, and the record of what they did."""

from dataclasses import dataclass, field

from promptkit.request.shapes import Message

Numbered = tuple[int, Message]
"""A traced message and its index in the request. One that adaptation adds has the index of its cause."""


@dataclass(slots=True)
class Changes:
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Input that could not be kept, which is an error unless `strict` is off."""
    order: list[int] | None = None
    """The indices of the messages, if they were put in another order."""
