"""From spans of the text to a value for each id."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress

from promptkit.errors import TemplateError
from promptkit.guard import Rendering
from promptkit.learn.turns import RenderedTurn
from promptkit.messages import ASSISTANT_ROLES
from promptkit.notes import Note
from promptkit.segments import Span
from promptkit.tokenizer.offsets import Alignment


def trained_spans(
    rendering: Rendering, turns: Callable[[], list[RenderedTurn]], untrained: Collection[int]
) -> list[Span]:
    """The template's own `{% generation %}` blocks, or else the assistant's turns, less those that are only context.

    The turns are asked for only if needed, since a template with such blocks need not have any that can be found.
    """
    if not rendering.generated:
        check_roles(rendering.roles)
        return [(turn.start, turn.end) for turn in turns() if turn.message not in untrained]
    if not untrained:
        return list(rendering.generated)
    context = coverage(rendering, [(turn.start, turn.end) for turn in turns() if turn.message in untrained])
    return [(start, end) for start, end in rendering.generated if context.find(1, start, end) < 0]


def check_roles(roles: Mapping[int, str]) -> None:
    """Refuses a role such as `Assistant`. A template takes it for another speaker, whose turns would go untrained."""
    for index, role in roles.items():
        if role not in ASSISTANT_ROLES and role.lower() in ASSISTANT_ROLES:
            raise TemplateError.at(
                f"messages[{index}].role",
                f"is {role!r}, which the template does not take for the assistant's.",
                "Write 'assistant', or read the chat with promptkit.read_row.",
                code="misspelled_role",
            )


def coverage(rendering: Rendering, spans: Sequence[Span]) -> bytearray:
    """1 for each character of `spans`."""
    covered = bytearray(len(rendering.text) + 1)
    for start, end in spans:
        covered[start:end] = b"\1" * (end - start)
    return covered


def mask_of(rendering: Rendering, alignment: Alignment, length: int, spans: Sequence[Span]) -> list[int]:
    """1 for each id that holds any character of `spans`."""
    mask, widened = [0] * length, []
    for start, end in spans:
        if start < end:
            first, last, start, end = alignment.ids_within(start, end)
            mask[first:last] = [1] * (last - first)
            widened.append((start, end))
    covered, origins, roles = coverage(rendering, widened), rendering.ledger.origins, rendering.roles
    for start, end, number in rendering.data_runs:
        message = origins[number].message
        if message is None or roles[message] in ASSISTANT_ROLES or covered.find(1, start, end) < 0:
            continue
        if "".join(compress(rendering.text[start:end], covered[start:end])).strip():
            pattern = (
                "The assistant's tokens would take in text of {place}, "
                "since the template does not keep the turns apart."
            )
            raise TemplateError(
                Note("turns_not_apart", pattern, place=f"messages[{message}]"), "Use a template that does."
            )
    return mask


def clear(mask: list[int], text: str, offsets: Sequence[Span], marked: Span) -> None:
    """Sets to 0 each id that holds anything `marked` but the space before a word."""
    start, end = marked
    first_id = bisect_right(offsets, start, key=lambda offset: max(offset[1], offset[0] + 1))
    for at in range(first_id, bisect_left(offsets, (end,))) if start < end else ():
        first, last = offsets[at]
        if (start <= first and last <= end) or text[max(first, start) : min(last, end)].strip():
            mask[at] = 0


def owners_of(offsets: Sequence[Span], changes: Sequence[tuple[int, int]]) -> list[int]:
    """For each id, the owner of its last character: a word that takes in a header's space is not the header's."""
    positions = [position for position, _ in changes]
    return [changes[bisect_right(positions, max(start, end - 1)) - 1][1] for start, end in offsets]
