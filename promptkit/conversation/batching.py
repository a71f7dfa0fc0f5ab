"""Prompts and conversations as padded arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from promptkit.errors import MessageError
from promptkit.guard import read_flag
from promptkit.prompt.prompt import Prompt, data_of
from promptkit.prompt.record import has_vocabulary_of
from promptkit.training.choices import IGNORED_LABEL

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from promptkit.conversation.conversation import Conversation


def pad_batch(
    prompts: "Sequence[Prompt | Conversation]",
    *,
    labels: bool = False,
    side: Literal["left", "right"] | None = None,
    pad_id: int | None = None,
) -> "dict[str, NDArray[Any]]":
    """`input_ids` and `attention_mask`, and for a trainer `labels`, which are -100 outside `assistant_mask`.

    Conversations are trained on what was sampled. They also give `generated_mask`, and `logprobs` if they have any.

    Args:
        side: by default the left, as `generate` needs, but the right with labels.
        pad_id: by default the model's padding token, else its EOS. The attention mask hides it either way.
    """
    import numpy as np

    labels = read_flag("labels", labels)
    prompts = list(prompts)
    rows = [data_of(cast(Prompt, getattr(each, "prompt", each))) for each in prompts]
    if not rows:
        raise MessageError("There are no prompts to pad.")
    if side not in (None, "left", "right"):
        raise MessageError(f"side must be 'left' or 'right', not {side!r:.40}.")
    for at, data in enumerate(rows):
        if not has_vocabulary_of(data, rows[0]):
            raise MessageError.at(f"prompts[{at}]", "is for another model than prompts[0].", "Pad each model's apart.")
    pad_id = rows[0].pad_id if pad_id is None else pad_id
    columns = [_columns(each, labels) for each in prompts]
    if any(each.keys() != columns[0].keys() for each in columns):
        raise MessageError("Prompts and conversations cannot be in one batch.", "Pad each kind apart.")
    width, fills = max(len(each["input_ids"]) for each in columns), {"input_ids": pad_id, "labels": IGNORED_LABEL}
    batch = {name: np.full((len(rows), width), fills.get(name, 0), first.dtype) for name, first in columns[0].items()}
    pads_right = side == "right" or (side is None and labels)
    for row, arrays in enumerate(columns):
        for name, values in arrays.items():
            batch[name][row, slice(len(values)) if pads_right else slice(width - len(values), None)] = values
    if "logprobs" in batch and np.isnan(batch["logprobs"][batch["generated_mask"] == 1]).all():
        del batch["logprobs"]
    return batch


def _columns(row: "Prompt | Conversation", labels: bool) -> "dict[str, NDArray[Any]]":
    import numpy as np

    ids = np.array(row.ids, np.int64)
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    if labels:
        mask = row.assistant_mask if isinstance(row, Prompt) else row.generated_mask
        columns["labels"] = np.where(mask, ids, IGNORED_LABEL)
    if not isinstance(row, Prompt):
        columns["generated_mask"] = sampled = np.array(row.generated_mask, np.int64)
        columns["logprobs"] = np.where(sampled, np.array(row.logprobs, np.float64), 0)  # None becomes NaN
    return columns
