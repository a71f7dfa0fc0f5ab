"""Rendering a shape once. A request's shape is all of it but the texts of its messages.

    shape   [user: _]                          texts  [" Hi"]
    plan    "<|user|>" trim(_) "<|end|>"       guard  no text holds "/think"

A plan is made from its shape alone, with neutral words for texts. The shape has then passed every check of a request,
so only the texts of a later one need any. A filled plan is a `Rendering`, for the same final check as any other.
"""

import marshal
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from copy import copy, deepcopy
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

from promptkit.bounded import BoundedDict
from promptkit.errors import PromptkitError
from promptkit.render.plain_markers import Markers
from promptkit.render.renderer import Renderer
from promptkit.request.options import BuildRequest, Options, read_build_request
from promptkit.request.shapes import REASONING_KEYS, is_list_of_parts
from promptkit.request.values import is_sound
from promptkit.segments import Span
from promptkit.spelling import any_of
from promptkit.template import blanks, printing
from promptkit.template.blanks import Blank, Guards, Hole, NeedsText
from promptkit.template.budget import Budget
from promptkit.template.form import Controls, Filled, Form
from promptkit.template.ledger import Ledger
from promptkit.template.rendering import Rendering
from promptkit.template.sandbox import strftime_now
from promptkit.template.template import ChatTemplate
from promptkit.template.traced import Traced, runs

_CACHE_BYTES, _SEEN_BYTES = 16 << 20, 1 << 20
_BYTES_PER_HASH, _BYTES_PER_SHAPE, _BYTES_PER_VALUE, _BYTES_PER_TEXT, _BYTES_PER_CHARACTER = 100, 3_000, 300, 1_200, 12
_MAX_MESSAGES = 1_000
_TEXT_KEYS = ("content", *REASONING_KEYS)
_MAX_FILLED = 2_000_000
"""Far within the limits of a request and of a render, so that a plan lets nothing through that they would refuse."""

Shape = tuple[Any, ...]
"""The options, as marshal writes them, and then each message: likewise, or just its role if it is of the usual form."""


class Surroundings(NamedTuple):
    """What a plan depends on beside its shape."""

    renderer: Renderer
    controls: Controls | None
    markers: Markers
    """The plain-text markers, if the request is sealed."""


class Plans:
    """A shape is planned when it comes a second time, since many never do."""

    def __init__(self, prepare: Callable[[BuildRequest], Surroundings]) -> None:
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
            found: list[Any] = [marshal.dumps(options)]  # type: ignore[arg-type]
            for message in messages:
                if type(message) is dict and len(message) == 2:
                    first, second = message
                    role, text = message[first], message[second]
                    is_usual = first == "role" and second == "content" and type(role) is str and type(text) is str
                    if is_usual and text and not text.isspace():
                        found.append(role)
                        texts.append(text)
                        continue
                found.append(marshal.dumps(_with_texts(message, partial(_set_aside, texts), _is_text)))
        except (ValueError, TypeError, AttributeError, KeyError):  # an unusual request, or a bad one
            return None
        shape = tuple(found)
        plan = self._plans.get(shape)
        if plan and not (plan.dates and plan.is_outdated()):
            return plan.fill(texts)
        if hash(shape) not in self._seen:
            self._seen.remember(hash(shape), True, _BYTES_PER_HASH)
        elif plan or shape not in self._plans:
            plan = self._learn(shape)
            return plan.fill(texts) if plan else None
        return None

    def _learn(self, shape: Shape) -> "_Plan | None":
        size = _BYTES_PER_SHAPE + sum(len(each) + 100 for each in shape)
        if not self._plans.has_room_for(size * _BYTES_PER_CHARACTER):
            return None
        with suppress(NeedsText, PromptkitError, TypeError, RecursionError):
            request, words = _example_of(shape)
            plan = _Plan(request, words, self._prepare(request))
            if self._plans.has_room_for(size + plan.size):
                self._plans.remember(shape, plan, size + plan.size)
                return plan
        self._plans.remember(shape, None, size)
        return None


def _with_texts(message: Any, change: Callable[[Any], Any], wanted: Callable[[Any], bool]) -> Any:
    """A copy in which `change` has replaced what is `wanted`, wherever a text may stand."""

    def copied(entries: Any, keys: Sequence[str] | None) -> Any:
        if type(entries) is not dict:
            raise TypeError
        return {
            key: change(value) if (keys is None or key in keys) and wanted(value) else value
            for key, value in entries.items()
        }

    message = copied(message, _TEXT_KEYS)
    content = message.get("content")
    if type(content) is list and is_list_of_parts(content, message["role"]):
        message["content"] = [copied(part, ("text", "thinking")) for part in content]
    if type(message.get("tool_calls")) is list:
        message["tool_calls"] = [copied(call, ()) for call in message["tool_calls"]]
        for call in message["tool_calls"]:
            function = call["function"] = copied(call["function"], ())
            function["arguments"] = copied(function["arguments"], None)
    return message


def _set_aside(texts: list[str], text: str) -> Any:
    texts.append(text)
    return ...


