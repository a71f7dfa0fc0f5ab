"""From a request to a rendering: trace, adapt, run the template, and see that nothing was lost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from promptkit.errors import TemplateError
from promptkit.guard import Rendering
from promptkit.messages import ASSISTANT_ROLES, TOOL_ROLES
from promptkit.notes import Note
from promptkit.render import probes as p
from promptkit.render.adapt.adapter import Adapter
from promptkit.render.capabilities import Capabilities
from promptkit.render.changes import Changes, in_progress
from promptkit.render.facts.basics import with_content
from promptkit.render.losses import Losses, cut_past_switches, describe_loss, find_losses, unshown_reasoning
from promptkit.render.memory import NO_MEMORY, Memory, shared_start, unshared
from promptkit.render.open_turns import TurnOpener
from promptkit.render.probing import PROBE_SECONDS, Prober
from promptkit.request.messages import Request
from promptkit.template.budget import BASE_SECONDS
from promptkit.template.template import ChatTemplate


class Renderer:
    def __init__(self, template: ChatTemplate, memory: Memory = NO_MEMORY) -> None:
        self.template = template
        self.capabilities = Capabilities(Prober.as_given(template, {}))
        self._adapter = Adapter(self.capabilities, template.source)
        self._memory = memory
        self._opener = TurnOpener(self.prober({}), self._probe)

    def render(
        self, request: Request, indices: Sequence[int] | None = None, *, generate: bool = False, strict: bool = True
    ) -> Rendering:
        """Renders the messages at `indices`, or all of them."""
        indices = range(len(request.messages)) if indices is None else indices
        rendering, lost = self._run(request, indices, generate, strict)
        lost += self._describe_losses(rendering, request, indices, generate, notes := list(rendering.notes))
        if lost and strict:
            raise TemplateError(
                lost[0], "Change the request or the template, or pass strict=False to go on without it."
            )
        if lost or len(notes) > len(rendering.notes):
            rendering.notes = (*notes, *lost)
        return self._opener.reopened(rendering, generate)

    def prober(self, variables: dict[str, Any]) -> Prober:
        """Renders probes adapted to the template, as real requests are."""
        return Prober(lambda request, generate: self._probe(request, generate).text, variables)

    def _probe(self, request: Request, generate: bool) -> Rendering:
        return self._run(request, range(len(request.messages)), generate, True, is_probe=True)[0]

    @cached_property
    def own_text(self) -> str:
        """All that the template writes or tests for: its constants, and the markers that it builds from pieces."""
        return "\0".join([*self.template.constants, *(p.WORD.sub("\0", text or "") for text in self._probe_chats)])

    @property
    def answers_probes(self) -> bool:
        """Whether an adapted probe renders. If not, `own_text` may lack markers that the template builds."""
        return self._probe_chats[0] is not None

    @cached_property
    def _probe_chats(self) -> tuple[str | None, str | None]:
        prober = self.prober({})
        chat = prober.text(p.says("system", p.SYSTEM), p.ASKS, p.ANSWERS, p.FOLLOWS_UP, generate=True)
        return chat or prober.text(p.ASKS, generate=True), prober.text(p.ASKS, p.CALLS, p.RETURNS, p.ANSWERS)

    def _run(
        self, request: Request, indices: Sequence[int], generate: bool, strict: bool, is_probe: bool = False
    ) -> tuple[Rendering, list[Note]]:
        adapter, memory = self._adapter, NO_MEMORY if is_probe else self._memory
        if request.variables and not self.capabilities.answers_probes:
            prober = Prober.as_given(self.template, request.variables)
            adapter = Adapter(Capabilities(prober), self.template.source)
            memory = NO_MEMORY
        ledger, tools, notes = memory.tools(request.tools, adapter)
        changes = Changes(list(request.notes), [])
        variables: dict[str, Any] = {"tools": tools, "documents": None}
        for note in notes:
            (changes.lost if note.code == "schema_left_out" else changes.notes).append(note)
        for name, value in request.variables.items():
            variables[name] = ledger.value(value, None, "other")
        if request.documents is not None:
            variables["documents"] = ledger.value(request.documents, None, "documents")
        begun = memory.messages(request, indices, ledger, adapter, strict, is_probe)
        if generate and begun and not is_probe:
            asking = self._opener.asking((begun[-1].index, begun[-1].message), changes)
            begun += [adapter.begin(message, index, strict) for index, message in asking]
        variables["messages"] = adapter.messages(begun, request, changes, is_probe)
        if self.template.mutates:
            variables, ledger.printed = unshared(variables), None
        variables["add_generation_prompt"] = generate
        seconds = PROBE_SECONDS if is_probe else BASE_SECONDS
        text, generated, borders = self.template.render(variables, ledger, request, seconds)
        roles = {index: request.messages[index]["role"] for index in changes.order or indices}
        return Rendering(text, ledger, roles, tuple(dict.fromkeys(changes.notes)), generated, borders), changes.lost

    def _describe_losses(
        self, rendering: Rendering, request: Request, indices: Sequence[int], generate: bool, notes: list[Note]
    ) -> list[Note]:
        """Returns the losses that are errors, and adds those that templates make on purpose to `notes`."""
        lost = self._lost_reasoning(rendering, request, indices, notes)
        last = self._memory.last_prompt(request) if request.recurs else None
        first = shared_start(rendering.ledger.origins, last.shown) if last and last.cut.shared_with(rendering[:]) else 0
        if (losses := find_losses(rendering, first)) is None:
            rendering.is_whole = True
            return lost
        lost += [describe_loss("call_left_out", index, name=name) for index, name in losses.calls]
        if "tools" in losses.fields:
            lost.insert(0, describe_loss("tools_ignored", "tools"))
        if "documents" in losses.fields:
            lost.append(describe_loss("documents_ignored", "documents"))
        beside_calls = {index for index in losses.whole if request.messages[index].get("tool_calls")}
        notes += [describe_loss("text_beside_call_left_out", i) for i in sorted(beside_calls)]
        vanished = losses.whole - beside_calls
        if vanished:
            # Text that the template consumes, such as /no_think, differs from a message that it has no place for.
            messages = [with_content(m, p.VALUE) if i in vanished else m for i, m in enumerate(request.messages)]
            again, _ = self._run(replace(request, messages=messages), indices, generate, False)
            consumed = vanished - (find_losses(again) or Losses()).whole
            losses.partial |= consumed
            lost += [describe_loss("message_left_out", i, role=rendering.roles[i]) for i in sorted(vanished - consumed)]
        cut = sorted(index for index in losses.partial if rendering.roles[index] not in ASSISTANT_ROLES)
        if "from_json" in self.template.source:  # a result that is parsed and printed again keeps only some origins
            cut = [index for index in cut if rendering.roles[index] not in TOOL_ROLES]
        shortened = cut_past_switches(rendering, cut, self.template.constants) if cut else set()
        notes += [describe_loss("text_cut", index) for index in cut if index not in shortened]
        return lost + [describe_loss("text_lost", index) for index in sorted(shortened)]

    def _lost_reasoning(
        self, rendering: Rendering, request: Request, indices: Sequence[int], notes: list[Note]
    ) -> list[Note]:
        """To leave reasoning out is a template's design, unless it keeps that of a task in progress as a rule."""
        if not (unshown := unshown_reasoning(rendering)):
            return []
        if lost := in_progress([(i, request.messages[i]) for i in indices]).intersection(unshown):
            task = (p.ASKS, p.CALLS | {"reasoning_content": p.THOUGHT}, p.RETURNS, p.CALLS, p.RETURNS)
            text = self.prober(request.variables).text(*task, tools=request.tools and p.TOOLS, generate=True)
            lost = lost if p.THOUGHT in (text or "") else set()
        notes += [describe_loss("reasoning_left_out", index) for index in dict.fromkeys(unshown) if index not in lost]
        return [describe_loss("reasoning_lost", index) for index in sorted(lost)]
