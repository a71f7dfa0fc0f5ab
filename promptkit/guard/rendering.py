"""A rendered conversation with the origin of each character, and where it is cut for its control tokens."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Self, final

from promptkit.guard.ledger import Ledger, Origin
from promptkit.guard.policy import EMPTY
from promptkit.guard.traced import (
    TEMPLATE_CODE,
    UNKNOWN_CODE,
    Traced,
    codes_of,
    is_trusted,
    number_of,
    plain,
    runs,
    traced,
)
from promptkit.lazy import lazy
from promptkit.notes import Note
from promptkit.segments import Mark, Span, marks_of, parts_of

_TRUSTED_STRETCH = re.compile("T+")
_UP_TO_TEMPLATE = re.compile(f"{TEMPLATE_CODE}*+([^{TEMPLATE_CODE}]*+)")
_UNKNOWN_RUN = re.compile(f"{UNKNOWN_CODE}*")


@final
class Rendering:
    """Text is cut out with a slice and put in with `splice`, so that nothing else handles the codes."""

    def __init__(
        self,
        text: Traced,
        ledger: Ledger,
        roles: dict[int, str],
        notes: tuple[Note, ...] = (),
        generated: Sequence[Span] = (),
        borders: Sequence[int] = (),
    ) -> None:
        self._whole, self._text, self._codes = text, plain(text), codes_of(text)
        self.ledger = ledger
        self.roles = roles
        """The role of each message that was rendered, by its index in the request."""
        self.notes = notes
        self.generated = generated
        """The template's own `{% generation %}` blocks."""
        self.borders = borders
        """Where the template wrote `{% border %}`, across which nothing merges."""
        self.is_whole = False
        """Whether all that must show was found, each in one piece."""
        self.prefill_start: int | None = None
        """Where the text of the last message starts, if that was left open."""

    @property
    def text(self) -> str:
        """It cannot be set, since each character would then have another's origin."""
        return self._text

    def __getitem__(self, span: slice) -> Traced:
        return self._whole if span == slice(None) else self._whole[span]

    def splice(self, start: int, end: int | None, text: str) -> "Rendering":
        """A copy with `text` in place of `[start:end]`. Traced text keeps its origins, and any other is data."""
        return self.splice_all([(start, len(self._text) if end is None else end, text)])

    def splice_all(self, edits: Sequence[tuple[int, int, str]]) -> "Rendering":
        """As `splice`, in one pass, for edits that are in order and do not overlap."""
        texts, codes, shifts, taken = [], [], [0], 0
        for start, end, text in edits:
            texts += [self._text[taken:start], text]
            codes += [self._codes[taken:start], codes_of(text)]
            shifts.append(shifts[-1] + len(text) - (end - start))
            taken = end

        def moved(position: int) -> int:
            passed = bisect_right(edits, position, key=itemgetter(1))
            return (min(position, edits[passed][0]) if passed < len(edits) else position) + shifts[passed]

        def is_replaced(position: int) -> bool:
            passed = bisect_right(edits, position, key=itemgetter(1))
            return passed < len(edits) and edits[passed][0] < position

        whole = traced("".join([*texts, self._text[taken:]]), "".join([*codes, self._codes[taken:]]))
        generated = [(moved(first), moved(last)) for first, last in self.generated]
        borders = [moved(at) for at in self.borders if not is_replaced(at)]
        spliced = Rendering(whole, self.ledger, self.roles, self.notes, generated, borders)
        spliced.prefill_start = None if self.prefill_start is None else moved(self.prefill_start)
        return spliced

    def with_start(self, start: "Rendering", end: int) -> "Rendering":
        """A copy with another rendering of the same request, and its borders, in place of `[:end]`."""
        spliced = self.splice(0, end, start[:])
        spliced.borders = [*start.borders, *spliced.borders]
        return spliced

    def renumbered(self, ledger: Ledger, numbers: Sequence[int]) -> "Rendering":
        """The text under the ledger of a longer render, in which its origins have these `numbers`."""
        if self.ledger.origins != [ledger.origins[number] for number in numbers if number < len(ledger.origins)]:
            raise ValueError("the text would have the origins of others")
        codes = {ord(code): 2 * numbers[number_of(code)] + ord(code) % 2 for code in set(self._codes)}  # trust is kept
        return Rendering(traced(self._text, self._codes.translate(codes)), ledger, self.roles, borders=self.borders)

    def is_trusted_at(self, position: int) -> bool:
        return is_trusted(self._codes[position])

    def origin_at(self, position: int) -> Origin:
        return self.ledger.origins[number_of(self._codes[position])]

    def has_data(self, start: int, end: int) -> bool:
        """Whether the template did not write all of `[start:end]`."""
        return bool(self._codes[start:end].strip(TEMPLATE_CODE))

    def after_unknown(self, position: int) -> int:
        """Past the numbers and punctuation of a printed value, which have no origin."""
        return _UNKNOWN_RUN.match(self._codes, position).end()  # type: ignore[union-attr]

    def find_whole(self, origin: int, length: int, start: int) -> int:
        """Where an untrusted origin first shows from `start` on, if `length` of it stand together there, or -1."""
        code = chr(2 * origin + 1)
        at = self._codes.find(code, start)
        return at if at >= 0 and self._codes.count(code, at, at + length) == length else -1

    @lazy
    def data_runs(self) -> list[tuple[int, int, int]]:
        """Start, end and origin of each stretch that the template did not write."""
        found = []
        for match in _UP_TO_TEMPLATE.finditer(self._codes):
            if stretch := match[1]:
                start, end = match.span(1)
                if stretch == stretch[0] * (end - start):
                    found.append((start, end, ord(stretch[0]) >> 1))
                else:
                    found += [(start, end, number_of(code)) for start, end, code in runs(stretch, start)]
        return found

    @lazy
    def spans_by_origin(self) -> dict[int, list[Span]]:
        spans: dict[int, list[Span]] = {}
        for start, end, origin in self.data_runs:
            spans.setdefault(origin, []).append((start, end))
        return spans

    def printed(self, origin: int) -> str:
        """All that reached the text from one origin."""
        return "".join(self._text[start:end] for start, end in self.spans_by_origin.get(origin, ()))


