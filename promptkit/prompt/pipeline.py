"""From a checked request to ids: render, find the control tokens, encode."""

from collections.abc import Sequence

from promptkit.errors import InjectionError
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.request.options import BuildRequest
from promptkit.template.rendering import Rendering
from promptkit.tokenizer.codec import Codec
from promptkit.trusted import Trusted


def build(model: ChatModel, request: BuildRequest, indices: Sequence[int] | None = None) -> PromptData:
    """The prompt for the messages at `indices`, or for all of them."""
    return encode(model, request, render(model, request, indices))


def render(model: ChatModel, request: BuildRequest, indices: Sequence[int] | None = None) -> Rendering:
    renderer = model.renderer_for(bool(request.tools))
    return renderer.render(
        request, indices, generate=request.generate, leave_open=request.leave_open, strict=request.strict
    )


def encode(model: ChatModel, request: BuildRequest, rendering: Rendering) -> PromptData:
    codec = model.codec
    if request.add_bos:
        rendering = _with_one_bos(rendering, model)
    marks, kept_as_text = rendering.find_controls(codec.control_pattern)
    spelled = [*rendering.injections_in_input(codec.control_pattern), *(injection for _, injection in kept_as_text)]
    injections = tuple(dict.fromkeys(spelled))
    if injections and request.raise_on_injection:
        token, message = injections[0].token, injections[0].message
        place = None if message is None else f"messages[{message}]"
        subject = f"{place} spells" if place else "The tools, documents or template variables spell"
        raise InjectionError(
            f"{subject} the control token {token!r}. Remove it, wrap text of your own in promptkit.Trusted, "
            "or pass on_injection='escape' to keep it as text.",
            place=place,
            token=token,
        )
    marks = codec.applicable(rendering.text, marks)
    ids = codec.encode(rendering.text, marks) if codec.vocabulary.pieces else None
    notes = rendering.notes + _lost_bytes(codec, rendering.text)
    return PromptData(model, request, rendering, marks, injections, kept_as_text, notes, ids)


def _with_one_bos(rendering: Rendering, model: ChatModel) -> Rendering:
    bos = model.description.token_variables.get("bos_token", "")
    if bos not in model.codec.controls:
        return rendering
    marks, _ = rendering.find_controls(model.codec.control_pattern)
    written = 0
    while marks[written : written + 1] == [(written * len(bos), (written + 1) * len(bos), bos)]:
        written += 1
    return rendering.splice(0, written * len(bos), Trusted(bos))


def _lost_bytes(codec: Codec, text: str) -> tuple[str, ...]:
    missing = codec.lexicon.missing_bytes
    encoded = text.encode() if missing else b""
    lost = ", ".join(f"{byte:02X}" for byte in missing if byte in encoded)
    return (f"The vocabulary has no token for the bytes {lost}, so they were dropped, as in training.",) if lost else ()
