"""Printing values as JSON or as Python does, and parsing JSON, with the origins of their strings kept."""

import json
import re
from collections.abc import Callable
from itertools import chain
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any

from promptkit.bounded import BoundedDict
from promptkit.guard.traced import (
    UNKNOWN_CODE,
    Traced,
    codes_of,
    is_trusted,
    lift,
    plain,
    runs,
    sole_code,
    traced,
    uniform,
)
from promptkit.limits import check_length, joined_within_limit
from promptkit.spelling import without_surrogates

Pay = Callable[[int], None]
"""Is told of each few steps of work, and may refuse them."""

CONTAINERS: tuple[type[Any], ...] = (dict, list, tuple, type({}.keys()), type({}.values()), type({}.items()))
_NUMBER_WIDTH = 8


Printed = BoundedDict[tuple[Any, ...], tuple[Any, Traced]]
"""The JSON of values that renders share, by the id of the value, which is held beside it."""


def strings_in(value: Any, pay: Pay, sort_keys: bool = False) -> tuple[list[str], int]:
    """The strings in `value`, in the order in which they print, and the count of all its values.

    It pays its way, so that a list which holds another many times over is refused before Python walks it.
    """
    strings: list[str] = []
    return strings, _walk((value,), strings, pay, sort_keys)


def _walk(items: Any, strings: list[str], pay: Pay, sort_keys: bool) -> int:
    count = len(items)
    pay(1 + count // 4)
    if isinstance(items, dict):
        items = chain.from_iterable(sorted(items.items()) if sort_keys else items.items())
    for item in items:
        if isinstance(item, str):
            strings.append(item)
        elif isinstance(item, CONTAINERS):
            count += _walk(item, strings, pay, sort_keys)
        elif isinstance(item, int):
            count += item.bit_length() // 24
    return count


def as_python(value: Any, pay: Pay) -> Traced:
    """A value as Python prints it: a string in quotes, and anything else as `str` gives it."""
    strings, count = strings_in(value, pay)
    check_length(sum(map(len, strings)) + count * _NUMBER_WIDTH)
    return _aligned(repr(value) if isinstance(value, str) else str(value), strings, repr)


def as_json(value: Any, pay: Pay, ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> Traced:
    strings, count = strings_in(value, pay, sort_keys)
    padding = sum(map(len, separators or ())) + (len(indent) if isinstance(indent, str) else indent or 0)
    check_length(sum(map(len, strings)) + count * (_NUMBER_WIDTH + padding))
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    text = encoder.encode(value) if indent is None else joined_within_limit(encoder.iterencode(value))
    check_length(len(text))
    if len(strings) > 1 and not is_trusted(code := sole_code(*strings)) and code != UNKNOWN_CODE:
        return uniform(text, code)  # it is one structure of the request, with its numbers and its punctuation
    if '"' in "".join([*(separators or ()), str(indent)]):  # then what stands between strings could pose as one
        return lift(text)
    return _aligned(text, strings, encode_basestring_ascii if ensure_ascii else encode_basestring)


def from_json(text: str) -> Any:
    """The value of a JSON text, in which each string has the text's origin, if it has only one."""
    return _with_code(json.loads(text), sole_code(text))


def _with_code(value: Any, code: str) -> Any:
    if isinstance(value, str):
        return uniform(without_surrogates(value), code)
    if isinstance(value, dict):
        return {_with_code(key, code): _with_code(item, code) for key, item in value.items()}
    return [_with_code(item, code) for item in value] if isinstance(value, list) else value


def _aligned(text: str, strings: list[str], quote: Callable[[str], str]) -> Traced:
    """Finds `strings`, quoted and in order, in `text`, and gives them their origins. The rest is untrusted."""
    check_length(len(text))
    codes, gaps, position = [], [], 0
    for string in strings:
        quoted = quote(string)
        start = text.find(quoted, position)
        if start < 0:
            break
        gaps.append(text[position:start])
        inner = codes_of(string) if len(quoted) == len(string) + 2 else _escaped_codes(string, quoted, quote)
        codes += [UNKNOWN_CODE * (start + 1 - position), inner, UNKNOWN_CODE]
        position = start + len(quoted)
    if quote is repr and re.search("['\"]", "".join(gaps) + text[position:]):
        # A namespace or a set printed strings that are not listed, and one may have been taken for its twin.
        return lift(text)
    return traced(text, "".join(codes) + UNKNOWN_CODE * (len(text) - position))


def _escaped_codes(string: str, quoted: str, quote: Callable[[str], str]) -> str:
    if (code := sole_code(string)) != UNKNOWN_CODE:
        return code * (len(quoted) - 2)
    # repr() escapes ' only in a string that also holds ", so each run is quoted with one.
    extra = '"' if quoted[0] == "'" else ""
    text, overhead = plain(string), len(quote(extra))
    return "".join(
        code * (len(quote(text[start:end] + extra)) - overhead) for start, end, code in runs(codes_of(string))
    )
