"""The marks with which data sets say that a turn, or a stretch of one, is only context."""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

from promptkit.errors import MessageError
from promptkit.guard import Rendering
from promptkit.messages import ASSISTANT_ROLES, REASONING_TYPES
from promptkit.request.messages import Request
from promptkit.segments import Span

WEIGHT_KEYS = ("weight", "loss", "loss_weight", "loss_scale", "step_loss_mask", "train", "training")
"""The keys that say whether a message or a part is trained."""

_MARKING_KEYS = frozenset({*WEIGHT_KEYS, "train_detail"})
_WHOLE = "Mark the whole message instead."


def is_context(marked: Mapping[str, Any], place: str) -> bool:
    """Whether a message or a part is marked as not to be trained, as with `"weight": 0` or `"loss": false`."""
    for key in WEIGHT_KEYS:
        if marked.get(key) not in (None, 0, 1):
            problem = f"is {marked[key]!r:.40}, and a mask can hold only 0 or 1, false or true."
            raise MessageError.at(f"{place}.{key}", problem, code="bad_mark")
    return 0 in map(marked.get, WEIGHT_KEYS)


def untrained_messages(request: Request) -> set[int]:
    """The indices of the assistant's messages of which nothing is trained."""
    untrained = set()
    for index, message in _marked(request):
        text, ranges = _content(message, f"messages[{index}]")
        has_more = message.get("tool_calls") or ("reasoning_content" in message and not _hides_thought(request, index))
        is_covered = ranges and sum(end - start for start, end in ranges) == len(text)
        if is_context(message, f"messages[{index}]") or (is_covered and not has_more):
            untrained.add(index)
    return untrained


def untrained_spans(rendering: Rendering, request: Request) -> Iterator[Span]:
    """Where the text lies that is marked within a turn."""
    for index, message in _marked(request):
        place = f"messages[{index}]"
        if index not in rendering.roles or is_context(message, place):
            continue
        if any(is_context(call, f"{place}.tool_calls") for call in message.get("tool_calls", ())):
            raise MessageError.at(place, "marks a call as not to be trained.", _WHOLE, code="bad_mark")
        text, ranges = _content(message, place)
        if ranges:
            yield from _placed(rendering, index, "content", text, ranges)
        if _hides_thought(request, index):
            thought = message.get("reasoning_content", "")
            yield from _placed(rendering, index, "reasoning", thought, [(0, len(thought))])


def _marked(request: Request) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """The assistant's messages that have a key which marks, or parts that may."""
    for index, given in enumerate((request.given or request.messages)[: len(request.messages)]):
        content = given.get("content")
        if (len(given) == 2 and type(content) is str) or given["role"] not in ASSISTANT_ROLES:
            continue
        message = request.messages[index]
        keys = set(message).union(*message.get("tool_calls", ()))
        if isinstance(content, list) or not isinstance(message["content"], str) or not keys.isdisjoint(_MARKING_KEYS):
            yield index, message


def _hides_thought(request: Request, index: int) -> bool:
    content, place = request.given[index].get("content") if request.given else None, f"messages[{index}].content"
    parts = [part for part in content if part.get("type") in REASONING_TYPES] if isinstance(content, list) else []
    if len(marks := {is_context(part, place) for part in parts}) > 1:
        raise MessageError.at(place, "marks only some of its parts of reasoning.", _WHOLE, code="bad_mark")
    return True in marks


def _content(message: Mapping[str, Any], place: str) -> tuple[str, list[Span]]:
    """A message's texts end to end, and the stretches of that which are not trained."""
    content, details = message["content"], message.get("train_detail") or []
    parts = [{"text": content}] if isinstance(content, str) else content
    text = "".join(texts := [part.get("text", "") for part in parts])
    marks = [is_context(part, f"{place}.content[{at}]") for at, part in enumerate(parts)]
    if not (details or any(marks)):
        return text, []
    if not isinstance(details, list) or not all(_is_range(each, len(text)) for each in details):
        problem = "must be a list in which each has 'train', and a 'begin_offset' and 'end_offset' within the content."
        raise MessageError.at(f"{place}.train_detail", problem, code="bad_mark")
    # A list that names text to train names all of it. The end of a range is its last character.
    hidden = bytearray([any(each["train"] for each in details)]) * len(text)
    for each in sorted(details, key=lambda each: not each["train"]):
        start, end = each["begin_offset"], min(each["end_offset"] + 1, len(text))
        hidden[start:end] = bytes([not each["train"]]) * (end - start)
    for mark, (start, end) in zip(marks, pairwise(accumulate(map(len, texts), initial=0)), strict=True):
        if mark:
            hidden[start:end] = b"\1" * (end - start)
    return text, [run.span() for run in re.finditer(b"\1+", hidden)]


def _is_range(given: Any, length: int) -> bool:
    start, end, train = map((given if isinstance(given, dict) else {}).get, ("begin_offset", "end_offset", "train"))
    return type(start) is int and type(end) is int and 0 <= start <= end and start < length and train in (0, 1)


def _placed(rendering: Rendering, index: int, field: str, text: str, ranges: list[Span]) -> Iterator[Span]:
    """Where `ranges` of a field's text lie in the rendering, though the template may have trimmed or split it."""
    offset = 0
    for number, origin in enumerate(rendering.ledger.origins):
        if origin[:2] != (index, field) or not origin.text:
            continue
        position, limit = offset, offset + len(origin.text)
        for start, end in rendering.spans_by_origin.get(number, ()):
            if (at := text.find(rendering.text[start:end], position, limit)) < 0:
                problem = "has marks within its text, which the template rewrites."
                raise MessageError.at(f"messages[{index}]", problem, _WHOLE, code="bad_mark")
            moved = ((max(start, first - at + start), min(end, last - at + start)) for first, last in ranges)
            yield from (span for span in moved if span[0] < span[1])
            position = at + end - start
        offset = limit
