"""A request's input, checked, copied into JSON values and put into its plain form."""

import datetime
import marshal
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from itertools import count
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from promptkit.bounded import BoundedDict
from promptkit.errors import MessageError
from promptkit.limits import MAX_CHARACTERS, MAX_MESSAGES, MAX_VALUES
from promptkit.messages import ASSISTANT_ROLES, IMAGE_KEYS, SPEAKERS, Json, Message
from promptkit.notes import Note
from promptkit.request.plain import plain_message
from promptkit.request.values import Copier, is_list, is_sound, listed, without_nulls

_ROLE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")
RESERVED_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt")

Checked = BoundedDict[bytes, tuple[Any, int, int]]
"""For a message or the tools as a caller gave them, the checked copy, with its counts of characters and of values."""


class Known(NamedTuple):
    """Where checked input is remembered, if anywhere."""

    messages: Checked | None = None
    tools: Checked | None = None


@dataclass(slots=True)
class Request:
    """What a template is given. It shares nothing with the caller's objects.

    Other requests may hold the same messages and tools, so those are never changed, nor handed to a caller.
    """

    messages: list[Message]
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    trusted_roles: frozenset[str] = frozenset()
    notes: tuple[Note, ...] = ()
    sealed: bool = False
    date: datetime.date | None = None
    """What `strftime_now` gives, in place of today."""
    open_field: str | None = None
    """The key of the last message that `continue_final_message` names, if it names one."""
    sampled: int | None = None
    """In a conversation, the message that stands for the last sampled turn. Nothing up to its end can change."""
    given: list[Message] = field(default_factory=list)
    """The messages as the caller spelled them, which is how a conversation hands them back."""
    recurs: bool = True
    """Whether the messages are likely to be rendered again, as those of a chat that has come before are."""


AnyRequest = TypeVar("AnyRequest", bound=Request)
NOTHING_KNOWN = Known()


def read_request(
    kind: type[AnyRequest], messages: Any, beside: Mapping[str, Any], known: Known = NOTHING_KNOWN
) -> AnyRequest:
    """A checked copy of the input. `beside` may hold `tools`, `documents` and `chat_template_kwargs`."""
    messages = messages if type(messages) is list else listed(messages, "messages")
    if not is_list(messages) or not messages:
        found = "an empty one" if is_list(messages) else type(messages).__name__
        raise MessageError.at("messages", f"must be a list such as [{{'role': 'user', 'content': 'Hi'}}], not {found}.")
    if len(messages) > MAX_MESSAGES:
        raise MessageError(
            f"There are {len(messages):,} messages, and the limit is {MAX_MESSAGES:,}.", place="messages"
        )
    tools, documents, variables = beside.get("tools"), beside.get("documents"), beside.get("chat_template_kwargs")
    reader = _Reader()
    given, plain = zip(*reader.recall(known.messages, reader.message, messages), strict=True)
    request = kind(list(plain))
    request.given = list(given)
    request.recurs = known.messages is not None and len(plain) - reader.new > 1  # one may be only a system message
    if tools is not None:
        (request.tools,) = reader.recall(known.tools, reader.tools, [tools])
    if documents is not None:
        request.documents = reader.documents(documents)
    if variables is not None:
        request.variables = reader.variables(variables)
    if reader.notes:
        request.notes = tuple(dict.fromkeys(reader.notes))
    return request


