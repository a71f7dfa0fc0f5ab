"""One template together with one vocabulary, and all that follows from the pair."""

import json
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from promptkit.render.renderer import Renderer
from promptkit.render.turn_syntax import TurnSyntax
from promptkit.reply.derivation import derive_syntax
from promptkit.reply.patterns import ReplyPatterns
from promptkit.request import probes as p
from promptkit.spelling import Atoms
from promptkit.tokenizer.codec import Codec

_REMEMBERED_VARIABLES, _MAX_REMEMBERED_LENGTH = 16, 10_000


def template_text(renderer: Renderer) -> str:
    """All that a template writes or tests for: its constants, and the markers that it builds from pieces."""
    prober = renderer.prober({})
    chat = prober.text(p.says("system", p.SYSTEM), p.ASKS, p.ANSWERS, p.FOLLOWS_UP, generate=True)
    texts = [chat or prober.text(p.ASKS, generate=True), prober.text(p.ASKS, p.CALLS, p.RETURNS, p.ANSWERS)]
    return "\0".join([*renderer.template.constants, *(p.WORD.sub("\0", text or "") for text in texts)])


class ChatSyntax:
    """How turns are framed and replies are written, under one set of template variables."""

    def __init__(self, profile: "Profile", variables: dict[str, Any]) -> None:
        self._profile, self._variables = profile, variables
        self.turns = TurnSyntax(profile.renderer.prober(variables), profile.atoms, profile.end_tokens)

    @cached_property
    def patterns(self) -> ReplyPatterns:
        opening, atoms = self.turns.after_user, self._profile.atoms
        header, prompt = (opening.header, opening.prompt) if opening else ("", "")
        reply = derive_syntax(
            self.turns.body_of, header, prompt[len(header) :], template_text(self._profile.renderer), atoms
        )
        if reply.calls and self._profile.renderer.capabilities.prints_python:
            reply = replace(reply, calls=replace(reply.calls, python_literals=True))
        return ReplyPatterns(reply, atoms, self._profile.hidden_tokens)


class Profile:
    def __init__(self, renderer: Renderer, codec: Codec, end_ids: frozenset[int]) -> None:
        self.renderer = renderer
        self.atoms = Atoms(codec.control_pattern)
        self.end_tokens = frozenset(map(codec.lexicon.spelling, end_ids))
        self.hidden_tokens = frozenset(map(codec.lexicon.spelling, codec.hidden_ids))
        self._syntaxes = lru_cache(_REMEMBERED_VARIABLES)(lambda key: ChatSyntax(self, json.loads(key)))

    def syntax(self, variables: dict[str, Any]) -> ChatSyntax:
        key = json.dumps(variables)
        return self._syntaxes(key) if len(key) <= _MAX_REMEMBERED_LENGTH else ChatSyntax(self, variables)
