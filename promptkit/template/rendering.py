"""A rendered conversation, with the origin of each character."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from promptkit.segments import Injection, Mark, Segment, Span
from promptkit.template.ledger import Ledger, Source
from promptkit.template.traced import TEMPLATE, runs

_TRUSTED_RUN = re.compile(f"{TEMPLATE}+")


@dataclass(frozen=True)
class Rendering:
    text: str
    origins: str
    ledger: Ledger
    roles: dict[int, str]
    """The role of each message that was rendered, by its index in the request."""
    notes: tuple[str, ...] = ()
    generated: Sequence[Span] = field(default_factory=tuple)
    """The template's own `{% generation %}` blocks."""
    prefill_start: int | None = None
    """Where the text of the last message starts, if that was left open."""

    def source_at(self, position: int) -> Source:
        return self.ledger.sources[ord(self.origins[position])]

    @cached_property
    def data_runs(self) -> list[tuple[int, int, int]]:
        """Start, end and source number of each stretch that the template did not write."""
        return [(start, end, ord(origin)) for start, end, origin in runs(self.origins) if origin != TEMPLATE]

    @cached_property
    def spans_by_source(self) -> dict[int, list[Span]]:
        spans: dict[int, list[Span]] = {}
        for start, end, source in self.data_runs:
            spans.setdefault(source, []).append((start, end))
        return spans

    def printed(self, source: int) -> str:
        """All that reached the text from one source."""
        return "".join(self.text[start:end] for start, end in self.spans_by_source.get(source, ()))

    def with_start(self, start: str, replacing: int) -> "Rendering":
        """The same, with trusted text in place of its first characters."""
        shift = len(start) - replacing
        return replace(
            self,
            text=start + self.text[replacing:],
            origins=TEMPLATE * len(start) + self.origins[replacing:],
            generated=[(max(first + shift, 0), end + shift) for first, end in self.generated],
            prefill_start=None if self.prefill_start is None else self.prefill_start + shift,
        )

    def find_controls(self, controls: re.Pattern[str]) -> tuple[list[Mark], list[tuple[int, Injection]]]:
        """The control tokens that trusted characters spell; and, with their places, those that others spell."""
        trust = self.origins
        if self.ledger.has_trusted_data:
            trust = trust.translate([TEMPLATE if source[2] else "x" for source in self.ledger.sources])
        marks: list[Mark] = []
        injections = []
        for match in controls.finditer(self.text):
            start, end = match.span()
            if trust.count(TEMPLATE, start, end) == end - start:
                marks.append((start, end, match[0]))
            else:
                culprit = end - len(trust[start:end].lstrip(TEMPLATE))
                injections.append((start, Injection(match[0], self.source_at(culprit)[0])))
        if injections:
            # A match that took in data may have hidden a shorter one that the template wrote.
            stretches = (controls.finditer(self.text, *run.span()) for run in _TRUSTED_RUN.finditer(trust))
            marks = [(*match.span(), match[0]) for stretch in stretches for match in stretch]
        return marks, injections

    def injections_in_input(self, controls: re.Pattern[str]) -> Iterator[Injection]:
        """A template's logic may consume a control token, so that it never reaches the text."""
        for string in filter(controls.search, self.ledger.strings):
            message, _, trusted, _ = self.ledger.sources[ord(string.origins[0])]
            if not trusted:
                yield from (Injection(token, message) for token in dict.fromkeys(controls.findall(string)))

    def segments(self, marks: Sequence[Mark]) -> Iterator[Segment]:
        position = 0
        for start, end, token in marks:
            yield from self._literals(position, start)
            yield Segment(token, "special", self.source_at(start)[0])
            position = end
        yield from self._literals(position, len(self.text))

    def _literals(self, start: int, end: int) -> Iterator[Segment]:
        first, owner = start, None
        for offset, _, origin in runs(self.origins[start:end]):
            message = self.ledger.sources[ord(origin)][0]
            if message != owner and offset:
                yield Segment(self.text[first : start + offset], "literal", owner)
                first = start + offset
            owner = message
        if first < end:
            yield Segment(self.text[first:end], "literal", owner)