@final
class Cut:
    """A text, cut at its marks: the control tokens that trusted characters spell."""

    def __init__(self, text: Traced, controls: re.Pattern[str]) -> None:
        parts, codes = controls.split(text), codes_of(text)
        if (whole := "".join(parts)) != text:
            raise ValueError("the pattern of control tokens must have one group, around all of it")
        edges = list(accumulate(map(len, parts)))
        starts, ends = edges[:-1:2], edges[1::2]
        self.spelled: list[Mark] = []
        """The control tokens that data has a part in. They stay text."""
        are_the_templates = sum(map(codes.count, repeat(TEMPLATE_CODE), starts, ends)) == sum(ends) - sum(starts)
        of_matches = "" if are_the_templates else "".join(map(codes.__getitem__, map(slice, starts, ends)))
        if not all(map(is_trusted, set(of_matches))):
            trust = codes.translate({ord(code): "T" if is_trusted(code) else "D" for code in set(codes)})
            self.spelled = [mark for mark in marks_of(parts) if "D" in trust[mark[0] : mark[1]]]
            # A match that took in data may have hidden a shorter one that the template wrote.
            stretches = (controls.finditer(whole, *stretch.span()) for stretch in _TRUSTED_STRETCH.finditer(trust))
            parts = parts_of(whole, [(*match.span(), match[0]) for stretch in stretches for match in stretch])
        self._runs_and_marks, self._source, self._controls_pattern = tuple(parts), text, controls

    @property
    def parts(self) -> tuple[str, ...]:
        """A run, a control token, a run, and so on to a last run. A run may be empty."""
        return self._runs_and_marks

    def shared_with(self, text: Traced) -> int:
        """How far `text` has the characters and the origins of this one, if that takes in all of its data. Else 0."""
        start = self._source
        if not text.startswith(start):  # what a template writes after the last data may change as a chat grows
            start = start[: len(codes_of(start).rstrip(TEMPLATE_CODE))]
        return len(start) if text.startswith(start) and codes_of(text).startswith(codes_of(start)) else 0

    def continued(self, text: Traced, longest: int) -> "Cut":
        """The cut of `text`, which keeps the marks in the start that it shares. No token is longer than `longest`."""
        limit = min([self.shared_with(text) - longest, *(start for start, _, _ in self.spelled)])
        parts = self._runs_and_marks
        kept, start = len(parts) - 1, sum(map(len, parts[:-1]))
        while kept and start > limit:
            kept -= 2
            start -= len(parts[kept]) + len(parts[kept + 1])
        cut = Cut(text[start:], self._controls_pattern)
        cut.spelled = [(first + start, last + start, token) for first, last, token in cut.spelled]
        cut._runs_and_marks, cut._source = parts[:kept] + cut.parts, text
        return cut

    def keeping(self, marks: Iterable[Mark], start: int = 0) -> Self:
        """The text from `start` on, cut at only those of its marks that are among `marks`."""
        kept = sorted(set(marks).intersection(marks_of(self._runs_and_marks)))
        shifted = [(first - start, last - start, token) for first, last, token in kept if first >= start]
        cut = copy(self)
        cut._source = EMPTY  # so that no other text continues it
        cut._runs_and_marks = tuple(parts_of("".join(self._runs_and_marks)[start:], shifted))
        return cut
