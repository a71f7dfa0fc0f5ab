"""Giving each piece of a request an origin code, and recording what each code stands for."""

import sys
from typing import Any, Literal, cast

from promptkit.errors import MessageError
from promptkit.request.shapes import REASONING_KEYS, SPEAKERS, TOOL_ROLES, Json, Message, is_structured
from promptkit.template.traced import TEMPLATE, Traced, concat, uniform
from promptkit.trusted import Trusted, pieces_of

Field = Literal["template", "content", "reasoning", "name", "arguments", "tools", "documents", "other"]

Source = tuple[int | None, Field, bool, str | None]
"""The message, the field, whether it is trusted, and the text (None for the strings of a structure)."""

ROLES = {role: uniform(role, TEMPLATE) for role in SPEAKERS}


class Ledger:
    """`sources[ord(code)]` says what an origin code stands for."""

    def __init__(self) -> None:
        self.sources: list[Source] = [(None, "template", True, ""), (None, "other", False, "")]
        self.strings: list[Traced] = []
        """Every string that was traced, whether or not the template goes on to print it."""
        self.calls: list[range] = []
        """The sources of each tool call."""
        self.values = 0
        self.has_trusted_data = False

    def message(self, message: Message, index: int, trusted: bool) -> Message:
        """A copy of `message` for a template to see."""
        role, content = message["role"], message.get("content")
        if len(message) == 2 and type(content) is str and role in ROLES:
            return {**message, "role": ROLES[role], "content": self.value(content, index, "content", trusted)}
        return cast(Message, {key: self._entry(role, key, value, index, trusted) for key, value in message.items()})

    def _entry(self, role: str, key: str, value: Any, index: int, trusted: bool) -> Any:
        if key == "role":
            return ROLES[role] if role in ROLES else self.value(role, index, "other")
        if key == "content" and isinstance(value, list) and not (role in TOOL_ROLES and is_structured(value)):
            return [self._part(part, index, trusted) for part in value]
        if key == "tool_calls":
            return [self._whole_call(call, index, trusted) for call in value]
        field: Field = "content" if key == "content" else "reasoning" if key in REASONING_KEYS else "other"
        return self.value(value, index, field, trusted)

    def _part(self, part: Json, index: int, trusted: bool) -> Json:
        fields: dict[str, Field] = {"text": "content", "thinking": "reasoning"}
        return {key: self.value(value, index, fields.get(key, "other"), trusted) for key, value in part.items()}

    def _whole_call(self, call: Json, index: int, trusted: bool) -> Json:
        first = len(self.sources)
        copy = self._call(call, index, trusted)
        self.calls.append(range(first, len(self.sources)))
        return copy

    def _call(self, call: Json, index: int, trusted: bool) -> Json:
        fields: dict[str, Field] = {"name": "name", "arguments": "arguments"}
        return {
            key: self._call(value, index, trusted)
            if key == "function" and isinstance(value, dict)
            else self.value(value, index, fields.get(key, "other"), trusted)
            for key, value in call.items()
        }

    def value(self, value: Any, message: int | None, field: Field, trusted: bool = False) -> Any:
        """A copy of a JSON value, in which all plain strings share one new code."""
        code = len(self.sources)
        if code > sys.maxunicode:
            raise MessageError(f"The request holds more than {sys.maxunicode:,} fields, which is the limit.")
        self.has_trusted_data |= trusted
        self.values += 1
        if type(value) is str:
            self.sources.append((message, field, trusted, value))
            self.strings.append(text := uniform(value, chr(code)))
            return text
        if isinstance(value, str):
            pieces = pieces_of(value)
            return concat(
                [self.value(str.__str__(p), message, field, trusted or isinstance(p, Trusted)) for p in pieces]
            )
        self.sources.append((message, field, trusted, ""))
        first = len(self.strings)
        copy = self._copy(value, chr(code))
        if any(string and string.origins[0] == chr(code) for string in self.strings[first:]):
            self.sources[code] = (message, field, trusted, None)
        return copy

    def _copy(self, value: Any, origin: str) -> Any:
        kind = type(value)
        if kind is str:
            self.strings.append(text := uniform(value, origin))
            return text
        if kind is dict:
            self.values += len(value)
            return {self._copy(key, origin): self._copy(item, origin) for key, item in value.items()}
        if kind is list:
            self.values += len(value)
            return [self._copy(item, origin) for item in value]
        return self.value(value, *self.sources[ord(origin)][:3]) if isinstance(value, str) else value
