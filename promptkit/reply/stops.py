"""Stop strings in a stream of text."""

from collections.abc import Iterable

from promptkit.errors import MessageError


def read_stops(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else () if stop is None else (stop,)
    if not all(isinstance(each, str) and each for each in stops):
        raise MessageError("stop must be a string or a list of strings, and none of them empty.")
    return stops


class StopFilter:
    """Passes text on up to the stop string that starts first, holding back whatever may yet become one."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self.initials = frozenset(stop[0] for stop in stops)
        self.held = ""
        self.stopped = False

    def push(self, text: str, final: bool = False) -> str:
        text = self.held + text
        found = undecided = len(text)
        for stop in self._stops:
            if (at := text.find(stop)) >= 0:
                found = min(found, at)
            if not final:
                undecided = min(undecided, _unfinished_start(text, stop))
        self.stopped = found < len(text) and found <= undecided
        cut = min(found, undecided)
        self.held = "" if self.stopped else text[cut:]
        return text[:cut]


def _unfinished_start(text: str, stop: str) -> int:
    """Where the longest ending of `text` starts that more text could turn into `stop`."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
