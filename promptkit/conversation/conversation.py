"""A conversation whose ids only ever grow."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, SupportsFloat, cast

from promptkit.conversation.bridge import bridge, stand_in
from promptkit.conversation.history import (
    ConversationHistory,
    ConversationState,
    SampledTurn,
    after_prefill,
    for_next_turn,
    new_notes,
    options_of,
)
from promptkit.conversation.transcript import Transcript, text_of
from promptkit.conversation.turn import OpenTurn, encode_text, neutral_ids
from promptkit.errors import MessageError, PromptTooLongError
from promptkit.guard import read_flag
from promptkit.guard.policy import without_trust_in_assistants
from promptkit.messages import ASSISTANT_ROLES, Message
from promptkit.model.ids import token_id
from promptkit.notes import Note
from promptkit.prompt import pipeline, replies
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.fitting import build_within_budget
from promptkit.prompt.prompt import Prompt
from promptkit.prompt.record import PromptRecord
from promptkit.render.context import Context
from promptkit.reply.results import Reply
from promptkit.request.messages import Request, read_request
from promptkit.request.options import BuildRequest, Options
from promptkit.request.values import read_value
from promptkit.segments import Injection, Span


class Conversation:
    """A chat whose ids only grow: sampled ids are never tokenized again, and new messages are appended to them.

    Made by `builder.conversation`. A call that raises changes nothing. One conversation is for one thread at a time.
    """

    def __init__(self, model: ChatModel, state: ConversationState, request: BuildRequest, prompt: PromptRecord) -> None:
        """`request` has a stand-in for each sampled turn."""
        self._model, self._request, self._prompt = model, request, prompt
        self._history, self._ids, self._logprobs, self._repair = state.history, state.ids, state.logprobs, state.repair
        self._turn: OpenTurn | None = None

    @property
    def ids(self) -> list[int]:
        """The ids so far. Give these to the model."""
        return self._ids.copy()

    @property
    def generated_mask(self) -> list[int]:
        """1 for each id that was sampled."""
        return self._history.sampled_mask(self.turn_spans, len(self._ids))

    @property
    def logprobs(self) -> list[float | None]:
        """For each id the log-probability that came with it, or None."""
        return self._logprobs.copy()

    @property
    def turn_spans(self) -> list[Span]:
        """For each sampled turn its start and end in `ids`."""
        spans = [(turn.start, turn.end) for turn in self._history.turns]
        return spans if self._repair is None else [*spans, (self._history.length, len(self._ids))]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of the chat, in which each sampled turn is the message that it was parsed as."""
        return [read_value(message, "messages") for message in self._messages()]

    @property
    def injections(self) -> tuple[Injection, ...]:
        """The control tokens that the messages have spelled. A generated turn counts as one message."""
        return self._history.injections

    @property
    def notes(self) -> tuple[Note, ...]:
        """Each adaptation made to the messages: a sentence, with a `code` and a `place`."""
        return self._history.notes

    @property
    def prompt(self) -> Prompt:
        """All that comes before the current turn, for `detokenizer` and `reply_parser`."""
        return Prompt(self._prompt)

    def add_generated(
        self, ids: Iterable[int], logprobs: Iterable[SupportsFloat] | None = None, *, repair: bool = False
    ) -> Reply:
        """Appends sampled ids, and returns the turn so far. A turn that was cut off may be continued.

        Args:
            logprobs: one for each of `ids`.
            repair: as for `parse_reply`.
        """
        new = list(map(token_id, ids))
        scores = [None] * len(new) if logprobs is None else _read_logprobs(logprobs, len(new))
        return self._append(new, new, scores, read_flag("repair", repair))

    def add_text(self, text: str) -> Reply:
        """Appends text that the model did not sample to the current turn, and returns the turn so far.

        The text is data, such as a search result. Wrap a marker of your own in `Trusted`, as in `Trusted("</think>")`.
        """
        history, start = self._history, len(self._ids)
        added = encode_text(self._model, self._request, text, len(history.messages) - self._request.leave_open)
        new = added.ids_from(0)
        reply = self._append(new, neutral_ids(added), [None] * len(new), bool(self._repair))
        self._history = replace(
            history,
            unsampled=(*history.unsampled, (start, len(self._ids))),
            injections=_extended(history.injections, added.injections),
            notes=_extended(history.notes, added.notes),
        )
        return reply

    def _append(self, new: list[int], neutral: list[int], scores: Sequence[float | None], repair: bool) -> Reply:
        reply = self._turn_with(repair).add(new, neutral)
        self._ids += new
        self._logprobs += scores
        self._repair = repair
        return reply

    def add_messages(self, messages: Sequence[Any]) -> None:
        """Appends user or tool messages, and the next generation prompt."""
        if self._repair is None:
            raise MessageError(
                "The ids end with a generation prompt.",
                "Call add_generated before add_messages.",
                code="nothing_sampled",
            )
        read = read_request(Request, messages, {})
        if any(message["role"] in ASSISTANT_ROLES for message in read.messages):
            raise MessageError("An assistant's turn is added as ids, with add_generated.")
        model, history, earlier = self._model, self._history, self._messages()
        index = len(earlier) - 1
        renderer = model.renderer_for(bool(self._request.tools), earlier + read.messages)
        shown = [*self._request.messages[:index], stand_in(earlier[-1], read.messages, renderer.capabilities)]
        request = replace(
            self._request,
            messages=shown + read.messages,
            generate=True,
            leave_open=False,
            open_field=None,
            sampled=index,
            recurs=True,
        )
        context = history.context.continued(index, len(request.messages)).shortened(renderer, request)
        data = pipeline.build(model, request, context.indices)
        turn = self._turn_with(self._repair)
        new = bridge(data, index, turn.ids, turn.closing_ids())
        length = len(self._ids) + len(new)
        if request.max_tokens is not None and length > request.max_tokens:
            raise PromptTooLongError(
                f"The conversation needs {length} tokens, and max_prompt_tokens is {request.max_tokens}.",
                "Its ids only grow, so go on with chat = chat.restart(messages), which drops the oldest turns.",
                code="conversation_too_long",
                needed=length,
            )

        shift = length - len(data.ids)
        images = [(start + shift, end + shift) for start, end in data.images if start + shift >= len(self._ids)]
        self._history = ConversationHistory(
            for_next_turn(history.options),
            earlier + read.given,
            context,
            length,
            (*history.turns, SampledTurn(index, history.length, len(self._ids))),
            _extended(history.injections, data.injections),
            _extended(history.notes, tuple(new_notes(read, data, index))),
            history.dropped,
            (*history.images, *images),
            history.unsampled,
        )
        self._ids += new
        self._logprobs += [None] * len(new)
        text, start = (self._prompt.text, history.length) if history.turns else ("", 0)
        self._prompt = Transcript(data, self._history, self._ids, text + text_of(model, self._ids[start:]))
        self._request, self._repair, self._turn = request, None, None

    def fork(self) -> Self:
        """An independent conversation that has come this far. It shares the builder, and copies only the ids."""
        state = ConversationState(self._history, self._ids.copy(), self._logprobs.copy(), self._repair)
        return type(self)(self._model, state, self._request, self._prompt)

    def restart(self, messages: Sequence[Any]) -> "Conversation":
        """A new conversation whose prompt is this one's messages and then `messages`, all rendered afresh.

        It is the way on where `add_messages` cannot append. This conversation stays as it is.
        """
        added = read_request(Request, messages, {}).given
        return start(self._model, self._messages() + added, cast(Options, for_next_turn(self._history.options)))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, from which `builder.restore` makes this conversation again."""
        from promptkit.conversation.stored import write_state  # pydantic is slow to import

        return write_state(self._model, ConversationState(self._history, self._ids, self._logprobs, self._repair))

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._model, self.to_dict())

    def __repr__(self) -> str:
        return f"<Conversation, {len(self._ids)} ids, {len(self.turn_spans)} sampled turns>"

    def _turn_with(self, repair: bool) -> OpenTurn:
        """The current turn. Its parser cannot be copied, so a fork reads it again."""
        if self._turn is None or self._turn.repair != repair:
            self._turn = OpenTurn(self._model, self._prompt, self._ids[self._history.length :], repair)
        return self._turn

    def _messages(self) -> list[Message]:
        messages = self._history.messages
        if self._repair is None:
            return messages
        said = self._turn_with(self._repair).message
        if not self._request.leave_open:
            return [*messages, said]
        return [*messages[:-1], after_prefill(self._request, said, replies.syntax_for(self._model, self._prompt).reply)]


def start(model: ChatModel, messages: Sequence[Any], options: Options) -> Conversation:
    request = model.check_request(messages, options)
    if not (request.generate or request.leave_open):
        raise MessageError("A conversation starts where the model is to speak.", "End with a user or tool message.")
    data = build_within_budget(model, request)
    given, _ = without_trust_in_assistants(request.given, request.trusted_roles)
    plain, roles = without_trust_in_assistants(request.messages, request.trusted_roles)
    request = replace(request, messages=plain, trusted_roles=roles)
    history = ConversationHistory(
        options_of(request, options),
        given,
        Context(tuple(sorted(data.rendering.roles))),
        len(data.ids),
        injections=data.injections,
        notes=data.notes,
        dropped=data.dropped,
        images=tuple(data.images),
    )
    return Conversation(model, ConversationState(history, data.ids.copy(), [None] * len(data.ids), None), request, data)


def restore(model: ChatModel, given: Mapping[str, Any]) -> Conversation:
    """A stored conversation. Its ids are kept, even where the template would write others today."""
    from promptkit.conversation.stored import read_state

    model = model.as_stored(given.get("template")) if isinstance(given, Mapping) else model
    state, request = read_state(model, given)
    history = state.history
    if not request.trusted_roles.isdisjoint(ASSISTANT_ROLES):
        raise MessageError.at("state.options", "trusts an assistant's role, and so what the model has sampled.")
    capabilities = model.renderer_for(bool(request.tools), request.messages).capabilities
    shown = request.messages.copy()
    starts = [turn.message for turn in history.turns]
    for index, end in zip(starts, [*starts[1:], len(shown)], strict=False):
        shown[index] = stand_in(shown[index], shown[index + 1 : end], capabilities)
    request = replace(request, messages=shown, sampled=starts[-1] if starts else None)
    data = pipeline.build(model, request, history.context.indices)
    data.dropped = history.dropped
    before = state.ids[: history.length]
    if not starts and data.ids == before:
        return Conversation(model, state, request, data)
    return Conversation(model, state, request, Transcript(data, history, state.ids, text_of(model, before)))


def _read_logprobs(given: Iterable[SupportsFloat], count: int) -> list[float | None]:
    try:
        logprobs = list(given)
        are_finite = all(map(math.isfinite, logprobs))
    except (TypeError, ValueError, OverflowError):
        are_finite = False
    if not are_finite:
        raise MessageError.at("logprobs", "must be finite numbers: for each id, the log-probability that it had.")
    if len(logprobs) != count:
        raise MessageError.at("logprobs", f"must have one number for each id: {count}, and not {len(logprobs)}.")
    return list(map(float, logprobs))


def _extended(earlier: tuple[Any, ...], more: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(earlier + more)) if more else earlier
