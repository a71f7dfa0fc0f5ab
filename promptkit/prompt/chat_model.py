"""A model and a choice of template, with the control and end tokens that follow from the pair."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

from promptkit.errors import ModelError, TemplateError
from promptkit.learn.chat_syntax import ChatSyntax
from promptkit.learn.plain_markers import find_plain_markers
from promptkit.learn.turn_syntax import TurnSyntax
from promptkit.messages import Message, is_list_of_parts
from promptkit.model.bundled import BUNDLED
from promptkit.model.description import AddedToken, Model, Vocabulary
from promptkit.model.families import BLOCK_ENDS
from promptkit.model.files import read_text
from promptkit.model.formats import advice
from promptkit.model.huggingface.configs import FOR_IMAGES
from promptkit.notes import Note
from promptkit.render.memory import Memory
from promptkit.render.published_tools import completed
from promptkit.render.renderer import Renderer
from promptkit.render.request_fields import DEMANDS, RequestFields
from promptkit.reply.detokenizer import TokenTexts
from promptkit.request.options import BuildRequest, Options, read_build_request
from promptkit.spelling import MARKER, Atoms
from promptkit.template.template import ChatTemplate
from promptkit.tokenizer import controls
from promptkit.tokenizer.codec import Codec

TemplateChoice = str | os.PathLike[str]

_REMEMBERED_SYNTAXES, _MAX_REMEMBERED_LENGTH = 32, 10_000


class Source(str):
    """A template's text, even if it holds nothing that looks like Jinja."""


def template_source(choice: TemplateChoice, named: dict[str, str]) -> str:
    if isinstance(choice, os.PathLike):
        try:
            return read_text(Path(choice))
        except ModelError as error:
            raise TemplateError(error.problem, error.advice) from error
    if not isinstance(choice, str):
        raise TemplateError(f"template must be a Path, Jinja source or a name, not {type(choice).__name__}.")
    if isinstance(choice, Source) or "{{" in choice or "{%" in choice:
        return choice
    if choice in named or choice in BUNDLED:
        return named[choice] if choice in named else BUNDLED[choice].source
    names = ", ".join(dict.fromkeys([*named, *BUNDLED]))
    raise TemplateError(
        f"There is no template named {choice!r:.100}.",
        f"Choose one of {names}, or give a file as a Path.",
        code="unknown_template",
    )


