"""Setting up the streams that read a model's answer to a prompt."""

from collections.abc import Iterable
from typing import Any

from promptkit.model.families import END_TOKENS
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.prompt import PromptData
from promptkit.render.turns import find_blocks
from promptkit.reply.blocks import BlockReader
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.patterns import ReplyPatterns
from promptkit.reply.stops import read_stops
from promptkit.request.options import read_flag
from promptkit.request.shapes import function_of

Stop = str | Iterable[str] | None


def detokenizer(model: ChatModel, data: PromptData | None, stop: Stop, special: bool) -> Detokenizer:
    return Detokenizer(model.token_texts[read_flag("special", special)], read_stops(stop), _drops_space(model, data))


def reply_parser(model: ChatModel, data: PromptData | None, stop: Stop) -> ReplyParser:
    syntax = data.syntax if data else model.syntax(False, {})
    patterns, turn_syntax, controls = syntax.patterns, syntax.turns, model.codec.controls
    stops = {form for text in read_stops(stop) for form in (text, patterns.mark(text))}
    # Where the vocabulary has no token for a terminator, the model can only spell it.
    terminators = {
        turn_syntax.after_answer.terminator or turn_syntax.after_answer.midway,
        *({turn_syntax.after_call.terminator} & END_TOKENS),
    }
    stops |= terminators - controls.keys() - {""}
    stand_ins = {controls[text].id: stand_in for text, stand_in in patterns.stand_ins.items() if text in controls}
    stream = Detokenizer(model.token_texts[False], tuple(stops), _drops_space(model, data), stand_ins)
    if data is None:
        opening = turn_syntax.after_user
        return ReplyParser(
            stream, BlockReader(patterns, None, patterns.mark(opening.prompt[len(opening.header) :] if opening else ""))
        )
    text = data.rendering.text
    seed = f"{len(text)} {text[-1000:]}"
    return ReplyParser(stream, BlockReader(patterns, _schemas(data), _begun_turn(data, patterns), seed))


def _drops_space(model: ChatModel, data: PromptData | None) -> bool:
    ends_in_prefill = data is not None and data.rendering.prefill_start not in (None, len(data.rendering.text))
    return model.codec.drops_leading_space and not ends_in_prefill


def _schemas(data: PromptData) -> dict[str, Any]:
    """For each tool, the schemas of its arguments."""
    schemas = {}
    for function in map(function_of, data.request.tools or ()):
        parameters = function.get("parameters") or function.get("input_schema")
        properties = parameters.get("properties") if isinstance(parameters, dict) else None
        schemas[function.get("name") or function["type"]] = properties if isinstance(properties, dict) else {}
    return schemas


def _begun_turn(data: PromptData, patterns: ReplyPatterns) -> str:
    """What the prompt holds of the assistant's turn after its header, such as an open `<think>` or a prefill."""
    rendering = data.rendering
    text, roles = rendering.text, list(rendering.roles.items())
    open_message = roles.pop()[0] if rendering.prefill_start is not None else -1
    after_data = max((block.end for block in find_blocks(rendering) if block.message != open_message), default=0)
    header = data.syntax.turns.find_header(text, after_data, len(text), roles[-1][1] if roles else None)
    position = header.end if header else rendering.prefill_start or len(text)
    pieces = []
    for start, end, token in data.marks:
        if start >= position:
            pieces += [text[position:start], patterns.stand_ins.get(token, "")]
            position = end
    return "".join(pieces) + text[position:]
