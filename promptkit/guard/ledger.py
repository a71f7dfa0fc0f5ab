"""Giving each piece of a request an origin, and recording what each origin stands for."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from promptkit.errors import MessageError
from promptkit.guard.policy import ROLES, TrustedRoles
from promptkit.guard.printed import Printed
from promptkit.guard.traced import Traced, codes_of, concat, distrust, grant, number_of
from promptkit.guard.trusted import Trusted, pieces_of
from promptkit.messages import REASONING_KEYS, Json, Message, is_list_of_parts

Field = Literal["template", "content", "reasoning", "name", "arguments", "tools", "documents", "other"]


class Origin(NamedTuple):
    message: int | None
    field: Field
    text: str | None
    """None for the strings of a structure."""


class Entry(NamedTuple):
    """What one message, with no trusted text, added to a ledger."""

    first: int
    origins: list[Origin]
    strings: list[Traced]
    calls: list[range]
    values: int


_NOT_OF_THE_REQUEST = (Origin(None, "template", ""), Origin(None, "other", ""))
_new = tuple.__new__  # twice as quick as a call to the class
_MAX_ORIGINS = sys.maxunicode // 2
_MESSAGE_FIELDS: dict[str, Field] = {"content": "content", **dict.fromkeys(REASONING_KEYS, "reasoning")}
_PART_FIELDS: dict[str, Field] = {"text": "content", "thinking": "reasoning"}
_CALL_FIELDS: dict[str, Field] = {"name": "name", "arguments": "arguments"}


class Ledger:
    """The origins of one render. It alone decides which fields of a request are trusted."""

    def __init__(self) -> None:
        self.origins = list(_NOT_OF_THE_REQUEST)
        """By their numbers."""
        self.strings: list[Traced] = []
        """Every string that was traced, whether or not the template goes on to print it."""
        self.calls: list[range] = []
        """The origins of each tool call."""
        self.values = 0
        self._has_trusted_data = False
        self.printed: Printed | None = None
        self.hidden_matches: dict[tuple[int, str], None] = {}
        """Each message, and what the seal kept the template from finding in it."""

    @property
    def can_be_shared(self) -> bool:
        return not self._has_trusted_data

    def copy(self) -> "Ledger":
        """A ledger for a request that starts with the same values. One request's trust is never lent to the next."""
        if self._has_trusted_data:
            raise ValueError("trusted text cannot be shared between requests")
        ledger = Ledger()
        ledger.origins, ledger.strings, ledger.values = self.origins.copy(), self.strings.copy(), self.values
        ledger.printed = self.printed
        return ledger

    def message(self, message: Message, index: int, trusted_roles: frozenset[str] = frozenset()) -> Message:
        """A copy of `message` for a template to see."""
        role = message["role"]
        trusted = role in trusted_roles and isinstance(trusted_roles, TrustedRoles)
        copy: Json = {}
        for key, value in message.items():
            if key == "role":
                copy[key] = ROLES[role] if role in ROLES else self.value(role, index, "other")
            elif key == "tool_calls":
                copy[key] = [self._whole_call(call, index, trusted) for call in message["tool_calls"]]
            elif type(value) is not str and key == "content" and is_list_of_parts(value, role):
                copy[key] = [self._part(part, index, trusted) for part in value]
            else:
                copy[key] = self._value(value, index, _MESSAGE_FIELDS.get(key, "other"), trusted)
        return copy  # type: ignore[return-value]

    def entered(self, message: Message, index: int, trusted_roles: frozenset[str]) -> tuple[Message, Entry | None]:
        """As `message`, with an entry by which other requests can share the copy. Trusted text has none."""
        first, strings, calls, values = len(self.origins), len(self.strings), len(self.calls), self.values
        had_trusted_data, self._has_trusted_data = self._has_trusted_data, False
        copy = self.message(message, index, trusted_roles)
        entry = Entry(first, self.origins[first:], self.strings[strings:], self.calls[calls:], self.values - values)
        is_shared = not self._has_trusted_data
        self._has_trusted_data |= had_trusted_data
        return copy, entry if is_shared else None

    def repeat(self, entry: Entry) -> None:
        first, origins, strings, calls, values = entry
        if first != len(self.origins):
            raise ValueError("the entry's strings would have the origins of others")
        self.origins.extend(origins)
        self.strings.extend(strings)
        self.calls.extend(calls)
        self.values += values

    def _part(self, part: Json, index: int, trusted: bool) -> Json:
        return {key: self._value(value, index, _PART_FIELDS.get(key, "other"), trusted) for key, value in part.items()}

    def _whole_call(self, call: Json, index: int, trusted: bool) -> Json:
        first = len(self.origins)
        copy = self._call(call, index, trusted)
        self.calls.append(range(first, len(self.origins)))
        return copy

    def _call(self, call: Json, index: int, trusted: bool) -> Json:
        return {
            key: self._call(value, index, trusted)
            if key == "function" and isinstance(value, dict)
            else self._value(value, index, _CALL_FIELDS.get(key, "other"), trusted)
            for key, value in call.items()
        }

    def value(self, value: Any, message: int | None, field: Field) -> Any:
        """A copy of a JSON value, in which all plain strings share one new origin."""
        return self._value(value, message, field, False)

    def _value(self, value: Any, message: int | None, field: Field, trusted: bool) -> Any:
        number = len(self.origins)
        if number > _MAX_ORIGINS:
            raise MessageError(
                f"The request holds more than {_MAX_ORIGINS:,} fields, which is the limit.", code="too_large"
            )
        self.values += 1
        trace = grant if trusted else distrust
        if trusted:
            self._has_trusted_data = True
        if type(value) is str:
            self.origins.append(_new(Origin, (message, field, value)))
            self.strings.append(text := trace(value, number))
            return text
        if isinstance(value, str):
            pieces = pieces_of(value)
            return concat(
                [self._value(str.__str__(p), message, field, trusted or isinstance(p, Trusted)) for p in pieces]
            )
        self.origins.append(_new(Origin, (message, field, "")))
        first = len(self.strings)
        copy = self._copy(value, trace, number)
        for string in self.strings[first:]:
            if string and number_of(codes_of(string)[0]) == number:
                self.origins[number] = _new(Origin, (message, field, None))
                break
        return copy

    def _copy(self, value: Any, trace: Callable[[str, int], Traced], number: int) -> Any:
        kind = type(value)
        if kind is str:
            self.strings.append(text := trace(value, number))
            return text
        if kind is dict:
            self.values += len(value)
            return {self._copy(key, trace, number): self._copy(item, trace, number) for key, item in value.items()}
        if kind is list:
            self.values += len(value)
            return [self._copy(item, trace, number) for item in value]
        if isinstance(value, str):
            origin = self.origins[number]
            return self._value(value, origin.message, origin.field, trace is grant)
        return value
