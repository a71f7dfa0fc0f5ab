"""Putting an assistant's reasoning where the template reads it."""

from typing import cast

from promptkit.guard import BLANK_LINE, EMPTY, LINE_BREAK, REASONING_MARKERS, concat, distrust
from promptkit.messages import Json, Message
from promptkit.model.families import REASONING_PAIRS
from promptkit.render.adapt.calls import text_part
from promptkit.render.adapt.contents import with_start
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes, Numbered, in_progress


class ReasoningAdapter:
    def __init__(self, capabilities: Capabilities, source: str) -> None:
        self._capabilities, self._facts = capabilities, capabilities.calls
        pairs = () if "reasoning_content" in source else REASONING_PAIRS  # it may read that only with thinking on
        self.pair = next((pair for pair in pairs if pair[1] in source), None)
        """The tags of reasoning, if the template knows it only by those."""
        self._has_breaks = self.pair is not None and any(self.pair[0] + end in source for end in ("\n", "\\n"))

    def write_inline(self, messages: list[Numbered], changes: Changes) -> None:
        """Writes the reasoning of the task in progress into the text, as the model did, if it has no other place."""
        if not self.pair:
            return
        turns = in_progress(messages)
        for at, (index, message) in enumerate(messages):
            if index in turns and "reasoning_content" in message:
                if self._facts.reasoning_place or not self._facts.keeps_inline(*self.pair):
                    return
                sentence = "The reasoning of {place} went before its text, since the template has no key for it."
                changes.note("reasoning_as_text", index, sentence)
                opener, closer = (REASONING_MARKERS[marker] for marker in self.pair)
                inside, after = (LINE_BREAK, BLANK_LINE) if self._has_breaks else (EMPTY, EMPTY)
                messages[at] = index, (message := message.copy())
                block = concat([opener, inside, message.pop("reasoning_content"), inside, closer, after])
                message["content"] = with_start(block, message["content"])

    def adapt(self, message: Message, index: int, changes: Changes) -> Message:
        if "reasoning_content" not in message:
            # A key such as think_fast is the template's own word for reasoning.
            if message["role"] != "assistant" or not self._capabilities.needs_reasoning or "think" in str([*message]):
                return message
            sentence = "{place} was given empty reasoning, since the template demands some."
            changes.note("reasoning_added", index, sentence)
            return with_aliases({**message, "reasoning_content": EMPTY})
        reasoning, place = message["reasoning_content"], self._facts.reasoning_place
        if place in (None, "reasoning_content", "thinking") or not reasoning:
            return with_aliases(message)
        sentence = "The reasoning of {place} was given as {form!r}, which is what the template reads."
        changes.note("reasoning_key", index, sentence, form="thinking" if place == "part" else place)
        moved: Json = {place: reasoning}
        if place == "part":
            content = message.get("content") or []
            parts = [text_part(content)] if isinstance(content, str) else content
            moved = {"content": [{"type": distrust("thinking"), "thinking": reasoning}, *parts]}
        return cast(Message, with_aliases(message) | moved)


def with_aliases(message: Message) -> Message:
    """The message with its reasoning under both of the usual keys."""
    return {"thinking": message["reasoning_content"], **message} if "reasoning_content" in message else message
