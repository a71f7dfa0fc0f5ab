"""Changing a request into a form that its template can take. What it takes as given stays as given.

Each step works on traced copies, so that text keeps its origin wherever it is moved. None reads what a message
says, and none makes a new origin, so that renders of two prefixes of a request number theirs alike.

Renders share what `begin` gives, so a later step puts a changed copy in a message's place, and never changes it.
"""

import re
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

_LETTERS = {"system": "s", "user": "u", "assistant": "a", "tool": "t"}
_ROLES = {letter: role for role, letter in _LETTERS.items()} | {"c": "assistant"}
_USUAL_ORDER = re.compile("s?u(?:act|au)*+(?:ac?)?")
"""A question, and then any number of single calls with their results, and of answers with a further question."""


@dataclass(slots=True)
class Begun:
    """A message after the steps that look at no other."""

    index: int
    message: Message
    letters: str
    """One for its role, and a `c` for each call."""
    changes: Changes | None = None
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
            return Begun(index, message, _LETTERS[message["role"]], None, (message, None))
        changes = Changes([], [])
        if self._capabilities.answers_probes:
            self._roles.rename(message, index, changes)
            if len(message) > 2:
                self._contents.adapt_keys(message, index, changes)
            if "tool_calls" in message:
                self._calls.adapt(message, f"messages[{index}]", changes, strict, is_probe)
        letters = _LETTERS.get(message["role"], "?") + "c" * len(message.get("tool_calls", ()))
        return Begun(index, message, letters, changes.if_any())

    def _no_step_changes(self, role: str) -> bool:
        """Whether a message that is only this role and some text stays as it is. No step reads the text."""
        if role not in ("system", "user", "assistant") or not self._capabilities.answers_probes:
            return False
        message = p.says(ROLES[role], distrust(p.VALUE))
        return self._finish(Begun(0, message, ""))[0] is message

    def messages(self, begun: list[Begun], request: Request, changes: Changes, is_probe: bool) -> list[Message]:
        """The messages as the template takes them. A probe's calls and results stay, since it is they that it tests."""
        if not self._capabilities.answers_probes:
            return [with_aliases(each.message) for each in begun]
        order = ""
        for each in begun:
            order += each.letters
            if each.changes:
                changes.add(each.changes)
        if is_probe or not self._takes(order, request):
            begun = self._arranged(begun, request, changes, is_probe)
        finished = []
        for each in begun:
            message, made = each.finished or self._finish(each)
            finished.append(message)
            if made:
                changes.add(made)
        return finished

    def _takes(self, order: str, request: Request) -> bool:
        """Whether the steps that look at several messages have nothing to do."""
        if not _USUAL_ORDER.fullmatch(order) or (order[0] == "s" and not self._roles.keeps_system(_ROLES[order[-1]])):
            return False
        if "c" not in order:
            return True
        reads_calls = self._capabilities.argument_forms and not self._reasoning.pair
        return bool(reads_calls) and request.sampled is None and self._results.ids.are_ignored

    def _arranged(self, begun: list[Begun], request: Request, changes: Changes, is_probe: bool) -> list[Begun]:
        messages = [(each.index, each.message) for each in begun]
        if not is_probe and any("c" in each.letters for each in begun):
            if request.variables.get("enable_thinking") is not False:  # a template may then write an empty block
                self._reasoning.write_inline(messages, changes)
            messages = self._results.adapt(messages, request.sampled, changes)
            self._calls.give_other_form(messages, changes)
        unchanged = {id(each.message): each for each in begun}
        arranged = self._roles.arrange(messages, bool(request.tools), changes)
        return [unchanged.get(id(message)) or Begun(index, message, "") for index, message in arranged]

    def _finish(self, begun: Begun) -> tuple[Message, Changes | None]:
        changes = Changes([], [])
        message = self._contents.adapt(begun.message, f"messages[{begun.index}]", changes)
        begun.finished = self._reasoning.adapt(message, begun.index, changes), changes.if_any()
        return begun.finished

    def tools(self, tools: list[Any]) -> tuple[list[Any] | None, list[Note]]:
        """The tools, changed in place, and the notes. Both are remembered, so they depend on nothing else."""
        if not tools and not self._capabilities.schemas.ignores_empty_tools:
            sentence = "The empty list of tools was left out, since the template would introduce it."
            return None, [Note("empty_tools_left_out", sentence, place="tools")]
        changes = Changes([], [])
        for at, tool in enumerate(tools):
            self._schemas.adapt(tool, f"tools[{at}]", changes)
        return tools, changes.notes
