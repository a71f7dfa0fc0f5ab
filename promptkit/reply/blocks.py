"""Dividing the text of a reply into reasoning, content and calls."""

from contextlib import suppress

from promptkit.mentions import Code
from promptkit.reply.calls.reader import Tools
from promptkit.reply.channel import Channel, Stopped
from promptkit.reply.cursor import END, Cursor, Found, Malformed, Reading
from promptkit.reply.delta_writer import DeltaWriter
from promptkit.reply.mentions import MentionReader
from promptkit.reply.patterns import ReplyPatterns
from promptkit.reply.sections import CLOSING_FENCE, LONE_JSON, OPENING_FENCE, SectionReader
from promptkit.spelling import LONE_SURROGATE

_LONGEST_START = 200
_CUT_OFF = Malformed("it was cut off", "cut_off")


class BlockReader:
    """Reads a reply's text, in which stand-ins take the place of control tokens, and writes its deltas."""

    def __init__(
        self,
        patterns: ReplyPatterns,
        tools: Tools | None = None,
        writer: DeltaWriter | None = None,
        *,
        begun: str = "",
        repair: bool = False,
        pause: str = "",
        in_answer: bool = False,
    ) -> None:
        """`begun` is what the prompt holds of the turn. `pause` ends the turn, unless a call starts with it."""
        self.writer = writer or DeltaWriter(patterns.syntax.padding, tools, "", False, None)
        self.deltas = self.writer.deltas
        self.cursor = Cursor()
        self.channel = self.writer.content
        """Where text goes now."""
        self.has_stopped = False
        self._patterns, self._tools, self._repair, self._pause = patterns, tools, repair, pause
        self._prompt_length = len(begun)
        self._may_reread = not in_answer
        """The end of the reasoning is read again at most once, or the cost could grow with its square."""
        self._sections = patterns.calls and SectionReader(patterns, self.cursor, self.writer, tools, repair, len(begun))
        self._mentions = MentionReader(patterns, self.cursor, tools, self.writer.repairs if repair else None)
        self._runs: list[tuple[int, int]] = []
        """For each run of calls, where in the text it starts, and how many deltas came before it."""
        self._last_spelled = "", ""
        self._reading = self._read_turn(patterns.syntax.starts_in_reasoning and not in_answer)
        next(self._reading)
        self.feed(begun)

    @property
    def is_paused(self) -> bool:
        return bool(self._pause) and self.cursor.rest.strip() == self._pause

    @property
    def is_in_reasoning(self) -> bool:
        """Whether reasoning is open, if a marker that is still held back is taken for what it seems."""
        patterns, held = self._patterns, self.cursor.rest.strip()
        switches = patterns.reasoning_ends if self.channel.is_reasoning else patterns.reasoning_opens.options
        return self.channel.is_reasoning != any(each.pattern.match(held) for each in switches if held)

    @property
    def shows_hidden_tokens(self) -> bool:
        """Whether a control token is spelled out here: within an argument, or in code."""
        return self.cursor.in_value or (self.cursor.taken is None and self.channel.code.start is not None)

    def feed(self, text: str) -> None:
        if self._pause and self._runs and self._pause in text:  # a turn pauses only once
            text, self.has_stopped = text.partition(self._pause)[0] + END, True
        try:
            if text and self.cursor.add(text):
                next(self._reading, None)
        except Stopped:
            self.has_stopped = True

    def finish(self) -> None:
        """Reads to the end of a reply that the model itself has ended."""
        if not self.has_stopped:
            self.feed(END)

    def cut_off(self, writer: DeltaWriter, pending: str = "") -> None:
        """Sends what is held back to `writer`, as it stands, and changes nothing else."""
        calls, cursor = self._patterns.calls, self.cursor
        taken, rest = cursor.record, cursor.rest + pending
        held, end = (taken + rest).strip(), cursor.position + len(rest)
        channel = writer.reasoning if self.channel.is_reasoning else writer.content
        with suppress(Stopped):
            if self._sections and calls and cursor.taken is not None and channel is writer.content:
                if self._sections.is_text_if_cut_off(held):
                    self._write(taken + rest, channel, end)
                else:
                    channel.mark()
                    if held and not any(each.pattern.match(held, partial=True) for each in calls.closer.options):
                        writer.refuse(self._spell_again(held), _CUT_OFF)
            elif not self.is_paused:
                self._write(taken, channel, spells=True)
                self._cut_marker(writer, channel, rest, end)
            writer.content.finish()

    def _spell_again(self, held: str) -> str:
        """Spells only what is new of an open call, since a preview may follow each id."""
        known, spelled = self._last_spelled if held.startswith(self._last_spelled[0]) else ("", "")
        self._last_spelled = held, spelled + self._patterns.spell(held[len(known) :])
        return self._last_spelled[1]

    def _cut_marker(self, writer: DeltaWriter, channel: Channel, rest: str, end: int) -> None:
        """Sends `rest`, which was held back as the possible start of a marker when the reply was cut off."""
        patterns, calls, held = self._patterns, self._patterns.calls, rest.strip()
        choice = patterns.in_reasoning if channel.is_reasoning else patterns.at_block_start
        matches = {each: each.pattern.match(held, partial=True) for each in choice.options}
        begun = {each: match for each, match in matches.items() if match and each is not patterns.any_token}
        whole = next((match for match in begun.values() if not match.partial), None)
        is_evident = bool(begun) and (len(held) > 3 or LONE_SURROGATE.search(held))
        of_calls = [each for each in begun if calls and each in calls.marked]
        is_example = self.cursor.scouting or self.channel.code.start is not None
        if is_example and not self._mentions.awaits_code_end:
            self._write(rest, channel, end, spells=True)
        elif is_evident and len(of_calls) == len(begun) and not channel.is_reasoning:
            writer.refuse(patterns.spell(held), _CUT_OFF)
            channel.mark()
        elif whole and not of_calls:  # a switch, which only waited for a sign that it is no mention
            writer.content.mark()
            opens_reasoning = any(each in patterns.reasoning_opens.options for each in begun)
            self._write(held[whole.end() :], writer.reasoning if opens_reasoning else writer.content, end)
        elif not (begun and LONE_SURROGATE.match(held)) or (of_calls and channel.is_reasoning):
            self._write(rest, channel, end)

    def _write(self, text: str, channel: Channel | None = None, end: int = 0, spells: bool = False) -> None:
        """Sends text, less what the prompt held of it. `end` is where in the reply it ends, if not at the cursor."""
        channel, render = channel or self.channel, self._patterns.spell if spells else self._patterns.show
        if self._prompt_length and (in_prompt := self._prompt_length - (end or self.cursor.position) + len(text)) > 0:
            channel.skip(render(text[:in_prompt]))
            text = text[in_prompt:]
        if text:
            channel.write(text if text.isascii() else render(text))

    def _keep(self, found: Found, is_mention: bool = True) -> None:
        """Takes a marker as text. A mention shows even if decoding hides its token."""
        self._write(self.cursor.take(len(found[1][0])), spells=is_mention)

    def _read_turn(self, starts_in_reasoning: bool) -> Reading[None]:
        patterns, cursor, calls, content = self._patterns, self.cursor, self._patterns.calls, self.writer.content
        at_start = patterns.at_block_start_without_tools if self._tools == {} else patterns.at_block_start
        if starts_in_reasoning:
            yield from self._read_reasoning()
        while True:
            found = (yield from cursor.peek(at_start)) or (yield from self._peek_bare_head())
            if found is None and (yield from self._read_lone_json()):
                continue
            if found is None and self._repair and (yield from cursor.scout(self._mentions.is_fenced_call)):
                yield from self._read_fenced_calls()
                continue
            if found is None or (yield from self._is_text(found, at_start=True)):
                if found:
                    self._keep(found)
                if (found := (yield from self._read_content())) is None:
                    content.finish()
                    return
            if self._pause and found[1][0].strip() == self._pause:
                content.finish()
                raise Stopped
            if self._sections and calls and found[0] in calls.starts:
                yield from self._read_calls(self._sections.read(found))
                continue
            cursor.take(len(found[1][0]))
            content.mark()
            if found[0] in patterns.reasoning_opens.options:
                yield from self._read_reasoning()

    def _read_content(self) -> Reading[Found | None]:
        """Reads content up to the marker that ends it, which is returned."""
        patterns, cursor, content = self._patterns, self.cursor, self.writer.content
        while found := (yield from cursor.until(patterns.in_content, self._write)):
            if found[0] is patterns.any_token:
                self._keep(found, (yield from self._mentions.is_text(found, content.code)))
            elif (yield from self._is_text(found)):
                self._keep(found)
            else:
                return found
        return None

    def _is_text(self, found: Found, at_start: bool = False) -> Reading[bool]:
        """Whether what has the form of a marker is only a part of the text."""
        if self._pause and self._pause in found[1][0]:
            return False
        return (yield from self._mentions.is_text(found, self.channel.code, at_start))

    def _peek_bare_head(self) -> Reading[Found | None]:
        """Finds a call's head that has lost its only marker. Only the name of a tool makes the text wait for one."""
        calls = self._patterns.calls
        if not (calls and calls.bare_head.options and self._tools):
            return None
        starts = tuple(calls.bare_lead + name for name in self._tools)
        while not (text := self.cursor.ahead(_LONGEST_START)).lstrip().startswith(starts):
            if len(text) == _LONGEST_START or not any(each.startswith(text.lstrip()) for each in starts):
                return None
            yield
        return (yield from self.cursor.peek(calls.bare_head))

    def _read_lone_json(self) -> Reading[bool]:
        """Reads a call that has no head at all, and returns whether there was one."""
        calls = self._patterns.calls
        if not (self._sections and calls and self._tools and (self._repair or calls.has_marked_tail)):
            return False
        found = yield from self.cursor.peek(LONE_JSON)
        if found is None or found[1]["name"] not in self._tools:
            return False
        return (yield from self._read_calls(self._sections.read_lone_json(found)))

    def _read_fenced_calls(self) -> Reading[None]:
        assert self._sections and self._patterns.calls
        yield from self.cursor.accept(OPENING_FENCE)
        count = len(self.deltas)
        while found := (yield from self.cursor.peek(self._patterns.calls.heads)):
            yield from self._read_calls(self._sections.read(found))
        yield from self.cursor.accept(CLOSING_FENCE)
        calls = [delta.tool_call for delta in self.deltas[count:] if delta.tool_call]
        self.writer.repairs += [f"{call.name}: took the call out of its fence" for call in calls]

    def _read_calls(self, reading: Reading[str]) -> Reading[bool]:
        """Runs a reading of calls, and returns whether they were calls. If not, their text becomes content."""
        content = self.writer.content
        content.flush_stops()
        self._runs.append((self.cursor.position, len(self.deltas)))
        text = yield from reading
        self.cursor.taken = None
        if text:
            self._write(text)
        else:
            content.mark()
        return not text

    def _read_reasoning(self) -> Reading[None]:
        patterns, cursor = self._patterns, self.cursor
        self.channel = reasoning = self.writer.reasoning
        reasoning.mark()
        yield from cursor.accept(patterns.reasoning_opens)  # a model may open again what its prompt has opened
        while found := (yield from cursor.until(patterns.in_reasoning, self._write)):
            if found[0] is patterns.any_token:
                self._keep(found, (yield from self._mentions.is_text(found, reasoning.code)))
            elif found[0] in patterns.reasoning_ends:
                if (yield from self._mentions.ends_reasoning(found, reasoning.code)):
                    break
                self._keep(found)
            elif (yield from self._is_text(found)):
                self._keep(found)
            else:
                is_answer = patterns.syntax.call_ends_reasoning and not self.deltas
                found = None if is_answer else (yield from self._read_draft())
                break
        if found and found[0] in patterns.reasoning_closes:
            cursor.take(len(found[1][0]))
        self.channel = self.writer.content
        self.channel.mark()

    def _read_draft(self) -> Reading[Found | None]:
        """Reads reasoning from a call on. It is held back, since only its end shows whether the call was a draft."""
        patterns, calls, cursor = self._patterns, self._patterns.calls, self.cursor
        cursor.taken, code = [], Code()
        is_in_call, tail = False, patterns.mark(calls.syntax.tail.text) if calls else ""
        while found := (yield from cursor.until(patterns.in_draft, code.read)):
            # One marker may close every kind of block, and then it closes the call.
            if found[0] not in patterns.reasoning_ends or (is_in_call and found[1][0] == tail):
                is_in_call = bool(calls and calls.ends and found[0] in calls.starts)
            elif (yield from self._mentions.ends_reasoning(found, code, is_in_call)):
                break
            code.read(cursor.take(len(found[1][0])))
        is_last = found is None or bool((yield from cursor.peek(patterns.reply_end, len(found[1][0]))))
        draft, cursor.taken = cursor.record, None
        calls_from, lost = self._calls_that_end(draft, is_closed=found is not None) if is_last else (len(draft), [])
        cursor.put_back(draft[calls_from:])
        self._write(draft[:calls_from], spells=True)
        for raw in lost:
            self.writer.refuse(raw, Malformed("it is within the reasoning", "in_reasoning"))
        return found if calls_from == len(draft) else None

    def _calls_that_end(self, draft: str, is_closed: bool) -> tuple[int, list[str]]:
        """Where the calls to run start in a reply's last reasoning, and the texts of those that must not be run."""
        if not self._may_reread:
            return len(draft), []
        self._may_reread = False
        trial = BlockReader(self._patterns, self._tools, repair=self._repair, in_answer=True)
        trial.feed(draft + END)
        deltas = trial.deltas
        after_text = max(
            (at for at, delta in enumerate(deltas, 1) if delta.content.strip() or delta.reasoning), default=0
        )
        start = next((position for position, count in trial._runs if count >= after_text), None)
        calls = [delta.tool_call for delta in deltas[0 if start is None else after_text :] if delta.tool_call]
        if not is_closed:
            if self._patterns.syntax.call_ends_reasoning or not self.deltas:
                return 0, []
            return (len(draft), [call.raw for call in calls]) if start is None else (start, [])
        if start is None:
            return len(draft), []
        if self._repair and len(calls) == len(deltas[after_text:]) and all(call.offered for call in calls):
            self.writer.repairs += [f"{call.name}: took the call out of the reasoning" for call in calls]
            return start, []
        return len(draft), [call.raw for call in calls]
