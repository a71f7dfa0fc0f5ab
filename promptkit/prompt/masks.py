"""From spans of the text to a value for each id."""

from bisect import bisect_right
from collections.abc import Sequence

from promptkit.errors import TemplateError
from promptkit.request.shapes import ASSISTANT_ROLES
from promptkit.segments import Span
from promptkit.template.rendering import Rendering


def mask_of(rendering: Rendering, offsets: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """1 for each id that holds any character of `spans`."""
    covered = bytearray(len(rendering.text) + 1)
    for start, end in spans:
        covered[start:end] = b"\1" * (end - start)
    mask = [int(covered.find(1, start, max(end, start + 1)) >= 0) for start, end in offsets]
    for (start, end), is_masked in zip(offsets, mask, strict=True):
        if is_masked:
            covered[start:end] = b"\1" * (end - start)
    for start, end, number in rendering.data_runs:
        message = rendering.ledger.origins[number].message
        is_foreign = message is not None and rendering.roles[message] not in ASSISTANT_ROLES
        if is_foreign and any(covered[at] for at in _visible(rendering.text, covered, start, end)):
            raise TemplateError(
                f"The assistant's tokens would take in text of messages[{message}], since the template does not "
                "keep the turns apart. Use a template that does."
            )
    return mask


def _visible(text: str, covered: bytearray, start: int, end: int) -> list[int]:
    return [at for at in range(start, end) if not text[at].isspace()] if covered.find(1, start, end) >= 0 else []


def owners_of(offsets: Sequence[Span], changes: Sequence[tuple[int, int]]) -> list[int]:
    """For each id, the owner of its last character: a word that takes in a header's space is not the header's."""
    positions = [position for position, _ in changes]
    return [changes[bisect_right(positions, max(start, end - 1)) - 1][1] for start, end in offsets]
