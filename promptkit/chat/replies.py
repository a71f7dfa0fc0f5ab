"""Setting up the streams that read a model's answer to a prompt."""

from collections.abc import Iterable
from typing import Any

from promptkit.errors import MessageError
from promptkit.model.families import END_TOKENS
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.chat_syntax import ChatSyntax
from promptkit.prompt.data import Results, has_vocabulary_of
from promptkit.reply.blocks import BlockReader
from promptkit.reply.detokenizer import Detokenizer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.stops import read_stops
from promptkit.request.options import read_flag
from promptkit.request.shapes import function_of

Stop = str | Iterable[str] | None


def detokenizer(model: ChatModel, data: Results | None, stop: Stop, special: bool) -> Detokenizer:
    if data is not None:
        _check_vocabulary(model, data)
    return Detokenizer(model.token_texts[read_flag("special", special)], read_stops(stop), _drops_space(model, data))


def reply_parser(model: ChatModel, data: Results | None, stop: Stop) -> ReplyParser:
    syntax = syntax_for(model, data)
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
    begun = "".join(text + patterns.stand_ins.get(token, "") for text, token in data.begun_turn)
    seed = f"{len(data.text)} {data.text[-1000:]}"
    return ReplyParser(stream, BlockReader(patterns, _schemas(data), begun, seed))


def syntax_for(model: ChatModel, data: Results | None) -> ChatSyntax:
    """How the reply to a prompt is written."""
    if data is None:
        return model.syntax(False, {})
    _check_vocabulary(model, data)
    if data.model is None and data.template_fingerprint != model.template_fingerprint:
        raise MessageError.at(
            "prompt", "was built with another template. Read its reply with the builder that made it."
        )
    return (data.model or model).syntax(bool(data.tools), data.variables)


def _check_vocabulary(model: ChatModel, data: Results) -> None:
    if not has_vocabulary_of(data, model):
        raise MessageError.at("prompt", "was built for another model. Read its reply with the builder that made it.")


def _drops_space(model: ChatModel, data: Results | None) -> bool:
    return model.codec.drops_leading_space and not (data and data.ends_in_prefill)


def _schemas(data: Results) -> dict[str, Any]:
    """For each tool, the schemas of its arguments."""
    schemas = {}
    for function in map(function_of, data.tools or ()):
        parameters = function.get("parameters") or function.get("input_schema")
        properties = parameters.get("properties") if isinstance(parameters, dict) else None
        schemas[function.get("name") or function["type"]] = properties if isinstance(properties, dict) else {}
    return schemas