class ChatModel:
    """A model with its templates. What follows from them is worked out when first needed, by any thread."""

    def __init__(
        self,
        description: Model,
        native: bool = False,
        remembers: bool = True,
        source: str | None = None,
        own: "ChatModel | None" = None,
    ) -> None:
        """`source` overrides the model's templates. `own` is the model with those, whose vocabulary is shared."""
        self.description, self.native, self.source = description, native, source
        self.remembers = remembers
        self.memory = Memory(remembers)
        self._known_to_rows = self.memory.checked._replace(messages=None)
        self._own = None if source is None else own or ChatModel(description, native)
        self.base: Codec = (
            self._own.base if self._own else Codec.of(description.vocabulary, description.end_ids, native)
        )
        self.sources = description.templates if source is None else {"default": source}
        self._renderers: dict[str, Renderer] = {}
        self._fields: dict[ChatTemplate, RequestFields] = {}
        self._completed: set[ChatTemplate] = set()
        self._remembered_syntax = lru_cache(_REMEMBERED_SYNTAXES)(self._derive_syntax)
        self._remembered_markers = lru_cache(_REMEMBERED_SYNTAXES)(self._derive_plain_markers)
        if source is not None:
            self.renderer("default")

    def with_template(self, choice: TemplateChoice) -> "ChatModel":
        source = template_source(choice, self.description.named_templates)
        return ChatModel(self.description, self.native, self.remembers, source, self._own or self).prepared()

    def as_stored(self, fingerprint: Any) -> "ChatModel":
        """This model, or it with the templates of its files, if those gave way to a format and have this hash."""
        if self.source is None and (shipped := self.description.approximations) and fingerprint == _hash(shipped):
            return self._as_shipped
        return self

    @cached_property
    def _as_shipped(self) -> "ChatModel":
        shipped = replace(self.description, templates=self.description.approximations, format="", approximations={})
        return open_model(shipped, self.native, self.remembers, None)

    def prepared(self) -> Self:
        """This model, with the native engine compiled that its prompts will use, if it has one."""
        if self.native:
            self.codec.engine.prepare()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return open_model, (self.description, self.native, self.remembers, self.source)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ChatModel":
        return self  # nothing that a caller can see of it ever changes

    def check_request(self, messages: Sequence[Any], options: Options, is_row: bool = False) -> BuildRequest:
        """A checked copy of a caller's messages and options. Of a data set's row, only the tools may come again."""
        request = read_build_request(messages, options, self._known_to_rows if is_row else self.memory.checked)
        notes, template = list(request.notes), self.renderer_for(bool(request.tools), request.messages).template
        if (asked := options.get("request_fields")) is not None:
            fields = self._fields[template] = self._fields.get(template) or RequestFields(template)
            request.variables = fields.variables(asked, request.variables, notes)
        if template in self._completed and (request.tools or any(each.get("tool_calls") for each in request.messages)):
            sentence = "Tools and calls are written in the model's published form, where its template leaves them out."
            notes.append(Note("published_tool_form", sentence, place="tools"))
        if self.source is None and (code := self.description.template_code):
            sentence = "The model's code in {file} overrides apply_chat_template. Only its Jinja template was run."
            notes.append(Note("template_in_python", sentence, file=code))
        request.notes = tuple(notes)
        return request

    def choose(self, has_tools: bool, messages: Sequence[Message] = ()) -> str:
        """The name of the template for a request. With media, it is the processor's, as in transformers."""
        if FOR_IMAGES in self.sources and any(map(_has_media, messages)):
            return FOR_IMAGES
        for name in ("tool_use", "default") if has_tools else ("default",):
            if name in self.sources:
                return name
        if self.sources:
            raise ModelError(
                f"{self.description.name} has no default template. It has {', '.join(self.sources)}.",
                "Pass template= with one of those.",
                code="no_default_template",
            )
        fitting = advice(self.description, lambda text: self.base.lexicon.id_of(text) in self._fit_ids)
        raise ModelError(
            f"{self.description.name} has no chat template. {fitting}",
            "Pass template= with a name, a Path or Jinja source.",
            code="no_template",
        )

    @cached_property
    def _fit_ids(self) -> frozenset[int]:
        return self.base.for_template(" ".join(token for row in BUNDLED.values() for token in row.needs)).control_ids

    def renderer(self, name: str) -> Renderer:
        if name not in self._renderers:
            given = ChatTemplate(self.sources[name], self.description.token_variables)
            if (template := completed(given, self.description.token_variables, self.base.lexicon.id_of)) is not given:
                self._completed.add(template)
            self._renderers[name] = Renderer(template, self.memory)
        return self._renderers[name]

    def renderer_for(self, has_tools: bool, messages: Sequence[Message] = ()) -> Renderer:
        return self._sole_renderer or self.renderer(self.choose(has_tools, messages))

    @cached_property
    def _sole_renderer(self) -> Renderer | None:
        return self.renderer("default") if list(self.sources) == ["default"] else None

    def syntax(self, has_tools: bool, variables: dict[str, Any], messages: Sequence[Message] = ()) -> ChatSyntax:
        """How turns and replies are written for a request."""
        renderer = self.renderer_for(has_tools, messages)
        # A request id, say, that the template never reads must not cost a derivation.
        names = renderer.template.names
        read = variables and {name: value for name, value in variables.items() if name in names and name not in DEMANDS}
        if not read:
            return self._remembered_syntax(renderer, "{}")
        with suppress(ValueError):  # a number too long to print
            if len(key := json.dumps(read)) <= _MAX_REMEMBERED_LENGTH:
                return self._remembered_syntax(renderer, key)
        return ChatSyntax(renderer, read, self.codec, self.end_ids)

    def plain_markers(self, request: BuildRequest) -> re.Pattern[str] | None:
        """Only flags take part in finding them, since another variable's text would pass for the template's."""
        flags = request.variables and {name: flag for name, flag in request.variables.items() if type(flag) is bool}
        return self._remembered_markers(self.syntax(bool(request.tools), flags, request.messages))

    def _derive_plain_markers(self, syntax: ChatSyntax) -> re.Pattern[str] | None:
        return find_plain_markers(syntax.turns.prober, self.codec.control_pattern).pattern

    def _derive_syntax(self, renderer: Renderer, variables: str) -> ChatSyntax:
        return ChatSyntax(renderer, json.loads(variables), self.codec, self.end_ids)

    @cached_property
    def working_renderers(self) -> list[Renderer]:
        """The renderers of the templates that compile. A broken one fails only when it is used."""
        renderers = []
        for name in self.sources:
            try:
                renderers.append(self.renderer(name))
            except TemplateError:
                continue
        return renderers

    @cached_property
    def codec(self) -> Codec:
        """The codec that protects the markers of these templates, and those of the model's own."""
        written = "\0".join(renderer.own_text for renderer in self.working_renderers)
        is_whole = all(renderer.answers_probes for renderer in self.working_renderers)
        return (self._own.codec if self._own else self.base).for_template(written, is_whole)

    @cached_property
    def terminators(self) -> list[str]:
        """The markers at which the templates' assistant turns end."""
        known = frozenset(map(self.codec.lexicon.spelling, self._known_end_ids))
        found = []
        for renderer in self.working_renderers:
            turn_syntax = TurnSyntax(renderer.prober({}), Atoms(self.codec.control_pattern), known)
            closing = turn_syntax.after_answer
            found.append(closing.terminator or closing.midway)
            if closing.is_borrowed:  # then a call ends at the marker of its result
                found.append(turn_syntax.after_call.midway)
        return [text for text in dict.fromkeys(found) if text and known.isdisjoint(BLOCK_ENDS.get(text, ()))]

    @cached_property
    def _known_end_ids(self) -> frozenset[int]:
        return self.description.end_ids | controls.known_end_ids(self.base.lexicon)

    @cached_property
    def end_ids(self) -> frozenset[int]:
        tokens = self.codec.controls
        return self._known_end_ids | {tokens[text].id for text in self.terminators if text in tokens}

    @cached_property
    def stops(self) -> frozenset[str]:
        """The control tokens at which a model stops. For gpt-oss, `<|return|>` is one, and so `<|end|>` is not."""
        ends = {text for text, token in self.codec.controls.items() if token.id in self.end_ids}
        return frozenset(text for text in ends if ends.isdisjoint(BLOCK_ENDS.get(text, ())))

    @property
    def pad_id(self) -> int:
        pad_token = self.codec.lexicon.id_of(self.description.token_variables.get("pad_token", ""))
        return next(token for token in (pad_token, self.codec.vocabulary.eos_id, 0) if token is not None)

    @property
    def fingerprint(self) -> str:
        return self.codec.lexicon.fingerprint

    @cached_property
    def template_fingerprint(self) -> str:
        """A hash that is the same for two models if their templates are, line ends aside."""
        return _hash(self.sources)

    @cached_property
    def token_texts(self) -> dict[bool, TokenTexts]:
        """The text of each id, with special tokens shown (True) and hidden (False)."""
        bytes_of = self.codec.bytes_of
        return {shown: TokenTexts(partial(bytes_of, special=shown), self.end_ids) for shown in (False, True)}


