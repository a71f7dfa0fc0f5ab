"""Rendering a shape once. A request's shape is all of it but the texts of its messages.

    shape   [user: _]                          texts  [" Hi"]
    plan    "<|user|>" trim(_) "<|end|>"       guard  no text holds "/think"

A plan is made from neutral words, so it keeps no message's text. It gives a `Rendering` like any other, in
which each text is data, for the same final check.
"""

import marshal
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import fields, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from promptkit.bounded import BoundedDict
from promptkit.errors import PromptkitError
from promptkit.render.renderer import Renderer
from promptkit.request.options import BuildRequest
from promptkit.request.shapes import REASONING_KEYS, TOOL_ROLES, Message, is_structured
from promptkit.template import blanks
from promptkit.template.blanks import Blank, BlankSandbox, Guards, Hole, NeedsText
from promptkit.template.budget import Budget
from promptkit.template.ledger import Ledger, Origin
from promptkit.template.rendering import Form, Rendering
from promptkit.template.sandbox import strftime_now
from promptkit.template.template import ChatTemplate
from promptkit.template.traced import Traced, concat, distrust, number_of, runs

_CACHE_BYTES, _SEEN_BYTES = 16 << 20, 1 << 20
_BYTES_PER_HASH = 100
_BYTES_PER_SHAPE, _BYTES_PER_MESSAGE, _BYTES_PER_PLANNED_TEXT, _BYTES_PER_CHARACTER = 500, 40, 800, 8
_MAX_MESSAGES = 1_000
_MAX_FILLED = 4_000_000
"""Far within a render's limits, so that a plan never lets through what the template would be refused."""

_STRUCTURES = ("tools", "documents", "variables")
_structures_of = attrgetter(*_STRUCTURES)
_settings_of = attrgetter(
    *(f.name for f in fields(BuildRequest) if f.name not in ("messages", "max_tokens", *_STRUCTURES))
)
_role_of, _content_of = itemgetter("role"), itemgetter("content")
_JUST_STR = {str}


