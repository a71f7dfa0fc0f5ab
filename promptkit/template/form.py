"""A rendering with holes, for plans. Whatever fills a hole is data."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from promptkit.segments import FramedParts, Injection, Parts, Span
from promptkit.template.ledger import Ledger
from promptkit.template.rendering import Rendering
from promptkit.template.traced import distrust


def stand_apart(tokens: Collection[str]) -> bool:
    """Whether no spelling of one of these tokens can overlap another, or take in white space that is trimmed."""
    firsts = {token[0] for token in tokens}
    return (
        firsts.isdisjoint("".join(token[1:] for token in tokens))
        and all(token == token.strip() for token in tokens)
        and not any(later.startswith(token) for token, later in pairwise(sorted(tokens)))
    )


class Form:
    """Data never makes or unmakes a control token, so a form is cut at the same ones whatever fills it."""

    def __init__(self, example: Rendering, holes: Sequence[Span], controls: re.Pattern[str] | None) -> None:
        """`holes` are spans of data in `example`. `controls` is None unless its tokens stand apart."""
        self.example, self.holes = example, holes
        self.parts, spelled = example.find_controls(controls) if controls else ([], [])
        self.controls = None if not controls or spelled or example.injections_in_input(controls) else controls
        self.layout: list[tuple[int, int, str, str | None]] = []
        """For each hole: its run's place in `parts` and in `framed`, the text before it, and any that ends the run."""
        self.framed: list[Any] = [*self.parts[:1]]
        waiting = list(reversed(holes))
        ends = list(accumulate(map(len, self.parts), initial=0))
        frame_start = 1
        for number in range(0, len(self.parts), 2):
            position, end = ends[number : number + 2]
            if number and (number == len(self.parts) - 1 or (waiting and waiting[-1][0] < end)):
                self.framed.extend((tuple(self.parts[frame_start:number]), self.parts[number]))
                frame_start = number + 1
            while waiting and waiting[-1][0] < end:
                start, after = waiting.pop()
                rest = example.text[after:end] if not waiting or waiting[-1][0] >= end else None
                self.layout.append((number, len(self.framed) - 1, example.text[position:start], rest))
                position = after


class Filled(Rendering):
    """Its text, origins and ledger are made only if somebody reads them."""

    generated, prefill_start = (), None
    meets_seal, _is_clean = True, False

    def __init__(self, form: Form, values: list[str], unprinted: list[str], ledger: Callable[[], Ledger]) -> None:
        """`values` fill the holes, and none is empty. `unprinted` are the texts that no value holds as they are."""
        self._form = form
        self._values = values
        self._unprinted = unprinted
        self._make_ledger = ledger
        self.roles, self.notes = form.example.roles, form.example.notes

    def find_controls(self, controls: re.Pattern[str]) -> tuple[Parts, list[tuple[int, Injection]]]:
        """Where no run spells a control token, the form's cut holds, and the whole text need not be made."""
        form, search = self._form, controls.search
        if controls is not form.controls or (self._unprinted and any(map(search, self._unprinted))):
            return super().find_controls(controls)
        parts, begun = FramedParts(form.parts), ""
        framed = parts.framed = form.framed.copy()
        for (in_parts, in_framed, before, rest), value in zip(form.layout, self._values):  # noqa: B905
            if rest is None:
                begun += before + value
                continue
            run = parts[in_parts] = framed[in_framed] = f"{begun}{before}{value}{rest}"
            if search(run):
                return super().find_controls(controls)
            begun = ""
        self._is_clean = True
        return parts, []

    def injections_in_input(self, controls: re.Pattern[str]) -> list[Injection]:
        return [] if self._is_clean else super().injections_in_input(controls)

    @cached_property
    def ledger(self) -> Ledger:  # type: ignore[override]
        return self._make_ledger()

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
