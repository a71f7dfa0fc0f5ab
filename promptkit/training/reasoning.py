"""The block of reasoning with which a trained turn starts, where the template leaves it out or open.

R1-Distill's prompt ends in `<think>⏎`, and its finished turns have no block. The reply's syntax gives what is missing:

    <｜Assistant｜>4    becomes    <｜Assistant｜><think>⏎Add them.⏎</think>⏎⏎4
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from promptkit.guard import LINE_BREAK, REASONING_MARKERS, SPACE, Rendering, concat, origin_runs
from promptkit.learn.chat_syntax import ChatSyntax
from promptkit.mentions import Mentions
from promptkit.notes import Note
from promptkit.prompt.chat_model import ChatModel
from promptkit.render import probes as p
from promptkit.render.reasoning_options import ReasoningOptions
from promptkit.reply.syntax import ReplyForm
from promptkit.request.options import BuildRequest
from promptkit.segments import Span

_options_of = lru_cache(8)(ReasoningOptions)


def with_thinking_on(model: ChatModel, request: BuildRequest) -> BuildRequest:
    """The request in the mode in which the model reasons, if the template's default is not, and the caller set none."""
    if _reasons_by_default(model.syntax(bool(request.tools), request.variables, request.messages)):
        return request
    options = _options_of(model.renderer_for(bool(request.tools), request.messages).template)
    on, off = (options.variables({"thinking": each}, request.variables, []) for each in (True, False))
    added = {name: value for name, value in on.items() if name not in request.variables and value != off.get(name)}
    if not added:
        return request
    note = Note("thinking_on", "It has reasoning to train, so thinking was turned on: {added}.", added=str(added))
    return replace(request, variables=request.variables | added, notes=(*request.notes, note))


@lru_cache(32)
def _reasons_by_default(syntax: ChatSyntax) -> bool:
    opening, closer = syntax.turns.after_user, syntax.reply.reasoning_close.text
    is_off = opening and opening.is_own and closer in opening.prompt
    return not is_off and p.THOUGHT in syntax.turns.body_of({**p.ANSWERS, "reasoning_content": p.THOUGHT})


class ReasoningBlock:
    """One model's block. `token` gives a marker as its control token, or else nothing."""

    def __init__(self, syntax: ChatSyntax, own_text: str, token: Callable[[str], str]) -> None:
        self._syntax, self._own_text, self._token = syntax, own_text, token
        self.opener, self.closer = syntax.reasoning_markers

    def is_open(self, rendering: Rendering, position: int) -> bool:
        """Whether what a model wrote from `position` on would be reasoning."""
        _, opened, rest = self._framing(rendering, position).rpartition(self.opener or "\0")
        return bool(opened or self._syntax.reply.starts_in_reasoning) and self.closer not in rest

    def is_shut(self, prompt: Rendering) -> bool:
        """Whether a prompt leaves no room for reasoning."""
        end = len(prompt.text)
        return not self.closer or (self.closer in self._framing(prompt, end) and not self.is_open(prompt, end))

    def is_left_open(self, rendering: Rendering, *spans: Span) -> bool:
        """Whether any of these turns starts within a block that it never closes."""
        if not (self.closer and spans):
            return False
        may_be_open = self._syntax.reply.starts_in_reasoning or rendering.text.find(self.opener, 0, spans[-1][0]) >= 0
        return may_be_open and any(self._stays_open(rendering, *span) for span in spans)

    def _stays_open(self, rendering: Rendering, start: int, end: int) -> bool:
        if not self.is_open(rendering, start):
            return False
        text = rendering.text[start:end]
        mentions, closers = Mentions(text), re.finditer(re.escape(self.closer), text)
        return all(not rendering.is_trusted_at(start + c.start()) and mentions.covers(*c.span()) for c in closers)

    def _framing(self, rendering: Rendering, position: int) -> str:
        """What the template wrote up to `position`, since the last message ended."""
        runs = rendering.data_runs
        passed = bisect_left(runs, (position,))
        return self._syntax.turns.enders.split(rendering.text[runs[passed - 1][1] if passed else 0 : position])[-1]

    def put_in(self, rendering: Rendering, span: Span, thought: str) -> tuple[int, str]:
        """For the turn at `span`: where its own empty block ends, if it has one, and the text to put before that."""
        start, reply = span[0], self._syntax.reply
        own = rendering.text[start : min([span[1], *(run[0] for run in rendering.data_runs if run[0] >= start)])]
        empty = re.match(rf"(\s*)(?:{re.escape(self.opener)}\s*)?({re.escape(self.closer)})?", own)
        assert empty is not None
        first, last, after = (concat([LINE_BREAK if c == "\n" else SPACE for c in gap]) for gap in self._gaps())
        opening = [rendering[start : start + empty.end(1)], self._written(reply.reasoning_open), first]
        block = [*([] if self.is_open(rendering, start) else opening), *([thought, last] if thought else [])]
        if empty[2]:
            return start + empty.start(2), concat(block)
        return start + empty.end(), concat([*block, self._written(reply.reasoning_close), after])

    def _written(self, form: ReplyForm) -> str:
        """A marker as trusted text, if it is the template's own: a row's variables may have had a part in it."""
        texts = [ReplyForm([node]).text for node in form]
        pieces = [(self._token(text) if text in self._own_text else "") or text for text in texts]
        return REASONING_MARKERS.get(form.text) or concat(pieces)

    def _gaps(self) -> tuple[str, ...]:
        """The white space before the reasoning, after it, and after the closer: as in any turn that shows some."""
        turns = self._syntax.turns
        for turn in (p.ANSWERS, p.CALLS):
            body = turns.body_of({**turn, "reasoning_content": p.THOUGHT})
            if found := re.search(rf"(\s*){p.THOUGHT}(\s*){re.escape(self.closer)}(\s*)", body):
                return found.groups()
        prompt = turns.after_user.prompt if turns.after_user else ""
        has_lines = f"{self.opener}\n" in (prompt if self.opener in prompt else self._own_text)
        return ("\n", "\n", "\n\n" if "/" in self.closer else "") if has_lines else ("", "", "")


def thought_of(rendering: Rendering, index: int) -> str:
    """A message's reasoning with the origin that this render gave it, which a longer render gives it too."""
    ledger = rendering.ledger
    origins = ((text, ledger.origins[next(origin_runs(text))[2]]) for text in ledger.strings if text)
    return concat([text for text, origin in origins if origin[:2] == (index, "reasoning")]).strip()
