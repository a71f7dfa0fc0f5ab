"""What a conversation has been through, as one immutable value that forks can share."""

import datetime
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from promptkit.guard import join
from promptkit.messages import Json, Message
from promptkit.notes import Note, message_index
from promptkit.prompt.data import PromptData
from promptkit.render.context import Context
from promptkit.render.prefill import is_in_reasoning, reasoning_of, with_block_read
from promptkit.reply.syntax import ReplySyntax
from promptkit.request.messages import Request
from promptkit.request.options import BuildRequest, Options
from promptkit.request.values import read_value
from promptkit.segments import Injection, Span
from promptkit.spelling import MARKER


class SampledTurn(NamedTuple):
    message: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class ConversationHistory:
    """A conversation up to and including the current generation prompt."""

    options: Json
    """Those of `build_prompt`, as JSON values."""
    messages: list[Message]
    context: Context
    length: int
    """The number of ids."""
    turns: tuple[SampledTurn, ...] = ()
    injections: tuple[Injection, ...] = ()
    notes: tuple[Note, ...] = ()
    dropped: tuple[int, ...] = ()
    images: tuple[Span, ...] = ()
    unsampled: tuple[Span, ...] = ()
    """The ids that `add_text` put within turns, the current one included."""

    def sampled_mask(self, turns: Iterable[Span], length: int) -> list[int]:
        """1 for each of the first `length` ids that lies in one of `turns`, and that the model sampled."""
        mask = [0] * length
        for spans, bit in ((turns, 1), (self.unsampled, 0)):
            for start, end in spans:
                mask[start:end] = [bit] * (end - start)
        return mask


@dataclass(frozen=True, slots=True)
class ConversationState:
    """All that is stored of a conversation: its history, and the turn that is being sampled."""

    history: ConversationHistory
    ids: list[int]
    logprobs: list[float | None]
    repair: bool | None
    """How the current turn is being parsed, or None if nothing has been sampled for it."""


def options_of(request: BuildRequest, given: Options) -> Json:
    """A copy of the options that `request` was read with, which shares nothing with the caller's objects."""
    read = {
        "tools": request.tools,
        "documents": request.documents,
        "chat_template_kwargs": request.variables,
        "trusted_roles": sorted(request.trusted_roles),
        "date": request.date and datetime.date.isoformat(request.date),
    }
    return {name: read[name] if name in read else read_value(value, name) for name, value in given.items()}


def for_next_turn(options: Json) -> Json:
    return {
        key: value for key, value in options.items() if key not in ("continue_final_message", "add_generation_prompt")
    }


def new_notes(read: Request, data: PromptData, turn: int) -> Iterator[Note]:
    """The notes on the messages that were added after the sampled `turn`, and on the request as a whole."""

    def in_whole_chat(place: str) -> str:
        index = message_index(place)  # reading counted the added messages from 0
        return place if index is None else place.replace(f"[{index}]", f"[{index + turn + 1}]", 1)

    for note in read.notes:
        yield note.renamed(in_whole_chat)
    for note in data.notes:
        # What rendering did to earlier messages never reached the ids, but a result that it gave to their call did.
        index = message_index(note.place)
        if index is None or index > turn or note.code == "result_missing":
            yield note


def after_prefill(request: BuildRequest, said: Message, reply: ReplySyntax) -> Message:
    """The whole turn, of which the request's last message was the start and `said` is the rest."""
    request = with_block_read(request, len(request.messages) - 1, reply)
    begun = request.messages[-1]
    reasoning, content = reasoning_of(begun), begun.get("content") or ""
    if not isinstance(content, str):
        content = join(*(part["text"] for part in content if "text" in part))
    if said.get("reasoning_content") and not is_in_reasoning(request, len(request.messages) - 1):
        opener = MARKER.match(content)  # a trusted prefill has opened the reasoning itself
        reasoning, content = reasoning + content[opener.end() if opener else 0 :].lstrip("\n"), ""
    whole: Message = {**said, "role": begun["role"], "content": content + said["content"]}
    if reasoning := reasoning + said.get("reasoning_content", ""):
        whole["reasoning_content"] = reasoning
    return whole
