"""Rendering a shape once. A request's shape is all of it but the texts of its messages.

    shape   [user: _]                          texts  [" Hi"]
    plan    "<|user|>" trim(_) "<|end|>"       guard  no text holds "/think"

A plan is made from its shape alone, with neutral words for texts. The shape has then passed every check of a request,
so only the texts of a later one need any. A filled plan is a `Rendering`, for the same final check as any other.
"""

import marshal
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from promptkit.bounded import BoundedDict
from promptkit.errors import PromptkitError
from promptkit.render.renderer import Renderer
from promptkit.request.options import BuildRequest, Options, read_build_request
from promptkit.request.shapes import REASONING_KEYS, TOOL_ROLES, is_structured
from promptkit.request.values import is_sound
from promptkit.spelling import any_of
from promptkit.template import blanks
from promptkit.template.blanks import Blank, BlankSandbox, Guards, Hole, NeedsText
from promptkit.template.budget import Budget
from promptkit.template.form import Filled, Form
from promptkit.template.ledger import Ledger
from promptkit.template.sandbox import strftime_now
from promptkit.template.template import ChatTemplate
from promptkit.template.traced import Traced, distrust, number_of, runs

_CACHE_BYTES, _SEEN_BYTES = 16 << 20, 1 << 20
_BYTES_PER_HASH, _BYTES_PER_SHAPE, _BYTES_PER_VALUE, _BYTES_PER_TEXT, _BYTES_PER_CHARACTER = 100, 3_000, 300, 1_200, 12
_MAX_MESSAGES = 1_000
_MAX_FILLED = 4_000_000
"""Far within the limits of a request and of a render, so that a plan lets nothing through that they would refuse."""

Shape = tuple[Hashable, ...]
"""The options, as marshal writes them, and then each message: likewise, or just its role if it is of the usual form."""


class Plans:
    """A shape is planned when it comes a second time, since many never do."""

    def __init__(self, prepare: Callable[[BuildRequest], tuple[Renderer, re.Pattern[str] | None]]) -> None:
        """`prepare` gives a request's renderer, and the controls for its `Form`."""
        self._prepare = prepare
        self._plans: BoundedDict[Shape, _Plan | None] = BoundedDict(_CACHE_BYTES)
        """None for a shape that has no plan."""
        self._seen: BoundedDict[int, bool] = BoundedDict(_SEEN_BYTES)

    def fill(self, messages: Any, options: Options) -> tuple[BuildRequest, Filled] | None:
        """The rendering, and the request but for its texts. None where the template itself must run."""
        if type(messages) is not list or len(messages) > _MAX_MESSAGES:
            return None
        texts: list[str] = []
        try:
            # Unlike ==, marshal tells 1 from True and minds the order of keys. It refuses Trusted text.
            found: list[Hashable] = [marshal.dumps(options)]  # type: ignore[arg-type]
            for message in messages:
                if type(message) is dict and len(message) == 2:
                    first, second = message
                    role, text = message[first], message[second]
                    is_usual = first == "role" and second == "content" and type(role) is type(text) is str
                    if is_usual and text and not text.isspace():
                        found.append(role)
                        texts.append(text)
                        continue
                found.append(marshal.dumps(_with_texts(message, texts.append)))
        except (ValueError, TypeError, AttributeError, KeyError):  # reading the request will say what is wrong
            return None
        shape = tuple(found)
        plan = self._plans.get(shape)
        if plan and not (plan.dates and plan.is_outdated()):
            return plan.fill(texts)
        if hash(shape) not in self._seen:
            self._seen.remember(hash(shape), True, _BYTES_PER_HASH)
        elif plan or shape not in self._plans:
            self._learn(shape, len(texts))
        return None

    def _learn(self, shape: Shape, texts: int) -> None:
        size = _BYTES_PER_SHAPE + sum(len(each) + 100 for each in shape)  # type: ignore[arg-type, misc]
        if not self._plans.has_room_for(size * _BYTES_PER_CHARACTER):
            return
        with suppress(NeedsText, PromptkitError, TypeError, RecursionError):
            request, words = _example_of(shape)
            plan = _Plan(request, words, *self._prepare(request))
            if len(words) == texts and self._plans.has_room_for(size + plan.size):
                self._plans.remember(shape, plan, size + plan.size)
                return
        self._plans.remember(shape, None, size)


def _with_texts(message: Any, change: Callable[[Any], str | None]) -> dict[str, Any]:
    """A copy in which each text is changed, or else is `...`. A blank stands for no text that is just white space."""

    def copied(entries: Any, keys: Sequence[str]) -> dict[str, Any]:
        if type(entries) is not dict or ... in entries.values():
            raise TypeError
        return {
            key: (change(value) or ...) if key in keys and type(value) is str and value.strip() else value
            for key, value in entries.items()
        }

    message = copied(message, ("content", *REASONING_KEYS))
    content = message.get("content")
    if type(content) is list and not (message["role"] in TOOL_ROLES and is_structured(content)):
        message["content"] = [copied(part, ("text", "thinking")) for part in content]
    return message  # type: ignore[no-any-return]


