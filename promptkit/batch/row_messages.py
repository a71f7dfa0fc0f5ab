"""Messages and tools in the dialects of data sets, as OpenAI writes them."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from promptkit.batch.dialects import anthropic_messages, foreign_tools, gemini_messages
from promptkit.batch.inline import INLINE_TAG, call_of, split_calls, split_reasoning, with_inline_parsed
from promptkit.batch.row_values import as_flag, as_object, as_text, as_words, is_list_of_objects, listed, parsed
from promptkit.errors import MessageError
from promptkit.messages import SPEAKERS, Json
from promptkit.notes import Note
from promptkit.prompt.marks import WEIGHT_KEYS

_CALLING_ROLES = ("function_call", "tool_call")
_ROLES = {
    **{role: role for role in SPEAKERS},
    **{role: speaker for role, speaker in SPEAKERS.items() if speaker in ("user", "assistant")},
    **dict.fromkeys(("ai", "chatgpt", "bing", "bard", *_CALLING_ROLES), "assistant"),
    **dict.fromkeys(("function", "observation", "tool_response", "function_response"), "tool"),
}
_OPENAI_ROLES = ("user", "assistant", "tool", "system")
_OPENAI_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content"})
_EXCHANGE = {"system": "system", "human": "user", "user": "user", "input": "user"}
_EXCHANGE |= {"assistant": "assistant", "output": "assistant"}
"""The role of each key of an item that holds a question and its answer, as in ms-swift and xtuner."""


class MessageReader:
    """Reads the messages of a row. A turn that is only context gets `"weight": 0`, and no other such key."""

    def __init__(self, parse_inline: bool | None) -> None:
        self._parse_inline = parse_inline
        self.notes: list[Note] = []

    def messages(self, given: Any, column: str) -> list[Json]:
        messages: list[Json] = []
        for index, item in enumerate(listed(given, column)):
            if _is_ready(item):
                messages.append({"role": "", **item})
                continue
            for message, is_call in self._each(item, place := f"{column}[{index}]"):
                if is_call and messages and _continues(messages[-1], message):
                    messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), *message["tool_calls"]]
                else:
                    after_call = bool(messages and (messages[-1].get("tool_calls") or messages[-1]["role"] == "tool"))
                    messages += with_inline_parsed(message, place, self._parse_inline, after_call)
        return messages

    def says(self, role: str, text: Any, column: str) -> list[Json]:
        message = {"role": role, "content": as_words(text, column)}
        return with_inline_parsed(message, column, self._parse_inline)

    def _each(self, item: Any, place: str) -> Iterator[tuple[Json, bool]]:
        """Each message that an item holds, and whether its role was that of a call."""
        for spoken in _spoken(as_object(item, place)):
            message, is_call = self._message(spoken, place)
            if "parts" in message and "content" not in message:
                yield from zip(gemini_messages(message, place), repeat(is_call))
            elif isinstance(message.get("content"), list):
                yield from zip(anthropic_messages(message, place, self.notes), repeat(is_call))
            else:
                yield message, is_call

    def _message(self, given: Json, place: str) -> tuple[Json, bool]:
        """The message, and whether its role was that of a call."""
        message = {key: value for key, value in given.items() if value is not None}
        is_sharegpt = "role" not in message and "from" in message
        spelling = message.pop("from") if is_sharegpt else message.get("role")
        if spelling is None:
            raise MessageError.at(place, f"has neither 'role' nor 'from'. Its keys are {list(message)!r:.100}.")
        name = as_text(spelling, f"{place}.role").strip().lower()
        if is_sharegpt and name not in _ROLES:
            raise MessageError.at(
                place,
                f"is from {spelling!r:.40}.",
                "Name it system, human, gpt or observation.",
                code="unknown_speaker",
            )
        message["role"] = _ROLES.get(name, spelling)
        if not message.get("content") and (key := next(filter(message.__contains__, ("value", "text")), None)):
            message["content"] = message.pop(key)
        if type(message.get("content")) in (int, float):
            message["content"] = as_words(message["content"], place)
        message = {"role": message["role"], **message}
        if not message.keys().isdisjoint(WEIGHT_KEYS):
            self._read_weight(message, place)
        if isinstance(message.get("content"), list):
            _read_valued_parts(message, place)
        if "tool_calls" in message:
            message["tool_calls"] = listed(message["tool_calls"] or [], f"{place}.tool_calls")
        if call := message.pop("function_call", None):
            call = call_of(parsed(call, f"{place}.function_call"), f"{place}.function_call")
            # Beside other calls it may repeat one, which reading the request sees to.
            made = {"function_call": call["function"]} if message.get("tool_calls") else {"tool_calls": [call]}
            message = {"role": "", "content": "", **message, **made}
        if name in _CALLING_ROLES:
            message |= _calls_in(message.get("content"), place)
        return message, name in _CALLING_ROLES

    def _read_weight(self, message: Json, place: str) -> None:
        weights = {key: message.pop(key) for key in WEIGHT_KEYS if key in message}
        flags = {key: int(given) if given in (0, 1, "0", "1") else as_flag(given) for key, given in weights.items()}
        if message["role"] != "assistant":
            if any(flags.values()):
                pattern = "{place} is marked as trained, but only the assistant's turns ever are."
                self.notes.append(Note("weight_ignored", pattern, place=place))
            return
        for key, flag in flags.items():
            if flag is None:
                raise MessageError.at(
                    f"{place}.{key}", f"is {weights[key]!r:.40}, and a mask can hold only 0 or 1, false or true."
                )
        if not all(flags.values()):
            message["weight"] = 0


def _is_ready(item: Any) -> bool:
    """Whether it is a message as OpenAI spells it, whose content is text with no tags to read."""
    if type(item) is not dict or not _OPENAI_KEYS.issuperset(item) or item.get("role") not in _OPENAI_ROLES:
        return False
    if len(item) > 2 and (None in item.values() or not is_list_of_objects(item.get("tool_calls", []))):
        return False
    return type(item.get("content")) is str and not INLINE_TAG.search(item["content"])


def _spoken(item: Json) -> list[Json]:
    """The item, with a role if Gemini left it out, or the messages of an exchange."""
    if item.get("role") or item.get("from"):
        return [item]
    keys = [key for key in _EXCHANGE if item.get(key) is not None and (item[key] or key != "system")]
    if not keys:
        return [{**item, "role": "user"} if "parts" in item else item]
    *earlier, last = ({"role": _EXCHANGE[key], "content": item[key]} for key in keys)
    return [*earlier, {key: value for key, value in item.items() if key not in _EXCHANGE} | last]


def _continues(message: Json, call: Json) -> bool:
    """Whether `call` is part of the turn of `message`, as it is after the assistant's words or another call."""
    is_alike = message.get("weight") == call.get("weight")
    return message["role"] == "assistant" and is_alike and not (call["content"] or call.get("reasoning_content"))


