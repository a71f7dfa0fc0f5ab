"""The account of what became of one row."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal

from promptkit.messages import ASSISTANT_ROLES, REASONING_KEYS
from promptkit.notes import Note
from promptkit.prompt.data import PromptData
from promptkit.request.options import BuildRequest

_EMPTY_ANSWER = Note("empty_answer", "A trained answer is empty, which teaches the model to say nothing.")
_EMPTY_QUESTION = Note("empty_question", "A user's message is empty.")


@dataclass
class EncodedRow:
    """What became of one row of a data set."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    dropped: Note | Literal[""] = ""
    """Why there are no `rows`."""
    notes: list[Note] = field(default_factory=list)
    """Each change that was made, and each doubt."""
    counts: Counter[str] = field(default_factory=Counter)
    """Its share of `Summary.counts`."""
    unread: list[str] = field(default_factory=list)
    """The columns that played no part."""
    is_pair: bool = False
    unread_keys: list[str] = field(default_factory=list)
    """The keys of messages and parts that neither promptkit nor the template reads."""


def account_for(prompts: list[PromptData], request: BuildRequest, trained: list[int], encoded: EncodedRow) -> None:
    if not prompts:
        return
    counts, messages, dropped = encoded.counts, request.messages, prompts[0].dropped
    lost = set(trained).difference(dropped)
    for data in prompts:
        if data.notes or dropped:
            encoded.notes += data.notes
            counts["adapted"] = 1
        lost -= data.rendering.roles.keys() - data.without_reasoning
    if injections := {injection for data in prompts for _, injection in data.kept_as_text}:
        counts["injections"] += len(injections)
    if dropped:
        counts["shortened"] = 1
        counts["dropped_messages"] = len(dropped)
        counts["dropped_turns"] = sum(messages[index]["role"] in ASSISTANT_ROLES for index in dropped)
    if lost and lost.intersection(prompts[-1].rendering.roles):
        counts["without_reasoning"] = 1
        counts["turns_without_reasoning"] += len(lost)
    if not all(map(itemgetter("content"), messages)):
        if any(not any(map(messages[index].get, ("content", "tool_calls", *REASONING_KEYS))) for index in trained):
            encoded.notes.append(_EMPTY_ANSWER)
        if any(message["role"] == "user" and not message["content"] for message in messages):
            encoded.notes.append(_EMPTY_QUESTION)
    template = prompts[0].model.renderer_for(bool(request.tools), messages).template
    if "strftime_now" in template.names and not request.date:
        counts["dated"] = 1


def warned(encoded: EncodedRow) -> EncodedRow:
    """Warns of what a row lost, and gives it back. Each text is fixed, so that Python shows it once."""
    counts = encoded.counts
    losses = {
        "A row gave no sample.": encoded.dropped,
        "A sample was longer than max_length.": counts["overlong_samples"] + counts["truncated_samples"],
        "A turn was trained without its reasoning.": counts["without_reasoning"],
        "Turns were dropped to meet max_prompt_tokens.": counts["shortened"],
        "A message has a key that nothing reads.": encoded.unread_keys,
    }
    for loss, happened in losses.items():
        if happened:
            warnings.warn(f"{loss} RowEncoder.encode gives an account of each row.", stacklevel=3)
    return encoded
