"""Setting up the streams that read a model's answer to a prompt."""

from collections.abc import Mapping

from promptkit.errors import MessageError
from promptkit.guard import read_flag
from promptkit.learn.chat_syntax import ChatSyntax
from promptkit.messages import function_of
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.record import PromptRecord, has_vocabulary_of
from promptkit.reply.blocks import BlockReader
from promptkit.reply.calls.schemas import Schema
from promptkit.reply.delta_writer import DeltaWriter
from promptkit.reply.detokenizer import FIRST_SILENT, SILENT_STAND_INS, Detokenizer
from promptkit.reply.parser import ReplyParser
from promptkit.reply.stops import Stop, StopFilter, read_stops
from promptkit.reply.syntax import TokenNode

_USE_ITS_BUILDER = "Read its reply with the builder that made it."


def detokenizer(model: ChatModel, data: PromptRecord | None, stop: Stop, special: bool) -> Detokenizer:
    if data is not None:
        _check_vocabulary(model, data)
    return _stream(model, data, {text: text for text in read_stops(stop)}, {}, read_flag("special", special))


def reply_parser(
    model: ChatModel,
    data: PromptRecord | None,
    stop: Stop,
    *,
    stop_in_answer_only: bool = False,
    repair: bool = False,
    stream_arguments: bool = False,
) -> ReplyParser:
    syntax, codec = syntax_for(model, data), model.codec
    patterns, tools = syntax.patterns, None if data is None else _schemas(data)
    stops: dict[str, str | None] = {text: text for text in read_stops(stop)}
    answer_stops = {}
    if read_flag("stop_in_answer_only", stop_in_answer_only):
        # A hidden token is no part of the answer, so a stop that spells one still counts everywhere.
        answer_stops = {text: stops.pop(text) for text in list(stops) if not _hidden_tokens_in(model, text)}
    # Where the vocabulary has no token for a terminator, the model can only spell it.
    stops = dict.fromkeys(syntax.turns.terminators.difference(codec.controls)) | stops

    pause = _pause(model, data)
    stand_ins = {
        text: stand_in
        for text, stand_in in patterns.stand_ins.items()
        if text in codec.controls and (codec.controls[text].id not in model.end_ids or text == pause)
    }
    if data is None:
        opening = syntax.turns.after_user
        begun, seed = patterns.mark(opening.prompt[len(opening.header) :] if opening else ""), ""
    else:
        begun = "".join(text + patterns.stand_ins.get(token, "") for text, token in data.begun_turn)
        seed = f"{len(data.text)} {data.text[-1000:]}"
    streams = read_flag("stream_arguments", stream_arguments)
    writer = DeltaWriter(
        patterns.syntax.padding, tools, seed, streams, StopFilter(answer_stops) if answer_stops else None
    )
    blocks = BlockReader(
        patterns, tools, writer, begun=begun, repair=read_flag("repair", repair), pause=stand_ins.get(pause, "")
    )

    def hidden_spelling(token: int) -> str:
        spelling = codec.lexicon.spelling(token) if token in codec.hidden_ids else ""
        return "" if spelling in stand_ins or any(spelling in each for each in stops) else spelling

    return ReplyParser(_stream(model, data, stops, stand_ins, False), blocks, hidden_spelling)


def _stream(
    model: ChatModel,
    data: PromptRecord | None,
    stops: Mapping[str, str | None],
    stand_ins: dict[str, str],
    special: bool,
) -> Detokenizer:
    """A detokenizer in which a stop string matches its letters, and also the control tokens that it spells."""
    codec, stand_ins = model.codec, dict(stand_ins)
    for token in () if special else (token for text in stops for token in _hidden_tokens_in(model, text)):
        if codec.controls[token].id not in model.end_ids:
            stand_ins.setdefault(token, chr(FIRST_SILENT + len(stand_ins) % SILENT_STAND_INS))
    marked = {
        codec.control_pattern.sub(lambda token: stand_ins.get(token[0], token[0]), text): given
        for text, given in stops.items()
    }
    by_id = {codec.controls[text].id: stand_in for text, stand_in in stand_ins.items()}
    return Detokenizer(model.token_texts[special], StopFilter({**stops, **marked}), _drops_space(model, data), by_id)


def _hidden_tokens_in(model: ChatModel, text: str) -> list[str]:
    codec = model.codec
    spelled = (match[0] for match in codec.control_pattern.finditer(text))
    return [token for token in spelled if token in codec.controls and codec.controls[token].id in codec.hidden_ids]


def last_ids(model: ChatModel, data: PromptRecord) -> list[int]:
    """The end tokens that always end the reply to a prompt: not one after which the model may write its calls."""
    pause = model.codec.controls.get(_pause(model, data))
    return sorted(model.end_ids - {pause.id} if pause else model.end_ids)


def _pause(model: ChatModel, data: PromptRecord | None) -> str:
    """The end token that a call starts with, where a call is a message of its own after the answer's."""
    calls = syntax_for(model, data).reply.calls if data is None or data.tools else None
    first = next(iter(calls.head), None) if calls else None
    token = model.codec.controls.get(first.text) if isinstance(first, TokenNode) else None
    return token.text if token and token.id in model.end_ids else ""


def syntax_for(model: ChatModel, data: PromptRecord | None) -> ChatSyntax:
    """How the reply to a prompt is written."""
    if data is None:
        return model.syntax(False, {})
    _check_vocabulary(model, data)
    if data.model is None and data.template_fingerprint != model.template_fingerprint:
        raise MessageError.at("prompt", "was built with another template.", _USE_ITS_BUILDER, code="foreign_prompt")
    return (data.model or model).syntax(bool(data.tools), data.variables)


def _check_vocabulary(model: ChatModel, data: PromptRecord) -> None:
    if not has_vocabulary_of(data, model):
        raise MessageError.at("prompt", "was built for another model.", _USE_ITS_BUILDER, code="foreign_prompt")


def _drops_space(model: ChatModel, data: PromptRecord | None) -> bool:
    return model.codec.drops_leading_space and not (data and data.ends_in_prefill)


def _schemas(data: PromptRecord) -> dict[str, Schema]:
    """For each tool, the schema of its arguments."""
    return {
        function.get("name") or function["type"]: Schema(function.get("parameters") or function.get("input_schema"))
        for function in map(function_of, data.tools or ())
    }
