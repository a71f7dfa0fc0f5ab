"""Reading the values of a call's arguments."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import regex

from promptkit.reply.cursor import Choice, Cursor, Expected, Reading
from promptkit.spelling import without_surrogates

_JSON_TYPES = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_BARE_KEY = re.compile(r"(?<=[{,])\s*+([^{}\[\],:]++):")
_MAX_PYTHON_LITERAL = 100_000


class Malformed(Exception):
    """Why a call cannot be used."""


def exactly(text: str) -> Expected:
    return Expected(regex.compile(regex.escape(text)), text[0])


_ESCAPE = Expected(regex.compile(r"\\.", regex.DOTALL), "\\")
_OPENERS, _CLOSERS = [exactly("{"), exactly("[")], [exactly("}"), exactly("]")]
_VALUE_ENDS = [exactly(","), exactly(")")]


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def parse_json(text: str) -> Any:
    try:
        value = json.loads(text, strict=False, parse_constant=_refuse)
        return json.loads(without_surrogates(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except (ValueError, RecursionError) as error:
        raise Malformed(f"it is not valid JSON: {error}") from None


def parse_literal(text: str) -> Any:
    """JSON, or else Python's notation, in which many templates print lists and booleans."""
    with suppress(Malformed):
        return parse_json(text)
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return parse_json(json.dumps(ast.literal_eval(text.strip() if len(text) < _MAX_PYTHON_LITERAL else "")))
    raise Malformed(f"{text!r:.80} is not a value")


def typed(text: str, schema: Any) -> Any:
    """A value that was written bare, so that only its schema can tell `7` from `"7"`."""
    types = _types(schema)
    if types == {"string"}:
        return text
    try:
        value = parse_literal(text)
    except Malformed:
        if types and "string" not in types:
            raise
        return text
    fits = any(isinstance(value, _JSON_TYPES[name]) for name in types)
    return text if isinstance(value, str) or ("string" in types and not fits) else value


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    declared = schema.get("type")
    types = {name for name in (declared if isinstance(declared, list) else [declared]) if isinstance(name, str)}
    for key in ("anyOf", "oneOf"):
        for option in schema[key] if isinstance(schema.get(key), list) else ():
            types |= _types(option) or {"object"}
    if isinstance(schema.get("enum"), list):
        types |= {"string" for option in schema["enum"] if isinstance(option, str)}
    return types & _JSON_TYPES.keys()


class LiteralReader:
    """Reads a bracketed or bare value whose strings are surrounded by one of `quotes`."""

    def __init__(self, quotes: dict[str, bool], breaks: Sequence[Expected]) -> None:
        """`quotes` says of each whether a backslash escapes within it. A token of `breaks` spoils the call."""
        self._breaks = breaks
        self._quotes = {exactly(quote): escapes for quote, escapes in quotes.items()}
        self._outside = Choice([*self._quotes, *_OPENERS, *_CLOSERS, *_VALUE_ENDS, *breaks])
        self._inside = {
            quote: Choice([*[_ESCAPE] * escapes, quote, *breaks]) for quote, escapes in self._quotes.items()
        }

    def read(self, cursor: Cursor) -> Reading[list[str]]:
        """The value's text in pieces, of which every second is a string with its quotes."""
        pieces: list[str] = []
        between: list[str] = []
        depth = 0
        while True:
            option, match = self._expected((yield from cursor.until(self._outside, between.append)))
            if option in self._quotes:
                pieces += ["".join(between), (yield from self._string(cursor, option, cursor.take(match.end())))]
                between = []
            elif depth or option in _OPENERS:
                between.append(cursor.take(1))
                depth += (option in _OPENERS) - (option in _CLOSERS)
            if not depth:
                return [*pieces, "".join(between)]

    def _string(self, cursor: Cursor, quote: Expected, opening: str) -> Reading[str]:
        pieces = [opening]
        while True:
            option, match = self._expected((yield from cursor.until(self._inside[quote], pieces.append)))
            pieces.append(cursor.take(match.end()))
            if option is quote:
                return "".join(pieces)

    def _expected(self, found: tuple[Expected, regex.Match[str]] | None) -> tuple[Expected, regex.Match[str]]:
        if found is None or found[0] in self._breaks:
            raise Malformed("it ends in the middle of a value")
        return found


def relaxed_value(pieces: list[str], raw_quote: str) -> Any:
    """A literal in pieces, with bare keys, Python's words, and strings that `raw_quote` surrounds unescaped."""
    as_json = []
    for at, piece in enumerate(pieces):
        if at % 2 == 0:
            piece = _BARE_KEY.sub(lambda key: json.dumps(key[1]) + ":", piece)
            as_json.append(re.sub(r'(?<!")\b(?:True|False|None)\b(?!")', lambda word: _PYTHON_WORDS[word[0]], piece))
        elif raw_quote and piece.startswith(raw_quote):
            as_json.append(json.dumps(piece[len(raw_quote) : -len(raw_quote)]))
        else:
            as_json.append(json.dumps(parse_literal(piece.replace("\n", "\\n"))))
    return parse_json("".join(as_json))