def open_model(description: Model, native: bool, remembers: bool, source: str | None) -> ChatModel:
    """A model that is ready for its first prompt."""
    return ChatModel(description, native, remembers, source).prepared()


def _hash(templates: dict[str, str]) -> str:
    lines = {name: source.removeprefix("\ufeff").splitlines() for name, source in templates.items()}
    return hashlib.sha256(json.dumps(lines, sort_keys=True).encode()).hexdigest()


def _has_media(message: Message) -> bool:
    content = message.get("content")
    if not is_list_of_parts(content, message["role"]):
        return False
    return any("text" not in part and part.get("type") != "thinking" for part in content)


def modelless(choice: TemplateChoice) -> ChatModel:
    """A stand-in for a model, in which all that the template writes in the shape of a marker is a control token."""
    source = template_source(choice, {})
    row = BUNDLED.get(choice) if isinstance(choice, str) else None
    variables = {"bos_token": row.bos_token, "eos_token": row.eos_token} if row else {"bos_token": "", "eos_token": ""}
    markers = sorted(set(MARKER.findall(Renderer(ChatTemplate(source, variables)).own_text)))
    added = tuple(AddedToken(token, text, special=True) for token, text in enumerate(markers))
    return ChatModel(Model("", Vocabulary({}, added=added), {}, variables), source=source)
