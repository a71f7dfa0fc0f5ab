"""Reading arguments that each have their own framing."""

import html
import re
from typing import Any

import regex

from promptkit.reply.calls.schemas import Schema
from promptkit.reply.calls.tagged_patterns import TaggedPatterns
from promptkit.reply.cursor import END, Choice, Consumer, Cursor, Malformed, Reading, following
from promptkit.reply.literals import MAX_DEPTH, SPACE, LiteralReader, StringSender, dumps, lead_of
from promptkit.reply.syntax import BareValues

_ANY_LITERAL = LiteralReader(is_lenient=True)
_BRACKET = following(rf"{SPACE}[\[{{]")
_BEFORE_EVIDENCE = {quote: re.compile(f"[^{quote}\\\\\n{END}]*") for quote in "\"'"}
_CONTAINERS = frozenset({"array", "object"})
_LEFT_EMPTY = object()


def typed(text: str, schema: Schema) -> Any:
    """The value of text that was written bare, so that only its schema can tell `7` from `"7"`."""
    if schema.types == {"string"} or schema.lists(text):
        return text
    try:
        value = _ANY_LITERAL.parse(text)
    except Malformed:
        if not schema.allows(text):
            raise
        return text
    is_text = isinstance(value, str) or text.lstrip().startswith("(") or not schema.allows(value)
    return text if is_text and schema.allows(text) else value


