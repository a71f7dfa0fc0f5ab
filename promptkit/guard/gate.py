"""The only way from text to ids: a control id at each mark, and none from any run."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from promptkit.bounded import BoundedDict
from promptkit.errors import ModelError
from promptkit.guard.rendering import Cut
from promptkit.guard.traced import Traced, grant

Ids = Sequence[int]

_CACHE_BYTES = 32 << 20
_BYTES_PER_RUN, _BYTES_PER_ID = 200, 40


class Gate:
    """Checks each run's ids before they are used or remembered, so that safety rests on no engine."""

    def __init__(
        self, controls: Mapping[str, int], never_from_text: frozenset[int], encode: Callable[[str, Any], Ids]
    ) -> None:
        """`encode` takes a run, and whatever else its ids depend on."""
        self._controls, self._never_from_text, self._as_text = controls, never_from_text, encode
        self._marks = {spelling: (token,) for spelling, token in controls.items()}
        # A chat repeats its history, so remembering whole runs makes a new turn cost only its new text.
        self._known_runs: BoundedDict[tuple[str, Hashable], Ids] = BoundedDict(_CACHE_BYTES)

    def token(self, spelling: str) -> Traced:
        """One whole control token that promptkit itself adds to a prompt, such as BOS. Anything else gives nothing."""
        return grant(spelling if type(spelling) is str and spelling in self._controls else "")

    def encode(self, cut: Cut, surroundings: Iterable[Hashable]) -> list[Ids]:
        """The ids of each part. There is one of `surroundings` for each run."""
        parts, known = cut.parts, self._known_runs.finder()
        runs = zip(parts[::2], surroundings, strict=False)
        chunks: list[Ids] = [()] * len(parts)
        chunks[::2] = [self._checked(*run) if (ids := known(run)) is None else ids for run in runs]
        chunks[1::2] = map(self._marks.__getitem__, parts[1::2])
        return chunks

    def _checked(self, run: str, surroundings: Hashable) -> Ids:
        ids = tuple(self._as_text(run, surroundings))  # so that nothing can add to them once they are checked
        if not self._never_from_text.isdisjoint(ids):
            raise self._forged(ids)
        size = run.__sizeof__() + _BYTES_PER_ID * len(ids) + _BYTES_PER_RUN
        self._known_runs.remember((run, surroundings), ids, size)
        return ids

    def _forged(self, ids: Ids) -> ModelError:
        forged = self._never_from_text.intersection(ids)
        token = next((spelling for spelling, each in self._controls.items() if each in forged), None)
        problem = f"Plain text was encoded as the control token {token!r}, so no ids are given."
        return ModelError(problem, "The model's files may be damaged: fetch them again.", code="forged_id", token=token)
