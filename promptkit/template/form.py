"""A rendering with holes, for plans. Whatever fills a hole is data."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from promptkit.segments import Framed, Injection, Parts, Span
from promptkit.template.ledger import Ledger
from promptkit.template.rendering import Rendering
from promptkit.template.traced import distrust, number_of


class Controls(NamedTuple):
    """Control tokens of which no spelling can overlap another, or take in white space that is trimmed."""

    pattern: re.Pattern[str]
    initial: str
    """What all of them start with, if anything. One character is found much more quickly than a pattern."""


def standing_apart(tokens: Collection[str], pattern: re.Pattern[str]) -> Controls | None:
    firsts = {token[0] for token in tokens}
    stand_apart = (
        firsts.isdisjoint("".join(token[1:] for token in tokens))
        and all(token == token.strip() for token in tokens)
        and not any(later.startswith(token) for token, later in pairwise(sorted(tokens)))
    )
    return Controls(pattern, min(firsts) if len(firsts) == 1 else "") if stand_apart else None


class Form:
    """Data never makes or unmakes a control token, so a form is cut at the same ones whatever fills it."""

    def __init__(
        self, example: Rendering, words: list[str], holes: Sequence[Span], unprinted: list[int], apart: Controls | None
    ) -> None:
        """`example` has `words` for its texts. `holes` are spans of data in it, and `unprinted` texts are in none."""
        self.example, self.holes, self.unprinted, self._words = example, holes, unprinted, words
        controls, self.initial = apart or (None, "")
        parts, spelled = example.find_controls(controls) if controls else ([], [])
        self.controls = None if not controls or spelled or example.injections_in_input(controls) else controls
        self.framed = list[Any](parts[:1])
        self.layout: list[tuple[int, str, str | None]] = []
        """For each hole: its run's place in `framed`, the text before it, and any that ends the run."""
        waiting = list(reversed(holes))
        ends = list(accumulate(map(len, parts), initial=0))
        frame_start = 1
        for number in range(0, len(parts), 2):
            position, end = ends[number : number + 2]
            if number and (number == len(parts) - 1 or (waiting and waiting[-1][0] < end)):
                self.framed += [tuple(parts[frame_start:number]), parts[number]]
                frame_start = number + 1
            while waiting and waiting[-1][0] < end:
                start, after = waiting.pop()
                rest = example.text[after:end] if not waiting or waiting[-1][0] >= end else None
                self.layout.append((len(self.framed) - 1, example.text[position:start], rest))
                position = after

    def ledger_with(self, texts: list[str]) -> Ledger:
        """The ledger that a request with these texts would have had."""
        ledger, text_for = self.example.ledger.copy(), dict(zip(self._words, texts, strict=True))
        ledger.calls = self.example.ledger.calls
        for at, string in enumerate(ledger.strings):
            if text := text_for.get(string):
                number = number_of(string.origins[0])
                ledger.strings[at] = distrust(text, number)
                if ledger.origins[number].text:
                    ledger.origins[number] = ledger.origins[number]._replace(text=text)
        return ledger


class Filled(Rendering):
    """Its text, origins and ledger are made only if somebody reads them."""

    generated, prefill_start = (), None
    meets_seal, _is_clean = True, False

    def __init__(self, form: Form, texts: list[str], values: list[str]) -> None:
        """`values` fill the holes, and none is empty. They are made of the request's `texts`."""
        self._form, self._texts, self._values, self.notes = form, texts, values, form.example.notes

    def find_controls(self, controls: re.Pattern[str]) -> tuple[Parts, list[tuple[int, Injection]]]:
        """Where no run spells a control token, the form's cut holds, and the whole text need not be made."""
        form = self._form
        if controls is not form.controls:
            return super().find_controls(controls)
        framed, begun, initial = Framed(form.framed), "", form.initial
        for (at, before, rest), value in zip(form.layout, self._values):  # noqa: B905
            if rest is None:
                begun += before + value
                continue
            run = framed[at] = f"{begun}{before}{value}{rest}"
            if initial in run and controls.search(run):
                return super().find_controls(controls)
            begun = ""
        self._is_clean = not (form.unprinted and any(controls.search(self._texts[at]) for at in form.unprinted))
        return framed, []

    def injections_in_input(self, controls: re.Pattern[str]) -> list[Injection]:
        return [] if self._is_clean else super().injections_in_input(controls)

    @cached_property
    def ledger(self) -> Ledger:  # type: ignore[override]
        return self._form.ledger_with(self._texts)

    @property
    def roles(self) -> dict[int, str]:  # type: ignore[override]
        return self._form.example.roles

    @cached_property
    def _whole(self) -> Rendering:
        example = self._form.example
        return example.splice_all(
            [
                (*hole, distrust(value, example.number_at(hole[0])))
                for hole, value in zip(self._form.holes, self._values, strict=True)
            ]
        )

    @property
    def text(self) -> str:  # type: ignore[override]
        return self._whole.text

    @property
    def _codes(self) -> str:  # type: ignore[override]
        return self._whole._codes