def _calls_in(content: Any, place: str) -> Json:
    """The fields for ShareGPT's `function_call`: one call or a list, perhaps in tags or after reasoning."""
    reasoning, text = "", ""
    calls: list[Json] = []
    if isinstance(content, str):
        reasoning, content = split_reasoning(content, place)
        if not content.lstrip().startswith(("{", "[")):
            text, calls = split_calls(content, place)
    calls = calls or [call_of(call, place) for call in listed(content, place)]
    return {"content": text, "tool_calls": calls} | ({"reasoning_content": reasoning} if reasoning else {})


def _read_valued_parts(message: Json, place: str) -> None:
    """Turns LLaMA-Factory's parts, such as `{"type": "reasoning", "value": ...}`, into fields, joined directly."""
    parts = message["content"]
    if not parts or not all(isinstance(part, dict) and part.keys() == {"type", "value"} for part in parts):
        return
    if message["role"] == "tool" and any(part["type"] != "text" for part in parts):
        return  # a structured result
    texts, thoughts, calls = [], [], []
    for at, part in enumerate(parts):
        where = f"{place}.content[{at}]"
        if part["type"] == "text":
            texts.append(as_text(part["value"], where))
        elif part["type"] == "reasoning":
            thoughts.append(as_text(part["value"], where))
        elif part["type"] == "tool_call":
            calls.append(call_of(parsed(part["value"], where), where))
        else:
            raise MessageError.at(where, f"is of type {part['type']!r:.40}. Only text, reasoning and calls are read.")
    message["content"] = "".join(texts)
    if thoughts:
        message["reasoning_content"] = "".join(thoughts)
    if calls:
        message["tool_calls"] = calls


def nested_tools(
    given: Any, column: str, function: Callable[[Json], Json] = dict, keeps_bare: bool = False
) -> list[Any]:
    """Tools in the form that a server is sent them, where data sets often keep only the function."""
    tools = []
    for at, item in enumerate(listed(given, column)):
        for tool in foreign_tools(as_object(item, f"{column}[{at}]"), f"{column}[{at}]"):
            is_bare = "name" in tool and "type" not in tool and not (keeps_bare and tool is item)
            tools.append({"type": "function", "function": function(tool)} if is_bare else tool)
    return tools
