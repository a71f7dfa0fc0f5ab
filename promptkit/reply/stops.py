"""Stop strings in a stream of text."""

from collections.abc import Iterable, Mapping

from promptkit.errors import MessageError

Stop = str | Iterable[str] | None


def read_stops(stop: Stop) -> tuple[str, ...]:
    stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else () if stop is None else (stop,)
    if not all(isinstance(each, str) and each for each in stops):
        raise MessageError("stop must be a string or a list of strings, and none of them empty.", code="bad_stop")
    return stops


class StopFilter:
    """Passes text on up to the stop string that starts first, holding back whatever may yet become one."""

    def __init__(self, stops: Mapping[str, str | None]) -> None:
        """For each text to stop at, `stops` has the caller's own spelling of it, if the caller asked for it."""
        self.stops = stops
        self._first_characters = {stop[0] for stop in stops}
        self.held = ""
        self.stopped = False
        self.matched: str | None = None

    def push(self, text: str, final: bool = False) -> str:
        text = self.held + text
        if self._first_characters.isdisjoint(text):
            return text
        found, first, undecided = len(text), "", len(text)
        for stop in self.stops:
            if stop[0] in text:
                if (at := text.find(stop)) >= 0:
                    found, first = min((found, first), (at, stop))  # of two that start together, the shorter wins
                if not final:
                    undecided = min(undecided, unfinished_start(text, stop))
        if first and found <= undecided:
            self.stopped, self.matched, self.held = True, self.stops[first], ""
            return text[:found]
        self.held = text[undecided:]
        return text[:undecided]


def unfinished_start(text: str, stop: str) -> int:
    """Where the longest ending of `text` starts that more text could turn into `stop`."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
