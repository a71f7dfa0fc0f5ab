"""One assistant turn as a model would generate it: after its generation prompt, and ended by a token that stops it."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cache

from promptkit.errors import MessageError, TemplateError
from promptkit.guard import Rendering
from promptkit.lazy import lazy
from promptkit.learn.turn_syntax import TurnSyntax
from promptkit.learn.turns import RenderedTurn, find_turns, without_reasoning
from promptkit.mentions import Mentions
from promptkit.messages import TOOL_ROLES
from promptkit.model.families import BLOCK_ENDS
from promptkit.notes import Note
from promptkit.prompt import masks, pipeline
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.marks import untrained_spans
from promptkit.render.losses import unshown_reasoning
from promptkit.request.options import BuildRequest
from promptkit.segments import Span
from promptkit.training.reasoning import ReasoningBlock, thought_of


@dataclass
class Sample:
    """A training sample before it is encoded."""

    rendering: Rendering
    turns: dict[int, list[Span]]
    """By message, what the model generates."""

    @property
    def spans(self) -> list[Span]:
        return sorted(span for spans in self.turns.values() for span in spans)

    def moved(self, shift: int) -> dict[int, list[Span]]:
        return {index: [(start + shift, end + shift) for start, end in spans] for index, spans in self.turns.items()}


class TurnWriter:
    def __init__(self, model: ChatModel, request: BuildRequest, kept: list[int]) -> None:
        """`kept` gives the messages that are rendered, in order."""
        self.model, self.kept = model, kept
        self.request = replace(request, generate=False) if request.generate else request
        self._syntax = model.syntax(bool(request.tools), request.variables, request.messages)
        self.turn_syntax: TurnSyntax = self._syntax.turns

    @lazy
    def block(self) -> ReasoningBlock:
        renderer = self.model.renderer_for(bool(self.request.tools), self.request.messages)
        return ReasoningBlock(self._syntax, renderer.own_text, self.model.codec.gate.token)

    def as_generated(self, index: int) -> Sample:
        """The generation prompt, then the body of `messages[index]` and a stop."""
        finished, turns = self.up_to(index)
        context = pipeline.render(self.model, replace(self.request, generate=True), self._before(index))
        start, body = len(context.text), self._body_start(finished, turns[0])
        # Origins are numbered in order, messages last, so the context's mean the same in the longer render.
        rendering = self.stopped(finished, turns[-1]).with_start(context, body)
        shift, first = start - body, (start, turns[0].end + start - body)
        is_unshown = index in unshown_reasoning(rendering)
        is_shut = is_unshown and self.block.is_shut(context)
        thought = thought_of(finished, index) if is_unshown and not is_shut else ""
        if thought or self.block.is_left_open(rendering, first):
            end, block = self.block.put_in(rendering, first, thought)
            rendering, shift = rendering.splice(start, end, block), shift + len(block) - (end - start)
        if index in without_reasoning(rendering, self.turn_syntax):
            rendering.notes += (self.loss_of_reasoning(index, is_shut),)
        starts = [start, *(turn.start + shift for turn in turns[1:])]
        ends = [*(turn.end + shift for turn in turns[:-1]), len(rendering.text)]
        return Sample(rendering, {index: list(zip(starts, ends, strict=True))})

    def loss_of_reasoning(self, index: int, is_shut: bool = False) -> Note:
        """The note that a turn is trained without its reasoning. Under `strict`, that is an error."""
        place = f"messages[{index}]"
        if not self.block.closer:
            loss = Note("no_reasoning_form", "The model has no form for the reasoning of {place}.", place=place)
            advice = "Pass strict=False to train without it. parse_inline=False keeps a row's <think> tags as text."
            error = TemplateError(loss, advice)
        elif is_shut:
            loss = Note("thinking_off", "Thinking is off, so the reasoning of {place} has no place.", place=place)
            advice = "Remove the variable or switch that turns it off, or pass strict=False to train without reasoning."
            error = TemplateError(loss, advice)
        else:
            loss = Note("reasoning_not_trained", "The template cuts the reasoning out of {place}.", place=place)
            error = TemplateError(loss, "Put it in reasoning_content, or pass strict=False to train without it.")
        if self.request.strict:
            raise error
        return loss

    def up_to(self, index: int) -> tuple[Rendering, list[RenderedTurn]]:
        """The chat as far as `messages[index]`, and that message's turns."""
        messages, indices = self.request.messages, [*self._before(index), index]
        results = self._results_of(index)
        if results and len(messages[index].get("tool_calls", ())) > 1:
            # A template that takes one call at a time gets each as a turn of its own, after the last one's result.
            rendering, turns = self._render([*indices, *results], index)
            if len(turns) > 1 and len({turn.terminator for turn in turns}) == 1:
                return rendering, turns
        return self._render(indices, index)

    def _before(self, index: int) -> list[int]:
        return self.kept[: self.kept.index(index)]

    def _results_of(self, index: int) -> range:
        messages, end = self.request.messages, index + 1
        while end < len(messages) and messages[end]["role"] in TOOL_ROLES:
            end += 1
        return range(index + 1, end)

    def _render(self, indices: list[int], index: int) -> tuple[Rendering, list[RenderedTurn]]:
        rendering = pipeline.render(self.model, self.request, indices)
        turns = [turn for turn in find_turns(rendering, self.turn_syntax) if turn.message == index]
        if not turns:
            raise TemplateError(f"The template writes no turn for messages[{index}], so it cannot be trained on.")
        return rendering, turns

    def _body_start(self, finished: Rendering, turn: RenderedTurn) -> int:
        """Where a turn's body starts: past what it repeats of the generation prompt, beyond its own header."""
        if turn.header is None:
            return turn.start
        atoms, text = self.turn_syntax.atoms, finished.text
        extra = turn.header.opening.prompt[turn.header.supplied_end - turn.header.start :]
        if not extra.strip() or not turn.header.opening.is_own:
            return turn.start
        last = next(reversed(atoms.markers(extra)), "")
        at = text.find(last, turn.start, turn.end) if last else -1
        if at < 0 or not finished.is_trusted_at(at):
            return turn.start
        return at + len(atoms.common_prefix(text[at : turn.end], extra[extra.rindex(last) :]))

    def stopped(self, rendering: Rendering, turn: RenderedTurn) -> Rendering:
        """The text to the end of `turn`, with a stop there if the template writes none."""
        end, stop = turn.end, ""
        if successors := self.model.stops.intersection(BLOCK_ENDS.get(turn.terminator, ())):
            end, stop = end - len(turn.terminator), min(successors)
        elif turn.terminator not in self.model.stops:
            stop = self._stop_for(turn.message)
        rendering = rendering.splice(end, None, self.model.codec.gate.token(stop))
        rendering.generated = ()
        return rendering

    def _stop_for(self, index: int) -> str:
        answer, call = self.turn_syntax.after_answer, self.turn_syntax.after_call
        closing = call if self.request.messages[index].get("tool_calls") else answer
        eos = self.model.description.token_variables.get("eos_token", "")
        for text in (closing.midway, answer.terminator, answer.midway, eos):
            if text in self.model.stops:
                return text
        raise TemplateError(
            "The template writes no terminator and the model has no EOS token, so a turn cannot be ended."
        )

    def encode(self, rendering: Rendering, spans: list[Span]) -> PromptData:
        data = pipeline.encode(self.model, self.request, rendering)
        shift = len(data.rendering.text) - len(rendering.text)  # a BOS may have been added
        data.trained = [(start + shift, end + shift) for start, end in spans]
        return data


def refuse_trained_markers(data: PromptData) -> None:
    """Refuses a control token that a trained turn spells in letters, unless it is only mentioned."""
    if not data.kept_as_text:
        return
    trained, runs = masks.coverage(data.rendering, data.trained or ()), data.rendering.data_runs
    for start, end in untrained_spans(data.rendering, data.request):
        trained[start:end] = bytes(end - start)
    mentions = cache(lambda start, end: Mentions(data.text[start:end]))
    for position, injection in data.kept_as_text:
        start, end, _ = runs[bisect_right(runs, position, key=lambda run: run[1])]
        at = position - start
        if trained[position] and not (at >= 0 and mentions(start, end).covers(at, at + len(injection.token))):
            raise MessageError(
                f"messages[{injection.message}] spells the control token {injection.token!r}, and the model "
                "would be trained to write it as plain text.",
                "Put reasoning in reasoning_content and calls in tool_calls, or put a mere mention in backticks. "
                "If the data is your own, trusted_roles=('assistant',) makes it the token.",
                code="trained_control_token",
                place=f"messages[{injection.message}]",
                token=injection.token,
            )
