"""Reading one tool call."""

import html
import re
from typing import Any

import regex

from promptkit.reply.cursor import Choice, Cursor, Reading
from promptkit.reply.patterns import CallPatterns, ReplyPatterns
from promptkit.reply.syntax import JsonCall, TaggedArguments
from promptkit.reply.values import LiteralReader, Malformed, exactly, parse_json, parse_literal, relaxed_value, typed

Call = tuple[str, str, dict[str, Any]]
"""The id, which may be empty, the name and the arguments."""

_IDENTIFIER = re.compile(r"""[^\s"'<>=]+(?: [^\s"'<>=]+)*""")
_PLAIN_QUOTES = {'"': True, "'": True}


class CallReader:
    def __init__(self, patterns: ReplyPatterns, calls: CallPatterns, schemas: dict[str, Any]) -> None:
        self._spell = patterns.spell
        self._calls = calls
        self._schemas = schemas
        self._json = LiteralReader(_PLAIN_QUOTES if calls.python_literals else {'"': True}, calls.breaks)

    def read(self, cursor: Cursor, head: regex.Match[str]) -> Reading[Call]:
        """The call whose head has just been taken."""
        body, named = self._calls.body, head.groupdict()
        call_id, name = named.get("id"), named.get("name")
        if isinstance(body, TaggedArguments):
            arguments = yield from self._tagged(cursor, body, self._schemas.get(name or "", {}))
        else:
            text = self._spell("".join((yield from self._json.read(cursor))))
            arguments = parse_literal(text) if self._calls.python_literals else parse_json(text)
            if not isinstance(arguments, dict):
                raise Malformed("it is not an object")
            if isinstance(body, JsonCall):
                call_id = arguments.get(body.id_key) if body.id_key else call_id
                name, arguments = arguments.get(body.name_key), _arguments_of(arguments, body)
            if not (yield from cursor.accept(self._calls.tail)):
                raise Malformed("it is not closed")
        if not (isinstance(name, str) and _IDENTIFIER.fullmatch(name)):
            raise Malformed("it has no proper name")
        return call_id if isinstance(call_id, str) and _IDENTIFIER.fullmatch(call_id) else "", name, arguments

    def _tagged(self, cursor: Cursor, body: TaggedArguments, schema: dict[str, Any]) -> Reading[dict[str, Any]]:
        arguments: dict[str, Any] = {}
        while found := (yield from cursor.accept(self._calls.key_or_end)):
            if found[0] in self._calls.ends:
                return arguments
            key, kind = found[1]["key"].strip(), found[1].groupdict().get("kind")
            if key in arguments:
                raise Malformed(f"it gives the argument {key!r} twice")
            if body.quote:
                arguments[key] = yield from self._literal(cursor, body)
                continue
            if (yield from cursor.accept(self._calls.wrapper)):
                arguments[key] = yield from self._text_until(
                    cursor, Choice([self._calls.wrapper_end, *self._calls.breaks])
                )
                continue
            text = yield from self._text_until(cursor, Choice([self._calls.value_end, *self._calls.breaks]))
            # The template's own white space around a value is no part of it.
            text = text.removeprefix(body.keys[0][len(body.keys[0].rstrip()) :])
            text = text.removesuffix(body.value_end[: -len(body.value_end.lstrip())])
            text = html.unescape(text) if body.entities else text
            if kind is None:
                arguments[key] = typed(text, schema.get(key))
            else:
                arguments[key] = text if kind == body.string_kind else parse_literal(text)
        raise Malformed("neither an argument nor its end comes where one should")

    def _literal(self, cursor: Cursor, body: TaggedArguments) -> Reading[Any]:
        calls = self._calls
        if not body.escapes and (yield from cursor.accept(Choice([exactly(calls.quote)]))):
            # With no escapes, only what follows a quote shows whether it ends the string.
            return (yield from self._text_until(cursor, Choice([calls.string_end, *calls.breaks])))
        is_special = calls.quote not in _PLAIN_QUOTES
        pieces = yield from LiteralReader({calls.quote: False} if is_special else _PLAIN_QUOTES, calls.breaks).read(
            cursor
        )
        value = relaxed_value(list(map(self._spell, pieces)), self._spell(calls.quote) if is_special else "")
        if not (yield from cursor.accept(Choice([calls.value_end]))):
            raise Malformed("a value is not closed")
        return value

    def _text_until(self, cursor: Cursor, choice: Choice) -> Reading[str]:
        """The text up to the first option of `choice`. Any other spoils the call."""
        pieces: list[str] = []
        found = yield from cursor.until(choice, pieces.append)
        if found is None or found[0] is not choice.options[0]:
            raise Malformed("it ends in the middle of a value")
        cursor.take(found[1].end())
        return self._spell("".join(pieces))


def _arguments_of(call: dict[str, Any], body: JsonCall) -> dict[str, Any]:
    keys = [key for key in (body.arguments_key, "arguments", "parameters") if key in call]
    if not keys and call.keys() - {body.name_key, body.id_key, "id", "type"}:
        raise Malformed(f"it has no {body.arguments_key!r}")
    arguments = call[keys[0]] if keys else None
    arguments = parse_json(arguments) if isinstance(arguments, str) and arguments else arguments
    if not isinstance(arguments, dict | None):
        raise Malformed("its arguments are not an object")
    return arguments or {}
