"""The one form into which each spelling of a message is read, so that a chat has one prompt.

- `content` is always there. It is a string, unless it is a tool's structured result, or parts that no string can say.
- An assistant's reasoning is under `reasoning_content`, and is not empty.
- `tool_calls` is not empty. Each call has OpenAI's form, with a mapping for its arguments. They stay text only if they
  are broken, or hold `Trusted` text, whose trust the adapter carries over.
"""

import json
from typing import Any, cast

from promptkit.errors import MessageError
from promptkit.guard import join
from promptkit.messages import (
    ASSISTANT_ROLES,
    REASONING_KEYS,
    REASONING_TYPES,
    TEXT_TYPES,
    Json,
    Message,
    is_list_of_parts,
)
from promptkit.notes import Note
from promptkit.request.values import Copier

# What APIs and their clients keep beside a text or a call, and no model ever wrote.
_BOOKKEEPING = frozenset({"cache_control", "annotations", "logprobs", "citations", "index", "parsed_arguments"})
_OTHER_REASONING_KEYS = frozenset({*REASONING_KEYS[1:], "reasoning_text", "reasoning_details", "thinking_blocks"})


def plain_message(given: Message, place: str, copier: Copier) -> Message:
    """The plain form of a checked message, which has no null keys."""
    if len(given) == 2 and isinstance(given.get("content"), str):
        return given
    message: Json = {"role": given["role"], "content": "", **given}
    if not message.get("is_error"):
        message.pop("is_error", None)
    is_assistant = message["role"] in ASSISTANT_ROLES
    if has_parts := is_list_of_parts(parts := message["content"], message["role"]):
        message["content"] = [_part(part, f"{place}.content[{at}]", copier.notes) for at, part in enumerate(parts)]
    if is_assistant and (has_parts or not _OTHER_REASONING_KEYS.isdisjoint(message)):
        _gather_reasoning(message, place, copier.notes)
    elif is_assistant and (reasoning := message.pop("reasoning_content", "")):
        message["reasoning_content"] = reasoning
    if has_parts:
        parts = [part for part in message["content"] if part != {"type": "text", "text": ""}]
        is_text = len(parts) == 1 and parts[0].keys() == {"type", "text"} and parts[0]["type"] == "text"
        message["content"] = parts[0]["text"] if is_text else parts or ""
    calls = [_call(call, place, copier) for call in message.pop("tool_calls")] if "tool_calls" in message else []
    if is_assistant and "function_call" in message:
        old = _call({"function": message.pop("function_call")}, place, copier)
        calls += [old] if all(call["function"] != old["function"] for call in calls) else []
    if calls:
        message["tool_calls"] = calls
    return cast(Message, message)


def _part(given: Json, place: str, notes: list[Note]) -> Json:
    part = _essentials(given)
    if part.get("type") == "refusal" and isinstance(part.get("refusal"), str):
        notes.append(Note("refusal_as_text", "{place} is a refusal, which became text.", place=place))
        return {"type": "text", "text": part["refusal"]}
    return {**part, "type": "text"} if "text" in part and part.get("type", "text") in TEXT_TYPES else part


def _gather_reasoning(message: Json, place: str, notes: list[Note]) -> None:
    """Moves reasoning to its one key. Clients that send it in several places repeat it, so a repeat counts once."""
    keys = [key for key in (*REASONING_KEYS, "reasoning_text") if message.get(key) == "" or _words(message.get(key))]
    sources = [[message.pop(key)] for key in keys]
    if isinstance(content := message["content"], list):
        sources.append([part for part in content if part.get("type") in REASONING_TYPES])
        message["content"] = [part for part in content if part.get("type") not in REASONING_TYPES]
    if not any(map(_words, sources)):  # OpenRouter's and LiteLLM's lists, which as a rule only repeat a key
        sources += [message.get("reasoning_details") or message.get("thinking_blocks") or []]
    if reasoning := _lines(list(dict.fromkeys(map(_words, sources)))):
        message["reasoning_content"] = reasoning
    elif any(isinstance(block, dict) and block.get("data") for each in sources if type(each) is list for block in each):
        notes.append(Note("encrypted_reasoning", "{place} has encrypted reasoning, which was left out.", place=place))


def _words(thought: Any) -> str:
    """The text of reasoning, which may be a block, or a list of blocks."""
    if isinstance(thought, dict):
        return _words(next(filter(None, map(thought.get, ("thinking", "reasoning", "text", "summary"))), ""))
    if isinstance(thought, list):
        return _lines(list(map(_words, thought)))
    return thought if isinstance(thought, str) else ""


def _lines(texts: list[str]) -> str:
    first, *rest = list(filter(None, texts)) or [""]
    return join(first, *(piece for text in rest for piece in ("\n", text))) if rest else first


def _call(given: Json, place: str, copier: Copier) -> Json:
    call = _essentials(given)
    nested = _essentials(call.pop("function", None) or {key: call.pop(key, None) for key in ("name", "arguments")})
    function = {"name": nested["name"], "arguments": _arguments(nested.pop("arguments", {}), place, copier), **nested}
    call_id = call.pop("id", None)
    call.pop("type", None)
    return {**({"id": call_id} if call_id else {}), "type": "function", "function": function, **call}


def _arguments(given: Any, place: str, copier: Copier) -> Any:
    if isinstance(given, str) and given.strip() in ("", "null"):
        return {}
    if type(given) is not str:
        return given
    counts = copier.characters, copier.values
    try:
        if isinstance(parsed := json.loads(given), dict):
            copier.characters -= len(given)  # the mapping counts in its place
            return copier.copy(parsed, place)
    except (ValueError, RecursionError, MessageError):  # whether that is an error depends on the template
        copier.characters, copier.values = counts
        copier.is_repeatable = False  # it may be the rest of the request that left no room
    return given


def _essentials(given: Json) -> Json:
    if _BOOKKEEPING.isdisjoint(given) and None not in given.values():
        return given.copy()
    return {key: value for key, value in given.items() if value is not None and key not in _BOOKKEEPING}
