"""Writing rules as GBNF text that an engine is sure to parse."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from promptkit.grammar.rules import Chars, Ranges, Repeat, Rule, Symbol, Symbols, TokenSymbol

Dialect = Literal["llama.cpp", "xgrammar"]
TOKEN_FORMS: dict[Dialect, str] = {"llama.cpp": "<[{}]>", "xgrammar": "Token({})"}

_MAX_COUNT = 200
"""llama.cpp makes a rule for each repetition, and past 2,000 refuses the count or quietly drops it."""
_AWKWARD_IN_TEXT = re.compile(r'[^ -~]|["\\]')
_SHORT_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", '"': r"\"", "\\": "\\\\"}


def write_gbnf(root: Rule, dialect: Dialect, control_ids: Collection[int]) -> str:
    """The GBNF text of `root`, which must match some text (see `is_live`)."""
    text = _Writer(root, TOKEN_FORMS[dialect]).text()
    if dialect == "llama.cpp" and control_ids:
        # Nothing uses this rule. Once a token is named, llama.cpp no longer lets it pass for the letters that spell it.
        text += f"control-tokens ::= {' '.join(map(TOKEN_FORMS[dialect].format, sorted(control_ids)))}\n"
    return text


def is_live(symbol: Symbol) -> bool:
    """Whether `symbol` matches some text. A rule that does not would lead the engine into a dead end."""
    rule = _needed(symbol)
    if rule and rule.is_live is None:
        _find_live_rules(rule)
    return rule is None or bool(rule.is_live)


def _needed(symbol: Symbol) -> Rule | None:
    """The rule that `symbol` cannot do without."""
    while type(symbol) is Repeat and symbol.least:
        symbol = symbol.symbol
    return symbol if type(symbol) is Rule else None


def _find_live_rules(root: Rule) -> None:
    """Decides `root` and the rules that it needs. Each alternative waits for its rules, one at a time."""
    waiting: dict[Rule, list[tuple[Rule, Symbols]]] = {root: []}
    pending = [(root, alternative) for alternative in root.alternatives]
    live: set[Rule] = set()
    while pending:
        rule, symbols = pending.pop()
        if rule in live:
            continue
        for at, needed in enumerate(map(_needed, symbols)):
            if needed and not (is_known_live := needed.is_live) and needed not in live:
                if needed not in waiting:
                    waiting[needed] = []
                    pending += [(needed, alternative) for alternative in needed.alternatives if is_known_live is None]
                waiting[needed].append((rule, symbols[at + 1 :]))
                break
        else:
            live.add(rule)
            pending += waiting[rule]
    for rule in waiting:  # only now, since threads share some rules
        rule.is_live = rule in live


class _Writer:
    def __init__(self, root: Rule, token_form: str) -> None:
        self._token_form = token_form
        self._names = {root: "root"}
        self._order = [root]

    def text(self) -> str:
        lines = []
        for rule in self._order:  # it grows as rules are named
            live = [each for each in rule.alternatives if all(map(is_live, each))]
            bodies = [" ".join(filter(None, map(self._symbol, each))) or '""' for each in live]
            lines.append(f"{self._names[rule]} ::= {' | '.join(bodies)}\n")
        return "".join(lines)

    def _symbol(self, symbol: Symbol) -> str:
        if isinstance(symbol, Rule):
            if symbol not in self._names:
                self._names[symbol] = f"{symbol.name}-{len(self._order)}"
                self._order.append(symbol)
            return self._names[symbol]
        if isinstance(symbol, Chars):
            return _class(symbol.ranges)
        if isinstance(symbol, TokenSymbol):
            return self._token_form.format(symbol.id)
        if isinstance(symbol, Repeat):
            return self._repeat(symbol.symbol, symbol.least, symbol.most) if is_live(symbol.symbol) else ""
        return symbol and _quoted(symbol)

    def _repeat(self, symbol: Symbol, least: int, most: int | None) -> str:
        """The text of a repetition. A large count is made of blocks: 450 is two blocks of 200, and 50 more."""
        if most == 0:
            return ""
        if max(least, most or 0) <= _MAX_COUNT:
            count = {(0, None): "*", (1, None): "+", (0, 1): "?"}.get((least, most), f"{{{least},{most or ''}}}")
            return self._symbol(symbol) + count
        block = Rule("block", [(Repeat(symbol, _MAX_COUNT, _MAX_COUNT),)])
        blocks, rest = divmod(least or most or 0, _MAX_COUNT)
        if least:
            more = None if most is None else most - least
            ways: list[Symbols] = [(Repeat(block, blocks, blocks), Repeat(symbol, rest, rest), Repeat(symbol, 0, more))]
            return self._symbol(Rule("many", ways))
        fewer = (Repeat(block, 0, blocks - 1), Repeat(symbol, 0, _MAX_COUNT - 1))
        return self._symbol(Rule("many", [fewer, (Repeat(block, blocks, blocks), Repeat(symbol, 0, rest))]))


def _quoted(text: str) -> str:
    return '"' + _AWKWARD_IN_TEXT.sub(lambda match: _SHORT_ESCAPES.get(match[0]) or _escape(ord(match[0])), text) + '"'


def _escape(code: int) -> str:
    """The escape for a character. It is never `\\x`, after which xgrammar reads all hex digits that follow."""
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


@lru_cache(maxsize=4096)
def _class(ranges: Ranges) -> str:
    """A class of characters. It is never negated, or llama.cpp would refuse the first bytes of allowed ones."""

    def written(code: int) -> str:
        return chr(code) if 0x20 <= code < 0x7F and chr(code) not in "[]^-\\" else _escape(code)

    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _quoted(chr(ranges[0][0]))
    return f"[{''.join(written(low) if low == high else f'{written(low)}-{written(high)}' for low, high in ranges)}]"
