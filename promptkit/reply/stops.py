"""Stop strings in a stream of text."""

from collections.abc import Iterable, Mapping

from promptkit.errors import MessageError

Stop = str | Iterable[str] | None


def read_stops(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else () if stop is None else (stop,)
    if not all(isinstance(each, str) and each for each in stops):
        raise MessageError("stop must be a string or a list of strings, and none of them empty.")
    return stops


class StopFilter:
    """Passes text on up to the stop string that starts first, holding back whatever may yet become one."""

    def __init__(self, stops: Mapping[str, str | None]) -> None:
        """For each text to stop at, `stops` has the caller's own spelling of it, if the caller asked for it."""
        self._stops = stops
        self.initials = frozenset(stop[0] for stop in stops)
        self.held = ""
        self.stopped = False
        self.matched: str | None = None

    def push(self, text: str, final: bool = False) -> str:
        text = self.held + text
        if self.initials.isdisjoint(text):
            return text
        # Of two that start together, the shorter is whole first.
        found, stop = min(((at, stop) for stop in self._stops if (at := text.find(stop)) >= 0), default=(len(text), ""))
        undecided = len(text) if final else min(_unfinished_start(text, each) for each in self._stops)
        if stop and found <= undecided:
            self.stopped, self.matched = True, self._stops[stop]
        cut = min(found, undecided)
        self.held = "" if self.stopped else text[cut:]
        return text[:cut]


def _unfinished_start(text: str, stop: str) -> int:
    """Where the longest ending of `text` starts that more text could turn into `stop`."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
