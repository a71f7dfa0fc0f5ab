"""Training samples: each assistant turn once, in the context that it would really have."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from promptkit.errors import MessageError, PromptTooLongError, TemplateError
from promptkit.prompt import pipeline
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.fitting import build_within_budget
from promptkit.render.losses import visible_length
from promptkit.render.turn_syntax import TurnSyntax
from promptkit.render.turns import Turn, find_turns
from promptkit.request.options import BuildRequest
from promptkit.request.shapes import ASSISTANT_ROLES
from promptkit.segments import Span
from promptkit.template.rendering import Rendering
from promptkit.trusted import Trusted

_ALWAYS_VERIFIED = 16
_ADVICE = (
    "Put reasoning in reasoning_content and calls in tool_calls, or, if the data is your own, "
    "pass trusted_roles=('assistant',)."
)


@dataclass
class _Sample:
    rendering: Rendering
    spans: list[Span]


def training_samples(model: ChatModel, request: BuildRequest) -> list[PromptData]:
    if request.leave_open:
        raise MessageError("A training sample ends with a whole turn, so continue_final_message does not apply.")
    roles = [message["role"] for message in request.messages]
    request = replace(request, generate=False)
    whole = build_within_budget(model, request)
    kept = list(whole.rendering.roles)
    # Nothing prompts a model to speak first, so an opening greeting is only context.
    ends = [at + 1 for at, index in enumerate(kept) if at and roles[index] in ASSISTANT_ROLES]
    if not ends:
        return []
    maker = _SampleMaker(model, request, kept, whole.syntax.turns)
    samples = [maker.finish(sample) for sample in maker.samples(ends)]
    for data in samples:
        data.dropped = whole.dropped
    return samples


class _SampleMaker:
    def __init__(self, model: ChatModel, request: BuildRequest, kept: list[int], turn_syntax: TurnSyntax) -> None:
        self._model, self._request, self._kept, self._turn_syntax = model, request, kept, turn_syntax

    def samples(self, ends: list[int]) -> Iterator[_Sample]:
        """`ends` gives the number of messages up to and with each assistant turn."""
        if len(ends) > _ALWAYS_VERIFIED and (single := self._single_sample(ends)):
            yield single
            return
        sample = self._last_turn(ends[0])
        for end in ends[1:]:
            longer = self._last_turn(end)
            if _extends(longer, sample):
                longer.spans[:0] = sample.spans
            else:
                yield sample
            sample = longer
        yield sample

    def _single_sample(self, ends: list[int]) -> _Sample | None:
        """Spares a long conversation a render for each turn, if every turn shows intact and spot checks agree."""
        last = self._last_turn(ends[-1])
        turns = find_turns(last.rendering, self._turn_syntax)[-len(ends) :]
        if [turn.message for turn in turns] != [self._kept[end - 1] for end in ends]:
            return None
        if _lossy_messages(last.rendering, self._turn_syntax) or not all(
            self._is_as_generated(last.rendering, t) for t in turns
        ):
            return None
        spots = {0, len(ends) - 2, *(1 << power for power in range((len(ends) - 2).bit_length()))}
        if not all(_extends(last, self._last_turn(ends[spot])) for spot in spots):
            return None
        return _Sample(last.rendering, [(turn.start, turn.end) for turn in turns])

    def _is_as_generated(self, rendering: Rendering, turn: Turn) -> bool:
        prompted = turn.header is not None and rendering.text.endswith(turn.header.opening.prompt, 0, turn.start)
        return prompted and self._is_end(turn.terminator)

    def _is_end(self, text: str) -> bool:
        token = self._model.codec.controls.get(text)
        return token is not None and token.id in self._model.end_ids

    def _last_turn(self, end: int) -> _Sample:
        """The generation prompt, then the turn's body and an EOG."""
        model, request, index = self._model, self._request, self._kept[end - 1]
        finished = pipeline.render(model, request, self._kept[:end])
        turn = next((turn for turn in find_turns(finished, self._turn_syntax) if turn.message == index), None)
        if turn is None:
            raise TemplateError(f"The template writes no turn for messages[{index}], so it cannot be trained on.")
        if index in _lossy_messages(finished, self._turn_syntax):
            raise TemplateError(
                f"The template leaves out the reasoning of messages[{index}], so the sample would lose it. {_ADVICE}"
            )
        context = pipeline.render(model, replace(request, generate=True), self._kept[: end - 1])
        start = self._body_start(finished, turn)
        ending = "" if self._is_end(turn.terminator) else self._end_token(index)
        # Origins are numbered in order, messages last, so the context's mean the same in the longer render.
        rendering = finished.splice(turn.end, None, Trusted(ending)).splice(0, start, context[:])
        rendering.generated = ()
        return _Sample(rendering, [(len(context.text), len(rendering.text))])

    def _body_start(self, finished: Rendering, turn: Turn) -> int:
        """Past whatever the body repeats of the part of the generation prompt that its own header lacks."""
        if turn.header is None:
            return turn.start
        atoms, text = self._turn_syntax.atoms, finished.text
        extra = turn.header.opening.prompt[turn.header.supplied_end - turn.header.start :]
        if not extra.strip() or not turn.header.opening.is_own:
            return turn.start
        last = next(reversed(atoms.markers(extra)), "")
        at = text.find(last, turn.start, turn.end) if last else -1
        if at < 0 or not finished.is_trusted_at(at):
            return turn.start
        if any(finished.has_data(each, each + 1) and not text[each].isspace() for each in range(turn.start, at)):
            raise TemplateError(
                f"The generation prompt already holds {last!r}, so the model could not write the reasoning of "
                f"messages[{turn.message}]. Turn thinking on, as with chat_template_kwargs={{'enable_thinking': True}}."
            )
        return at + len(atoms.common_prefix(text[at : turn.end], extra[extra.rindex(last) :]))

    def _end_token(self, index: int) -> str:
        turn_syntax, model = self._turn_syntax, self._model
        closing = (
            turn_syntax.after_call if self._request.messages[index].get("tool_calls") else turn_syntax.after_answer
        )
        for text in (
            closing.midway,
            turn_syntax.after_answer.terminator,
            turn_syntax.after_answer.midway,
            model.description.token_variables.get("eos_token", ""),
        ):
            if self._is_end(text):
                return text
        raise TemplateError(
            "The template writes no terminator and the model has no EOS token, so a turn cannot be ended."
        )

    def finish(self, sample: _Sample) -> PromptData:
        data = pipeline.encode(self._model, self._request, sample.rendering)
        shift = len(data.rendering.text) - len(sample.rendering.text)  # a BOS may have been added
        data.trained = [(start + shift, end + shift) for start, end in sample.spans]
        for position, injection in data.kept_as_text:
            if any(start <= position < end for start, end in data.trained):
                raise MessageError(
                    f"messages[{injection.message}] spells the control token {injection.token!r}, and the model "
                    f"would be trained to write it as plain text. {_ADVICE}",
                    place=f"messages[{injection.message}]",
                    token=injection.token,
                )
        if self._request.max_tokens is not None and len(data.ids) > self._request.max_tokens:
            raise PromptTooLongError(
                f"A sample needs {len(data.ids)} tokens, and max_prompt_tokens is {self._request.max_tokens}.",
                needed=len(data.ids),
            )
        return data


def _extends(longer: _Sample, sample: _Sample) -> bool:
    """Whether the longer one keeps the other as its history, and trains only after it."""
    return longer.rendering.text.startswith(sample.rendering.text, 0, longer.spans[-1][0])


def _lossy_messages(rendering: Rendering, turn_syntax: TurnSyntax) -> set[int]:
    """The assistant messages whose reasoning, in a field of its own or within the content, is not all there."""
    has_reasoning, shows_reasoning, cut = set(), set(), set()
    for number, (message, field, text) in enumerate(rendering.ledger.origins):
        if message is None or rendering.roles[message] not in ASSISTANT_ROLES or not (text and text.strip()):
            continue
        printed = rendering.printed(number)
        if field == "reasoning":
            has_reasoning.add(message)
            shows_reasoning.update([message] if printed else [])
        elif field == "content" and visible_length(printed) < visible_length(text):
            # A template that moves reasoning out of the content consumes only the markers around it.
            markers = sum(map(len, turn_syntax.atoms.markers(text)))
            cut.update([message] if markers and visible_length(printed) < visible_length(text) - markers else [])
    return (has_reasoning - shows_reasoning) | cut
