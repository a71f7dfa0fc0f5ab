"""Generated ids to content, reasoning and tool calls."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from promptkit.reply.blocks import BlockReader
from promptkit.reply.channel import Piece
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.results import Delta, MalformedCall, Reply, ToolCall
from promptkit.request.options import read_flag

_NOTHING: dict[int, Any] = {}


class ReplyParser:
    """Parses a reply as its ids arrive. Nothing that a model writes makes it raise."""

    def __init__(self, detokenizer: Detokenizer, blocks: BlockReader, hidden_spelling: Callable[[int], str]) -> None:
        self._detokenizer = detokenizer
        self._blocks = blocks
        self._hidden_spelling = hidden_spelling
        self._deltas = blocks.deltas
        stops = blocks.outbox.content.stops
        self._stop_initials = stops.initials if stops else frozenset()
        self._plain: re.Pattern[str] | None = None
        """The texts that the table in use may learn."""
        self._pieces: dict[int, Piece] = _NOTHING
        """While text flows into a channel, what each id that cannot start a marker adds to it."""
        self._held = blocks.channel.held
        self._call_texts: dict[int, str] = _NOTHING
        """Within a call that is not streamed, the ids that cannot end it. Their text waits in `_unread`."""
        self._unread: list[str] = []
        self._totals = _Totals()
        self._is_closed = False
        self._is_finished = False

    @property
    def done(self) -> bool:
        """Whether an EOG token or a stop string has come."""
        return self._detokenizer.done or self._blocks.has_stopped

    def push(self, token: int) -> list[Delta]:
        """The deltas that this id makes certain."""
        # Nearly every id is a word in the middle of a block or a call, and has been seen there before.
        if piece := self._pieces.get(token):
            body, space = piece
            held = self._held
            if body is None:
                deltas = []
            elif held:
                deltas = [*held, body]
                self._deltas += deltas
                held.clear()
            else:
                deltas = [body]
                self._deltas.append(body)
            if space is not None:
                held.append(space)
            return deltas
        if text := self._call_texts.get(token):
            self._unread.append(text)
            return []
        return self._push_slowly(token)

    def push_text(self, text: str) -> list[Delta]:
        """As `push`, for text whose ids the engine left out. It is never a control token."""
        return [] if self._is_closed else self._feed(self._detokenizer.push_text(text))

    def flush(self, *, finished: bool = False) -> list[Delta]:
        """Ends the reply, and gives what was held back. `finished` says that the engine removed the final EOG."""
        finished, blocks, sent = read_flag("finished", finished), self._blocks, len(self._deltas)
        if not self._is_closed:
            self._read("" if blocks.has_stopped else self._detokenizer.flush())
            self._is_closed, self._is_finished = True, finished or self.done or blocks.is_paused
            self._pieces, self._call_texts = _NOTHING, _NOTHING
            if self._is_finished:
                blocks.finish()
            else:
                blocks.cut_off(blocks.outbox)
                self._is_finished = self._stop_sequence is not None
        return self._deltas[sent:]

    @property
    def reply(self) -> Reply:
        """All that has been parsed so far. It is whole after `flush`."""
        return self._reply((), self._is_finished)

    def preview(self) -> Reply:
        """The reply that `flush` would give now. The parser stays open."""
        if self._is_closed:
            return self.reply
        self._read("")
        outbox = self._blocks.outbox.fork()
        self._blocks.cut_off(outbox, self._detokenizer.pending)
        return self._reply(outbox.deltas, self._blocks.is_paused)

    @property
    def _stop_sequence(self) -> str | None:
        stops = self._blocks.outbox.content.stops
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
            repairs=list(self._blocks.outbox.repairs),
            stop_sequence=self._stop_sequence,
        )

    def _push_slowly(self, token: int) -> list[Delta]:
        if self._is_closed:
            return []
        text = self._detokenizer.push(token)
        if not text:
            return self._feed(text, self._hidden_spelling(token))
        if not (self._plain and self._detokenizer.is_shortcut(token) and self._plain.fullmatch(text)):
            return self._feed(text)
        if self._call_texts is not _NOTHING:
            self._call_texts[token] = text
        elif self._stop_initials.isdisjoint(text):
            self._pieces[token] = self._blocks.channel.piece(text)
        else:
            return self._feed(text)
        return self.push(token)

    def _feed(self, text: str, hidden: str = "") -> list[Delta]:
        sent, blocks = len(self._deltas), self._blocks
        self._read(text)
        if hidden and blocks.shows_hidden_tokens:
            self._read(self._detokenizer.push_text(hidden))
        if self.done:
            self.flush()
        else:
            self._choose_table()
        return self._deltas[sent:]

    def _choose_table(self) -> None:
        blocks, tables = self._blocks, self._detokenizer.tables
        self._plain, self._pieces, self._call_texts = None, _NOTHING, _NOTHING
        if not self._detokenizer.is_clear:
            return
        if blocks.cursor.taken is not None:
            if plain := blocks.within_call:
                self._plain, self._call_texts = plain, tables[plain.pattern]
        elif (plain := blocks.cursor.passing) and (channel := blocks.channel).is_flowing:
            self._plain, self._held = plain, channel.held
            self._pieces = tables[plain.pattern, channel.is_reasoning, self._stop_initials]

    def _read(self, text: str) -> None:
        if self._unread:
            self._blocks.feed("".join(self._unread))
            self._unread.clear()
        self._blocks.feed(text)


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
