"""A request's input, checked and copied into plain JSON values."""

import dataclasses
import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar, cast

from promptkit.errors import MessageError
from promptkit.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_MESSAGES, MAX_VALUES
from promptkit.request.shapes import SPEAKERS, TOOL_ROLES, Json, Message, is_structured
from promptkit.spelling import without_surrogates
from promptkit.trusted import Joined, Trusted, join

_ROLE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")
_RESERVED_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt")


@dataclass(slots=True)
class Request:
    """What a template is given. It shares nothing with the caller's objects, and is never changed once it is read."""

    messages: list[Message]
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    trusted_roles: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    sealed: bool = False
    date: datetime.date | None = None
    """What `strftime_now` gives, in place of today."""
    open_field: str | None = None
    """The key of the last message that `continue_final_message` names, if it names one."""
    sampled: int | None = None
    """In a conversation, the message that stands for the last sampled turn. Nothing up to its end can change."""


AnyRequest = TypeVar("AnyRequest", bound=Request)


def read_request(kind: type[AnyRequest], messages: Any, beside: Mapping[str, Any]) -> AnyRequest:
    """`beside` may hold `tools`, `documents` and `chat_template_kwargs`."""
    if not _is_list(messages) or not messages:
        found = "an empty one" if _is_list(messages) else type(messages).__name__
        raise MessageError.at("messages", f"must be a list such as [{{'role': 'user', 'content': 'Hi'}}], not {found}.")
    if len(messages) > MAX_MESSAGES:
        raise MessageError(
            f"There are {len(messages):,} messages, and the limit is {MAX_MESSAGES:,}.", place="messages"
        )
    tools, documents, variables = beside.get("tools"), beside.get("documents"), beside.get("chat_template_kwargs")
    reader = _Reader()
    request = kind(
        [reader.message(message, index) for index, message in enumerate(messages)],
        None if tools is None else reader.tools(tools),
        None if documents is None else reader.documents(documents),
        {} if variables is None else reader.variables(variables),
    )
    if reader.notes:
        request.notes = tuple(dict.fromkeys(reader.notes))
    return request


def read_value(value: Any, place: str) -> Any:
    """A checked copy of a single value."""
    return _Reader().copy(value, place)


def _is_list(value: Any) -> bool:
    return type(value) is list or (isinstance(value, Sequence) and not isinstance(value, str | bytes))


def _without_nulls(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value is not None}


class _BadValue(Exception):
    """Collects the path to a bad value on its way up, so that good input pays nothing for it."""

    def __init__(self, problem: str) -> None:
        self.problem, self.path = problem, ""


class _Reader:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._characters = 0
        self._values = 0
        self._place = ""

    def message(self, given: Any, index: int) -> Message:
        if type(given) is dict and len(given) == 2:
            # Nearly all messages are this simple, and need no schema to show that they are valid.
            role, content = given.get("role"), given.get("content")
            if type(role) is str and role in SPEAKERS and type(content) is str and _is_sound(content):
                self._characters += len(content)
                if self._characters <= MAX_CHARACTERS:
                    return given.copy()  # type: ignore[return-value]

        from promptkit.request.schema import check_message

        place = f"messages[{index}]"
        message = self.copy(given, place)
        check_message(message, place)
        message = _without_nulls(message)
        content = message.get("content")
        if isinstance(content, list) and not (message["role"] in TOOL_ROLES and is_structured(content)):
            message["content"] = [_without_nulls(part) for part in content]
        role = message["role"] = str.__str__(message["role"])
        if role not in SPEAKERS:
            if not _ROLE.fullmatch(role):
                raise MessageError.at(f"{place}.role", f"must be a short identifier such as 'user', not {role!r:.60}.")
            self.notes.append(f"{place} has the unusual role {role!r}, which is treated as untrusted text.")
        return cast(Message, message)

    def tools(self, given: Any) -> list[Any]:
        from promptkit.request.schema import check_tools

        tools: list[Any] = self.copy(given, "tools")
        check_tools(tools)
        return tools

    def documents(self, given: Any) -> list[Any]:
        documents = self.copy(given, "documents")
        if not isinstance(documents, list):
            raise MessageError.at("documents", f"must be a list, not {type(given).__name__}.")
        return documents

    def variables(self, given: Any) -> dict[str, Any]:
        variables = self.copy(given, "chat_template_kwargs")
        if not isinstance(variables, dict) or not all(isinstance(name, str) for name in variables):
            raise MessageError.at("chat_template_kwargs", "must be a dict from names to values.")
        for name in _RESERVED_VARIABLES:
            if name in variables:
                raise MessageError.at(
                    "chat_template_kwargs", f"cannot set {name!r}. Pass it as an argument of its own."
                )
        return variables

    def copy(self, value: Any, place: str) -> Any:
        self._place = place
        try:
            return self._plain(value, 1)
        except _BadValue as bad:
            raise MessageError.at(f"{place}{bad.path:.200}", f"{bad.problem}.") from None

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if kind is not dict and kind is not list:
            if value is None or kind is bool or kind is int or kind is float:
                return value
            return self._convert(value, depth)
        self._values += len(value)
        if depth > MAX_DEPTH:
            raise _BadValue(f"is nested more than {MAX_DEPTH} deep, or contains itself")
        if self._values > MAX_VALUES:
            raise _BadValue(f"takes the input past its limit of {MAX_VALUES:,} values")
        copy: Any = {} if kind is dict else [None] * len(value)
        for key, item in value.items() if kind is dict else enumerate(value):
            try:
                copy[self._text(key) if type(key) is str else self._key(key)] = self._plain(item, depth + 1)
            except _BadValue as bad:
                bad.path = (f".{key!s:.40}" if kind is dict else f"[{key}]") + bad.path
                raise
        return copy

    def _key(self, key: Any) -> Any:
        if not isinstance(key, str | int | float | None):
            raise _BadValue(f"is a key of type {type(key).__name__}, and keys must be strings")
        return self._plain(key, 0)

    def _text(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise _BadValue(f"takes the input past its limit of {MAX_CHARACTERS:,} characters")
        if text.isascii() or _is_sound(text):
            return text
        self.notes.append(f"{self._place} held a lone surrogate, which became U+FFFD.")
        return without_surrogates(text)

    def _convert(self, value: Any, depth: int) -> Any:
        if isinstance(value, Trusted):
            return Trusted(self._text(str.__str__(value)))
        if isinstance(value, Joined):
            return join(*(self._plain(piece, depth) for piece in value.pieces))
        if isinstance(value, Enum):
            plain = value.value
        elif isinstance(value, str):
            plain = str.__str__(value)
        elif isinstance(value, Mapping):
            plain = dict(value)
        elif _is_list(value) and len(value) <= MAX_VALUES:
            plain = list(value)
        elif hasattr(value, "model_dump") and not isinstance(value, type):
            plain = _without_nulls(dict(value))  # not model_dump(), which would shed Trusted
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            plain = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        elif type(value).__module__ == "numpy":
            plain = value.tolist()
        else:
            raise _BadValue(f"is of type {type(value).__name__}, and must be a JSON value")
        return self._plain(plain, depth)


def _is_sound(text: str) -> bool:
    if text.isascii():
        return True
    try:
        text.encode("utf-32")  # many times as quick as a search for surrogates
    except UnicodeEncodeError:
        return False
    return True
