"""Reasoning, calls and results that are written within a message's text, as fields that any template can write."""

import json
import re
from contextlib import suppress
from typing import Any

from promptkit.batch.row_values import as_object, as_text
from promptkit.errors import MessageError
from promptkit.mentions import Mentions
from promptkit.messages import REASONING_KEYS, Json
from promptkit.prompt.marks import WEIGHT_KEYS

_OPEN, _CLOSE = "<think>", "</think>"
# Where the generation prompt held the opener, only the closer is left. Within a line, it may be talked about.
_CLOSE_AT_LINE_EDGE = re.compile(f"^{_CLOSE}|{_CLOSE}$", re.MULTILINE)
_CLOSE_AFTER_SENTENCE = re.compile(rf"(?<=[.!?] ){_CLOSE}")
# A tag that is followed by prose opens no call.
_CALL = re.compile(r"<tool_call>\s*(?=[{\[]|<function=|[\w.-]+\s*(?:<arg_key>|</tool_call>))")
_CALL_END = re.compile(r"\s*</tool_call>")
_RESULT_OPEN, _RESULT_CLOSE = "<tool_response>", "</tool_response>"
_BETWEEN_RESULTS = re.compile(rf"{_RESULT_CLOSE}\s*{_RESULT_OPEN}")
INLINE_TAG = re.compile("<(?:/?think|tool_call|tool_response)>")
_DECODER = json.JSONDecoder()


def call_of(given: Any, place: str) -> Json:
    """OpenAI's form of a call that may be only a name and arguments."""
    call = as_object(given, place)
    if "function" in call:
        return call
    arguments: Any = next((call[key] for key in ("arguments", "parameters") if key in call), {})
    if unread := call.keys() - {"name", "arguments", "parameters", "id", "type"}:
        raise MessageError.at(place, f"has the key {min(map(str, unread))!r}. A call has a 'name' and 'arguments'.")
    function = {"name": as_text(call.get("name"), f"{place}.name"), "arguments": arguments}
    return {**({"id": call["id"]} if call.get("id") else {}), "type": "function", "function": function}


def with_inline_parsed(message: Json, place: str, wanted: bool | None, after_call: bool = False) -> list[Json]:
    """The message, or one for each tool result that it wraps. Only `after_call` can a user's be results.

    If `wanted` is None, markup that is doubtful or broken stays text.
    """
    text = _text_of(message.get("content"))
    if text is None or wanted is False or not INLINE_TAG.search(text):
        return [message]
    if message["role"] == "assistant":
        return [_answer(message, text, place, bool(wanted))]
    text = text.strip()
    may_be_results = message["role"] == "tool" or (message["role"] == "user" and after_call)
    if may_be_results and text.startswith(_RESULT_OPEN) and text.endswith(_RESULT_CLOSE):
        results = _BETWEEN_RESULTS.split(text[len(_RESULT_OPEN) : -len(_RESULT_CLOSE)])
        fields = message if len(results) == 1 and message["role"] == "tool" else {"role": "tool"}
        return [{**fields, "content": result.strip()} for result in results]
    return [message]


def _text_of(content: Any) -> str | None:
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0].get("text")
    return content if isinstance(content, str) else None


def _answer(message: Json, text: str, place: str, insists: bool) -> Json:
    fields: Json = {}
    rest, forgiven = text, () if insists else (MessageError,)
    with suppress(*forgiven):
        reasoning, after = split_reasoning(text, place, insists)
        if reasoning and any(message.get(key) not in (None, "", reasoning) for key in REASONING_KEYS):
            raise MessageError.at(place, f"has reasoning both in a field and in {_OPEN} tags.", "Remove one.")
        rest, fields = after, {"reasoning_content": reasoning} if reasoning else {}
    with suppress(*forgiven):
        prose, calls = split_calls(rest, place)
        if calls and message.get("tool_calls"):
            raise MessageError.at(place, "has calls both in tool_calls and in <tool_call> tags.", "Remove one.")
        rest, fields = prose, fields | ({"tool_calls": calls} if calls else {})
    if rest == text:
        return message
    part = message["content"][0] if isinstance(message["content"], list) else {}
    if message.get("train_detail") or any(part.get(key) not in (None, 1) for key in WEIGHT_KEYS):
        advice = "Put reasoning in reasoning_content and calls in tool_calls, or mark the whole message instead."
        raise MessageError.at(place, "has marks within a text that holds reasoning or calls.", advice, code="bad_mark")
    return {**message, "content": rest, **fields}


def split_reasoning(text: str, place: str, insists: bool = True) -> tuple[str, str]:
    """The reasoning with which `text` starts, and the rest. Unless it `insists`, a doubtful closer is none."""
    body = text.lstrip()
    mentions = Mentions(body)
    closers = (each for each in re.finditer(_CLOSE, body) if not mentions.covers(*each.span()))
    if body.startswith(_OPEN):
        closer = next(closers, None) or _CLOSE_AT_LINE_EDGE.search(body) or _CLOSE_AFTER_SENTENCE.search(body)
        if not (closer := closer or (re.search(_CLOSE, body) if insists else None)):
            raise MessageError.at(
                place, f"opens {_OPEN} and never closes it, so it may have been cut off.", code="unclosed_reasoning"
            )
        return body[len(_OPEN) : closer.start()].strip(), _after_blank_lines(body[closer.end() :])
    if closer := next((each for each in closers if _CLOSE_AT_LINE_EDGE.match(body, each.start())), None):
        thought, rest = body[: closer.start()], body[closer.end() :]
        if _OPEN not in thought and (insists or (rest.strip() and not thought.endswith(" "))):
            return thought.strip(), _after_blank_lines(rest)
    return "", text


def _after_blank_lines(text: str) -> str:
    """The text without leading white space, but that an answer on a line of its own keeps its indentation."""
    lead = text[: len(text) - len(text.lstrip())]
    return text[lead.rfind("\n") + 1 :] if "\n" in lead else text.lstrip()


def split_calls(text: str, place: str) -> tuple[str, list[Json]]:
    """The text around the `<tool_call>` blocks, and their calls."""
    prose: list[str] = []
    calls: list[Json] = []
    position, mentions = 0, Mentions(text)
    for opener in _CALL.finditer(text):
        if opener.start() < position or mentions.covers(opener.start(), opener.start() + len("<tool_call>")):
            continue
        prose.append(text[position : opener.start()].strip())
        value, position = _block(text, opener.end(), place)
        calls += [call_of(each, f"{place}'s <tool_call>") for each in (value if isinstance(value, list) else [value])]
    if not calls:
        return text, []
    return "\n".join(filter(None, [*prose, text[position:].strip()])), calls


def _block(text: str, start: int, place: str) -> tuple[Any, int]:
    """The value at `start`, which may itself spell the closing tag, and the end of that tag."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        raise MessageError.at(
            place,
            "has a <tool_call> that is not JSON.",
            'Write it as {"name": ..., "arguments": ...}, or in tool_calls.',
            code="bad_inline_call",
        ) from None
    if not (closer := _CALL_END.match(text, end)):
        raise MessageError.at(place, "has a <tool_call> with no </tool_call> after its JSON.", code="bad_inline_call")
    return value, closer.end()
