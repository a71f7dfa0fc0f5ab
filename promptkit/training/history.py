"""One sample in which every turn stays as it was generated, though the template rewrites earlier turns.

Each rewritten turn needs a render of its own, and to give each the whole chat would take quadratic time. So most of a
long chat is rendered a few turns at a time, after only those earlier rounds that matter. That is done only where the
template writes those turns there just as it does in the whole chat.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from promptkit.errors import TemplateError
from promptkit.guard import Rendering, concat
from promptkit.learn.turns import find_blocks, find_turns
from promptkit.prompt import pipeline
from promptkit.render.context import Context, old_rounds
from promptkit.segments import Span
from promptkit.training.merging import merged_samples
from promptkit.training.turn_writer import Sample, TurnWriter

_IN_THE_WHOLE_CHAT, _TURNS_AT_A_TIME = 3, 6


def generated_history(writer: TurnWriter, answers: list[int]) -> Sample:
    """The samples of all the turns, of which each takes the place of its rewritten form in those after it."""
    latest = list(islice(merged_samples(writer, answers), _IN_THE_WHOLE_CHAT))  # each may hold a long task
    left = answers.index(min(latest[-1].turns))
    earlier = _Start(writer, latest[-1]).samples(answers[: left + 1]) if left else ()
    texts, turns, borders, length = list[str](), dict[int, list[Span]](), list[int](), 0
    for sample in chain(earlier, reversed(latest)):
        cut = _end_of(answers[len(turns) - 1], sample, writer) if turns else 0
        turns |= {index: spans for index, spans in sample.moved(length - cut).items() if index not in turns}
        borders += [at + length - cut for at in sample.rendering.borders if at >= cut]
        texts.append(sample.rendering[cut:])
        length += len(texts[-1])
    rendering = latest[0].rendering.splice(0, None, concat(texts))
    rendering.borders = borders
    return Sample(rendering, turns)


class _Start:
    """The part of a chat that comes before the turns of a `later` sample."""

    def __init__(self, writer: TurnWriter, later: Sample) -> None:
        self._writer, self._whole = writer, later.rendering
        self._ends, self._origins = _ends_in(self._whole, writer), _first_origins(self._whole)
        history = self._between(0, max(later.turns))
        self._latest = set(history).difference(*old_rounds(history, writer.request.messages))

    def samples(self, answers: list[int]) -> Iterator[Sample]:
        """Those of all but the last of `answers`. Each stretch starts with the turn that ended the one before."""
        model, request = self._writer.model, self._writer.request
        renderer = model.renderer_for(bool(request.tools), request.messages)
        context, reached = Context(()), 0
        for at in range(0, max(len(answers) - 2, 1), _TURNS_AT_A_TIME):
            *turns, end = answers[at : at + _TURNS_AT_A_TIME + 2]
            context = Context((*context.indices, *self._between(reached, turns[0])), context.needed)
            context, reached = context.shortened(renderer, request, is_trained=True), turns[0]
            yield from map(self._renumbered, self._stretch([*context.indices, *self._between(reached, end)], turns))

    def _stretch(self, indices: list[int], turns: list[int]) -> list[Sample]:
        """The samples of `turns` in the messages at `indices`, or in the whole chat if that makes a difference."""
        with suppress(TemplateError):  # the whole chat then shows whether it is refused
            if indices != self._writer.kept[: len(indices)] and self._has_the_same_history(indices, turns):
                return [*merged_samples(TurnWriter(self._writer.model, self._writer.request, indices), turns)][::-1]
        return [*merged_samples(self._writer, turns)][::-1]

    def _has_the_same_history(self, indices: list[int], turns: list[int]) -> bool:
        """Whether the template writes these turns, once they are past, as in the whole chat."""
        request = replace(self._writer.request, generate=True)
        rendering = pipeline.render(self._writer.model, request, sorted(self._latest.union(indices)))
        ends, first, last = _ends_in(rendering, self._writer), turns[0], turns[-1]
        if not all(index in ends and index in self._ends for index in (first, last)):
            return False
        return rendering.text[ends[first] : ends[last]] == self._whole.text[self._ends[first] : self._ends[last]]

    def _renumbered(self, sample: Sample) -> Sample:
        own, origins = _first_origins(sample.rendering), enumerate(sample.rendering.ledger.origins)
        numbers = [number - own[origin.message] + self._origins[origin.message] for number, origin in origins]
        return Sample(sample.rendering.renumbered(self._whole.ledger, numbers), sample.turns)

    def _between(self, start: int, end: int) -> list[int]:
        kept = self._writer.kept
        return kept[bisect_left(kept, start) : bisect_left(kept, end)]


def _ends_in(rendering: Rendering, writer: TurnWriter) -> dict[int, int]:
    return {turn.message: turn.end for turn in find_turns(rendering, writer.turn_syntax)}


def _first_origins(rendering: Rendering) -> dict[int | None, int]:
    return {origin.message: number for number, origin in reversed([*enumerate(rendering.ledger.origins)])}


def _end_of(index: int, sample: Sample, writer: TurnWriter) -> int:
    """Where the turn of `messages[index]` ends in a sample, if all that follows it is new."""
    if index in sample.turns:
        return sample.turns[index][-1][1]
    end = _ends_in(sample.rendering, writer).get(index)
    earlier = [block for block in find_blocks(sample.rendering) if block.message is None or block.message < index]
    if not end or any(b.start >= end and (b.message is None or b.first_word is not None) for b in earlier):
        raise TemplateError(
            f"The template moves text from before messages[{index}] to a later turn, so the history cannot be kept "
            "as generated.",
            "Train a sample for each turn, with history='template'.",
            code="history_rewritten",
        )
    return end
