"""Setting up the streams that read a model's answer to a prompt."""

from collections.abc import Iterable
from typing import Any

from promptkit.prompt.chat_model import Setup
from promptkit.prompt.prompt import Draft
from promptkit.render.turns import find_blocks
from promptkit.reply.blocks import BlockReader
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.patterns import Grammar
from promptkit.reply.stops import read_stops
from promptkit.request.messages import function_of
from promptkit.spelling import END_TOKENS

Stop = str | Iterable[str] | None


def detokenizer(setup: Setup, draft: Draft | None, stop: Stop, special: bool) -> Detokenizer:
    return Detokenizer(setup.token_texts[bool(special)], read_stops(stop), _drops_space(setup, draft))


def reply_parser(setup: Setup, draft: Draft | None, stop: Stop) -> ReplyParser:
    style = draft.style if draft else setup.profile(setup.choose(False)).style({})
    grammar, framing, controls = style.grammar, style.framing, setup.codec.controls
    stops = {form for text in read_stops(stop) for form in (text, grammar.mark(text))}
    # Where the vocabulary has no token for a terminator, the model can only spell it.
    terminators = {
        framing.after_answer.terminator or framing.after_answer.midway,
        *({framing.after_call.terminator} & END_TOKENS),
    }
    stops |= terminators - controls.keys() - {""}
    stand_ins = {controls[text].id: stand_in for text, stand_in in grammar.stand_ins.items() if text in controls}
    stream = Detokenizer(setup.token_texts[False], tuple(stops), _drops_space(setup, draft), stand_ins)
    if draft is None:
        opening = framing.after_user
        return ReplyParser(
            stream, BlockReader(grammar, None, grammar.mark(opening.prompt[len(opening.header) :] if opening else ""))
        )
    text = draft.rendering.text
    seed = f"{len(text)} {text[-1000:]}"
    return ReplyParser(stream, BlockReader(grammar, _schemas(draft), _begun_turn(draft, grammar), seed))


def _drops_space(setup: Setup, draft: Draft | None) -> bool:
    ends_in_prefill = draft is not None and draft.rendering.prefill_start not in (None, len(draft.rendering.text))
    return setup.codec.drops_leading_space and not ends_in_prefill


def _schemas(draft: Draft) -> dict[str, Any]:
    """For each tool, the schemas of its arguments."""
    schemas = {}
    for function in map(function_of, draft.request.tools or ()):
        parameters = function.get("parameters") or function.get("input_schema")
        properties = parameters.get("properties") if isinstance(parameters, dict) else None
        schemas[function.get("name") or function["type"]] = properties if isinstance(properties, dict) else {}
    return schemas


def _begun_turn(draft: Draft, grammar: Grammar) -> str:
    """What the prompt holds of the assistant's turn after its header, such as an open `<think>` or a prefill."""
    rendering = draft.rendering
    text, roles = rendering.text, list(rendering.roles.items())
    open_message = roles.pop()[0] if rendering.prefill_start is not None else -1
    after_data = max((block.end for block in find_blocks(rendering) if block.message != open_message), default=0)
    header = draft.style.framing.find_header(text, after_data, len(text), roles[-1][1] if roles else None)
    position = header.end if header else rendering.prefill_start or len(text)
    pieces = []
    for start, end, token in draft.marks:
        if start >= position:
            pieces += [text[position:start], grammar.stand_ins.get(token, "")]
            position = end
    return "".join(pieces) + text[position:]
