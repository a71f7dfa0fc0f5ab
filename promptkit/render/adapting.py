"""Changing a request into a form that its template can take. What it takes as given stays as given."""

import json
from collections.abc import Callable
from typing import Any

from promptkit.errors import MessageError
from promptkit.render.capabilities import ABSENT, Capabilities, with_content
from promptkit.request.shapes import REASONING_KEYS, SYSTEM_ROLES, TOOL_ROLES, Json, Message, function_of, is_structured
from promptkit.request.values import read_value
from promptkit.template.ledger import BLANK_LINE, EMPTY, LINE_BREAK, ROLES
from promptkit.template.printing import json_text, sole_origin, with_origin
from promptkit.template.traced import concat, distrust

Numbered = tuple[int, Message]

_TEXT = distrust("text")


class Adapter:
    """Works on a render's own traced copies, so that text keeps its origin wherever it is moved."""

    def __init__(self, can: Capabilities, note: Callable[[str], None], lose: Callable[[str], None]) -> None:
        self._can = can
        self._note = note
        self._lose = lose

    def messages(self, messages: list[Numbered]) -> list[Message]:
        can = self._can
        if not can.answers_probes:
            return [_with_aliases(message) for _, message in messages]
        instructions = [message["role"] for _, message in messages if message["role"] in SYSTEM_ROLES]
        if instructions and not (instructions == ["system"] and can.takes("system")):
            messages = self._place_instructions(messages)
        plain_roles = can.roles_taking_strings
        return [
            message
            if len(message) == 2 and message["role"] in plain_roles and isinstance(message.get("content"), str)
            else self._message(message, f"messages[{index}]")
            for index, message in messages
        ]

    def tools(self, tools: list[Any] | None) -> list[Any] | None:
        if tools == [] and not self._can.ignores_empty_tools:
            self._note("The empty list of tools was left out, since the template would introduce it.")
            return None
        return tools

    def _place_instructions(self, messages: list[Numbered]) -> list[Numbered]:
        for index, message in messages:
            if message["role"] == "developer" and not self._can.takes("developer"):
                self._note(f"messages[{index}] has the role developer, which the template lacks; it became system.")
                message["role"] = ROLES["system"]
        has_system = self._can.takes("system")
        placed: list[Numbered] = []
        waiting: list[Numbered] = []
        for index, message in messages:
            role = message["role"]
            if (
                role == "system"
                and message.keys() <= {"role", "content", "name"}
                and not _is_media(message.get("content"))
            ):
                waiting.append((index, message))
                continue
            if waiting and not has_system and role == "user":
                message = self._merge([*waiting, (index, message)], -1, "the template has no system role")
            elif len(waiting) > 1 and not placed and not self._can.takes_several_system_messages:
                placed.append((waiting[0][0], self._merge(waiting, 0, "the template takes only one system message")))
            else:
                placed += waiting
            placed.append((index, message))
            waiting = []
        return placed + waiting

    def _merge(self, messages: list[Numbered], into: int, reason: str) -> Message:
        target, host = messages[into]
        for index, _ in messages:
            if index != target:
                self._note(f"messages[{index}] was joined to the text of messages[{target}] by a blank line: {reason}.")
        *texts, last = (message.get("content") or EMPTY for _, message in messages)
        lead = concat([piece for text in texts for piece in (_joined(text), BLANK_LINE)])
        if isinstance(last, str):
            return {**host, "content": concat((lead, last))}
        if "text" in last[0]:
            return {**host, "content": [{**last[0], "text": concat((lead, last[0]["text"]))}, *last[1:]]}
        return {**host, "content": [{"type": _TEXT, "text": lead}, *last]}

    def _message(self, message: Message, place: str) -> Message:
        if message.get("tool_calls") == [] and not self._can.ignores_empty_calls:
            self._note(f"{place}.tool_calls is empty and was left out, since the template would write a call.")
            del message["tool_calls"]
        for at, call in enumerate(message.get("tool_calls", ())):
            self._arguments(function_of(call), f"{place}.tool_calls[{at}]")
        message = _with_aliases(self._content(message, place))
        if "thinking" in message and "reasoning" not in message and self._can.reasoning_key == "reasoning":
            self._note(f"{place} has its reasoning under the key 'reasoning' too, which is the one the template reads.")
            message["reasoning"] = message["thinking"]
        return message

    def _content(self, message: Message, place: str) -> Message:
        can, role, content = self._can, str(message["role"]), message.get("content", ABSENT)
        if message.get("tool_calls") and (content is ABSENT or not content):
            if not can.empty_contents or content in can.empty_contents:
                return message
            content = can.empty_contents[0] if content is ABSENT else can.empty_contents[-1]
            form = "left out" if content is ABSENT else "null" if content is None else "an empty string"
            self._note(f"{place} has no content, which became {form}, as the template needs beside a call.")
            return with_content(message, EMPTY if content == "" else content)
        if content is ABSENT:
            self._note(f"{place} has no content, which became an empty string.")
            content = message["content"] = EMPTY
        if role in TOOL_ROLES and is_structured(content):
            return self._structured_result(message, place)
        role = role if role in ROLES and can.takes(role) else "user"
        if isinstance(content, str):
            if can.takes_strings(role):
                return message
            self._note(f"{place}.content became a list of one text part, as the template needs.")
            return {**message, "content": [{"type": _TEXT, "text": content}]}
        return self._parts(message, role, place)

    def _structured_result(self, message: Message, place: str) -> Message:
        if self._can.takes_structured_results:
            return message
        self._note(f"{place}.content became a JSON string, as the template needs.")
        return {**message, "content": json_text(message["content"])}

    def _parts(self, message: Message, role: str, place: str) -> Message:
        parts, takes_parts = message["content"], self._can.takes_parts(role)
        for at, part in enumerate(parts):
            if "text" in part and part.get("type") in (None, "input_text", "output_text"):
                self._note(f"{place}.content[{at}] was given the type 'text'.")
                part["type"] = _TEXT
            elif part.get("type") != "text" and not takes_parts:
                if part.get("type") != "thinking":
                    self._lose(f"{place}.content[{at}] is not text, and this template takes only text.")
            elif part.get("type") not in ("text", "thinking") and not self._can.shows_part(role, part):
                self._note(f"{place}.content[{at}] is of a type that the template leaves out.")
        if takes_parts:
            return message
        self._note(
            f"{place}.content is a list of parts, which the template cannot take; they were joined by line breaks."
        )
        return {**message, "content": _joined(parts)}

    def _arguments(self, function: Json, place: str) -> None:
        arguments, forms = function.get("arguments"), self._can.argument_forms
        if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
            self._note(f"{place} has no arguments, which became an empty object.")
            arguments = function["arguments"] = {}
        if isinstance(arguments, dict) and forms == [str]:
            self._note(f"{place} has its arguments as a mapping, which became a JSON string, as the template needs.")
            function["arguments"] = json_text(arguments)
        elif isinstance(arguments, str) and forms == [dict]:
            self._note(f"{place} has its arguments as a JSON string, which became a mapping, as the template needs.")
            function["arguments"] = _parse_arguments(arguments, place)


def _with_aliases(message: Message) -> Message:
    """As transformers does, so that a template finds the reasoning under the key that it reads."""
    for key in REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _is_media(content: Any) -> bool:
    return isinstance(content, list) and any("text" not in part for part in content)


def _joined(content: Any) -> str:
    return content if isinstance(content, str) else LINE_BREAK.join(part["text"] for part in content if "text" in part)


def _parse_arguments(text: str, place: str) -> Any:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MessageError.at(
            f"{place}.function.arguments", f"is not valid JSON ({error}), and this template needs an object."
        ) from None
    if not isinstance(arguments, dict):
        raise MessageError.at(f"{place}.function.arguments", f"must be a JSON object, not {type(arguments).__name__}.")
    return with_origin(read_value(arguments, f"{place}.function.arguments"), sole_origin(text))
