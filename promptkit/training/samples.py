"""Training samples: a chat whole, or each assistant turn in the context that it would really have."""

from collections.abc import Iterable
from dataclasses import replace

from promptkit.errors import MessageError, PromptTooLongError
from promptkit.learn.turns import find_turns
from promptkit.messages import ASSISTANT_ROLES
from promptkit.notes import Note
from promptkit.prompt import masks
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.fitting import build_within_budget
from promptkit.prompt.marks import untrained_messages
from promptkit.render.losses import describe_loss
from promptkit.request.options import BuildRequest
from promptkit.segments import Span
from promptkit.training.choices import HistoryMode, Train, check_choice
from promptkit.training.history import generated_history
from promptkit.training.merging import merged_samples
from promptkit.training.reasoning import with_thinking_on
from promptkit.training.turn_writer import Sample, TurnWriter, refuse_trained_markers


def trained_messages(request: BuildRequest, train: Train) -> list[int]:
    untrained = untrained_messages(request)
    answers = [index for index, message in enumerate(request.messages) if message["role"] in ASSISTANT_ROLES]
    return [index for index in (answers[-1:] if train == "last" else answers) if index not in untrained]


def training_samples(
    model: ChatModel, request: BuildRequest, train: Train = "all", history: HistoryMode = "template"
) -> list[PromptData]:
    check_choice("train", train, Train)
    check_choice("history", history, HistoryMode)
    masks.check_roles({index: message["role"] for index, message in enumerate(request.messages)})
    trained = trained_messages(request, train)
    if has_reasoning(request, trained, history):
        request = with_thinking_on(model, request)
    return turn_samples(model, request, trained, history)


def has_reasoning(request: BuildRequest, trained: list[int], history: HistoryMode) -> bool:
    """Whether any turn that is written as it was generated has reasoning."""
    written = range(trained[-1] + 1) if trained and history == "generated" else trained
    return any("reasoning_content" in request.messages[index] for index in written)


def turn_samples(model: ChatModel, request: BuildRequest, trained: list[int], history: HistoryMode) -> list[PromptData]:
    """Samples that train the messages at `trained`, each after its generation prompt."""
    if request.leave_open:
        raise MessageError("A training sample ends with a whole turn, so continue_final_message does not apply.")
    request = replace(request, generate=False, recurs=True)
    dropped = () if request.max_tokens is None else build_within_budget(model, request).dropped
    kept = sorted(set(range(len(request.messages))).difference(dropped))
    # Nothing prompts a model to speak first, so an opening greeting is only context.
    answers = [index for index in kept[1:] if request.messages[index]["role"] in ASSISTANT_ROLES]
    trained = sorted(set(answers).intersection(trained))
    if not trained:
        return []
    writer = TurnWriter(model, request, kept)
    if history == "generated":
        joined = generated_history(writer, [index for index in answers if index <= trained[-1]])
        samples: Iterable[Sample] = [Sample(joined.rendering, {index: joined.turns[index] for index in trained})]
    else:
        samples = merged_samples(writer, trained)
    prompts = [writer.encode(sample.rendering, sample.spans) for sample in samples][::-1]
    trained_elsewhere = {describe_loss("reasoning_left_out", index) for index in trained}
    for data in prompts:
        data.dropped, data.notes = dropped, tuple(note for note in data.notes if note not in trained_elsewhere)
        refuse_trained_markers(data)
        if request.max_tokens is not None and len(data.ids) > request.max_tokens:
            pattern, needed = "A sample needs {needed} tokens, and {place} is {limit}.", len(data.ids)
            excess = Note(
                "prompt_too_long", pattern, needed=needed, place="max_prompt_tokens", limit=request.max_tokens
            )
            raise PromptTooLongError(excess, needed=needed)
    return prompts


def whole_sample(built: PromptData, trained: list[int]) -> PromptData:
    """The prompt of a whole chat as a sample, in which the last trained turn ends in a stop."""
    data, request = _with_last_stop(built, trained), built.request
    if request.max_tokens and len(data.ids) > request.max_tokens:  # the stop was one too many
        shorter = replace(request, max_tokens=request.max_tokens - 1)
        return _with_last_stop(build_within_budget(built.model, shorter), trained)
    return data


def lossless_samples(built: PromptData, trained: list[int]) -> list[PromptData]:
    """The whole chat as one sample, if that trains each turn whole. Or else each turn after its generation prompt."""
    model, request = built.model, built.request
    data, writer = whole_sample(built, trained), TurnWriter(model, request, [])
    lost = data.without_reasoning.intersection(trained)
    if request.leave_open or not writer.block.closer:  # no other sample would keep it
        data.notes += tuple(map(writer.loss_of_reasoning, sorted(lost)))
        lost.clear()
    texts_left_out = {describe_loss("text_beside_call_left_out", i) for i in trained} if data.notes else set()
    is_whole = not (lost or count_unstopped(data) or texts_left_out.intersection(data.notes))
    is_whole = is_whole and not writer.block.is_left_open(data.rendering, *data.trained or ())
    if not (is_whole or request.leave_open) and (samples := turn_samples(model, request, trained, "template")):
        return samples
    refuse_trained_markers(data)
    return [data]


def _with_last_stop(data: PromptData, trained: list[int]) -> PromptData:
    model, request = data.model, data.request
    untrained = {index for index, message in enumerate(request.messages) if message["role"] in ASSISTANT_ROLES}
    untrained.difference_update(trained)
    data.trained = spans = masks.trained_spans(data.rendering, lambda: data.turns, untrained)
    if not (spans and trained) or request.leave_open:
        return data
    if (end := _stop_within(data, spans[-1])) is not None:
        spans[-1] = (spans[-1][0], end)
        return data
    writer = TurnWriter(model, request, kept := sorted(data.rendering.roles))
    rendering, turns = data.rendering, [turn for turn in data.turns if turn.message == kept[-1] == trained[-1]]
    if request.generate or not turns:
        rendering, turns = writer.up_to(trained[-1])
    stopped = writer.stopped(rendering, turns[-1])
    *spans, (start, _) = masks.trained_spans(rendering, lambda: find_turns(rendering, writer.turn_syntax), untrained)
    ended = writer.encode(stopped, [*spans, (start, len(stopped.text))])
    ended.dropped = data.dropped
    return ended


def count_unstopped(data: PromptData) -> int:
    """How many trained turns before the last end in a token that would not stop the model."""
    return [_stop_within(data, span) for span in (data.trained or ())[:-1]].count(None)


def _stop_within(data: PromptData, span: Span) -> int | None:
    """The end of the stop with which `span` ends, white space aside."""
    end = span[0] + len(data.rendering.text[span[0] : span[1]].rstrip())
    return end if data.marks_by_end.get(end) in data.model.stops else None
