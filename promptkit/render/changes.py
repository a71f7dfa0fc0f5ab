"""What the steps of adaptation share: the messages that they pass on, and the record of what they did."""

from dataclasses import dataclass

from promptkit.guard import plain
from promptkit.messages import SPEAKERS, Message
from promptkit.notes import Note

Numbered = tuple[int, Message]
"""A traced message and its index in the request. One that adaptation adds has the index of its cause."""


@dataclass(slots=True)
class Changes:
    """What adapting did to one request."""

    notes: list[Note]
    lost: list[Note]
    """Input that could not be kept, which is an error unless `strict` is off."""
    order: list[int] | None = None
    """The indices of the messages, if they were put in another order."""

    def note(self, code: str, place: str | int, pattern: str, **facts: str) -> None:
        """Records a change to `place`, which may be a message's index."""
        self.notes.append(note_on(code, place, pattern, **facts))

    def if_any(self) -> "Changes | None":
        return self if self.notes or self.lost else None

    def add(self, other: "Changes") -> None:
        self.notes += other.notes
        self.lost += other.lost


def in_progress(messages: list[Numbered]) -> set[int]:
    """The turns of the task in progress: those that call, since the last question or answer."""
    turns = set()
    for index, message in reversed(messages):
        if "tool_calls" in message:
            turns.add(index)
        elif SPEAKERS.get(message["role"]) in ("user", "assistant"):
            break
    return turns


def note_on(code: str, place: str | int, pattern: str, **facts: str) -> Note:
    """A note on `place`, which may be a message's index. It keeps no origins, since it outlives the render."""
    place = f"messages[{place}]" if isinstance(place, int) else place
    return Note(code, pattern, place=place, **{name: plain(fact) for name, fact in facts.items()})
