"""Reading a value in JSON, in Python's notation, or in Gemma's, while it arrives.

What is read is also sent on, as fragments that join to `json.dumps` of the value.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from json.encoder import encode_basestring
from typing import Any

import regex

from promptkit.reply.cursor import END, Choice, Consumer, Cursor, Expected, Malformed, Reading, exactly, read_at_once
from promptkit.reply.stops import unfinished_start
from promptkit.spelling import without_surrogates

MAX_DEPTH = 50
"""Anything deeper could not be sent back in a request."""
SPACE = r"\s{0,64}+"

_JSON_WORDS = {"true": True, "false": False, "null": None}
_PYTHON_WORDS = _JSON_WORDS | {"True": True, "False": False, "None": None}
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_PYTHON_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]*|(?=\.[0-9]))(?P<fraction>(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)")
_SCALAR = re.compile(r"[\w.+-]*")
_BARE_KEY = re.compile("[^{}\\[\\],:\"'\ud800-\udfff]*")

_HEX = "[0-9a-fA-F]"
_SHORT_ESCAPE = r'\\["\\/bfnrt]'
_JSON_ESCAPES = (rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}", rf"\\u{_HEX}{{4}}", _SHORT_ESCAPE)
_OCTAL_ESCAPES = (r"\\[0-3][0-7][0-7]", r"\\[0-7][0-7]")
_PYTHON_ESCAPES = (*_JSON_ESCAPES, rf"\\x{_HEX}{{2}}", rf"\\U000{_HEX}{{5}}", *_OCTAL_ESCAPES, rf"\\[^{END}]")
_ESCAPE = re.compile("|".join(_PYTHON_ESCAPES))
_ESCAPED = dict(zip("\"'\\/abfnrtv\n", [*"\"'\\/\a\b\f\n\r\t\v", ""], strict=True))
_STRAY_BACKSLASH = exactly("\\")

dumps = json.JSONEncoder(ensure_ascii=False).encode


def _unescape(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[1] in "01234567":
        return chr(int(escape[1:], 8))
    if len(escape) == 2:
        return _ESCAPED.get(escape[1], escape)
    return without_surrogates(json.loads(f'"{escape}"') if escape[1] == "u" else chr(int(escape[2:], 16)))


class StringSender:
    """Collects a string's text, and sends it on as JSON, less the template's own white space around it."""

    def __init__(
        self, pieces: list[str], send: Consumer, decode: Callable[[str], str], padding: tuple[str, str] = ("", "")
    ) -> None:
        self._pieces, self._send, self._decode = pieces, send, decode
        self._lead, self._trail = padding
        self._held = ""

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        text, self._held = self._held + piece, ""
        if self._lead:
            if text != self._lead and self._lead.startswith(text):
                self._held = text
                return
            text, self._lead = text.removeprefix(self._lead), ""
        if text[-1:] in self._trail:
            cut = unfinished_start(text, self._trail + END)
            text, self._held = text[:cut], text[cut:]
        self._send(encode_basestring(self._decode(text))[1:-1])

    def finish(self) -> None:
        self._send(encode_basestring(self._decode(self._held.removesuffix(self._trail)))[1:-1])


class StringReader:
    """Reads a string from after its opening quote. A marker within it is text."""

    def __init__(
        self, end: Expected, escapes: Sequence[str], spell: Callable[[str], str], doubts: Sequence[Expected] = ()
    ) -> None:
        """After one of `doubts`, the closing quote has most likely been forgotten, so nothing more is sent."""
        self._end, self._spell, self._has_escapes, self._doubts = end, spell, bool(escapes), doubts
        options = [end, *doubts]
        if escapes:
            options += [*(Expected(regex.compile(escape), "\\") for escape in escapes), _STRAY_BACKSLASH]
        self._choice = Choice(options, _SHORT_ESCAPE if escapes else "")

    def read(self, cursor: Cursor, send: Consumer | None) -> Reading[str]:
        """The text as it is written. Neither quote is sent."""
        pieces: list[str] = []
        consume = self.consumer(pieces, send)
        cursor.in_value = True
        while found := (yield from cursor.until(self._choice, consume)):
            if found[0] is _STRAY_BACKSLASH:
                raise Malformed("a string has an escape that JSON lacks")
            piece = cursor.take(len(found[1][0]))
            if found[0] is self._end:
                cursor.in_value = False
                return "".join(pieces)
            if found[0] in self._doubts:
                consume = pieces.append
            consume(piece)
        raise Malformed("it ends in the middle of a value")

    def consumer(self, pieces: list[str], send: Consumer | None) -> Consumer:
        return StringSender(pieces, send, self.decode).add if send else pieces.append

    def decode(self, text: str) -> str:
        return self._spell(_ESCAPE.sub(_unescape, text) if self._has_escapes and "\\" in text else text)


def python_string(end: Expected, spell: Callable[[str], str]) -> StringReader:
    return StringReader(end, _PYTHON_ESCAPES, spell)


class LiteralReader:
    """Reads one value: a string, a number, a word such as `true`, a list or an object."""

    def __init__(self, spell: Callable[[str], str] = str, is_lenient: bool = False, quote: str = "") -> None:
        """It reads JSON, and Python's notation too if `is_lenient`. With a special `quote`, keys may be bare."""
        self._is_lenient, self._quote = is_lenient, quote
        self._words, self._number = (_PYTHON_WORDS, _PYTHON_NUMBER) if is_lenient else (_JSON_WORDS, _JSON_NUMBER)
        escapes = _PYTHON_ESCAPES if is_lenient else _JSON_ESCAPES
        self._strings = {
            exactly(mark): StringReader(exactly(mark), escapes, spell) for mark in ("\"'" if is_lenient else '"')
        }
        if quote:  # nothing escapes it, so only what follows shows whether it ends the string
            end = Expected(regex.compile(rf"{regex.escape(quote)}(?={SPACE}[]}},:])"), quote[0])
            self._strings[exactly(quote)] = StringReader(end, (), spell)
        self._quotes = Choice(self._strings)

    def parse(self, text: str) -> Any:
        """The value that is all of `text`."""
        cursor = Cursor(text + END)
        with suppress(Malformed):
            value = read_at_once(self.read(cursor))
            if cursor.rest.lstrip() == END:
                return value
        raise Malformed(f"{text!r:.80} is not a value")

    def read(self, cursor: Cursor, send: Consumer | None = None, depth: int = 0) -> Reading[Any]:
        if depth > MAX_DEPTH:
            raise Malformed("its values are nested too deeply", "bad_arguments")
        opener = yield from cursor.after_space()
        if opener not in ("{[(" if self._is_lenient else "{["):
            string = yield from self._string(cursor, send)
            return string if string is not None else (yield from self._scalar(cursor, send))
        cursor.take(1)
        brackets = "{}" if opener == "{" else "[]"
        if send:
            send(brackets[0])
        if opener == "{":
            value: Any = yield from self.members(cursor, send, depth)
        else:
            value = yield from self._items(cursor, send, depth, "]" if opener == "[" else ")")
        if send:
            send(brackets[1])
        return value

    def members(self, cursor: Cursor, send: Consumer | None, depth: int = 0) -> Reading[dict[str, Any]]:
        """An object, from after its opening brace. Neither brace is sent."""
        members: dict[str, Any] = {}
        while (key := (yield from self.next_key(cursor, members))) is not None:
            if send:
                send(lead_of(key, members))
            members[key] = yield from self.read(cursor, send, depth + 1)
        return members

    def next_key(self, cursor: Cursor, members: dict[str, Any]) -> Reading[str | None]:
        """Reads up to the next value of an object, or else past the object's end."""
        if not (yield from self._has_more(cursor, bool(members), "}")):
            return None
        key = yield from self._string(cursor, None)
        if key is None and self._is_lenient:
            pieces: list[str] = []
            yield from cursor.run(_BARE_KEY, pieces.append)
            word = "".join(pieces).strip()
            key = word if (self._quote and word) or _JSON_NUMBER.fullmatch(word) else None
        if key is None or (yield from cursor.after_space()) != ":":
            raise Malformed("an object lacks a key where one should be")
        if key in members:
            raise Malformed(f"it gives {key!r:.80} twice", "bad_arguments")
        cursor.take(1)
        return key

    def _items(self, cursor: Cursor, send: Consumer | None, depth: int, closer: str) -> Reading[list[Any]]:
        items: list[Any] = []
        while (yield from self._has_more(cursor, bool(items), closer)):
            if send and items:
                send(", ")
            items.append((yield from self.read(cursor, send, depth + 1)))
        return items

    def _has_more(self, cursor: Cursor, needs_comma: bool, closer: str) -> Reading[bool]:
        following = yield from cursor.after_space()
        if needs_comma and following != closer:
            if following != ",":
                raise Malformed(f"a value is followed by neither a comma nor {closer!r}")
            cursor.take(1)
            following = yield from cursor.after_space()
            if following == closer and not self._is_lenient:
                raise Malformed("a comma is followed by nothing")
        if following == closer:
            cursor.take(1)
        return following != closer

    def _string(self, cursor: Cursor, send: Consumer | None) -> Reading[str | None]:
        found = yield from cursor.accept(self._quotes)
        if found is None:
            return None
        if send:
            send('"')
        reader = self._strings[found[0]]
        text = yield from reader.read(cursor, send)
        if found[1][0] == self._quote and (text.count(self._quote) % 2 or f":{self._quote}" in text):
            raise Malformed("a string is not closed")
        if send:
            send('"')
        return reader.decode(text)

    def _scalar(self, cursor: Cursor, send: Consumer | None) -> Reading[Any]:
        pieces: list[str] = []
        yield from cursor.run(_SCALAR, pieces.append)
        word = "".join(pieces)
        value = self._words[word] if word in self._words else self._parse_number(word)
        if send:
            send(dumps(value))
        return value

    def _parse_number(self, word: str) -> int | float:
        if match := self._number.fullmatch(word):
            with suppress(ValueError):  # too many digits for Python
                if not match["fraction"]:
                    return int(word)
                if math.isfinite(number := float(word)):
                    return number
        raise Malformed(f"{word!r:.80} is not a value" if word else "a value is missing")


def lead_of(key: str, earlier: dict[str, Any]) -> str:
    """The JSON that comes before a member's value."""
    return f"{', ' if earlier else ''}{dumps(key)}: "
