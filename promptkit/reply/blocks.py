"""Dividing the text of a reply into reasoning, content and calls."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

from promptkit.reply.calls import CallReader
from promptkit.reply.cursor import Choice, Cursor, Expected, Reading
from promptkit.reply.patterns import CallPatterns, ReplyPatterns
from promptkit.reply.results import Delta, MalformedCall, ToolCall
from promptkit.reply.syntax import JsonCall
from promptkit.reply.values import Malformed
from promptkit.spelling import LONE_SURROGATE

_ID_LENGTH = 9


class _Channel:
    """Content or reasoning. It holds back white space, which before a marker is the template's own."""

    def __init__(self, send: Callable[[str], None], padding: str) -> None:
        self._send = send
        self._padding = padding
        self._held: list[str] = []
        self._has_text = False
        self.after_marker = False

    def write(self, text: str, from_prompt: int) -> None:
        """The first `from_prompt` characters were in the prompt: they count, but are not sent."""
        if from_prompt > 0:
            if text[:from_prompt].strip():
                self._has_text, self.after_marker, self._padding = True, False, ""
            text = text[from_prompt:]
        if self.after_marker:
            text = text.lstrip("\n")
        if text and self._padding:
            text, self._padding = text.removeprefix(self._padding), ""
        if body := text.rstrip():
            self._send("".join(self._held) + body)
            self._held, self._has_text, self.after_marker = [], True, False
        if len(body) < len(text):
            self._held.append(text[len(body) :])

    def mark(self) -> None:
        self.after_marker = True
        if not self._has_text:
            self._held = []

    def finish(self, padding: str) -> None:
        if not self.after_marker and (rest := "".join(self._held).removesuffix(padding)):
            self._send(rest)


class BlockReader:
    """Reads text that has stand-ins for control tokens."""

    def __init__(
        self, patterns: ReplyPatterns, schemas: dict[str, Any] | None, start: str = "", seed: str = ""
    ) -> None:
        """`start` is what the prompt holds of the turn. `schemas` are by tool name, or None if they are unknown."""
        self.deltas: list[Delta] = []
        self.errors: list[MalformedCall] = []
        self._patterns, self._schemas, self._seed = patterns, schemas, seed
        self._cursor = Cursor()
        self._start = len(start)
        self._call_count = 0
        self._is_cut_off = False
        self._content = _Channel(lambda text: self.deltas.append(Delta(content=text)), patterns.syntax.padding[0])
        self._reasoning = _Channel(lambda text: self.deltas.append(Delta(reasoning=text)), "")
        self._reading = self._read_turn()
        self.feed(start)

    def feed(self, text: str) -> None:
        self._cursor.text += text
        next(self._reading, None)

    def close(self, cut_off: bool) -> None:
        cursor, calls = self._cursor, self._patterns.calls
        self._is_cut_off, held = cut_off, cursor.text.strip()
        if calls and cut_off and cursor.taken is None and (len(held) > 3 or LONE_SURROGATE.search(held)):
            begun = [each for each in self._patterns.at_block_start.options if each.pattern.match(held, partial=True)]
            if begun and all(each in calls.triggers and each not in calls.unmarked_triggers for each in begun):
                self.errors.append(MalformedCall(self._patterns.spell(cursor.take(len(cursor.text))), "it was cut off"))
            elif begun and LONE_SURROGATE.match(held):
                cursor.take(len(cursor.text))  # the start of a block's header, and no text
        cursor.ended = True
        self.feed("")
        self._content.finish(self._patterns.syntax.padding[1])

    def _write(self, channel: _Channel, text: str) -> None:
        if text:
            from_prompt = self._start - (self._cursor.position - len(text))
            channel.write(self._patterns.show(text), len(self._patterns.show(text[: max(from_prompt, 0)])))

    def _read_turn(self) -> Reading[None]:
        patterns, cursor, calls = self._patterns, self._cursor, self._patterns.calls
        at_start = patterns.at_block_start
        if calls and self._schemas == {}:  # with no tools on offer, bare JSON is an answer
            at_start = Choice([each for each in at_start.options if each not in calls.unmarked_triggers])
        if patterns.syntax.starts_in_reasoning:
            yield from self._read_reasoning()
        write = partial(self._write, self._content)
        while found := (yield from cursor.peek(at_start)) or (yield from cursor.until(patterns.in_content, write)):
            if calls and found[0] in calls.triggers:
                yield from self._read_calls(calls, found[0], found[1].end())
                continue
            cursor.take(found[1].end())
            self._content.mark()
            if found[0] is patterns.reasoning_open:
                yield from self._read_reasoning()

    def _read_reasoning(self) -> Reading[None]:
        patterns, cursor = self._patterns, self._cursor
        self._reasoning.mark()
        if patterns.reasoning_open:  # a model may open again what its prompt has opened
            yield from cursor.accept(Choice([patterns.reasoning_open]))
        found = yield from cursor.until(patterns.in_reasoning, partial(self._write, self._reasoning))
        if found and found[0] is patterns.reasoning_close:
            cursor.take(found[1].end())
        self._content.mark()

    def _read_calls(self, calls: CallPatterns, trigger: Expected, trigger_length: int) -> Reading[None]:
        cursor, reader = self._cursor, CallReader(self._patterns, calls, self._schemas or {})
        cursor.taken = []
        try:
            head = yield from cursor.accept(calls.heads)
            if head is None:
                cursor.take(trigger_length)
                raise Malformed("it does not start as a call should")
            while head:
                self._offer(*(yield from reader.read(cursor, head[1])), trigger in calls.unmarked_triggers)
                cursor.taken = []
                head = yield from cursor.accept(calls.next_head)
            if calls.closer and not (yield from cursor.accept(calls.closer)) and cursor.text.strip():
                raise Malformed("neither a call nor the end of the calls comes where one should")
        except Malformed as problem:
            raw = "".join(cursor.taken)
            if trigger in calls.unmarked_triggers and not self._looks_like_a_call(raw, calls):
                cursor.taken = None
                self._write(self._content, raw)
                return
            found = yield from cursor.until(Choice([*calls.last_markers, *calls.loose_triggers]), len)
            if found and found[0] in calls.last_markers:
                cursor.take(found[1].end())
            reason = "it was cut off" if self._is_cut_off and not found else str(problem)
            self.errors.append(MalformedCall(self._patterns.spell("".join(cursor.taken)).strip(), reason))
        cursor.taken = None
        self._content.mark()

    def _looks_like_a_call(self, raw: str, calls: CallPatterns) -> bool:
        """Where nothing marks a call, JSON is one only if it names a tool or has arguments."""
        if not isinstance(calls.body, JsonCall) or f'"{calls.body.arguments_key}"' in raw:
            return True
        begun = raw.rpartition('"')[2] if self._is_cut_off else None
        return any(f'"{name}"' in raw or (begun is not None and name.startswith(begun)) for name in self._schemas or ())

    def _offer(self, call_id: str, name: str, arguments: dict[str, Any], is_unmarked: bool) -> None:
        raw, calls = "".join(self._cursor.taken or ()), self._patterns.calls
        if is_unmarked and calls and not self._looks_like_a_call(raw, calls):
            raise Malformed
        if self._cursor.position > self._start:
            # Derived and not random, so that the same reply always parses to the same result.
            digest = hashlib.sha256(f"{self._seed} {self._call_count} {raw}".encode(errors="surrogatepass"))
            call = ToolCall(call_id or digest.hexdigest()[:_ID_LENGTH], name, arguments)
            self.deltas.append(Delta(tool_call=call, index=self._call_count))
            self._call_count += 1
