"""Turning what has been read of a reply into deltas."""

import copy
import hashlib
from collections.abc import Collection

from promptkit.reply.calls import Call
from promptkit.reply.cursor import Consumer
from promptkit.reply.literals import dumps
from promptkit.reply.results import Delta, MalformedCall, ToolCall
from promptkit.reply.stops import StopFilter

_ID_LENGTH = 9


class Stopped(Exception):
    """The reply ends here, though no end token has come."""


class Channel:
    """Content or reasoning. It holds back white space, which before a marker is the template's own."""

    def __init__(
        self, deltas: list[Delta], is_reasoning: bool, padding: tuple[str, str], stops: StopFilter | None
    ) -> None:
        self.deltas, self.is_reasoning, self.stops = deltas, is_reasoning, stops
        self._lead, self._trail = padding
        self.held: list[str] = []
        self.has_text = False
        self._after_marker = False
        self._since, self._from_prompt = 0, ""
        """Where the deltas since the last marker start, and what the prompt had before them."""

    @property
    def is_flowing(self) -> bool:
        """Whether a word would go straight out."""
        return self.has_text and not (self._after_marker or self._lead or (self.stops and self.stops.held))

    @property
    def last_characters(self) -> str:
        """The last two since a marker, or as many as there are."""
        sent = [delta.content + delta.reasoning for delta in self.deltas[max(self._since, len(self.deltas) - 2) :]]
        return "".join([self._from_prompt, *sent, *self.held[-2:], self.stops.held if self.stops else ""])[-2:]

    def skip(self, text: str) -> None:
        """Text that was in the prompt: it counts, but is not sent."""
        self._from_prompt = (self._from_prompt + text)[-2:]
        if text.strip():
            self.has_text, self._after_marker, self._lead = True, False, ""

    def write(self, text: str) -> None:
        if self._after_marker:
            text = text.lstrip("\n")
        if text and self._lead:
            text, self._lead = text.removeprefix(self._lead), ""
        if self._after_marker or not self.has_text:
            body = text.lstrip()
            space = text[: len(text) - len(body)]
            if space := space.replace("\n", "") if self._after_marker else space:
                self.held.append(space)
            if not body:
                return
            text, self.has_text, self._after_marker = body, True, False
        self._send(self.stops.push(text) if self.stops else text)

    def flush_stops(self) -> None:
        """No stop string goes on past a marker."""
        if self.stops:
            self._send(self.stops.push("", final=True))

    def mark(self) -> None:
        self.flush_stops()
        self._after_marker, self._since, self._from_prompt = True, len(self.deltas), ""
        if not self.has_text:
            self.held = []

    def finish(self) -> None:
        self.flush_stops()
        if not self._after_marker and (rest := "".join(self.held).removesuffix(self._trail)):
            self.deltas.append(Delta(rest))

    def _send(self, text: str) -> None:
        if body := text.rstrip():
            whole = "".join(self.held) + body
            self.deltas.append(Delta("", whole) if self.is_reasoning else Delta(whole))
            self.held = []
        if len(body) < len(text):
            self.held.append(text[len(body) :])
        if self.stops and self.stops.stopped:
            if rest := "".join(self.held):
                self.deltas.append(Delta(rest))
            raise Stopped


class Outbox:
    def __init__(
        self,
        padding: tuple[str, str],
        tools: Collection[str] | None,
        seed: str,
        streams: bool,
        stops: StopFilter | None,
    ) -> None:
        """`seed` makes the ids of calls differ between prompts. `stops` are for the content alone."""
        self.deltas: list[Delta] = []
        self.repairs: list[str] = []
        self.content = Channel(self.deltas, False, padding, stops)
        self.reasoning = Channel(self.deltas, True, ("", ""), None)
        self._tools, self._seed, self._streams = tools, seed, streams
        self._attempts = self._index = 0
        self._begun: Delta | None = None
        self._sent: list[str] = []

    def fork(self) -> "Outbox":
        """One in the same state, with no deltas yet."""
        fork = copy.copy(self)
        fork.deltas, fork.content, fork.reasoning = [], copy.copy(self.content), copy.copy(self.reasoning)
        for channel in (fork.content, fork.reasoning):
            channel.deltas, channel.held, channel.stops = fork.deltas, ["".join(channel.held)], copy.copy(channel.stops)
        return fork

    def begin(self, call_id: str, name: str) -> Consumer | None:
        """Announces a call, if arguments are streamed. What it returns takes the JSON between their braces."""
        if not self._streams:
            return None
        self._begun, self._sent = Delta(index=self._index, call_id=call_id or self._new_id(name), call_name=name), []
        self.deltas.append(self._begun)
        self._send_fragment("{")
        return self._send_fragment

    def offer(self, call: Call, raw: str) -> None:
        rest = ""
        if self._streams:
            text = dumps(call.arguments)
            if self._begun and not (self._begun.call_name == call.name and text[:-1].startswith("".join(self._sent))):
                self._close()  # it was mended, and what has been sent no longer holds
            if not self._begun:
                self.begin(call.id, call.name)
            rest = text[sum(map(len, self._sent)) :]
        call_id = self._begun.call_id if self._begun else call.id or self._new_id(call.name)
        whole = ToolCall(
            call_id, call.name, call.arguments, None if self._tools is None else call.name in self._tools, raw
        )
        self.deltas.append(Delta(tool_call=whole, index=self._index, arguments=rest))
        self.repairs += [f"{call.name}: {mend}" for mend in call.mends]
        self._close()

    def refuse(self, raw: str, reason: str) -> None:
        self.deltas.append(Delta(index=self._index, error=MalformedCall(raw, reason)))
        self._close(uses_index=self._begun is not None)

    def _close(self, uses_index: bool = True) -> None:
        self._attempts, self._index, self._begun = self._attempts + 1, self._index + uses_index, None

    def _send_fragment(self, fragment: str) -> None:
        if fragment:
            self._sent.append(fragment)
            self.deltas.append(Delta("", "", None, self._index, "", "", fragment))

    def _new_id(self, name: str) -> str:
        """Derived and not random, so that the same reply always parses to the same result."""
        digest = hashlib.sha256(f"{self._seed} {self._attempts} {name}".encode(errors="surrogatepass"))
        return digest.hexdigest()[:_ID_LENGTH]
