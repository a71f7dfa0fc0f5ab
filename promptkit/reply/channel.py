"""Turning the content or the reasoning of a reply into deltas."""

import copy

from promptkit.mentions import Code
from promptkit.reply.results import Delta
from promptkit.reply.stops import StopFilter


class Stopped(Exception):
    """The reply ends here, though no end token has come."""


class Channel:
    """Sends content or reasoning as deltas. White space waits for a word, since before a marker it is no text."""

    def __init__(
        self, deltas: list[Delta], is_reasoning: bool, padding: tuple[str, str], stops: StopFilter | None
    ) -> None:
        self.is_reasoning, self.stops = is_reasoning, stops
        self._held: list[str] = []
        self._deltas = deltas
        self._lead, self._trail = padding
        self._has_text = self._after_marker = False
        self._code, self._unread = Code(), list[str]()

    @property
    def code(self) -> Code:
        """The code in the text since the last marker. It is followed only when asked for, as few replies need it."""
        self._code.read("".join(self._unread))
        self._unread.clear()
        return self._code

    def fork(self, deltas: list[Delta]) -> "Channel":
        """A copy in the same state, which sends to `deltas`."""
        fork = copy.copy(self)
        fork._deltas, fork._held, fork.stops = deltas, self._held.copy(), copy.copy(self.stops)
        fork._code, fork._unread = Code(), []
        return fork

    def skip(self, text: str) -> None:
        """Takes note of text that was in the prompt, and so is not sent."""
        self._unread.append(text)
        if text.strip():
            self._has_text, self._after_marker, self._lead = True, False, ""

    def write(self, text: str) -> None:
        self._unread.append(text)
        if self._after_marker or not self._has_text:  # no stop string matches the space before an answer
            if text := text.lstrip("\n") if self._after_marker else text:
                text, self._lead = text.removeprefix(self._lead), ""
            body = text.lstrip()
            space = text[: len(text) - len(body)]
            if space := space.replace("\n", "") if self._after_marker else space:
                self._held.append(space)
            if not body:
                return
            text, self._has_text, self._after_marker = body, True, False
        self._send(self.stops.push(text) if self.stops else text)

    def flush_stops(self) -> None:
        """Sends the text that waited to become a stop string, which cannot go on past a marker."""
        if self.stops:
            self._send(self.stops.push("", final=True))

    def mark(self) -> None:
        """Takes note of a marker, after which line breaks are the template's own."""
        self.flush_stops()
        self._after_marker, self._code, self._unread = True, Code(), []
        if not self._has_text:
            self._held.clear()

    def finish(self) -> None:
        self.flush_stops()
        rest = "".join(self._held).removesuffix(self._trail)
        if rest and not self._after_marker:
            self._deltas.append(Delta(rest))

    def _send(self, text: str) -> None:
        if body := text.rstrip():
            if self._held:
                self._release()
            self._deltas.append(Delta("", body) if self.is_reasoning else Delta(body))
        if body != text:
            self._held.append(text[len(body) :])
        if self.stops and self.stops.stopped:
            self._release()
            raise Stopped

    def _release(self) -> None:
        for text in self._held:
            self._deltas.append(Delta("", text) if self.is_reasoning else Delta(text))
        self._held.clear()