class Plans:
    """The plans of one template. A shape is planned when it comes a second time, since many never do."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._plans: BoundedDict[Hashable, _Plan | None] = BoundedDict(_CACHE_BYTES)
        """None for a shape that has no plan."""
        self._seen: BoundedDict[int, bool] = BoundedDict(_SEEN_BYTES)

    def render(self, request: BuildRequest) -> Rendering | None:
        """None where the template itself must run."""
        if request.leave_open or request.trusted_roles or len(request.messages) > _MAX_MESSAGES:
            return None
        try:
            messages, texts = _shape_and_texts(request.messages)
            structures = _structures_of(request)
            beside = b"" if structures == (None, None, {}) else _exact_key(structures)
        except ValueError:  # Trusted text
            return None
        shape = messages, beside, _settings_of(request)
        plan = self._plans.get(shape)
        if plan and not (plan.dates and plan.is_outdated()):
            return plan.fill(texts)
        if hash(shape) not in self._seen:
            self._seen.remember(hash(shape), True, _BYTES_PER_HASH)
        elif plan or shape not in self._plans:
            size = _BYTES_PER_SHAPE + _BYTES_PER_MESSAGE * len(request.messages) + len(beside)
            self._learn(shape, size + (len(messages) if isinstance(messages, bytes) else 0), request)
        return None

    def _learn(self, shape: Hashable, size: int, request: BuildRequest) -> None:
        if not self._plans.has_room_for(size):
            return
        with suppress(NeedsText, PromptkitError, RecursionError):
            plan = _Plan(self._renderer, request)
            if self._plans.has_room_for(size + plan.size):
                self._plans.remember(shape, plan, size + plan.size)
                return
        self._plans.remember(shape, None, size)


def _exact_key(value: Any) -> bytes:
    """It tells 1 from True and keeps the order of keys. Later versions also record which objects are shared."""
    return marshal.dumps(value, 2)


def _shape_and_texts(messages: list[Message]) -> tuple[Hashable, list[str]]:
    keys = tuple(chain.from_iterable(messages))
    if len(keys) == 2 * len(messages) == 2 * keys.count("content"):
        texts = list(map(_content_of, messages))
        if set(map(type, texts)) == _JUST_STR and all(texts) and not any(map(str.isspace, texts)):
            return (keys, tuple(map(_role_of, messages))), texts
    texts = []
    return _exact_key(_with_texts(messages, texts.append)), texts


def _with_texts(messages: list[Message], change: Callable[[str], Any]) -> list[Any]:
    """A copy in which each text has been changed. A blank stands for neither an empty text nor white space."""

    def copied(entries: Any, keys: Sequence[str]) -> dict[str, Any]:
        return {
            key: (change(value) or ...) if key in keys and type(value) is str and value.strip() else value
            for key, value in entries.items()
        }

    copies = [copied(message, ("content", *REASONING_KEYS)) for message in messages]
    for message in copies:
        content = message.get("content")
        if isinstance(content, list) and not (message["role"] in TOOL_ROLES and is_structured(content)):
            message["content"] = [copied(part, ("text", "thinking")) for part in content]
    return copies


class _Plan:
    def __init__(self, renderer: Renderer, request: BuildRequest) -> None:
        words: list[str] = []

        def neutral(_: str) -> str:
            words.append(f"zqtext{len(words)}zq")
            return words[-1]

        recorder, recording = _Recorder(renderer.template, words), copy(renderer)
        recording.template = recorder  # type: ignore[assignment]
        request = replace(request, messages=_with_texts(request.messages, neutral))
        self._example = example = recording.render(request, generate=request.generate, strict=request.strict)
        self._origins, self._day, self.dates = recorder.origins, request.date, recorder.dates
        self._absent = tuple(recorder.guards.absent)
        self._longest = _MAX_FILLED // max(recorder.guards.most_holes, 1)
        self._shape_strings = [string for string in example.ledger.strings if string not in recorder.places]
        self._shape_text = "\0".join(self._shape_strings)
        self._lay_out(recorder.pieces)
        self.size = _BYTES_PER_CHARACTER * (len(example.text) + len(self._shape_text))
        self.size += _BYTES_PER_PLANNED_TEXT * (len(words) + len(request.messages)) + 200 * example.ledger.values

        filled = self.fill(words)
        if filled is None or (filled.text, filled.data_runs) != (example.text, example.data_runs):
            raise NeedsText
        if example.ledger.hidden_matches or example.generated:
            raise NeedsText

    def _lay_out(self, pieces: list[Traced | Hole]) -> None:
        holes = [piece for piece in pieces if isinstance(piece, Hole)]
        between: list[list[str]] = [[]]
        for piece in pieces:
            if isinstance(piece, Hole):
                between.append([])
            else:
                between[-1].append(piece)
        self._form = Form(list(map(concat, between)), [self._origins[hole.text] for hole in holes])
        self._order = [hole.text for hole in holes]
        self._lefts, self._rights = [hole.left for hole in holes], [hole.right for hole in holes]
        self._trims = any(hole != Hole(hole.text) for hole in holes)

    def is_outdated(self) -> bool:
        return any(strftime_now(pattern, self._day) != text for pattern, text in self.dates)

    def fill(self, texts: list[str]) -> Rendering | None:
        """None unless the guards hold."""
        joined = "\0".join(texts)
        if len(joined) > self._longest and max(map(len, texts)) > self._longest:
            return None
        if any(map(joined.__contains__, self._absent)):
            return None
        values = map(texts.__getitem__, self._order)
        if self._trims:
            values = map(str.rstrip, map(str.lstrip, values, self._lefts), self._rights)
        ledger = _FilledLedger(self, texts, f"{joined}\0{self._shape_text}" if self._shape_text else joined)
        return Rendering(self._form.fill(list(values)), ledger, self._example.roles, self._example.notes)

    def origins_with(self, texts: list[str]) -> list[Origin]:
        origins = self._example.ledger.origins.copy()
        for number, text in zip(self._origins, texts, strict=True):
            origins[number] = origins[number]._replace(text=text)
        return origins

    def strings_with(self, texts: list[str]) -> list[Traced]:
        strings = [*self._shape_strings, *map(distrust, texts, self._origins)]
        return sorted(filter(None, strings), key=lambda string: number_of(string.origins[0]))


class _FilledLedger(Ledger):
    """The ledger that the request would have had. Its lists are made only if somebody reads them."""

    has_trusted_data = False

    def __init__(self, plan: _Plan, texts: list[str], all_text: str) -> None:
        self._plan, self._texts, self._all_text = plan, texts, all_text
        self.hidden_matches = {}

    def all_text(self) -> str:
        return self._all_text

    @cached_property
    def origins(self) -> list[Origin]:  # type: ignore[override]
        return self._plan.origins_with(self._texts)

    @cached_property
    def strings(self) -> list[Traced]:  # type: ignore[override]
        return self._plan.strings_with(self._texts)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan._example.ledger, name)


class _Recorder:
    """Takes a template's place for one render, and runs it on blanks before it runs it on the words."""

    def __init__(self, template: ChatTemplate, words: list[str]) -> None:
        self._template, self._words = template, words
        self.guards = Guards()
        self.dates: list[tuple[str, str]] = []
        self.pieces: list[Traced | Hole] = []
        self.places: dict[str, int] = {}
        """The place of each word among the texts."""
        self.origins: list[int] = []
        """The origin of each text."""
        self._has_run = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template, name)

    def render(self, variables: dict[str, Any], ledger: Ledger, request: BuildRequest, seconds: float) -> Any:
        numbers = {origin.text: number for number, origin in enumerate(ledger.origins)}
        self.places = {word: at for at, word in enumerate(self._words)}
        # A second run means that something was tried again, for a reason that no guard records.
        if self._has_run or sorted(filter(self.places.__contains__, ledger.strings)) != sorted(self._words):
            raise NeedsText
        self._has_run, self.origins = True, [numbers.get(word, 0) for word in self._words]
        self._texts = {number: at for at, number in enumerate(self.origins)}

        def dated(pattern: str) -> str:
            self.dates.append((pattern, strftime_now(pattern, request.date)))
            return self.dates[-1][1]

        allowance = Budget(ledger.values, 0, seconds, len(request.messages))
        guards = blanks.current.set(self.guards)
        try:
            blanked = {"strftime_now": dated, **self._blanked(variables)}
            written: Any = self._template.run(blanked, allowance, BlankSandbox)[0]
        finally:
            blanks.current.reset(guards)
        self.pieces = written.pieces if type(written) is Blank else [written]
        return self._template.render(variables, ledger, request, seconds)

    def _blanked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._blanked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._blanked, value))
        if not isinstance(value, Traced):
            return value
        pieces = [self._piece(value[start:end]) for start, end, _ in runs(value.origins)]
        return Blank(pieces) if any(isinstance(piece, Hole) for piece in pieces) else value

    def _piece(self, run: Traced) -> Traced | Hole:
        at = self._texts.get(number_of(run.origins[0]))
        if at is not None and run != self._words[at]:
            raise NeedsText  # adapting has changed the text
        return run if at is None else Hole(at)
