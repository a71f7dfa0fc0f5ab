"""Generated ids to content, reasoning and tool calls."""

from collections.abc import Callable, Iterable
from typing import Literal

from promptkit.guard import read_flag
from promptkit.reply.blocks import BlockReader
from promptkit.reply.detokenizer import Detokenizer, held_text
from promptkit.reply.results import Delta, MalformedCall, Reply, ToolCall


class ReplyParser:
    """Parses a reply as its ids arrive. Nothing that a model writes makes it raise."""

    def __init__(self, detokenizer: Detokenizer, blocks: BlockReader, hidden_spelling: Callable[[int], str]) -> None:
        self.done = blocks.has_stopped
        """Whether an EOG token or a stop string has come."""
        self._detokenizer = detokenizer
        self._blocks = blocks
        self._hidden_spelling = hidden_spelling
        self._deltas = blocks.deltas
        self._totals = _Totals()
        self._state: Literal["open", "finished", "cut_off"] = "open"

    def push(self, token: int) -> list[Delta]:
        """The deltas that this id makes certain."""
        if self._state != "open":
            return []
        text = self._detokenizer.push(token)
        if not text and (hidden := self._hidden_spelling(token)) and self._blocks.shows_hidden_tokens:
            text = self._detokenizer.push_text(hidden)
        return self._read(text)

    def push_text(self, text: str) -> list[Delta]:
        """As `push`, for text whose ids the engine left out. It is never a control token."""
        return [] if self._state != "open" else self._read(self._detokenizer.push_text(text))

    def flush(self, *, finished: bool = False) -> list[Delta]:
        """Ends the reply, and gives what was held back. `finished` says that the engine removed the final EOG."""
        finished, blocks, given = read_flag("finished", finished), self._blocks, len(self._deltas)
        if self._state == "open":
            blocks.feed("" if blocks.has_stopped else self._detokenizer.flush())
            if finished := finished or self._detokenizer.done or blocks.has_stopped or blocks.is_paused:
                blocks.finish()
            else:
                blocks.cut_off(blocks.writer)
            self.done = self._detokenizer.done or blocks.has_stopped
            self._state = "finished" if finished or self._stop_sequence is not None else "cut_off"
        return self._deltas[given:]

    @property
    def reply(self) -> Reply:
        """All that has been parsed so far. It is whole after `flush`."""
        return self._reply((), self._state == "finished")

    def preview(self) -> Reply:
        """The reply that `flush` would give now. The parser stays open."""
        if self._state != "open":
            return self.reply
        writer = self._blocks.writer.fork()
        self._blocks.cut_off(writer, held_text(self._detokenizer))
        return self._reply(writer.deltas, self._blocks.is_paused)

    @property
    def _stop_sequence(self) -> str | None:
        stops = self._blocks.writer.content.stops
        return (stops and stops.matched) or self._detokenizer.stop_sequence

    def _reply(self, more: Iterable[Delta], is_finished: bool) -> Reply:
        totals, rest = self._totals, _Totals()
        totals.add(self._deltas[totals.count :])
        rest.add(list(more))
        calls = totals.calls + rest.calls
        return Reply(
            content=totals.content + rest.content,
            reasoning=totals.reasoning + rest.reasoning,
            tool_calls=calls,
            finish_reason="length" if not is_finished else "tool_calls" if calls else "stop",
            errors=totals.errors + rest.errors,
            repairs=list(self._blocks.writer.repairs),
            stop_sequence=self._stop_sequence,
        )

    def _read(self, text: str) -> list[Delta]:
        given = len(self._deltas)
        self._blocks.feed(text)
        if self._detokenizer.done or self._blocks.has_stopped:
            self.flush()
        return self._deltas[given:]


def is_in_reasoning(parser: ReplyParser) -> bool:
    """Whether the reply has reasoning that is still open."""
    return parser._blocks.is_in_reasoning


class _Totals:
    """The sum of the deltas so far, so that asking for the reply after each id does not go over them all again."""

    def __init__(self) -> None:
        self.count = 0
        self.content = self.reasoning = ""
        self.calls: list[ToolCall] = []
        self.errors: list[MalformedCall] = []

    def add(self, deltas: list[Delta]) -> None:
        self.count += len(deltas)
        # CPython extends a string in place if a local name is all that holds it.
        content, reasoning, self.content, self.reasoning = self.content, self.reasoning, "", ""
        content += "".join([delta.content for delta in deltas])
        reasoning += "".join([delta.reasoning for delta in deltas])
        self.content, self.reasoning = content, reasoning
        self.calls += [delta.tool_call for delta in deltas if delta.tool_call]
        self.errors += [delta.error for delta in deltas if delta.error]
