"""From a request to a rendering: trace, adapt, run the template, and see that nothing was lost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from promptkit.errors import MessageError, TemplateError
from promptkit.render.adapting import Adapter
from promptkit.render.capabilities import Capabilities, with_content
from promptkit.render.losses import Losses, find_losses
from promptkit.render.probing import PROBE_SECONDS, Prober, render_as_given
from promptkit.request import probes as p
from promptkit.request.messages import Request
from promptkit.request.shapes import ASSISTANT_ROLES, Message
from promptkit.spelling import MARKER
from promptkit.template.budget import BASE_SECONDS
from promptkit.template.ledger import Ledger
from promptkit.template.rendering import Rendering
from promptkit.template.template import ChatTemplate
from promptkit.template.traced import Traced, plain

_STAND_IN = "x"


class Renderer:
    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self.capabilities = Capabilities(Prober(partial(render_as_given, template), {}))

    def render(
        self,
        request: Request,
        indices: Sequence[int] | None = None,
        *,
        generate: bool = False,
        leave_open: bool = False,
        strict: bool = True,
    ) -> Rendering:
        """Renders the messages at `indices`, or all of them."""
        indices = range(len(request.messages)) if indices is None else indices
        prefill = None
        if leave_open:
            request, prefill = _with_stand_in(request, indices[-1])
        rendering, lost = self._run(request, indices, generate)
        lost += self._describe_losses(rendering, request, indices, generate, notes := list(rendering.notes))
        if lost and strict:
            raise TemplateError(
                f"{lost[0]} Change the request or the template, or pass strict=False to go on without it."
            )
        if lost or len(notes) > len(rendering.notes):
            rendering.notes = (*notes, *lost)
        if prefill is None:
            return rendering
        last = indices[-1]
        trusted = request.messages[last]["role"] in request.trusted_roles
        return _continue_with(rendering, last, prefill, trusted)

    def prober(self, variables: dict[str, Any]) -> Prober:
        """Renders probes adapted to the template, as real requests are."""

        def render(request: Request, generate: bool) -> str:
            return self._run(request, range(len(request.messages)), generate, PROBE_SECONDS)[0].text

        return Prober(render, variables)

    @cached_property
    def own_text(self) -> str:
        """All that the template writes or tests for: its constants, and the markers that it builds from pieces."""
        return "\0".join([*self.template.constants, *(p.WORD.sub("\0", text or "") for text in self._probe_chats)])

    @property
    def answers_probes(self) -> bool:
        """If not, `own_text` may lack markers that the template builds."""
        return self._probe_chats[0] is not None

    @cached_property
    def _probe_chats(self) -> tuple[str | None, str | None]:
        prober = self.prober({})
        chat = prober.text(p.says("system", p.SYSTEM), p.ASKS, p.ANSWERS, p.FOLLOWS_UP, generate=True)
        return chat or prober.text(p.ASKS, generate=True), prober.text(p.ASKS, p.CALLS, p.RETURNS, p.ANSWERS)

    def _run(
        self, request: Request, indices: Sequence[int], generate: bool, seconds: float = BASE_SECONDS
    ) -> tuple[Rendering, list[str]]:
        ledger, notes = Ledger(), list(request.notes)
        lost: list[str] = []
        can = self.capabilities
        if request.variables and not can.answers_probes:
            can = Capabilities(Prober(partial(render_as_given, self.template), request.variables))
        adapter = Adapter(can, notes.append, lost.append)
        tools = None if request.tools is None else adapter.tools(ledger.value(request.tools, None, "tools"))
        variables = {name: ledger.value(value, None, "other") for name, value in request.variables.items()}
        variables["tools"] = tools
        variables["documents"] = (
            None if request.documents is None else ledger.value(request.documents, None, "documents")
        )
        roles = {index: request.messages[index]["role"] for index in indices}
        traced = [
            (i, ledger.message(request.messages[i], i, role in request.trusted_roles)) for i, role in roles.items()
        ]
        variables["messages"] = adapter.messages(traced)
        variables["add_generation_prompt"] = generate
        text, generated = self.template.render(variables, ledger, request, seconds)
        return Rendering(text, ledger, roles, tuple(notes), generated), lost

    def _describe_losses(
        self, rendering: Rendering, request: Request, indices: Sequence[int], generate: bool, notes: list[str]
    ) -> list[str]:
        """Returns the losses that are errors, and adds those that templates make on purpose to `notes`."""
        losses = find_losses(rendering)
        if losses is None:
            return []
        lost = [f"The template leaves out the call to {name!r} in messages[{index}]." for index, name in losses.calls]
        if "tools" in losses.fields:
            lost.insert(0, "This template ignores tools, so the model would never see them.")
        if "documents" in losses.fields:
            notes.append("This template ignores documents, so the model does not see them.")
        beside_calls = {index for index in losses.whole if request.messages[index].get("tool_calls")}
        notes += [f"The template leaves out the text beside the call in messages[{i}]." for i in sorted(beside_calls)]
        vanished = losses.whole - beside_calls
        if vanished:
            # Text that the template consumes, such as /no_think, differs from a message that it has no place for.
            messages = [with_content(m, _STAND_IN) if i in vanished else m for i, m in enumerate(request.messages)]
            again, _ = self._run(replace(request, messages=messages), indices, generate)
            consumed = vanished - (find_losses(again) or Losses()).whole
            losses.partial |= consumed
            lost += [
                f"The template leaves out messages[{i}] (role {rendering.roles[i]!r})."
                for i in sorted(vanished - consumed)
            ]
        cut = sorted(index for index in losses.partial if rendering.roles[index] not in ASSISTANT_ROLES)
        notes += [f"The template leaves out part of messages[{index}]." for index in cut]
        return lost


def _with_stand_in(request: Request, index: int) -> tuple[Request, str]:
    """Templates trim and rewrite a message's text, and an empty one has no origin to cut at."""
    message: Message = request.messages[index]
    if message.get("tool_calls"):
        raise MessageError.at(f"messages[{index}]", "has tool calls, so continue_final_message cannot leave it open.")
    content = message.get("content") or ""
    if isinstance(content, str):
        prefill, content = content, _STAND_IN
    elif isinstance(content, list) and isinstance(content[-1], dict) and "text" in content[-1]:
        prefill, content = content[-1]["text"], [*content[:-1], {**content[-1], "text": _STAND_IN}]
    else:
        raise MessageError.at(
            f"messages[{index}].content", "must end in text for continue_final_message to continue it."
        )
    messages = [*request.messages[:index], with_content(message, content), *request.messages[index + 1 :]]
    return replace(request, messages=messages), prefill


def _continue_with(rendering: Rendering, index: int, prefill: str, trusted: bool) -> Rendering:
    """Cuts the text at the stand-in, and puts the prefill there."""
    origins = enumerate(rendering.ledger.origins)
    stand_in = max(number for number, origin in origins if (origin.message, origin.field) == (index, "content"))
    if stand_in not in rendering.spans_by_origin:
        raise TemplateError(f"The template leaves out messages[{index}], so it cannot be continued.")
    cut = rendering.spans_by_origin[stand_in][-1][1] - len(_STAND_IN)
    ending: Traced = rendering.ledger.value(prefill, index, "content", trusted)
    continued = rendering.splice(cut, None, ending)
    opener = MARKER.match(ending)
    if opener and continued.is_trusted_at(cut):
        # The prefill opens a block, such as <think>, of which the template wrote an empty one.
        header_start = max((min(end, cut) for start, end, _ in rendering.data_runs if start < cut), default=0)
        if (written := rendering.text.rfind(plain(opener[0]), header_start, cut)) >= 0:
            cut, continued = written, rendering.splice(written, None, ending)
    continued.generated, continued.prefill_start = (), cut
    return continued
