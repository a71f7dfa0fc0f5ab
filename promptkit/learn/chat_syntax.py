"""How one template frames turns and writes replies, in the tokens of one vocabulary."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptkit.learn.turn_syntax import TurnSyntax
from promptkit.render.renderer import Renderer
from promptkit.spelling import Atoms
from promptkit.tokenizer.codec import Codec

if TYPE_CHECKING:  # imported when a reply is first read
    from promptkit.reply.patterns import ReplyPatterns
    from promptkit.reply.syntax import ReplySyntax


class ChatSyntax:
    """The syntax of turns and replies under one set of template variables. Each is derived when first needed."""

    def __init__(self, renderer: Renderer, variables: dict[str, Any], codec: Codec, end_ids: frozenset[int]) -> None:
        self._renderer, self._codec = renderer, codec
        end_tokens = frozenset(map(codec.lexicon.spelling, end_ids))
        self.turns = TurnSyntax(renderer.prober(variables), Atoms(codec.control_pattern), end_tokens)

    @cached_property
    def reply(self) -> "ReplySyntax":
        from promptkit.learn.reply_syntax import derive_syntax

        opening = self.turns.after_user
        header, prompt = (opening.header, opening.prompt) if opening else ("", "")
        reply = derive_syntax(
            self.turns.body_of, header, prompt[len(header) :], self._renderer.own_text, self.turns.atoms
        )
        if reply.calls and self._renderer.capabilities.prints_python:
            reply = replace(reply, calls=replace(reply.calls, python_literals=True))
        return reply

    @cached_property
    def reasoning_markers(self) -> tuple[str, str]:
        """The texts that open and close reasoning."""
        return self.reply.reasoning_open.text, self.reply.reasoning_close.text

    @cached_property
    def patterns(self) -> "ReplyPatterns":
        from promptkit.reply.patterns import ReplyPatterns

        hidden = frozenset(map(self._codec.lexicon.spelling, self._codec.hidden_ids))
        return ReplyPatterns(self.reply, self.turns.atoms, hidden)
