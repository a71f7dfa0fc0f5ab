"""A conversation as plain JSON, and back. What is read back is input, and is checked like any other."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, TypeVar, cast

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, Strict, ValidationError

from promptkit.conversation.history import ConversationHistory, ConversationState, SampledTurn
from promptkit.errors import MessageError
from promptkit.guard.policy import restore_trust, stored_trust
from promptkit.messages import ASSISTANT_ROLES, Json
from promptkit.notes import Note
from promptkit.prompt.chat_model import ChatModel
from promptkit.render.context import Context
from promptkit.request.options import BuildRequest, Options
from promptkit.request.schema import first_fault
from promptkit.request.values import read_value
from promptkit.segments import Injection

Item = TypeVar("Item")

_VERSIONS = (1, 2)
"""Version 2 adds `unsampled`. It is written only where there is any, since a reader of 1 would train on those ids."""
_Listed = Annotated[tuple[Item, ...], Strict(False)]
"""A tuple, which JSON has as a list."""
_StoredSpan = Annotated[tuple[NonNegativeInt, NonNegativeInt], Strict(False)]


class _OpenTurn(BaseModel, strict=True):
    start: NonNegativeInt
    repair: bool


class _StoredInjection(BaseModel, strict=True):
    token: str
    message: int | None


class _NoteCode(BaseModel, strict=True):
    code: str
    place: str | None


class _Stored(BaseModel, strict=True):
    """The shape of a stored conversation. Its messages and options are checked as any request's are."""

    messages: list[Any]
    options: Json
    trusted: list[Any]
    ids: list[NonNegativeInt]
    logprobs: list[FiniteFloat | None]
    turns: _Listed[SampledTurn]
    open_turn: _OpenTurn | None = None
    injections: list[_StoredInjection]
    notes: list[str]
    note_codes: list[_NoteCode] | None = None
    """One for each note, unless none of them has a code."""
    dropped: _Listed[NonNegativeInt]
    images: _Listed[_StoredSpan]
    unsampled: _Listed[_StoredSpan] = ()
    context: _Listed[NonNegativeInt]
    needed: list[NonNegativeInt]


def write_state(model: ChatModel, state: ConversationState) -> Json:
    history = state.history
    trusted: list[Json] = []
    codes = [{"code": note.code, "place": note.place} for note in history.notes]
    return {
        "version": 2 if history.unsampled else 1,
        "vocabulary": model.fingerprint,
        "template": model.template_fingerprint,
        **stored_trust({"messages": history.messages, "options": history.options}, [], trusted),
        "trusted": trusted,
        "ids": state.ids.copy(),
        "logprobs": state.logprobs.copy(),
        "turns": [turn._asdict() for turn in history.turns],
        "open_turn": None if state.repair is None else {"start": history.length, "repair": state.repair},
        "injections": [{"token": each.token, "message": each.message} for each in history.injections],
        "notes": list(map(str, history.notes)),
        **({"note_codes": codes} if any(each["code"] for each in codes) else {}),
        "dropped": list(history.dropped),
        "images": list(map(list, history.images)),
        **({"unsampled": list(map(list, history.unsampled))} if history.unsampled else {}),
        "context": list(history.context.indices),
        "needed": sorted(history.context.needed),
    }


def read_state(model: ChatModel, given: Any) -> tuple[ConversationState, BuildRequest]:
    _check_origin(model, given)
    try:
        stored = _Stored.model_validate(dict(given))
    except ValidationError as failure:
        path, problem, _ = first_fault(failure)
        raise _damaged(path, problem) from None
    request, options = _read_request(model, stored)
    length = stored.open_turn.start if stored.open_turn else len(stored.ids)
    history = ConversationHistory(
        options,
        request.given,
        Context(stored.context, frozenset(stored.needed)),
        length,
        stored.turns,
        tuple(Injection(each.token, each.message) for each in stored.injections),
        _read_notes(stored),
        stored.dropped,
        stored.images,
        stored.unsampled,
    )
    _check_messages(history, request)
    _check_ids(history, stored, model.codec.lexicon.size)
    repair = stored.open_turn.repair if stored.open_turn else None
    return ConversationState(history, stored.ids, stored.logprobs, repair), request