def _is_text(value: Any) -> bool:
    """A blank stands for no text that is just white space."""
    return type(value) is str and bool(value) and not value.isspace()


def _example_of(shape: Shape) -> tuple[BuildRequest, list[str]]:
    """A request of this shape, and the neutral words that are its texts."""
    words: list[str] = []

    def word(_: Any) -> str:
        words.append(f"zqtext{len(words)}\x01zq")  # with a character that any quoting would change
        return words[-1]

    blanked = [marshal.loads(each) if type(each) is bytes else {"role": each, "content": ...} for each in shape[1:]]
    messages = [_with_texts(message, word, lambda value: value is ...) for message in blanked]
    return read_build_request(messages, marshal.loads(shape[0])), words


class _Plan:
    def __init__(self, request: BuildRequest, words: list[str], surroundings: Surroundings) -> None:
        renderer, controls, markers = surroundings
        if request.leave_open or request.trusted_roles or request.image_settings:
            raise NeedsText
        recorder, recording = _Recorder(renderer.template, words), copy(renderer)
        recording.template = recorder  # type: ignore[assignment]
        example = recording.render(request, generate=request.generate, strict=request.strict)
        holes, spans = _holes_in(example, recorder.pieces, words)
        if example.ledger.hidden_matches or example.generated:
            raise NeedsText
        edges = [0, *chain.from_iterable(spans), len(example.text)]
        between = [example.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        if markers.pattern and (example.find_spelled(markers.pattern) or markers.may_span(between)):
            raise NeedsText

        unprinted = sorted(set(range(len(words))).difference(hole.text for hole in holes if not hole.quote))
        self._request, self._form, self._holes = request, Form(example, words, spans, unprinted, controls), holes
        self._count, self.dates = len(words), recorder.dates
        absent = {*recorder.guards.absent, *markers.texts}
        self._find_absent = any_of(absent).search if absent else None
        self._longest = _MAX_FILLED // max(recorder.guards.most_holes, len(words), 1)
        # Most templates print every text in order, and trim all or none.
        kinds = ((str, ""), (str.strip, None))
        self._strip = next(
            (f for f, ends in kinds if holes == [Hole(at, ends, ends) for at in range(len(words))]), None
        )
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
        if len(texts) != self._count or (self._find_absent and any(map(self._find_absent, texts))):
            return None
        values = list(map(self._strip, texts)) if self._strip else [hole.filled(texts) for hole in self._holes]
        return self._request, Filled(self._form, texts, values)


def _holes_in(example: Rendering, pieces: list[Traced | Hole], words: list[str]) -> tuple[list[Hole], list[Span]]:
    """The holes and their places, if what the template did with blanks is what it did with words."""
    written = [piece.filled(words) if isinstance(piece, Hole) else piece for piece in pieces]
    if "".join(written) != example.text:
        raise NeedsText
    spans = pairwise(accumulate(map(len, written), initial=0))
    found = [(piece, span) for piece, span in zip(pieces, spans, strict=True) if isinstance(piece, Hole)]
    return [hole for hole, _ in found], [span for _, span in found]


class _Recorder:
    """Takes a template's place for one render, and runs it on blanks before it runs it on the words."""

    def __init__(self, template: ChatTemplate, words: list[str]) -> None:
        self._template = template
        self.places = {word: at for at, word in enumerate(words)}
        self._find_word = re.compile(r"zqtext\d+").search
        self.guards = Guards()
        self.dates: list[tuple[str, str]] = []
        self.pieces: list[Traced | Hole] = []
        self._has_run = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template, name)

    def render(self, variables: dict[str, Any], ledger: Ledger, request: BuildRequest, seconds: float) -> Any:
        self.guards.words = {self.places[string]: string for string in ledger.strings if string in self.places}
        is_each_traced_once = (
            len(list(filter(self._find_word, ledger.strings))) == len(self.guards.words) == len(self.places)
        )
        # A second run means that something was tried again, for a reason that no guard records.
        if self._has_run or not is_each_traced_once:
            raise NeedsText
        self._has_run = True

        def dated(pattern: str) -> str:
            self.dates.append((pattern, strftime_now(pattern, request.date)))
            return self.dates[-1][1]

        allowance = Budget(ledger.values, 0, seconds, len(request.messages))
        context = copy_context()
        context.run(blanks.current.set, self.guards)
        context.run(printing.remembered.set, ledger.printed)
        beside = deepcopy(variables) if self._template.mutates else variables
        blanked = {"strftime_now": dated, **beside, "messages": self._blanked(variables["messages"])}
        written: Any = context.run(self._template.run, blanked, allowance, blanks.SANDBOX)[0]
        self.pieces = written.pieces if type(written) is Blank else [written]
        return self._template.render(variables, ledger, request, seconds)

    def _blanked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._blanked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._blanked, value))
        if not isinstance(value, Traced) or not self._find_word(value):
            return value
        return Blank(self._piece(value[start:end]) for start, end, _ in runs(value.origins))

    def _piece(self, run: Traced) -> Traced | Hole:
        if run in self.places:
            return Hole(self.places[run])
        if self._find_word(run):
            raise NeedsText  # adapting has changed the text
        return run
