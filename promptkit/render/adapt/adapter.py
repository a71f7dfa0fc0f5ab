"""Changing a request into a form that its template can take. What it takes as given stays as given.

Each step works on traced copies, so that text keeps its origin wherever it is moved. None reads what a message
says, and none makes a new origin, so that renders of two prefixes of a request number theirs alike.

Renders share what `begin` gives, so a later step puts a changed copy in a message's place, and never changes it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from promptkit.guard import ROLES, distrust
from promptkit.messages import Message
from promptkit.notes import Note
from promptkit.render import probes as p
from promptkit.render.adapt.calls import CallAdapter
from promptkit.render.adapt.contents import ContentAdapter
from promptkit.render.adapt.reasoning import ReasoningAdapter, with_aliases
from promptkit.render.adapt.results import ResultAdapter
from promptkit.render.adapt.roles import RoleAdapter
from promptkit.render.adapt.schemas import SchemaAdapter
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes
from promptkit.request.messages import Request


@dataclass(slots=True)
class Begun:
    """A message after the steps that look at no other."""

    index: int
    message: Message
    changes: Changes | None
    finished: tuple[Message, Changes | None] | None = None
    """What the last steps make of it, if those between leave it as it is."""


class Adapter:
    def __init__(self, capabilities: Capabilities, source: str) -> None:
        self._capabilities = capabilities
        self._roles = RoleAdapter(capabilities)
        self._calls = CallAdapter(capabilities)
        self._results = ResultAdapter(capabilities)
        self._contents = ContentAdapter(capabilities)
        self._reasoning = ReasoningAdapter(capabilities, source)
        self._schemas = SchemaAdapter(capabilities)
        self._leaves_alone = lru_cache(8)(self._no_step_changes)

    def begin(self, message: Message, index: int, strict: bool, is_probe: bool = False) -> Begun:
        """Changes a newly traced message in place."""
        is_only_text = len(message) == 2 and isinstance(message.get("content"), str) and message["content"]
        if is_only_text and self._leaves_alone(message["role"]):
            return Begun(index, message, None, (message, None))
        changes = Changes([], [])
        if self._capabilities.answers_probes:
            self._roles.rename(message, index, changes)
            if len(message) > 2:
                self._contents.adapt_keys(message, index, changes)
            if "tool_calls" in message:
                self._calls.adapt(message, f"messages[{index}]", changes, strict, is_probe)
        return Begun(index, message, changes.if_any())

    def _no_step_changes(self, role: str) -> bool:
        """Whether a message that is only this role and some text stays as it is. No step reads the text."""
        if role not in ("system", "user", "assistant") or not self._capabilities.answers_probes:
            return False
        message = p.says(ROLES[role], distrust(p.VALUE))
        return self._finish(message, 0)[0] is message

    def messages(self, begun: list[Begun], request: Request, changes: Changes, is_probe: bool) -> list[Message]:
        """The messages as the template takes them. A probe's calls and results stay, since it is they that it tests."""
        if not self._capabilities.answers_probes:
            return [with_aliases(each.message) for each in begun]
        messages, unchanged, has_calls = [], {}, False
        for each in begun:
            messages.append((each.index, message := each.message))
            unchanged[id(message)] = each
            has_calls = has_calls or "tool_calls" in message
            if each.changes:
                changes.add(each.changes)
        if has_calls and not is_probe:
            if request.variables.get("enable_thinking") is not False:  # a template may then write an empty block
                self._reasoning.write_inline(messages, changes)
            messages = self._results.adapt(messages, request.sampled, changes)
            self._calls.give_other_form(messages, changes)
        finished = []
        for index, message in self._roles.arrange(messages, bool(request.tools), changes):
            each = unchanged.get(id(message)) or Begun(index, message, None)
            last, made = each.finished = each.finished or self._finish(message, index)
            finished.append(last)
            if made:
                changes.add(made)
        return finished

    def _finish(self, message: Message, index: int) -> tuple[Message, Changes | None]:
        changes = Changes([], [])
        message = self._reasoning.adapt(self._contents.adapt(message, f"messages[{index}]", changes), index, changes)
        return message, changes.if_any()

    def tools(self, tools: list[Any]) -> tuple[list[Any] | None, list[Note]]:
        """The tools, changed in place, and the notes. Both are remembered, so they depend on nothing else."""
        if not tools and not self._capabilities.schemas.ignores_empty_tools:
            sentence = "The empty list of tools was left out, since the template would introduce it."
            return None, [Note("empty_tools_left_out", sentence, place="tools")]
        changes = Changes([], [])
        for at, tool in enumerate(tools):
            self._schemas.adapt(tool, f"tools[{at}]", changes)
        return tools, changes.notes
