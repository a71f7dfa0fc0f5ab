"""Arguments that each have their own framing, as in `<parameter=city>Oslo</parameter>` or `city="Oslo"`."""

import re
from itertools import pairwise

from promptkit.grammar.forms import FormWriter, lead_of, signal_of, signals_in
from promptkit.grammar.machines import AT_START
from promptkit.grammar.notations import (
    JSON_WORDS,
    PYTHON_WORDS,
    Framing,
    Notation,
    ValueOf,
    json_notation,
    python_notation,
)
from promptkit.grammar.rules import Rule, Symbol, Symbols
from promptkit.grammar.strings import Quoting
from promptkit.reply.syntax import BareValues, Key, Kind, LiteralValues, ReplyForm, TaggedArguments, Text

_PUNCTUATION = "()[]{},:='"


def _bare_keys(forbidden: str) -> tuple[Quoting]:
    outside = rf'\x00-\x1f<>"{re.escape(forbidden)}'
    return (Quoting(pattern=rf"^[^\s{outside}]([^{outside}]{{0,62}}[^\s{outside}])?$"),)


class Tags(Framing):
    """The framing of the arguments of a call, or, if it `is_nested`, for what they hold."""

    def __init__(self, body: TaggedArguments, forms: FormWriter, values: Notation, is_nested: bool = False) -> None:
        self._body, self._forms, self._is_nested = body, forms, is_nested
        self._kinds = body.values.kinds if isinstance(body.values, BareValues) else ()
        closers = [node.text[0] for key, node in pairwise(body.next_key) if key == Key() and isinstance(node, Text)]
        punctuation = _PUNCTUATION if isinstance(body.values, LiteralValues) else ""
        super().__init__(values, _bare_keys("".join(closers) + punctuation), Key() in body.value_end)

    def around(self, kind: str, entries: Rule | None) -> Symbols:
        end = () if self._is_nested else self._forms.symbols(self._body.end if entries else self._body.empty_end)
        return (entries, *end) if entries else end

    def entry(self, is_first: bool, key: Symbol | None, value: ValueOf) -> Symbols:
        body = self._body
        opener, closer = body.first_key if is_first and not self._is_nested else body.next_key, body.value_end
        if key is None:
            key = (isinstance(body.values, BareValues) and body.values.item_key) or ""
            opener, closer = self._forms.with_key(opener, key), self._forms.with_key(closer, key)
        # White space beside a bare value would become a part of it, so these forms are exact.
        ways = [
            (*self._forms.symbols(opener, {Key: key, Kind: word}, exact=True), value(kind))
            for kind, word in self._kinds or [(None, "")]
        ]
        end = self._forms.symbols(closer, {Key: key}, exact=True)
        return (*ways[0], *end) if len(ways) == 1 else (Rule("typed", ways), *end)


def tagged(body: TaggedArguments, head: ReplyForm, forms: FormWriter, tokens: frozenset[str]) -> Tags:
    if isinstance(body.values, BareValues):
        return Tags(body, forms, _bare(body, body.values, _value_ends(body, head), forms, tokens))
    return Tags(body, forms, _literal(body.values, forms, tokens))


def _bare(
    body: TaggedArguments, values: BareValues, ends: frozenset[str], forms: FormWriter, tokens: frozenset[str]
) -> Notation:
    strings = [Quoting(escapes="html" if values.entities else "none", ends=ends, tokens=tokens)]
    if values.wrapper:
        opener, closer = (forms.symbols(form, exact=True) for form in values.wrapper)
        start, end = ("".join(lead_of(form).split()) for form in values.wrapper)
        strings = [
            Quoting(escapes=strings[0].escapes, ends=ends | {AT_START + start}, tokens=tokens),
            Quoting(opener, closer, ends=frozenset([end]), tokens=tokens),
        ]
    notation = Notation(tuple(strings), (JSON_WORDS, PYTHON_WORDS), is_untyped=not values.kinds)
    if values.item_key is None:
        # The parser looks for the end of a value before it looks at the JSON in it.
        notation.containers += [json_notation(tokens, ends), python_notation(tokens, ends)]
    else:
        notation.containers.append(Tags(body, forms, notation, is_nested=True))
    return notation


def _value_ends(body: TaggedArguments, head: ReplyForm) -> frozenset[str]:
    """The texts that a bare value must not hold: its own end, and the start of the next argument or call."""
    closer = body.value_end if lead_of(body.value_end) else body.end
    openers = {signal_of(body.next_key), *signals_in(head)}
    return frozenset({signal_of(closer) or lead_of(closer), *(word for word in openers if len(word) > 1)} - {""})


def _literal(values: LiteralValues, forms: FormWriter, tokens: frozenset[str]) -> Notation:
    quote, mark = forms.symbols((values.quote,), exact=True), values.quote.text
    strings: tuple[Quoting, ...] = (Quoting(quote, quote, ends=frozenset([mark]), tokens=tokens),)
    if mark in ("'", '"'):
        # Models escape these strings, and templates do not. Then a quote must not look like the closing one.
        char, harmless = rf"[^{mark}\\]", rf"[^{mark}\\=)]"
        raw = rf"^({char}*|{harmless}*({mark}{harmless}*{mark}{harmless}*)+|{harmless}+({mark}{harmless}+)+)$"
        strings = (Quoting(quote, quote, "python", tokens=tokens), Quoting(quote, quote, tokens=tokens, pattern=raw))
    words = tuple(dict.fromkeys([values.words, JSON_WORDS]))
    containers = [json_notation(tokens), python_notation(tokens)]
    if values.bare_keys:
        inner = Notation(strings[:1], words)
        containers = inner.containers = [Framing(inner, _bare_keys(_PUNCTUATION))]
    return Notation(strings, words, containers)