def _example_of(shape: Shape) -> tuple[BuildRequest, list[str]]:
    """A request of this shape, and the neutral words that are its texts."""
    words: list[str] = []

    def worded(entries: dict[str, Any]) -> None:
        for key in [key for key, value in entries.items() if value is ...]:
            words.append(f"zqtext{len(words)}zq")
            entries[key] = words[-1]

    options, *messages = (
        marshal.loads(each) if isinstance(each, bytes) else {"role": each, "content": ...} for each in shape
    )
    for message in messages:
        worded(message)
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if isinstance(part, dict):
                worded(part)
    return read_build_request(messages, options), words


class _Plan:
    def __init__(
        self, request: BuildRequest, words: list[str], renderer: Renderer, controls: re.Pattern[str] | None
    ) -> None:
        if request.leave_open or request.trusted_roles or request.image_settings:
            raise NeedsText
        recorder, recording = _Recorder(renderer.template, words), copy(renderer)
        recording.template = recorder  # type: ignore[assignment]
        example = recording.render(request, generate=request.generate, strict=request.strict)
        holes = [piece for piece in recorder.pieces if isinstance(piece, Hole)]
        written = [words[piece.text] if isinstance(piece, Hole) else piece for piece in recorder.pieces]
        spans = [(start, end) for start, end, number in example.data_runs if number in recorder.texts]
        if "".join(written) != example.text or [example.text[slice(*s)] for s in spans] != [
            words[h.text] for h in holes
        ]:
            raise NeedsText
        if example.ledger.hidden_matches or example.generated:
            raise NeedsText

        self._request, self._form, self._holes = request, Form(example, spans, controls), holes
        self._unprinted = sorted(set(range(len(words))).difference(hole.text for hole in holes))
        self._origins, self.dates = recorder.texts, recorder.dates
        self._find_absent = any_of(recorder.guards.absent).search if recorder.guards.absent else None
        self._longest = _MAX_FILLED // max(recorder.guards.most_holes, len(words), 1)
        # Most templates print every text in order, and trim all or none.
        kinds = ((str, ""), (str.strip, None))
        self._strip = next((f for f, ends in kinds if holes == [(at, ends, ends) for at in range(len(words))]), None)
        characters = len(example.text) + sum(map(len, example.ledger.strings))
        self.size = _BYTES_PER_CHARACTER * characters + _BYTES_PER_VALUE * example.ledger.values
        self.size += _BYTES_PER_TEXT * (len(words) + len(holes))

    def is_outdated(self) -> bool:
        return any(strftime_now(pattern, self._request.date) != text for pattern, text in self.dates)

    def fill(self, texts: list[str]) -> tuple[BuildRequest, Filled] | None:
        """None unless the guards hold."""
        for text in texts:
            if len(text) > self._longest or not (text.isascii() or is_sound(text)):
                return None
        if self._find_absent and any(map(self._find_absent, texts)):
            return None
        if self._strip:
            values = list(map(self._strip, texts))
        else:
            values = [texts[at].lstrip(left).rstrip(right) for at, left, right in self._holes]
        unprinted = self._unprinted and [texts[at] for at in self._unprinted]
        return self._request, Filled(self._form, values, unprinted, partial(self._ledger_with, texts))  # type: ignore[arg-type]

    def _ledger_with(self, texts: list[str]) -> Ledger:
        """The ledger that the request would have had."""
        ledger = self._form.example.ledger.copy()
        ledger.calls = self._form.example.ledger.calls
        for number, at in self._origins.items():
            ledger.origins[number] = ledger.origins[number]._replace(text=texts[at])
        for place, string in enumerate(ledger.strings):
            if string and (number := number_of(string.origins[0])) in self._origins:
                ledger.strings[place] = distrust(texts[self._origins[number]], number)
        return ledger


class _Recorder:
    """Takes a template's place for one render, and runs it on blanks before it runs it on the words."""

    def __init__(self, template: ChatTemplate, words: list[str]) -> None:
        self._template, self._words = template, words
        self.guards = Guards()
        self.dates: list[tuple[str, str]] = []
        self.pieces: list[Traced | Hole] = []
        self.texts: dict[int, int] = {}
        """For the origin of each word, its place among the texts."""
        self._has_run = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template, name)

    def render(self, variables: dict[str, Any], ledger: Ledger, request: BuildRequest, seconds: float) -> Any:
        places = {word: at for at, word in enumerate(self._words)}
        self.texts = {number: places[each.text] for number, each in enumerate(ledger.origins) if each.text in places}
        is_each_traced_once = sorted(filter(places.__contains__, ledger.strings)) == sorted(self._words)
        # A second run means that something was tried again, for a reason that no guard records.
        if self._has_run or not is_each_traced_once or len(self.texts) != len(places):
            raise NeedsText
        self._has_run = True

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
        at = self.texts.get(number_of(run.origins[0]))
        if at is not None and run != self._words[at]:
            raise NeedsText  # adapting has changed the text
        return run if at is None else Hole(at)
