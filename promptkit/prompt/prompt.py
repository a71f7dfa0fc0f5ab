"""A finished prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from promptkit.errors import MessageError, ModelError
from promptkit.prompt import masks
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.chat_syntax import ChatSyntax
from promptkit.render.turns import Turn, find_owners, find_turns
from promptkit.request.messages import Request
from promptkit.segments import Injection, Mark, Segment, Span
from promptkit.template.rendering import Rendering
from promptkit.tokenizer.offsets import offsets

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(eq=False)
class PromptData:
    """All that is known of a prompt, for the package's own use. What nobody reads is never worked out."""

    model: ChatModel
    request: Request
    rendering: Rendering
    marks: list[Mark]
    injections: tuple[Injection, ...]
    kept_as_text: list[tuple[int, Injection]]
    """The injections that reached the text, with their positions."""
    notes: tuple[str, ...]
    encoded: list[int] | None
    """None without a model."""
    dropped: tuple[int, ...] = ()
    trained: Sequence[Span] | None = None
    """Set for a training sample, in which not every assistant turn need be trained."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def ids(self) -> list[int]:
        if self.encoded is None:
            raise ModelError(
                "This prompt was built without a model, so it has no ids. Pass model= with a GGUF file, "
                "a folder or a Hub id, or set PROMPTKIT_MODEL."
            )
        return self.encoded

    @cached_property
    def syntax(self) -> ChatSyntax:
        return self.model.syntax(bool(self.request.tools), self.request.variables)

    @cached_property
    def turns(self) -> list[Turn]:
        return find_turns(self.rendering, self.syntax.turns)

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(self.rendering.segments(self.marks))

    @cached_property
    def offsets(self) -> list[Span]:
        return offsets(self.model.codec, self.rendering.text, self.marks) if self.ids else []

    @cached_property
    def assistant_mask(self) -> list[int]:
        spans = self.trained or self.rendering.generated or [(turn.start, turn.end) for turn in self.turns]
        return masks.mask_of(self.rendering, self.offsets, spans)

    @cached_property
    def message_indices(self) -> list[int]:
        opening = self.syntax.turns.after_user
        starts_with_bos = bool(self.marks) and self.ids[0] == self.model.codec.vocabulary.bos_id
        # In some models, the marker that opens every turn doubles as BOS.
        is_bare = starts_with_bos and not (opening and self.marks[0][2] in opening.header)
        after_bos = self.marks[0][1] if is_bare else 0
        changes = find_owners(self.rendering, self.syntax.turns, self.turns, after_bos)
        return masks.owners_of(self.offsets, changes)


class Prompt:
    """The ids for a model, and what is known of where each came from. Immutable: each list is a fresh copy."""

    __slots__ = ("_data",)

    def __init__(self, data: PromptData) -> None:
        self._data = data

    @property
    def ids(self) -> list[int]:
        """Give these to the model."""
        return self._data.ids.copy()

    @property
    def text(self) -> str:
        """What the template rendered. It is for reading: tokenizing it again undoes the protection."""
        return self._data.rendering.text

    @property
    def segments(self) -> tuple[Segment, ...]:
        """Their texts join to `text`."""
        return self._data.segments

    @property
    def injections(self) -> tuple[Injection, ...]:
        """Each control token that untrusted data spelled, once for each message."""
        return self._data.injections

    @property
    def notes(self) -> tuple[str, ...]:
        """Each adaptation made to the request, in words."""
        return self._data.notes

    @property
    def dropped(self) -> tuple[int, ...]:
        """The indices of the messages left out to meet `max_prompt_tokens`."""
        return self._data.dropped

    @property
    def assistant_mask(self) -> list[int]:
        """1 for each id that the model itself would generate."""
        return self._data.assistant_mask.copy()

    @property
    def message_indices(self) -> list[int]:
        """For each id the message whose turn it belongs to, or -1."""
        return self._data.message_indices.copy()

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """For each id its span in `text`."""
        return self._data.offsets.copy()

    def to_numpy(self) -> "NDArray[np.int64]":
        """The ids as a one-dimensional array."""
        import numpy as np

        return np.array(self._data.ids, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._data.ids)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Prompt):
            return NotImplemented
        return (self._data.encoded, self.segments) == (other._data.encoded, other.segments)

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        size = "no model" if self._data.encoded is None else f"{len(self)} ids"
        return f"<Prompt, {size}: {self.text[:60]!r}{'...' if len(self.text) > 60 else ''}>"

    def _repr_html_(self) -> str:
        from promptkit.prompt.display import to_html

        return to_html(self._data)


def data_of(prompt: Prompt) -> PromptData:
    if not isinstance(prompt, Prompt):
        raise MessageError(f"prompt must be the Prompt that build_prompt gave, not {type(prompt).__name__}.")
    return prompt._data
