"""Turning the content or the reasoning of a reply into deltas."""

import copy

from promptkit.reply.results import Delta
from promptkit.reply.stops import StopFilter


def piece(text: str, is_reasoning: bool) -> tuple[Delta | None, Delta | None]:
    """A text up to its last word, and the white space after that."""
    body = text.rstrip()
    return _delta(body, is_reasoning), _delta(text[len(body) :], is_reasoning)


def _delta(text: str, is_reasoning: bool) -> Delta | None:
    if not text:
        return None
    return Delta("", text) if is_reasoning else Delta(text)


class Stopped(Exception):
    """The reply ends here, though no end token has come."""


class Channel:
    """It holds back white space, which before a marker is the template's own."""

    def __init__(
        self, deltas: list[Delta], is_reasoning: bool, padding: tuple[str, str], stops: StopFilter | None
    ) -> None:
        self.is_reasoning, self.stops = is_reasoning, stops
        self.held: list[Delta] = []
        self._deltas = deltas
        self._lead, self._trail = padding
        self._has_text = self._after_marker = False
        self._since, self._from_prompt = 0, ""
        """Where the deltas since the last marker start, and what the prompt had before them."""

    @property
    def is_flowing(self) -> bool:
        """Whether a word would go straight out."""
        return self._has_text and not (self._after_marker or self._lead or (self.stops and self.stops.held))

    @property
    def last_characters(self) -> str:
        """The last two since a marker, or as many as there are."""
        recent = self._deltas[max(self._since, len(self._deltas) - 2) :] + self.held[-2:]
        text = "".join([delta.content + delta.reasoning for delta in recent])
        return (self._from_prompt + text + (self.stops.held if self.stops else ""))[-2:]

    def fork(self, deltas: list[Delta]) -> "Channel":
        """One in the same state, that sends to `deltas`."""
        fork = copy.copy(self)
        fork._deltas, fork.held, fork.stops = deltas, self.held.copy(), copy.copy(self.stops)
        return fork

    def skip(self, text: str) -> None:
        """Text that was in the prompt: it counts, but is not sent."""
        self._from_prompt = (self._from_prompt + text)[-2:]
        if text.strip():
            self._has_text, self._after_marker, self._lead = True, False, ""

    def write(self, text: str) -> None:
        if self._after_marker:
            text = text.lstrip("\n")
        if text and self._lead:
            text, self._lead = text.removeprefix(self._lead), ""
        if self._after_marker or not self._has_text:  # no stop string matches the space before an answer
            body = text.lstrip()
            space = text[: len(text) - len(body)]
            if delta := _delta(space.replace("\n", "") if self._after_marker else space, self.is_reasoning):
                self.held.append(delta)
            if not body:
                return
            text, self._has_text, self._after_marker = body, True, False
        self._send(self.stops.push(text) if self.stops else text)

    def flush_stops(self) -> None:
        """No stop string goes on past a marker."""
        if self.stops:
            self._send(self.stops.push("", final=True))

    def mark(self) -> None:
        self.flush_stops()
        self._after_marker, self._since, self._from_prompt = True, len(self._deltas), ""
        if not self._has_text:
            self.held.clear()

    def finish(self) -> None:
        self.flush_stops()
        rest = "".join([delta.content for delta in self.held]).removesuffix(self._trail)
        if rest and not self._after_marker:
            self._deltas.append(Delta(rest))

    def _send(self, text: str) -> None:
        body, space = piece(text, self.is_reasoning)
        if body:
            self._deltas += [*self.held, body]
            self.held.clear()
        if space:
            self.held.append(space)
        if self.stops and self.stops.stopped:
            self._deltas += self.held
            raise Stopped
