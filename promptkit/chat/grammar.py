"""The grammar that holds a model's answer to a prompt to what the request demands."""

from typing import Any

from promptkit.chat.replies import syntax_for
from promptkit.errors import MessageError
from promptkit.model.families import END_TOKENS
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import Results
from promptkit.reply.grammar.forms import Forms
from promptkit.reply.grammar.gbnf import TOKEN_FORMS, Dialect, write_gbnf
from promptkit.reply.grammar.request import read_demands
from promptkit.reply.grammar.turn import reply_rule


def grammar(
    model: ChatModel, data: Results, tool_choice: Any, parallel_tool_calls: Any, response_format: Any, dialect: Dialect
) -> str:
    if not isinstance(dialect, str) or dialect not in TOKEN_FORMS:
        raise MessageError.at(
            "dialect", f"must be 'llama.cpp', or 'xgrammar' for vLLM and SGLang, not {dialect!r:.40}."
        )
    syntax = syntax_for(model, data)
    demands = read_demands(data.tools, tool_choice, parallel_tool_calls, response_format)
    model = data.model or model
    codec, turns = model.codec, syntax.turns
    terminators = {
        turns.after_answer.terminator or turns.after_answer.midway,
        *({turns.after_call.terminator} & END_TOKENS),
    }
    ids = {text: token.id for text, token in codec.controls.items()}
    forms = Forms(
        turns.atoms,
        ids,
        model.end_ids,
        frozenset(terminators - {""}),
        turns.after_call.text,
        codec.vocabulary.has_space_prefix,
    )
    rule = reply_rule(syntax.reply, forms, demands, data.begun_turn, data.ends_in_prefill)
    return write_gbnf(rule, dialect, codec.control_ids)