class _Reader(Copier):
    """Checks and copies each part of one request."""

    new = 0
    """How many of the items that were looked for were not known."""

    def recall(self, known: Checked | None, read: Callable[[Any, int], Any], items: Sequence[Any]) -> list[Any]:
        """What `read` makes of each item. Messages and tools come again with request after request."""
        if known is None:
            return list(map(read, items, count()))
        find, copies = known.finder(), list[Any]()
        for given in items:
            try:
                spelled = marshal.dumps(given)  # quick, and unlike == it is exact on types and on the order of keys
            except ValueError:  # a subclass, such as Trusted
                spelled = b""
            if found := find(spelled):
                copy, characters, values = found
                characters += self.characters
                values += self.values
                if characters + len(spelled) <= MAX_CHARACTERS and values <= MAX_VALUES:
                    self.characters, self.values = characters, values
                    copies.append(copy)
                    continue
            self.new += 1
            characters, values, notes, self.is_repeatable = self.characters, self.values, len(self.notes), True
            copies.append(copy := read(given, len(copies)))
            if spelled and self.is_repeatable and len(self.notes) == notes:
                characters, values = self.characters - characters, self.values - values
                size = 3 * len(spelled) + 4 * characters + 200 * values + 600
                known.remember(spelled, (copy, characters, values), size)
        return copies

    def message(self, given: Any, at: int) -> tuple[Message, Message]:
        """The message as the caller spelled it, and in its plain form. A role and a string need no schema."""
        if type(given) is dict and len(given) == 2:
            role, content = given.get("role"), given.get("content")
            if type(role) is type(content) is str and role in SPEAKERS:
                characters = self.characters + len(content)
                if characters <= MAX_CHARACTERS and (content.isascii() or is_sound(content)):
                    self.characters, copy = characters, given.copy()
                    return copy, copy  # type: ignore[return-value]
        place = f"messages[{at}]"
        checked = self._message(given, place)
        return checked, plain_message(checked, place, self)

    def _message(self, given: Any, place: str) -> Message:
        schema = _schema()
        if type(given) is dict and type(given.get("content")) is list:
            given = {**given, "content": list(map(_without_pixels, given["content"]))}
        message = self.copy(given, place)
        if type(message) is dict and isinstance(message.get("role"), str) and message["role"] in ASSISTANT_ROLES:
            if message.get("function_call") is not None:
                schema.check_function(message["function_call"], f"{place}.function_call")
            if "refusal" in message:
                self._read_refusal(message, place)
        schema.check_message(message, place)
        if None in message.values():
            message = without_nulls(message)
        role = message["role"] = str.__str__(message["role"])
        if role not in SPEAKERS:
            if not _ROLE.fullmatch(role):
                raise MessageError.at(f"{place}.role", f"must be a short identifier such as 'user', not {role!r:.60}.")
            pattern = "{place} has the unusual role {role!r}, which is treated as untrusted text."
            self.notes.append(Note("unusual_role", pattern, place=place, role=role))
        return cast(Message, message)

    def _read_refusal(self, message: Json, place: str) -> None:
        """Moves OpenAI's `refusal`, which templates would pass over, to the text."""
        if refusal := message.pop("refusal", None):
            if not isinstance(refusal, str):
                raise MessageError.at(f"{place}.refusal", f"must be a string, not {type(refusal).__name__}.")
            self.notes.append(Note("refusal_as_text", "{place} became the assistant's text.", place=f"{place}.refusal"))
            content = message.get("content")
            if not content:
                message["content"] = refusal
            elif isinstance(content, list):
                content.append({"type": "text", "text": refusal})
            elif isinstance(content, str):
                message["content"] = content + "\n\n" + refusal

    def tools(self, given: Any, _: int) -> list[Any]:
        tools = cast(list[Any], self.copy(given, "tools"))
        _schema().check_tools(tools)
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
        for name in RESERVED_VARIABLES:
            if name in variables:
                raise MessageError.at(
                    "chat_template_kwargs",
                    f"cannot set {name!r}.",
                    "Pass it as an argument of its own.",
                    code="reserved_variable",
                )
        return variables


@cache
def _schema() -> ModuleType:
    """pydantic is slow to import, and a plain chat never needs it."""
    return import_module("promptkit.request.schema")


def _without_pixels(part: Any) -> Any:
    """A part in which a Pillow image has given way to its size, which is all that a prompt depends on."""
    if type(part) is not dict:
        return _without_pixels({"type": "image", "image": part}) if hasattr(part, "getbands") else part
    for key in (*IMAGE_KEYS, "url"):
        if hasattr(part.get(key), "getbands"):
            width, height = part[key].size
            return {**part, key: "", "width": width, "height": height}
    return part
