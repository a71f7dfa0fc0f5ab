"""The calls of one turn."""

import json
import re
from collections.abc import Iterator

from promptkit.errors import MessageError
from promptkit.grammar.forms import FormWriter, lead_of
from promptkit.grammar.notations import GAP, json_notation, python_notation
from promptkit.grammar.request import Demands, Tool
from promptkit.grammar.rules import Budget, Repeat, Rule, Symbol, Symbols, optional
from promptkit.grammar.schemas import MAX_CHOICES
from promptkit.grammar.strings import within_json_string
from promptkit.grammar.tags import tagged
from promptkit.grammar.values import compile_schema
from promptkit.reply.syntax import Arguments, CallSyntax, JsonCall, Name, ReplyForm, TaggedArguments, Text

_NAME_IN_A_HEAD = re.compile(r"[\w.:/-]{1,128}")
_JSON_PIECES = re.compile(r"(?<=[{,:])\s*|\s*(?=})")


class Calls:
    """The rules for the calls that a request allows, in one template's syntax."""

    def __init__(
        self, syntax: CallSyntax, forms: FormWriter, tokens: frozenset[str], demands: Demands, budget: Budget
    ) -> None:
        """`tokens` are the spellings that no string may hold."""
        if len(demands.tools) > MAX_CHOICES:
            problem = f"are more than the {MAX_CHOICES:,} that a grammar can hold."
            raise MessageError.at("tools", problem, "Offer fewer.", code="grammar_too_large")
        self._syntax, self._forms = syntax, forms
        self._framings = [json_notation(tokens)]
        if isinstance(syntax.body, TaggedArguments):
            self._framings = [tagged(syntax.body, syntax.head, forms, tokens)]
        elif syntax.python_literals:
            self._framings.append(python_notation(tokens))
        self._bodies = {tool.name: self._body(tool, budget) for tool in demands.tools}
        self._rest = forms.symbols(forms.before_the_end(syntax.closer))
        if lead_of(syntax.closer).strip() not in forms.after_call:  # some templates forget it after a lone call
            self._rest = (optional(*self._rest),)
        if demands.is_parallel and syntax.next_head is not None:
            self._rest = (Repeat(self._one(syntax.next_head)), *self._rest)

    def starting_with(self, *heads: ReplyForm) -> Rule:
        """A run of calls whose first has one of `heads`. The white space before it is left to the caller."""
        firsts = Rule("first", [(self._one(head.strip(keep_end=True)),) for head in dict.fromkeys(heads)])
        return Rule("calls", [(firsts, *self._rest)])

    def _one(self, head: ReplyForm) -> Rule:
        if not head.has(Name):
            tools = Rule("tools", [(body,) for body in self._bodies.values()])
            return Rule("call", [(*self._forms.symbols(head), tools)])
        return Rule("call", [(*self._forms.symbols(head, {Name: name}), body) for name, body in self._bodies.items()])

    def _body(self, tool: Tool, budget: Budget) -> Rule:
        syntax = self._syntax
        if syntax.head.has(Name) and not _NAME_IN_A_HEAD.fullmatch(tool.name):
            problem = "cannot stand in this template's calls."
            raise MessageError.at(
                f"{tool.place}.name", problem, "Use up to 128 letters, digits and _.:/-.", code="unenforceable"
            )
        arguments = compile_schema(tool.parameters, tool.strict, self._framings, budget)
        body: Symbols = (arguments,)
        if isinstance(syntax.body, JsonCall):
            name = json.dumps(tool.name, ensure_ascii=False)[1:-1]
            body = tuple(self._object(syntax.body.form, name, arguments))
        return Rule("body", [(*body, *self._forms.symbols(syntax.tail, {Name: tool.name}))])

    def _object(self, form: ReplyForm, name: str, arguments: Rule) -> Iterator[Symbol]:
        """The template's own keys in its own order, with any of JSON's spacings."""
        for node in form:
            if isinstance(node, Text):
                first, *others = _JSON_PIECES.split(node.text)
                yield first
                for piece in filter(None, others):
                    yield from (GAP, piece)
                if others and not others[-1]:
                    yield GAP
            elif node == Arguments(as_string=True):
                yield within_json_string(arguments)
            else:
                yield from self._forms.symbols((node,), {Name: name, Arguments: arguments})
