"""The whole of a reply: reasoning, then content or calls, then the end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from promptkit.errors import MessageError
from promptkit.grammar.calls import Calls
from promptkit.grammar.forms import FormWriter, lead_of, signal_of, signals_in, tokens_in
from promptkit.grammar.gbnf import is_live
from promptkit.grammar.machines import AT_START
from promptkit.grammar.notations import GAP, json_notation
from promptkit.grammar.request import Demands
from promptkit.grammar.rules import Budget, Rule, Symbols, TokenSymbol, after, optional
from promptkit.grammar.strings import Quoting, any_text
from promptkit.grammar.values import compile_schema
from promptkit.reply.syntax import EMPTY, JsonCall, Pattern, ReplySyntax

_TELLING_LETTERS, _FEW_TOOLS = 3, 16


def reply_rule(
    syntax: ReplySyntax, forms: FormWriter, demands: Demands, begun: Sequence[tuple[str, str]], is_prefill: bool
) -> Rule:
    """What may follow `begun`, which is what the prompt holds of the turn: texts, each with the token after it."""
    budget = Budget()
    # Other spellings of the reasoning's markers, and variants that are patterns, are only ever read.
    openers = tuple(form for form in syntax.content_opens if not any(isinstance(node, Pattern) for node in form))
    syntax = replace(syntax, content_opens=openers, other_reasoning_opens=(), other_reasoning_closes=())
    turn = _TurnGrammar(syntax, forms, demands, budget)
    start: list[str | TokenSymbol] = []
    for text, token in begun:
        start += [*text, TokenSymbol(forms.ids[token])] if token in turn.tokens else text
    budget.place = "messages"
    # Where a call is required, only a prefill can begin content. The model may then finish its sentence.
    for may_speak in (demands.mode != "required", True):
        rest = after(turn.whole(may_speak), start, budget)
        if is_live(rest):
            return rest
        if not is_prefill and is_live(rest := turn.whole(may_speak)):
            return rest  # the template's own words, which are no part of the reply
    problem = "end in a prefill that no reply of the demanded form starts with."
    raise MessageError.at("messages", problem, "Change it, or leave it out.", code="prefill_conflict")


class _TurnGrammar:
    def __init__(self, syntax: ReplySyntax, forms: FormWriter, demands: Demands, budget: Budget) -> None:
        self._syntax, self._forms, self._demands = syntax, forms, demands
        self.tokens = forms.terminators.union(tokens_in(replace(syntax, header=EMPTY)))
        signals = self.tokens | {signal for signal in self._signals() if not signal.startswith(AT_START)}
        self._thought = any_text(Quoting(tokens=signals))
        self._words = any_text(Quoting(tokens=signals | set(self._signals())))
        self._json = None
        if demands.answer and demands.mode != "required":
            notation = json_notation(signals).values
            self._json = compile_schema(demands.answer, demands.answer_is_strict, notation, budget)
        self._calls = Calls(syntax.calls, forms, self.tokens, demands, budget) if syntax.calls else None
        self._first_calls = Rule("calls")
        if self._calls and syntax.calls:
            self._first_calls = self._calls.starting_with(syntax.calls.head, *syntax.calls.other_heads)
        is_forced = demands.mode == "required"
        if (is_forced or any(tool.strict for tool in demands.tools)) and not is_live(self._first_calls):
            cause = "its calls hold an end token" if syntax.calls else "it writes no calls that can be parsed"
            problem = f"cannot be enforced with this template, since {cause}."
            raise MessageError.at(
                "tool_choice" if is_forced else "tools", problem, "Use another template.", code="unenforceable"
            )

    def whole(self, may_speak: bool) -> Rule:
        syntax, symbols = self._syntax, self._forms.symbols
        answer = Rule("answer", [(self._first_calls,), *self._content(may_speak)])
        close = (*symbols(syntax.reasoning_close), GAP)
        if syntax.reasoning_close and not syntax.content_opens:  # some templates write it though nothing is open
            answer = Rule("answer", [(answer,), (*close, answer)])
        thought = Rule("thought", [(self._thought, *close, answer)])
        if syntax.call_ends_reasoning:
            thought.alternatives.append((self._thought, self._first_calls))
        ways: list[Symbols] = [(thought,)] if syntax.starts_in_reasoning else [(GAP, answer)]
        if syntax.reasoning_open and not syntax.starts_in_reasoning and self._may_reason():
            ways.append((GAP, *symbols(syntax.reasoning_open), thought))
        return Rule("turn", [(Rule("blocks", ways), *self._forms.ending())])

    def _content(self, may_speak: bool) -> Iterator[Symbols]:
        syntax, symbols = self._syntax, self._forms.symbols
        openers = [symbols(form) for form in syntax.content_opens] or [()]
        closer = symbols(self._forms.before_the_end(syntax.content_close))
        if self._json:
            yield (*openers[0], GAP, self._json, GAP, optional(*closer))
        elif may_speak:
            words = (Rule("opener", openers), self._words, optional(*closer))
            yield (*words, GAP, self._calls_after_content(), self._after_example())
            if self._demands.mode != "required":
                yield words
        if syntax.content_opens and closer and (self._json or not may_speak):  # some templates write an empty block
            yield (*openers[0], *closer, GAP, self._calls_after_content())

    def _calls_after_content(self) -> Rule:
        syntax = self._syntax
        rule = Rule("after-content", [(self._first_calls,)])
        if self._calls and syntax.calls and syntax.calls.head_after_content:
            rule.alternatives = [(self._calls.starting_with(syntax.calls.head_after_content),)]
        if syntax.content_opens and syntax.header and lead_of(syntax.header) in lead_of(syntax.reasoning_close):
            # What closes the reasoning ends any block, and starts the next.
            rule.alternatives.append((*self._forms.symbols(syntax.reasoning_close), GAP, self._first_calls))
        return rule

    def _after_example(self) -> Rule:
        """A call in Markdown code is run if the reply ends there, so the model must be free to close the code."""
        rest = Rule("after-example", [()])
        if self._demands.mode == "auto" and not self._syntax.content_opens:
            more = (optional(GAP, self._calls_after_content(), rest),) if self._demands.is_parallel else ()
            rest.alternatives.append((GAP, "`", self._words, *more))
        return rest

    def _may_reason(self) -> bool:
        """Whether reasoning may be opened: not if the header has closed it, nor if to close it ends the reply."""
        syntax, close = self._syntax, lead_of(self._syntax.reasoning_close)
        is_closed = not syntax.content_opens and lead_of(syntax.header).endswith(close)
        return not is_closed and not any(terminator in close for terminator in self._forms.terminators)

    def _signals(self) -> Iterator[str]:
        """What would make the parser leave free text."""
        syntax, calls = self._syntax, self._syntax.calls
        yield from filter(None, map(signal_of, (syntax.reasoning_close, syntax.content_close)))
        if signal := signal_of(syntax.reasoning_open):
            yield AT_START + signal
        if calls is None:
            return
        for head in (calls.head, calls.head_after_content, *calls.other_heads):
            yield from (signal for signal in signals_in(head) if len(signal) > 2)
        # Bare JSON that names a tool is taken for a call. Watching for whole names would take too many rules.
        names = {name[:_TELLING_LETTERS] for name in self._demands.offered}
        names = names if len(names) <= _FEW_TOOLS else {""}
        starts = {f'{fence}{{"name":"{name}' for name in names for fence in ("", "```json")}
        if self._demands.offered and isinstance(body := calls.body, JsonCall) and not calls.head:
            starts = {f'{{"{key}"' for key in (body.name_key, body.arguments_key, body.id_key or "id", "type")}
        yield from (AT_START + "".join(start.split()) for start in starts)
