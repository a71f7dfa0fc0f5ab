"""From a checked request to ids: render, find the control tokens, encode."""

from collections.abc import Sequence
from operator import itemgetter

from promptkit.guard import Cut, Rendering
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.injections import hidden_matches, markers_in_text, refusal, tokens_in_input, tokens_in_text
from promptkit.render.memory import shared_start
from promptkit.render.prefill import left_open
from promptkit.request.options import BuildRequest
from promptkit.segments import Span
from promptkit.stopping import FarTooLongError
from promptkit.tokenizer.codec import flatten
from promptkit.tokenizer.losses import lost_text


def build(model: ChatModel, request: BuildRequest, indices: Sequence[int] | None = None) -> PromptData:
    """The prompt for the messages at `indices`, or for all of them."""
    return encode(model, request, render(model, request, indices))


def render(model: ChatModel, request: BuildRequest, indices: Sequence[int] | None = None) -> Rendering:
    renderer = model.renderer_for(bool(request.tools), request.messages)
    if request.leave_open:
        reply = model.syntax(bool(request.tools), request.variables, request.messages).reply
        rendering = left_open(renderer, request, indices or range(len(request.messages)), reply)
    else:
        rendering = renderer.render(request, indices, generate=request.generate, strict=request.strict)
    if not request.image_settings:
        return rendering
    from promptkit.prompt.images import expand_images

    return expand_images(model, request, request.image_settings, rendering)


def encode(model: ChatModel, request: BuildRequest, rendering: Rendering) -> PromptData:
    """The final check, and the only way from a rendering to ids."""
    codec = model.codec
    if request.add_bos:
        rendering = _with_one_bos(rendering, model)
    last = model.memory.last_prompt(request) if request.recurs else None
    cut = codec.cut(rendering[:], last.cut if last else None)
    kept_as_text, notes = tokens_in_text(rendering, cut), rendering.notes + hidden_matches(rendering)
    respelled: list[Span] = []
    if markers := model.plain_markers(request):
        spelled = markers_in_text(rendering, markers, request.messages)
        respelled += [(start, start + len(injection.token)) for start, injection in spelled]
        kept_as_text += spelled
    respelled += [(at, at) for at in rendering.borders]
    searched = shared_start(rendering.ledger.strings, last.harmless) if last else 0
    in_input = tokens_in_input(rendering.ledger, codec.control_pattern, searched)
    if request.recurs:
        model.memory.remember_prompt(request, rendering, cut, in_input is None)
    injections = tuple(dict.fromkeys([*(in_input or ()), *map(itemgetter(1), kept_as_text)]))
    if injections and request.raise_on_injection:
        raise refusal(injections[0], injections[0].token in codec.controls)
    try:
        chunks, excess = codec.encode(cut, respelled=respelled) if codec.vocabulary.pieces else None, None
    except FarTooLongError as error:  # a chat's other samples may still fit
        chunks, excess = None, error.with_traceback(None)
    if chunks and codec.may_lose_text:
        notes += lost_text(codec, list(cut.parts), flatten(chunks))
    return PromptData(model, request, rendering, cut, respelled, injections, kept_as_text, notes, chunks, excess)


def _with_one_bos(rendering: Rendering, model: ChatModel) -> Rendering:
    bos = model.codec.gate.token(model.description.token_variables.get("bos_token", ""))
    parts, written = Cut(rendering[:], model.codec.control_pattern).parts, 0
    while parts[2 * written : 2 * written + 2] == ("", bos):
        written += 1
    return rendering.splice(0, written * len(bos), bos)