class TaggedReader:
    """Reads the arguments of one call."""

    def __init__(
        self, patterns: TaggedPatterns, cursor: Cursor, send: Consumer | None, mends: list[str] | None
    ) -> None:
        """`send` gets the JSON between the braces. With `mends`, small slips are mended, and noted there."""
        self._patterns, self._cursor, self._send, self._mends = patterns, cursor, send, mends
        self._declared: frozenset[str] = frozenset()
        """The arguments that the tool declares."""

    def read(self, schema: Schema) -> Reading[dict[str, Any]]:
        patterns, arguments, seen = self._patterns, dict[str, Any](), set[str]()
        self._declared = schema.keys
        choice = patterns.first_key_or_end
        while found := (yield from self._cursor.accept(choice)):
            if found[0] in patterns.ends:
                return arguments
            choice, key = patterns.next_key_or_end, found[1]["key"].strip()
            if key not in self._declared and html.unescape(key) in self._declared:  # as in an attribute's value
                key = html.unescape(key)
            if key in seen:
                raise Malformed(f"it gives the argument {key!r} twice", "bad_arguments")
            seen.add(key)
            lead, kind = lead_of(key, arguments), found[1].groupdict().get("kind")
            if isinstance(patterns.body.values, BareValues):
                value = yield from self._bare(patterns.body.values, key, kind, schema.property(key), lead)
            else:
                value = yield from self._literal(lead)
            if value is not _LEFT_EMPTY:
                arguments[key] = value
            elif self._mends is None or schema.requires(key):
                raise Malformed(f"the argument {key!r} is empty", "bad_arguments")
            else:
                self._mends.append(f"left out the empty argument {key!r}")
        raise Malformed("neither an argument nor its end comes where one should")

    def _emit(self, fragment: str) -> None:
        if self._send and fragment:
            self._send(fragment)

    def _bare(self, values: BareValues, key: str, kind: str | None, schema: Schema, lead: str) -> Reading[Any]:
        cursor = self._cursor
        if kind == dict(values.kinds).get("string", ""):
            schema = Schema({"type": "string"})
        elif kind in dict(values.kinds).values() and schema.allows(""):
            schema = Schema({"type": ["number", "boolean", "null", "array", "object"]})
        if schema.types == {"string"}:
            return (yield from self._string(values, key, lead))
        if schema.types and schema.types <= _CONTAINERS and not values.entities and (yield from cursor.peek(_BRACKET)):
            self._emit(lead)
            return (yield from self._unquoted())
        value = yield from self._whole_value(values, key, schema, 1)
        if value is not _LEFT_EMPTY:
            self._emit(lead + dumps(value))
        return value

    def _unquoted(self) -> Reading[Any]:
        """A list, an object, a number or a word such as `true`, and then the value's end."""
        value = yield from self._patterns.values.read(self._cursor, self._send, 1)
        if not (yield from self._cursor.accept(Choice([self._patterns.value_end]))):
            raise Malformed("a value is not closed")
        return value

    def _string(self, values: BareValues, key: str, lead: str) -> Reading[str]:
        """A value that is known to be a string, and so can be sent while it arrives."""
        self._emit(lead + '"')
        if (yield from self._cursor.accept(self._patterns.wrapper)):
            wrapped = self._patterns.wrapped
            text = wrapped.decode((yield from wrapped.read(self._cursor, self._send)))
        elif values.entities:
            text = yield from self._text(values, key)
            self._emit(dumps(text)[1:-1])
        else:
            text = yield from self._text(values, key, self._send)
        self._emit('"')
        return text

    def _whole_value(self, values: BareValues, key: str, schema: Schema, depth: int) -> Reading[Any]:
        cursor, patterns = self._cursor, self._patterns
        if (yield from cursor.accept(patterns.wrapper)):
            text = patterns.wrapped.decode((yield from patterns.wrapped.read(cursor, None)))
            return text if schema.allows(text) else typed(text, schema)
        if values.item_key and (yield from cursor.peek(Choice([patterns.next_key]))):
            return (yield from self._nested(values, key, schema, depth))
        text = yield from self._text(values, key)
        if text.strip() or schema.allows(text):
            return typed(text, schema)
        if values.item_key:  # tags cannot show what an empty value is
            for empty in (list[Any](), dict[str, Any](), None):
                if schema.allows(empty):
                    return empty
        if depth > 1:
            raise Malformed(f"the value of {key!r} is empty", "bad_arguments")
        return _LEFT_EMPTY

    def _nested(self, values: BareValues, key: str, schema: Schema, depth: int) -> Reading[Any]:
        """An object or a list that is written as tags."""
        if depth > MAX_DEPTH:
            raise Malformed("its values are nested too deeply", "bad_arguments")
        patterns, items, members = self._patterns, list[Any](), dict[str, Any]()
        is_list = schema.allows(items) and values.item_key not in schema.keys
        choice = Choice([patterns.value_end, patterns.next_key])
        while (found := (yield from self._cursor.accept(choice))) and found[0] is patterns.next_key:
            inner = found[1]["key"].strip()
            if inner == values.item_key and is_list and not members:
                items.append((yield from self._whole_value(values, inner, schema.item(len(items)), depth + 1)))
            elif items or inner in members:
                raise Malformed(f"the value of {key!r} is neither a list nor an object")
            else:
                members[inner] = yield from self._whole_value(values, inner, schema.property(inner), depth + 1)
        if found is None or not self._closes(found[1], key):
            raise Malformed(f"the value of {key!r} is not closed")
        return items or members

    def _text(self, values: BareValues, key: str, send: Consumer | None = None) -> Reading[str]:
        """A bare value's text. It reads past the value's end."""
        cursor, patterns, pieces = self._cursor, self._patterns, list[str]()
        sender = StringSender(pieces, send, patterns.spell, padding=patterns.padding) if send else None
        consume = sender.add if sender else pieces.append
        cursor.in_value = True
        while found := (yield from cursor.until(patterns.in_value, consume)):
            option, match = found
            if option is patterns.value_end and self._closes(match, key):
                cursor.take(len(match[0]))
                cursor.in_value = False
                text = "".join(pieces).removeprefix(patterns.padding[0]).removesuffix(patterns.padding[1])
                if patterns.damage.search(text):
                    raise Malformed(f"the value of {key!r} has a marker out of place")
                if sender:
                    sender.finish()
                return html.unescape(patterns.spell(text)) if values.entities else patterns.spell(text)
            if option is not patterns.value_end and (option is not patterns.next_key or self._is_key(match, pieces)):
                raise Malformed(f"the value of {key!r} is not closed")
            consume(cursor.take(1))
        raise Malformed("it ends in the middle of a value")

    def _closes(self, end: regex.Match[str], key: str) -> bool:
        return not self._patterns.names_its_key or end["key"].strip() == key

    def _is_key(self, match: regex.Match[str], before: list[str]) -> bool:
        """Whether what looks like an argument's opening, within a value, is one."""
        patterns = self._patterns
        if patterns.key_has_token or match["key"].strip() in self._declared:
            return True
        return patterns.key_is_distinct and not (before and before[-1].endswith(tuple(" \"'`(")))

    def _literal(self, lead: str) -> Reading[Any]:
        cursor, patterns = self._cursor, self._patterns
        self._emit(lead)
        yield from cursor.after_space()
        found = yield from cursor.accept(patterns.quotes)
        if found is None:
            return (yield from self._unquoted())
        self._emit('"')
        quote, (reader, escaped), start = found[1][0], patterns.strings[found[0]], list[str]()
        if escaped:
            # Templates write these strings raw, and models escape them. A raw line break or quote shows the former.
            cursor.in_value = True
            if (yield from cursor.run(_BEFORE_EVIDENCE[quote], reader.consumer(start, self._send))) == "\\":
                reader = escaped
        text = "".join(start) + (yield from reader.read(cursor, self._send))
        if self._runs_on(re.sub(r"(?s)\\.", "_", text) if reader is escaped else text, quote, escaped is None):
            raise Malformed("a string is not closed")
        self._emit('"')
        return reader.decode(text)

    def _runs_on(self, text: str, quote: str, is_special: bool) -> bool:
        """Whether the quotes within a string show that one was forgotten or doubled."""
        if quote not in text:
            return False
        is_odd = text.count(quote) % 2 == 1
        before, _, after = text.rpartition(quote)
        opens_another = not (before and after) or before.endswith(tuple("([{=, "))
        if is_odd and (is_special or opens_another):
            return True
        keys = [
            each["key"] for each in self._patterns.key_and_quote.finditer(text) if text.startswith(quote, each.end())
        ]
        return any(is_odd or is_special or key in self._declared for key in keys)
