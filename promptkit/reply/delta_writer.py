"""Turning what has been read of a reply into deltas."""

import copy
import hashlib
from collections.abc import Collection

from promptkit.reply.calls.reader import Call
from promptkit.reply.channel import Channel
from promptkit.reply.cursor import Consumer, Malformed
from promptkit.reply.literals import dumps
from promptkit.reply.results import Delta, MalformedCall, ToolCall
from promptkit.reply.stops import StopFilter

_ID_LENGTH = 9


class DeltaWriter:
    """Collects a reply's deltas: text through its two channels, and calls, which it numbers and gives ids."""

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

    def fork(self) -> "DeltaWriter":
        """A copy in the same state, with no deltas yet."""
        fork = copy.copy(self)
        fork.deltas = []
        fork.content, fork.reasoning = self.content.fork(fork.deltas), self.reasoning.fork(fork.deltas)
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

    def refuse(self, raw: str, fault: Malformed) -> None:
        self.deltas.append(Delta(index=self._index, error=MalformedCall(raw, str(fault), fault.code)))
        self._close(uses_index=self._begun is not None)

    def _close(self, uses_index: bool = True) -> None:
        self._attempts, self._index, self._begun = self._attempts + 1, self._index + uses_index, None

    def _send_fragment(self, fragment: str) -> None:
        if fragment:
            self._sent.append(fragment)
            self.deltas.append(Delta("", "", None, self._index, "", "", fragment))  # keywords would double its cost

    def _new_id(self, name: str) -> str:
        """An id for a call that has none. It is not random, so that a reply always parses to the same result."""
        digest = hashlib.sha256(f"{self._seed} {self._attempts} {name}".encode(errors="surrogatepass"))
        return digest.hexdigest()[:_ID_LENGTH]
