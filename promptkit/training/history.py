"""One sample in which every turn stays as it was generated, though the template rewrites earlier turns.

Each rewritten turn needs a render of its own, and to give each the whole chat would take quadratic time. So most of a
long chat is rendered a few turns at a time, after only those earlier rounds that matter. That is done only where the
template writes those turns there just as it does in the whole chat.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from promptkit.errors import TemplateError
from promptkit.guard import Rendering, concat
from promptkit.learn.turns import find_blocks, find_turns
from promptkit.prompt import pipeline
from promptkit.render.context import Context, old_rounds
from promptkit.training.merging import merged_samples
from promptkit.training.turn_writer import Sample, TurnWriter

_IN_THE_WHOLE_CHAT, _TURNS_AT_A_TIME = 3, 6


def generated_history(writer: TurnWriter, answers: list[int]) -> Sample:
    samples = list(islice(merged_samples(writer, answers), _IN_THE_WHOLE_CHAT))  # each may hold a long task
    if left := answers.index(min(samples[-1].turns)):
        samples.append(_Start(writer, samples[-1]).sample(answers[: left + 1]))
    return _joined(writer, iter(samples))


class _Start:
    """The part of a chat that comes before the turns of a `later` sample."""

    def __init__(self, writer: TurnWriter, later: Sample) -> None:
        self._writer, self._whole = writer, later.rendering
        self._ends, self._origins = self._ends_in(self._whole), _first_origins(self._whole)
        history = self._between(0, max(later.turns))
        self._latest = set(history).difference(*old_rounds(history, writer.request.messages))

    def sample(self, answers: list[int]) -> Sample:
        """The sample of all but the last of `answers`. Each stretch starts with the turn that ended the one before."""
        model, request = self._writer.model, self._writer.request
        renderer = model.renderer_for(bool(request.tools), request.messages)
        context, reached, pieces = Context(()), 0, list[Sample]()
        for at in range(0, max(len(answers) - 2, 1), _TURNS_AT_A_TIME):
            *turns, end = answers[at : at + _TURNS_AT_A_TIME + 2]
            context = Context((*context.indices, *self._between(reached, turns[0])), context.needed)
            context, reached = context.shortened(renderer, request), turns[0]
            piece = self._piece([*context.indices, *self._between(reached, end)], turns)
            cut = piece.turns.pop(reached)[-1][1] if pieces else 0
            pieces.append(Sample(piece.rendering.splice(0, cut, ""), piece.moved(-cut)))
        sample, length = Sample(self._whole.splice(0, None, concat([each.rendering[:] for each in pieces])), {}), 0
        sample.rendering.borders = borders = list[int]()
        for piece in pieces:
            sample.turns |= piece.moved(length)
            borders += [at + length for at in piece.rendering.borders]
            length += len(piece.rendering.text)
        return sample

    def _piece(self, indices: list[int], turns: list[int]) -> Sample:
        """The sample of `turns` in the messages at `indices`, or in the whole chat if that makes a difference."""
        with suppress(TemplateError):  # the whole chat then shows whether it is refused
            if indices != self._writer.kept[: len(indices)] and self._has_the_same_history(indices, turns):
                return self._written(TurnWriter(self._writer.model, self._writer.request, indices), turns)
        return self._written(self._writer, turns)

    def _has_the_same_history(self, indices: list[int], turns: list[int]) -> bool:
        """Whether the template writes these turns, once they are past, as in the whole chat."""
        request = replace(self._writer.request, generate=True)
        rendering = pipeline.render(self._writer.model, request, sorted(self._latest.union(indices)))
        ends, first, last = self._ends_in(rendering), turns[0], turns[-1]
        if not all(index in ends and index in self._ends for index in (first, last)):
            return False
        return rendering.text[ends[first] : ends[last]] == self._whole.text[self._ends[first] : self._ends[last]]

    def _written(self, writer: TurnWriter, turns: list[int]) -> Sample:
        sample = _joined(writer, merged_samples(writer, turns))
        own, origins = _first_origins(sample.rendering), enumerate(sample.rendering.ledger.origins)
        numbers = [number - own[origin.message] + self._origins[origin.message] for number, origin in origins]
        return Sample(sample.rendering.renumbered(self._whole.ledger, numbers), sample.turns)

    def _between(self, start: int, end: int) -> list[int]:
        kept = self._writer.kept
        return kept[bisect_left(kept, start) : bisect_left(kept, end)]

    def _ends_in(self, rendering: Rendering) -> dict[int, int]:
        return {turn.message: turn.end for turn in find_turns(rendering, self._writer.turn_syntax)}


def _first_origins(rendering: Rendering) -> dict[int | None, int]:
    return {origin.message: number for number, origin in reversed([*enumerate(rendering.ledger.origins)])}


def _joined(writer: TurnWriter, samples: Iterator[Sample]) -> Sample:
    """One sample of several, which come last first: each takes the place of its rewritten form in those after it."""
    joined = later = next(samples)
    for sample in samples:
        cut = _end_of(max(sample.turns), later.rendering, writer)
        moved = joined.moved(len(sample.rendering.text) - cut)
        joined, later = Sample(joined.rendering.with_start(sample.rendering, cut), sample.turns | moved), sample
    return joined


def _end_of(index: int, rendering: Rendering, writer: TurnWriter) -> int:
    """Where the turn of `messages[index]` ends, if all that follows it is new."""
    end = max((turn.end for turn in find_turns(rendering, writer.turn_syntax) if turn.message == index), default=0)
    earlier = [block for block in find_blocks(rendering) if block.message is None or block.message < index]
    if not end or any(b.start >= end and (b.message is None or b.first_word is not None) for b in earlier):
        raise TemplateError(
            f"The template moves text from before messages[{index}] to a later turn, so the history cannot be kept "
            "as generated.",
            "Train a sample for each turn, with history='template'.",
            code="history_rewritten",
        )
    return end
