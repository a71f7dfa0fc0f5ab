"""The grammar that holds a model's answer to a prompt to what the request demands."""

import json
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from promptkit.bounded import BoundedDict
from promptkit.errors import MessageError
from promptkit.grammar.forms import FormWriter
from promptkit.grammar.gbnf import TOKEN_FORMS, Dialect, write_gbnf
from promptkit.grammar.notations import json_notation
from promptkit.grammar.request import Demands, Tool, read_demands
from promptkit.grammar.rules import Budget, Rule
from promptkit.grammar.schemas import Node
from promptkit.grammar.turn import reply_rule
from promptkit.grammar.values import compile_schema
from promptkit.learn.chat_syntax import ChatSyntax
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.record import PromptRecord
from promptkit.prompt.replies import syntax_for
from promptkit.reply.syntax import EMPTY, ReplyForm, TokenNode

_REMEMBERED = BoundedDict[tuple[weakref.ref[ChatSyntax], str, bool], str](32 << 20)
"""An agent asks for the same grammar on every turn."""


def grammar(
    model: ChatModel,
    data: PromptRecord,
    tool_choice: Any,
    parallel_tool_calls: Any,
    response_format: Any,
    dialect: Dialect,
    after: ReplyForm = EMPTY,
    loosens: bool = False,
) -> str:
    """The grammar for what follows the prompt and then `after`.

    With `loosens`, no schema is refused that the request only offers. The text is empty if no grammar can be had.
    """
    if not isinstance(dialect, str) or dialect not in TOKEN_FORMS:
        raise MessageError.at(
            "dialect", f"must be 'llama.cpp', or 'xgrammar' for vLLM and SGLang, not {dialect!r:.40}."
        )
    syntax = syntax_for(model, data)
    demands = read_demands(data.tools, tool_choice, parallel_tool_calls, response_format)
    begun = [
        *data.begun_turn,
        *(("", n.text) if isinstance(n, TokenNode) else (ReplyForm([n]).text, "") for n in after),
    ]
    try:
        asked = json.dumps([data.tools, tool_choice, demands.is_parallel, response_format, dialect, begun, loosens])
    except (TypeError, ValueError, RecursionError):
        asked = ""  # not plain data, which compiling reports with its place
    key = (weakref.ref(syntax), asked, data.ends_in_prefill)
    if (text := _REMEMBERED.get(key)) is None:
        model = data.model or model
        rule_for = partial(
            reply_rule, syntax.reply, _forms(model, syntax), begun=begun, is_prefill=data.ends_in_prefill
        )
        rule = _loosened_rule(rule_for, demands) if loosens and demands.mode == "auto" else rule_for(demands)
        text = write_gbnf(rule, dialect, model.codec.control_ids) if rule else ""
        if asked and model.remembers:
            _REMEMBERED.remember(key, text, len(asked) + len(text))
    return text


def _loosened_rule(rule_for: Callable[[Demands], Rule], demands: Demands) -> Rule | None:
    """The rule in which a tool takes any object if it is not strict, and its schema cannot be compiled."""
    budget = Budget()

    def loose(tool: Tool) -> Tool:
        return tool if tool.strict else replace(tool, parameters=Node(tool.parameters.place, {"type": "object"}))

    def loose_if_needed(tool: Tool) -> Tool:
        with suppress(MessageError):
            compile_schema(tool.parameters, tool.strict, [json_notation(frozenset())], budget)
            return tool
        return loose(tool)

    try:
        if not demands.is_binding:  # a grammar in which no call can be written would forbid them all
            rule_for(replace(demands, mode="required", tools=list(map(loose, demands.tools[:1]))))
        for change in (replace, loose_if_needed):
            try:
                return rule_for(replace(demands, tools=list(map(change, demands.tools))))
            except MessageError as error:
                if (error.place or "").startswith("response_format") or all(tool.strict for tool in demands.tools):
                    raise  # loosening cannot help, and each attempt can take a second
        return rule_for(replace(demands, tools=list(map(loose, demands.tools))))
    except MessageError:
        if demands.is_binding:
            raise
        return None


def _forms(model: ChatModel, syntax: ChatSyntax) -> FormWriter:
    return FormWriter(
        atoms=syntax.turns.atoms,
        ids={text: token.id for text, token in model.codec.controls.items()},
        end_ids=model.end_ids,
        terminators=syntax.turns.terminators,
        after_call=syntax.turns.after_call.text,
        has_space_prefix=model.codec.vocabulary.has_space_prefix,
    )
