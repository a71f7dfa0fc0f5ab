"""What is known of a prompt that was just built, worked out on demand."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from promptkit.errors import MessageError, TemplateError
from promptkit.guard import Cut, Rendering
from promptkit.lazy import lazy
from promptkit.learn.chat_syntax import ChatSyntax
from promptkit.learn.turns import RenderedTurn, find_blocks, find_owners, find_turns, without_reasoning
from promptkit.notes import Note
from promptkit.prompt import masks
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.display import TokenKind, View
from promptkit.prompt.marks import untrained_messages, untrained_spans
from promptkit.prompt.record import required
from promptkit.prompt.segmenting import segments_of
from promptkit.request.options import BuildRequest
from promptkit.segments import Injection, Mark, Segment, Span, marks_of
from promptkit.stopping import FarTooLongError
from promptkit.tokenizer.codec import flatten
from promptkit.tokenizer.offsets import Alignment, offsets
from promptkit.tokenizer.runs import AFTER_TEXT


@dataclass(eq=False)
class WithModel:
    """The part of a `PromptRecord` that follows from the model and the request alone."""

    model: ChatModel
    request: BuildRequest

    @property
    def tools(self) -> list[Any] | None:
        return self.request.tools

    @property
    def variables(self) -> dict[str, Any]:
        return self.request.variables

    @property
    def pad_id(self) -> int:
        return self.model.pad_id

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    @property
    def template_fingerprint(self) -> str:
        return self.model.template_fingerprint


@dataclass(eq=False)
class PromptData(WithModel):
    """The record of a prompt that was built from one rendering. What nobody reads is never worked out."""

    rendering: Rendering
    cut: Cut
    respelled: list[Span]
    """The plain-text markers that are encoded one character at a time, and an empty span for each border."""
    injections: tuple[Injection, ...]
    kept_as_text: list[tuple[int, Injection]]
    """The injections that reached the text, with their positions."""
    notes: tuple[Note, ...]
    chunks: list[Sequence[int]] | None
    """The ids, in the pieces that the codec remembers. None without a model."""
    excess: FarTooLongError | None = None
    """Set if the text was not encoded, since it cannot fit. Reading the ids raises it."""
    dropped: tuple[int, ...] = ()
    trained: Sequence[Span] | None = None
    """Set for a training sample, in which not every assistant turn need be trained."""

    @property
    def text(self) -> str:
        return self.rendering.text

    @lazy
    def escaped_text(self) -> str:
        return self.model.codec.escaper.escape(self.rendering[:], [(a, b) for a, b in self.respelled if a < b])

    @lazy
    def encoded(self) -> list[int] | None:
        return self.new_ids()

    def new_ids(self) -> list[int] | None:
        """`encoded`, in a list that nobody else holds."""
        if self.excess:
            raise copy(self.excess)
        return None if self.chunks is None else flatten(self.chunks)

    @property
    def ids(self) -> list[int]:
        return required(self.encoded)

    @property
    def ends_in_prefill(self) -> bool:
        return self.rendering.prefill_start not in (None, len(self.text))

    @lazy
    def marks(self) -> list[Mark]:
        return marks_of(self.cut.parts)

    @lazy
    def marks_by_end(self) -> dict[int, str]:
        parts = self.cut.parts
        return dict(zip(islice(accumulate(map(len, parts)), 1, None, 2), parts[1::2], strict=True))

    def ids_from(self, position: int) -> list[int]:
        """The ids of the text from `position` on, for appending to ids that stand for the text before it."""
        respelled = [(max(start - position, 0), end - position) for start, end in self.respelled if end > position]
        return flatten(self.model.codec.encode(self.cut.keeping(self.marks, position), AFTER_TEXT, respelled))

    @lazy
    def syntax(self) -> ChatSyntax:
        return self.model.syntax(bool(self.tools), self.variables, self.request.messages)

    @lazy
    def turns(self) -> list[RenderedTurn]:
        return find_turns(self.rendering, self.syntax.turns)

    @lazy
    def without_reasoning(self) -> set[int]:
        return without_reasoning(self.rendering, self.syntax.turns)

    @lazy
    def segments(self) -> tuple[Segment, ...]:
        return tuple(segments_of(self.rendering, self.marks))

    @lazy
    def offsets(self) -> list[Span]:
        return offsets(self.model.codec, self.cut.parts, self.chunks) if self.ids and self.chunks else []

    @lazy
    def assistant_mask(self) -> list[int]:
        spans = self.trained
        if spans is None:
            untrained = untrained_messages(self.request)
            spans = masks.trained_spans(self.rendering, lambda: self.turns, untrained)
        alignment = Alignment(self.model.codec, self.cut.parts, self.chunks or [])
        mask = masks.mask_of(self.rendering, alignment, len(self.ids), spans)
        for span in untrained_spans(self.rendering, self.request):
            masks.clear(mask, self.text, self.offsets, span)
        return mask

    @lazy
    def images(self) -> list[Span]:
        if not self.request.image_settings:
            return []
        from promptkit.prompt.images import image_spans

        return image_spans(self.model, self.request, self.request.image_settings, self.rendering, self.offsets)

    @lazy
    def message_indices(self) -> list[int]:
        opening = self.syntax.turns.after_user
        starts_with_bos = bool(self.marks) and self.ids[0] == self.model.codec.vocabulary.bos_id
        # In some models, the marker that opens every turn doubles as BOS.
        is_bare = starts_with_bos and not (opening and self.marks[0][2] in opening.header)
        after_bos = self.marks[0][1] if is_bare else 0
        changes = find_owners(self.rendering, self.syntax.turns, self.turns, after_bos)
        return masks.owners_of(self.offsets, changes)

    @lazy
    def begun_turn(self) -> list[tuple[str, str]]:
        """What the prompt holds of the assistant's turn after its header, such as an open `<think>` or a prefill.

        It comes as stretches of text, each with the control token, if any, that follows it.
        """
        rendering, text = self.rendering, self.text
        roles = list(rendering.roles.items())
        open_message = roles.pop()[0] if rendering.prefill_start is not None else -1
        after_data = max((block.end for block in find_blocks(rendering) if block.message != open_message), default=0)
        header = self.syntax.turns.find_header(text, after_data, len(text), roles[-1][1] if roles else None)
        position = header.end if header else rendering.prefill_start or len(text)
        pieces = []
        for start, end, token in self.marks:
            if start >= position:
                pieces.append((text[position:start], token))
                position = end
        return [*pieces, (text[position:], "")]

    @property
    def view(self) -> View:
        notes: list[str] = list(self.notes)
        try:
            mask, owners = self.assistant_mask, self.message_indices
        except (MessageError, TemplateError) as error:
            mask, owners = [0] * len(self.ids), [-1] * len(self.ids)
            notes.append(f"Turns are not shown. {error}")
        spellings = [self.model.codec.bytes_of(token, special=True) for token in self.ids]
        return View(self.ids, spellings, self._kinds(), mask, owners, self.rendering.roles, notes)

    def _kinds(self) -> list[TokenKind]:
        injected = bytearray(len(self.text))
        for start, injection in self.kept_as_text:
            injected[start : start + len(injection.token)] = b"\1" * len(injection.token)

        def kind_of(token: int, span: Span) -> TokenKind:
            if token in self.model.codec.control_ids:
                return "control"
            if any(injected[span[0] : span[1]]):
                return "injection"
            return "data" if self.rendering.has_data(*span) else "template"

        return list(map(kind_of, self.ids, self.offsets))
