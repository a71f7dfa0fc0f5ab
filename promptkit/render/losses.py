"""Finding the input that did not reach the prompt."""

from dataclasses import dataclass, field
from itertools import compress, count
from operator import itemgetter

from promptkit.guard import Rendering
from promptkit.notes import Note
from promptkit.render.changes import note_on

_FIELD = itemgetter(1)
_MUST_SHOW = frozenset({"content", "name", "tools", "documents"})
_SENTENCES = {
    "tools_ignored": "This template ignores tools, so the model would never see them.",
    "documents_ignored": "This template ignores documents, so the model would never see them.",
    "call_left_out": "The template leaves out the call to {name!r} in {place}.",
    "message_left_out": "The template leaves out {place} (role {role!r}).",
    "text_beside_call_left_out": "The template leaves out the text beside the call in {place}.",
    "reasoning_left_out": "The template has no place for the reasoning of {place}.",
    "reasoning_lost": "The template leaves out the reasoning of {place}, though its task is still in progress.",
    "text_cut": "The template leaves out part of {place}.",
    "text_lost": "The template leaves out part of {place}, and more than a switch.",
}


@dataclass
class Losses:
    """Messages, by index, and other input that the template left out."""

    whole: set[int] = field(default_factory=set)
    partial: set[int] = field(default_factory=set)
    calls: list[tuple[int, str]] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)


def find_losses(rendering: Rendering, first: int = 0) -> Losses | None:
    """None if nothing is lost. The origins before `first` are known to be whole."""
    doubts = _not_evidently_whole(rendering, first)
    if not doubts:
        return None
    losses = Losses()
    origins = rendering.ledger.origins
    # Some templates print a call's id in place of its name.
    shown_calls = {
        n for call in rendering.ledger.calls if any(n in rendering.spans_by_origin for n in call) for n in call
    }
    for number in doubts:
        message, kind, text = origins[number]
        printed = rendering.printed(number)
        if message is None:
            losses.fields += [] if printed else [kind]
        elif kind == "name":
            losses.calls += [] if number in shown_calls else [(message, text or "")]
        elif not printed or visible_length(printed) < visible_length(text or ""):
            losses.partial.add(message)
    shown = {origins[number].message for number in rendering.spans_by_origin if origins[number].field == "content"}
    losses.whole = losses.partial - shown
    losses.partial &= shown
    return losses


def cut_past_switches(rendering: Rendering, indices: list[int], words: list[str]) -> set[int]:
    """Those of the messages that lost more text than the template's own `words` in them account for."""
    found, wanted, sought = set[int](), set(indices), {word.strip().lower() for word in words}
    for number, (message, kind, text) in enumerate(rendering.ledger.origins):
        if message is not None and message in wanted and kind == "content" and text:
            said, missing = text.lower(), visible_length(text) - visible_length(rendering.printed(number))
            if missing > sum(said.count(word) * visible_length(word) for word in sought):
                found.add(message)
    return found


def unshown_reasoning(rendering: Rendering) -> list[int]:
    """The messages that have reasoning apart, of which nothing was printed."""
    if "reasoning" not in map(_FIELD, rendering.ledger.origins):
        return []
    shown = set(map(itemgetter(2), rendering.data_runs))
    return [
        message
        for number, (message, kind, text) in enumerate(rendering.ledger.origins)
        if kind == "reasoning" and number not in shown and message is not None and text and not text.isspace()
    ]


def describe_loss(code: str, place: str | int, **facts: str) -> Note:
    return note_on(code, place, _SENTENCES[code], **facts)


def visible_length(text: str) -> int:
    return sum(map(len, text.split()))


def _not_evidently_whole(rendering: Rendering, first: int) -> list[int]:
    """The origins that one quick pass does not find in order and in one piece, white space aside."""
    origins, position, doubts = rendering.ledger.origins, 0, list[int]()
    for number in compress(count(first), map(_MUST_SHOW.__contains__, map(_FIELD, origins[first:]))):
        message, kind, text = origins[number]
        if length := 1 if text is None else len(text.strip()):
            # Each miss scans to the end, so after a few it is cheaper to leave all to the thorough pass.
            start = rendering.find_whole(number, length, 0 if message is None else position) if len(doubts) < 8 else -1
            if start < 0:
                doubts.append(number)
            elif kind == "content":
                position = start + length
    return doubts