def _check_origin(model: ChatModel, given: Any) -> None:
    if not isinstance(given, Mapping) or type(given.get("version")) is not int:
        raise MessageError.at("state", "must be the dict that Conversation.to_dict gave.", "Parse JSON text first.")
    if given["version"] not in _VERSIONS:
        raise MessageError.at(
            "state", "is not of version 1 or 2, which this release reads.", "Upgrade promptkit.", code="state_version"
        )
    for key, own in (("vocabulary", model.fingerprint), ("template", model.template_fingerprint)):
        if given.get(key) != own:
            raise MessageError.at(
                "state",
                f"was stored with another {key}.",
                "Restore it with the builder that made it.",
                code="state_of_other_model",
            )


def _read_request(model: ChatModel, stored: _Stored) -> tuple[BuildRequest, Json]:
    data = read_value({"messages": stored.messages, "options": stored.options}, "state")
    if not stored.options.keys() <= Options.__optional_keys__:
        raise _damaged(".options", "must be options of build_prompt")
    for at, entry in enumerate(stored.trusted):
        if not restore_trust(data, entry):
            raise _damaged(f".trusted[{at}]", "does not match the text at its path")
    try:
        return model.check_request(data["messages"], cast(Options, data["options"])), data["options"]
    except MessageError as error:
        raise MessageError(
            f"The state cannot be restored: {error.problem}", error.advice, code="state_damaged", place="state"
        ) from None


def _read_notes(stored: _Stored) -> tuple[Note, ...]:
    """The notes as they were worded. One that was stored without a code has an empty one."""
    codes = stored.note_codes or [_NoteCode(code="", place=None)] * len(stored.notes)
    if len(codes) != len(stored.notes):
        raise _damaged(".note_codes", "must have an entry for each note")
    return tuple(
        Note(each.code, "{text}", text=text, place=each.place) for text, each in zip(stored.notes, codes, strict=True)
    )


def _check_messages(history: ConversationHistory, request: BuildRequest) -> None:
    """Checks that the fields which count messages agree with the messages."""
    messages, context = history.messages, history.context
    spoken = [turn.message for turn in history.turns]
    is_in_order = all(one < other for one, other in pairwise([-1, *spoken, len(messages) - 1]))
    if not (is_in_order and all(messages[index]["role"] in ASSISTANT_ROLES for index in spoken)):
        raise _damaged(".turns", "must name the assistant's messages in order")
    if not (request.generate or (request.leave_open and not spoken)):
        raise _damaged(".messages", "must leave the model to speak")
    for key, indices in (("context", context.indices), ("needed", context.needed), ("dropped", history.dropped)):
        if max(indices, default=0) >= len(messages):
            raise _damaged(f".{key}", "names a message that is not there")
    latest = range(spoken[-1] if spoken else len(messages) - 1, len(messages))
    if list(context.indices) != sorted({*context.indices, *latest}):
        raise _damaged(".context", "must list messages in order, the latest among them")


def _check_ids(history: ConversationHistory, stored: _Stored, vocabulary_size: int) -> None:
    """Checks that the fields which count ids agree with the ids."""
    ids, logprobs = stored.ids, stored.logprobs
    edges = [0, *(edge for turn in history.turns for edge in (turn.start, turn.end)), history.length, len(ids)]
    if edges != sorted(edges) or not edges[1]:
        raise _damaged(".turns", "must lie in order among the ids, after a prompt and before the open turn")
    if any(max(span) > history.length for span in history.images):
        raise _damaged(".images", "must be spans of the ids")
    turns = list(zip(edges[1::2], edges[2::2], strict=True))
    if not all(any(first <= start <= end <= last for first, last in turns) for start, end in history.unsampled):
        raise _damaged(".unsampled", "must be spans within the turns")
    prompted = [at for at, is_sampled in enumerate(history.sampled_mask(turns, len(ids))) if not is_sampled]
    # A model may sample an id that its vocabulary lacks, but no prompt holds one.
    if any(ids[at] >= vocabulary_size for at in prompted):
        raise _damaged(".ids", "hold one that is not in the vocabulary")
    if len(logprobs) != len(ids) or any(logprobs[at] is not None for at in prompted):
        raise _damaged(".logprobs", "must have a number or null for each sampled id, and null for each other")


def _damaged(path: str, problem: str) -> MessageError:
    advice = "The state is damaged: give it as to_dict made it."
    return MessageError.at(f"state{path}", f"{problem}.", advice, code="state_damaged")
