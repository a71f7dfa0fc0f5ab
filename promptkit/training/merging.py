"""Putting assistant turns in as few samples as their contexts allow.

A turn can join a later sample if its own sample is the start of that one. Qwen3 keeps reasoning until the next user
message, so for two tasks of two calls each:

    user  call 1  call 2  answer 1                                      trains calls 1 and 2, and answer 1
    user  call 1  call 2  answer 1  user  call 3  call 4  answer 2      trains calls 3 and 4, and answer 2

To render every turn's own sample would take time quadratic in the turns. So in a long run, only a few of each kind
of turn are rendered, and they vouch for the rest.
"""

from collections.abc import Iterator
from functools import cached_property

from promptkit.learn.turns import RenderedTurn, find_turns, without_reasoning
from promptkit.messages import REASONING_KEYS, USER_ROLES
from promptkit.segments import Span
from promptkit.training.turn_writer import Sample, TurnWriter

_ALWAYS_VERIFIED = 16


def merged_samples(writer: TurnWriter, indices: list[int]) -> Iterator[Sample]:
    """Samples that between them train each message at `indices` once. The last comes first."""
    waiting = indices.copy()
    rendered: dict[int, Sample] = {}
    while waiting:
        host = _Host(writer, waiting.pop(), rendered)
        host.take_from(waiting)
        yield host.sample


class _Host:
    """The sample of one turn, which takes in those before it."""

    def __init__(self, writer: TurnWriter, index: int, rendered: dict[int, Sample]) -> None:
        self._writer, self._index, self._rendered = writer, index, rendered
        self.sample = rendered.pop(index) if index in rendered else writer.as_generated(index)

    def take_from(self, waiting: list[int]) -> None:
        while waiting and self._holds(waiting[-1]):
            self.sample.turns |= self._rendered.pop(waiting.pop()).turns
            if len(waiting) >= _ALWAYS_VERIFIED:
                for index in self._vouched_for(waiting):
                    self._rendered.pop(waiting.pop(), None)
                    self.sample.turns[index] = self._spans_of(index)

    def _holds(self, index: int) -> bool:
        """Whether this sample keeps that turn's own as its history."""
        if index not in self._rendered:
            self._rendered[index] = self._writer.as_generated(index)
        own_start = self.sample.turns[self._index][0][0]
        return self.sample.rendering.text.startswith(self._rendered[index].rendering.text, 0, own_start)

    def _vouched_for(self, waiting: list[int]) -> list[int]:
        """The latest turns, last first, back to where a spot check fails."""
        run = []
        for index in reversed(waiting):
            if index not in self._turns or index in self._without_reasoning:
                break
            run.append(index)
        while (failed := next((index for index in self._spots(run) if not self._agrees(index)), None)) is not None:
            del run[run.index(failed) :]
        return run

    def _spots(self, run: list[int]) -> list[int]:
        """The first, the last and a middle turn of each kind. The nearest are tried first, being likeliest to fail."""
        kinds: dict[tuple[object, ...], list[int]] = {}
        for index in run:
            kinds.setdefault(self._kind_of(index), []).append(index)
        return sorted({alike[at] for alike in kinds.values() for at in (0, len(alike) // 2, -1)}, reverse=True)

    def _agrees(self, index: int) -> bool:
        return self._holds(index) and self._rendered[index].turns[index] == self._spans_of(index)

    def _kind_of(self, index: int) -> tuple[object, ...]:
        """The kind of a turn: what templates go by when they write it."""
        messages = self._writer.request.messages
        message = messages[index]
        texts = [message.get(key) for key in ("content", *REASONING_KEYS)]
        return (
            index > self._last_question,
            messages[index - 1]["role"],
            messages[index + 1]["role"],
            min(len(message.get("tool_calls", ())), 2),
            tuple(message),
            *((bool(text.strip()), text == text.strip()) if isinstance(text, str) else type(text) for text in texts),
            *self._framing_of(self._turns[index][0]),
        )

    def _framing_of(self, turn: RenderedTurn) -> tuple[bool, str, str]:
        """Whether it has a header, what the template writes before its first word, and its terminator."""
        rendering, end = self.sample.rendering, turn.start
        while end < turn.end and not rendering.has_data(end, end + 1):
            end += 1
        return turn.header is None, rendering.text[turn.start : end], turn.terminator

    def _spans_of(self, index: int) -> list[Span]:
        return [(turn.start, turn.end) for turn in self._turns[index]]

    @cached_property
    def _turns(self) -> dict[int, list[RenderedTurn]]:
        turns: dict[int, list[RenderedTurn]] = {}
        for turn in find_turns(self.sample.rendering, self._writer.turn_syntax):
            turns.setdefault(turn.message, []).append(turn)
        return turns

    @cached_property
    def _without_reasoning(self) -> set[int]:
        """The turns whose own sample may have their reasoning put in, if the model has a form for that."""
        return (
            without_reasoning(self.sample.rendering, self._writer.turn_syntax) if self._writer.block.closer else set()
        )

    @cached_property
    def _last_question(self) -> int:
        messages = self._writer.request.messages
        return max((index for index in range(self._index) if messages[index]["role"] in USER_ROLES), default=-1)
