"""Closing a model's reasoning for it, so that a second generation can write the answer.

That enforces a budget. It also serves an engine that holds a grammar back until the reasoning is closed.
"""

import math
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Literal

from promptkit.chat.builder import PromptBuilder
from promptkit.grammar.forms import lead_of
from promptkit.prompt.prompt import Prompt, data_of
from promptkit.reply.syntax import ReplyForm, ReplySyntax
from promptkit.server.engines.adapter import EngineStep, Finish, Reasoning, SampledToken, Task

Steps = AsyncGenerator[list[EngineStep]]

_CHAT = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", "reasoning_content": "THOUGHT"}]
_LONGEST_MARKER = 200


def reasoning_ahead(
    builder: PromptBuilder, prompt: Prompt, syntax: ReplySyntax, budget: int | None, grammar: Callable[[ReplyForm], str]
) -> Reasoning | None:
    """The reasoning that may follow `prompt`, if any. `grammar` gives the grammar for what follows a form."""
    opener, closer = lead_of(syntax.reasoning_open), lead_of(syntax.reasoning_close)
    begun = "".join(text + token for text, token in data_of(prompt).begun_turn).strip()
    is_open = syntax.starts_in_reasoning or bool(opener and begun.startswith(opener))
    if not closer or closer in begun or not (is_open or (opener and not begun)):
        return None
    written = builder.build_prompt(_CHAT, add_generation_prompt=False, strict=False).text
    gaps = re.search(r"(\s*)THOUGHT(\s*)", written) or ("", "", "")
    ends = [syntax.reasoning_close, *syntax.other_reasoning_closes]
    ends += [syntax.calls.head] if syntax.calls and syntax.call_ends_reasoning else []
    return Reasoning(
        opener=b"" if is_open else _squeezed(opener.encode()),
        closers=tuple(filter(None, (_squeezed(lead_of(form).encode()) for form in ends))),
        closing=builder.tokenizer.encode(gaps[2] + closer, parse_special=True),
        skipping=builder.tokenizer.encode(("" if is_open else opener + gaps[1]) + gaps[2] + closer, parse_special=True),
        budget=budget,
        grammar=grammar(ReplyForm([*(() if is_open else syntax.reasoning_open), *syntax.reasoning_close])),
    )


async def in_two_parts(
    generate: Callable[[Task], Steps], builder: PromptBuilder, task: Task, reasoning: Reasoning, is_held: bool
) -> Steps:
    """The steps of one reply. With `is_held`, a grammar applies only after a prompt that ends the reasoning."""
    first, watch = task, _Watch(builder, reasoning, is_held)
    if is_held:  # an engine that stops by itself reports its cached tokens
        last = builder.control_ids.intersection(reasoning.skipping[-1:]).difference(reasoning.skipping[:-1])
        first = replace(task, grammar="", end_ids=[*task.end_ids, *last])
    async with aclosing(generate(first)) as batches:
        async for steps in batches:
            if steps := watch.passed(steps):
                yield steps
            if watch.state == "stopped":
                break
    count, cached = watch.sampled + len(watch.added), watch.cached
    if count >= min(task.room, task.max_tokens or math.inf):
        yield [Finish(True, watch.sampled, cached)]
        return
    yield [SampledToken(token, at, cached, 0.0) for at, token in enumerate(watch.added, watch.sampled + 1)]
    rest = replace(task, ids=task.ids + watch.ids + watch.added, grammar=reasoning.grammar, sampling={**task.sampling})
    rest = replace(rest, room=task.room - count, max_tokens=task.max_tokens and task.max_tokens - count)
    if "min_tokens" in rest.sampling:
        rest.sampling["min_tokens"] = max(rest.sampling["min_tokens"] - count, 0)
    async with aclosing(generate(rest)) as batches:
        async for steps in batches:
            for step in steps:
                step.sampled, step.cached = step.sampled + count, cached
            yield steps


class _Watch:
    """Follows the first generation, and says where it is to stop."""

    def __init__(self, builder: PromptBuilder, reasoning: Reasoning, is_held: bool) -> None:
        self.state: Literal["before", "within", "after", "stopped"] = "before" if reasoning.opener else "within"
        self.ids: list[int] = []
        self.added: list[int] = []
        """What is written for the model once it is stopped."""
        self.sampled = 0
        self.cached: int | None = None
        self._builder, self._reasoning, self._is_held = builder, reasoning, is_held
        self._last = math.inf if reasoning.budget is None else reasoning.budget
        self._text = b""
        self._ready: list[EngineStep] = []

    def passed(self, steps: list[EngineStep]) -> list[EngineStep]:
        """The steps that are sure to be part of the reply."""
        for step in steps:
            if self.state == "after":
                self._ready.append(step)
            elif self.state != "stopped":
                self.cached = step.cached
                self._read(step)
        if self.state == "before":
            return []
        ready, self._ready = self._ready, []
        return ready

    def _read(self, step: EngineStep) -> None:
        reasoning, tokenizer = self._reasoning, self._builder.tokenizer
        if isinstance(step, Finish):
            if self._is_held and not step.is_cut_off:
                return self._stop()
            self.state = "after"
            return self._ready.append(step)
        data = tokenizer.token_bytes(step.id) if step.text is None else step.text.encode()
        self._text = self._text[-_LONGEST_MARKER:] + _squeezed(data)
        if self.state == "before":
            if self._text.startswith(reasoning.opener):
                self.state, self._last = "within", self._last + step.sampled
            elif not reasoning.opener.startswith(self._text):
                if self._is_held:
                    return self._stop()
                self.state = "after"
        elif self._is_held and reasoning.closers[0] in self._text:
            self.state = "stopped"
        elif any(closer in self._text for closer in reasoning.closers):
            if self._is_held:  # the engine may know only the template's own
                return self._stop()
            self.state = "after"
        elif self._must_stop_before(step, data):
            return self._stop()
        self.ids += [step.id] if step.text is None else tokenizer.encode(step.text)
        self.sampled = step.sampled
        return self._ready.append(step)

    def _must_stop_before(self, token: SampledToken, data: bytes) -> bool:
        if self._is_held and token.id in self._builder.control_ids and token.id not in self._reasoning.closing:
            return True  # no grammar would hold what it begins
        if token.sampled <= self._last or b"\x80" <= data[:1] < b"\xc0":  # a character is never cut
            return False
        begun = (each[:size] for each in self._reasoning.closers for size in range(1, len(each)))
        return not any(map(self._text.endswith, begun))

    def _stop(self) -> None:
        if self.state == "before":  # the model does without reasoning, and what it began is dropped
            self.ids, self._ready, self.sampled = [], [], 0
        self.added = self._reasoning.skipping if self.state == "before" else self._reasoning.closing
        self.state = "stopped"


def _squeezed(data: bytes) -> bytes:
    return b"".join(data.split())
