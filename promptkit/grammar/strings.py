"""Strings, in each of the ways that templates write them."""

import html
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import Literal

from promptkit.grammar.expressions import matching
from promptkit.grammar.machines import AT_START, EVERYTHING, Machine, Unenforceable, avoiding, both, to_rule
from promptkit.grammar.rules import (
    Budget,
    Chars,
    Ranges,
    Repeat,
    Rule,
    Symbol,
    Symbols,
    chars,
    holds,
    one_of,
    ranges_of,
    without,
)
from promptkit.spelling import LONE_SURROGATE

Escapes = Literal["json", "python", "html", "none"]

_MAX_STATES = 4000
_FEW_STATES = 300
_CONTROLS = {chr(code): f"\\u{code:04x}" for code in range(0x20)}
_ENTITIES = {char: html.escape(char) for char in "&<>"}
_BACKSLASHED = {"\\": "\\\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\b": r"\b", "\f": r"\f"}

_HEX = chars("09", "af", "AF")
_D = chars("d", "D")
_NO_SURROGATE = Rule("code", [(chars("09", "ac", "ef", "AC", "EF"), _HEX, _HEX, _HEX), (_D, chars("07"), _HEX, _HEX)])
_PAIR = (r"\u", _D, chars("89", "ab", "AB"), _HEX, _HEX, r"\u", _D, chars("cf", "CF"), _HEX, _HEX)
_ANY_ESCAPE: dict[Escapes, Rule] = {
    "json": Rule("escape", [("\\", chars(*'"\\/bfnrt')), (r"\u", _NO_SURROGATE), _PAIR]),
    "python": Rule("escape", [("\\", chars(*"\"'\\bfnrt")), (r"\u", _NO_SURROGATE), (r"\x", _HEX, _HEX)]),
    "html": Rule("escape", [("&", one_of(["amp;", "lt;", "gt;", "quot;", "apos;", "#34;", "#39;", "#x27;"]))]),
    "none": Rule("escape"),
}


@dataclass(frozen=True)
class Quoting:
    """One way to write a string."""

    opener: Symbols = ()
    closer: Symbols = ()
    escapes: Escapes = "none"
    ends: frozenset[str] = frozenset()
    """Words at which the parser would end the string."""
    tokens: frozenset[str] = frozenset()
    """The spellings of the reply's control tokens. Most engines let a token pass wherever its letters may stand."""
    pattern: str = ""
    """What else the text must be, for the parser to read it back."""

    def literal(self, text: str) -> str | None:
        """What stands between the quotes, or None if `text` cannot be written."""
        if LONE_SURROGATE.search(text) or (self.pattern and not re.fullmatch(self.pattern, text)):
            return None
        written = text.translate(self._replacements)
        squeezed = AT_START + "".join(written.split())
        return None if "\0" in written or any(word in squeezed or word in written for word in self.ends) else written

    @cached_property
    def _replacements(self) -> dict[int, str]:
        quotes = {quote: f"\\{quote}" for quote in self.closer if isinstance(quote, str)}
        written = {"html": _ENTITIES, "none": {}}.get(self.escapes, _CONTROLS | _BACKSLASHED | quotes)
        return {ord(char): text for char, text in written.items()}

    def around(self, inner: Symbol) -> Symbols:
        return (*self.opener, inner, *self.closer)


@lru_cache(maxsize=256)
def any_text(quoting: Quoting) -> Rule:
    """What may stand between the quotes of a string that nothing constrains."""
    machine = avoiding(quoting.ends | quoting.tokens)
    if quoting.pattern:
        machine = both(matching(quoting.pattern, Budget()), machine)
    return to_rule(machine, _MAX_STATES, Budget(), partial(_spell, quoting, True))


def constrained(
    quoting: Quoting, machines: tuple[Machine, ...], least: int, most: int | None, narrow: bool, budget: Budget
) -> Rule | None:
    """What may stand between the quotes of a string that all `machines` accept, with a length in bounds.

    It is None if that needs too many rules: counting and watching for a word multiply the states. With `narrow`, a
    long string that could not otherwise be had goes without the first letters of the words that end it.
    """
    if most is not None and least > most:
        return Rule("nothing")
    spell = partial(_spell, quoting, not machines)
    if quoting.pattern:
        machines = (*machines, budget.once(matching, quoting.pattern))
    bars = frozenset(token[:2] for token in quoting.tokens if token[:2] in ("<|", "<｜"))  # text seldom holds these
    attempts = [(quoting.ends | tokens, _FEW_STATES) for tokens in (quoting.tokens, bars) if tokens]
    attempts.append((quoting.ends, _MAX_STATES))
    if narrow and quoting.ends:
        attempts += [(frozenset(_cut(word, size) for word in quoting.ends), _MAX_STATES) for size in (4, 2, 1)]
    for words, limit in attempts:
        if not machines and all(len(word) == 1 for word in words):
            allowed = without(EVERYTHING, ranges_of(*words))
            return Rule("text", [(Repeat(spell(allowed), least, most),)])
        if machines or (most or least) * len({word[:at] for word in words for at in range(len(word))}) <= limit:
            with suppress(Unenforceable):
                return to_rule(reduce(both, [*machines, avoiding(words)]), limit, budget, spell, (least, most))
    return None


def within_json_string(root: Rule) -> Rule:
    """The texts of `root`, escaped and quoted. Some templates write a call's arguments so."""
    quoting, copies, pending = Quoting(('"',), ('"',), "json"), dict[Rule, Rule](), list[Rule]()

    def escaped(symbol: Symbol) -> Symbol:
        if isinstance(symbol, Rule):
            if symbol not in copies:
                copies[symbol] = Rule(symbol.name)
                pending.append(symbol)
            return copies[symbol]
        if isinstance(symbol, Repeat):
            return replace(symbol, symbol=escaped(symbol.symbol))
        if isinstance(symbol, Chars):
            return _spell(quoting, False, symbol.ranges)
        return quoting.literal(symbol) or "" if isinstance(symbol, str) else symbol

    whole = Rule("quoted", [quoting.around(escaped(root))])
    for rule in pending:  # it grows
        copies[rule].alternatives = [tuple(map(escaped, alternative)) for alternative in rule.alternatives]
    return whole


def _cut(word: str, size: int) -> str:
    return word[: size + word.startswith(AT_START)] if size > 1 else word.lstrip(AT_START)[0]


@lru_cache(maxsize=4096)
def _spell(quoting: Quoting, is_free: bool, ranges: Ranges) -> Symbol:
    """The ways to write a character of `ranges`. In a string that `is_free` of patterns, any escape may stand."""
    replacements = quoting._replacements
    plain = without(ranges, ranges_of("\0", *map(chr, replacements)))
    ways: list[Symbols] = [(Chars(plain),)] if plain else []
    if not is_free:
        if escaped := [written for code, written in replacements.items() if holds(ranges, chr(code))]:
            ways.append((one_of(escaped),))
    elif replacements and holds(ranges, "\U0010ffff"):  # the move for all the characters that mean nothing special
        ways.append((_ANY_ESCAPE[quoting.escapes],))
    return ways[0][0] if len(ways) == 1 else Rule("char", ways)
