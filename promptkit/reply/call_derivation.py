"""Working out how a template writes tool calls."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from promptkit.reply.syntax import (
    ANY,
    KIND,
    NAMED_ID,
    CallSyntax,
    JsonArguments,
    JsonCall,
    ReplySyntax,
    TaggedArguments,
)
from promptkit.request import probes as p
from promptkit.request.shapes import Message
from promptkit.spelling import Atoms

TWO_STRINGS = {p.KEY: p.VALUE, p.OTHER_KEY: p.OTHER_VALUE}
_TWO_NUMBERS = {p.KEY: 70701, p.OTHER_KEY: 70702}
_AWKWARD = f"{p.VALUE}<&\n{p.OTHER_VALUE}"
_SECOND_CALL = {p.OTHER_NAME: p.NAME, p.OTHER_CALL_ID: p.CALL_ID, f"functions.{p.NAME}:1": NAMED_ID}

# gpt-oss was trained on more orders of a call's header than its template writes.
_HARMONY_MARKERS = ("to=functions.", "<|channel|>", "<|message|>")
_HARMONY_HEADS = tuple(
    f"{address} {content_type}<|message|>"
    for recipient in (f"to=functions.{p.NAME}", f"to={p.NAME}")
    for address in (f"{recipient}<|channel|>{ANY}", f"<|channel|>{ANY} {recipient}")
    for content_type in ("", "json", "code", f"<|constrain|>{ANY}")
)
_HARMONY_PREAMBLE = "<|channel|>commentary<|message|>"


class _Shape(NamedTuple):
    """One probe call, in three parts, and what comes between it and a second."""

    head: str
    body: JsonCall | JsonArguments | TaggedArguments
    ending: str
    between: str | None


def calling(*arguments: dict[str, Any], content: str = "") -> Message:
    calls = map(p.call, arguments, (p.NAME, p.OTHER_NAME), (p.CALL_ID, p.OTHER_CALL_ID))
    return p.says("assistant", content, tool_calls=list(calls))


def derive_calls(
    body_of: Callable[[Message], str], reply: ReplySyntax, without_switches: Callable[[str], str], atoms: Atoms
) -> ReplySyntax | None:
    one, two = body_of(calling(TWO_STRINGS)), body_of(calling(TWO_STRINGS, TWO_STRINGS))
    if not all(word in one for word in (p.NAME, p.KEY, p.OTHER_VALUE)):
        return None
    for word, first in _SECOND_CALL.items():
        two = two.replace(word, first)
    shape = _json_shape(one, two) or _tagged_shape(body_of, two, atoms)
    if shape is None:
        return None

    heads = [without_switches(shape.head)]
    # After content, a call may need an opener that the header supplies otherwise.
    _, found, after_content = body_of(calling(TWO_STRINGS, content=p.ANSWER)).partition(p.ANSWER)
    if found and heads[0] and (end := after_content.find(heads[0])) >= 0:
        heads.append(without_switches(after_content[: end + len(heads[0])]))
    if all(marker in heads[0] for marker in _HARMONY_MARKERS):
        heads += _HARMONY_HEADS
        reply = replace(reply, content_opens=(*reply.content_opens, _HARMONY_PREAMBLE))

    tail, next_head = shape.ending, None
    if shape.between is not None:
        tail = atoms.common_prefix(shape.between, shape.ending)
        next_head = shape.between[len(tail) :]
    closer, body = shape.ending[len(tail) :], shape.body
    if isinstance(body, TaggedArguments):
        ends = (tail.removeprefix(body.value_end), *(end.removesuffix(closer) for end in body.ends))
        tail, body = "", replace(body, ends=tuple(dict.fromkeys(ends)))
    return replace(reply, calls=CallSyntax(tuple(dict.fromkeys(heads)), body, tail, next_head, closer))


def _json_shape(one: str, two: str) -> _Shape | None:
    found = list(_calls_as_json(one))
    if not found:
        return None
    start, end, body = found[0]
    both = list(_calls_as_json(two))
    return _Shape(one[:start], body, one[end:], two[both[0][1] : both[1][0]] if len(both) == 2 else None)


def _calls_as_json(text: str) -> Iterator[tuple[int, int, JsonCall | JsonArguments]]:
    """The JSON objects in `text` that are a probe call, or else its arguments."""
    reached = 0
    for brace in re.finditer("{", text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
            key_of = {json.dumps(item, sort_keys=True): key for key, item in value.items()}
            name_key, id_key = key_of.get(f'"{p.NAME}"'), key_of.get(f'"{p.CALL_ID}"')
            arguments_key = key_of.get(json.dumps(TWO_STRINGS)) or key_of.get(json.dumps(json.dumps(TWO_STRINGS)))
            if brace.start() >= reached and (value == TWO_STRINGS or (name_key and arguments_key)):
                reached = end
                yield (
                    brace.start(),
                    end,
                    JsonCall(name_key, arguments_key, id_key) if name_key and arguments_key else JsonArguments(),
                )


def _around_arguments(text: str, arguments: dict[str, Any]) -> list[str] | None:
    """The texts before, within and after two arguments: `0 key 1 value 2 key 3 value 4`."""
    parts = []
    for word in (str(each) for pair in arguments.items() for each in pair):
        before, found, text = text.partition(word)
        if not found:
            return None
        parts.append(before)
    # A closing tag may repeat its key.
    return [re.sub(f"{p.KEY}|{p.OTHER_KEY}", ANY, part) for part in (*parts, text)]


def _with_protection(body: TaggedArguments, text: str, middle: str, value_end: str) -> TaggedArguments:
    """How the template keeps an awkward string from being taken for markup."""
    before, found, after = text.partition(p.KEY + middle)[2].partition(_AWKWARD)
    closer = after.partition(value_end)[0] if value_end else ""
    wrapper = (before, closer) if found and before.strip() and closer.strip() else None
    return replace(body, wrapper=wrapper, entities=f"{p.VALUE}&lt;" in text)


def _tagged_shape(body_of: Callable[[Message], str], two: str, atoms: Atoms) -> _Shape | None:
    strings = _around_arguments(body_of(calling(TWO_STRINGS)), TWO_STRINGS)
    numbers = _around_arguments(body_of(calling(_TWO_NUMBERS)), _TWO_NUMBERS)
    if strings is None or numbers is None:
        return None
    body = TaggedArguments((), "", ())
    first, middle, between_values, _, ending = strings
    quote = middle.removeprefix(numbers[1])
    if quote.strip() and quote != middle and between_values.startswith(quote):
        first, middle, between_values, _, ending = numbers
        escaped = body_of(calling({p.KEY: f"{p.VALUE}\\"}))
        body = replace(body, quote=quote, escapes=f"{p.VALUE}\\\\" in escaped)
    elif middle != numbers[1]:
        prefix, suffix = atoms.common_prefix(middle, numbers[1]), atoms.common_suffix(middle, numbers[1])
        body = replace(body, string_kind=middle[len(prefix) : len(middle) - len(suffix)])
        middle = prefix + KIND + suffix

    value_end = atoms.common_prefix(between_values, ending)
    if not body.quote:
        body = _with_protection(body, body_of(calling({p.KEY: _AWKWARD})), strings[1], value_end)
    key_open = between_values[len(value_end) :]
    before_name, name, after_name = first.rpartition(p.NAME)
    _, has_bare_form, bare_ending = body_of(calling({})).rpartition(p.NAME)
    head_end = atoms.common_prefix(after_name, bare_ending) if has_bare_form else after_name.removesuffix(key_open)
    keys = tuple(dict.fromkeys(lead + p.KEY + middle for lead in (key_open, after_name[len(head_end) :])))
    body = replace(body, keys=keys, value_end=value_end, ends=(bare_ending[len(head_end) :],) if has_bare_form else ())

    between = None
    if (both := _around_arguments(two, TWO_STRINGS)) and p.NAME in both[4]:
        second = (
            both[4][: both[4].rindex(p.NAME, 0, both[4].index(ANY, both[4].index(p.NAME)))] if ANY in both[4] else ""
        )
        between = second.removeprefix(body.quote or "") + name + head_end
    return _Shape(before_name + name + head_end, body, ending, between)
