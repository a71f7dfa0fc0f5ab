"""Turning values into text within a render's budget. Formatting only slices and joins, and so keeps origins."""

import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from operator import methodcaller
from typing import Any

from jinja2 import Environment, Undefined
from jinja2.sandbox import SandboxedFormatter

from promptkit.guard import EMPTY, Printed, Traced, as_json, as_python, concat, lift, plain
from promptkit.limits import MAX_CHARACTERS, MAX_VALUES, check_length
from promptkit.spelling import MASK
from promptkit.template.budget import Budget, current, keep_text, spend

_PERCENT_FIELD = re.compile(
    r"%(?:\((?P<key>[^)]*)\))?(?P<options>[-#0 +]*[*\d]*(?:\.[*\d]*)?)[hlL]?(?P<kind>.?)", re.DOTALL
)
_PLAIN = (int, type(None))

remembered: ContextVar[Printed | None] = ContextVar("remembered", default=None)


def text_of(value: Any) -> Traced:
    """`str(value)`. Numbers count as data, since nothing shows whether they were computed from it."""
    if isinstance(value, Traced):
        return value
    if type(value) is Undefined:
        return EMPTY
    return keep_text(lift(value) if isinstance(value, str) else as_python(value, spend))


def tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> Traced:
    """The filter as transformers defines it: key order and non-ASCII are kept, and HTML is not escaped."""
    printed = remembered.get()
    if printed is None or type(indent) not in _PLAIN or not (separators is None or _are_two_texts(separators)):
        return keep_text(as_json(value, spend, ensure_ascii, indent, separators, sort_keys))
    key = id(value), not ensure_ascii, indent, separators and tuple(separators), not sort_keys
    if known := printed.get(key):
        return known[1]
    text = keep_text(as_json(value, spend, ensure_ascii, indent, separators, sort_keys))
    printed.remember(key, (value, text), 800 + (12 if isinstance(value, str) else 60) * len(text))
    return text


def _are_two_texts(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and list(map(type, value)) == [Traced, Traced]


def json_text(value: Any) -> Traced:
    """`tojson`, for use outside a render."""
    reset = current.set(Budget(MAX_VALUES, MAX_CHARACTERS))
    try:
        return tojson(value)
    finally:
        current.reset(reset)


def _check_widths(options: str) -> None:
    check_length(sum(int(number[:12]) for number in re.findall(r"[1-9]\d*", options)))


def _field(shown: Traced, pad: Callable[[str], str]) -> Traced:
    """`shown`, as `pad` cuts and pads it. A mask shows where it lands, since the padding may look the same."""
    padded = pad(MASK * len(shown))
    start, length = max(padded.find(MASK), 0), padded.count(MASK)
    return keep_text(concat((padded[:start], shown[:length], padded[start + length :])))


def _percent(pattern: str, widths: list[Any], value: Any) -> str:
    return plain(pattern % (*widths, value))


def percent_format(pattern: str, values: Any) -> Traced:
    """`pattern % values`."""
    pattern = lift(pattern)
    remaining = list(reversed(values)) if isinstance(values, tuple) else [values]
    pieces: list[str] = []
    position = 0
    for field in _PERCENT_FIELD.finditer(pattern):
        spend()
        pieces.append(pattern[position : field.start()])
        position = field.end()
        if field[0] == "%%":
            pieces.append(pattern[field.start()])
            continue
        if field["key"] is not None:
            remaining = [values[field["key"]]]
        if len(remaining) <= field["options"].count("*"):
            raise TypeError("not enough arguments for format string")
        *widths, value = [remaining.pop() for _ in range(field["options"].count("*") + 1)]
        _check_widths(f"{field['options']} {widths}")
        shown = text_of(value)  # measures it before Python prints it
        if field["kind"] in ("s", "r"):
            shown = as_python(value, spend) if field["kind"] == "r" and isinstance(value, str) else shown
            pieces.append(_field(shown, partial(_percent, f"%{field['options']}s", widths)))
        else:
            pieces.append(text_of(_percent(f"%{field['options']}{field['kind']}", widths, value)))
    if remaining and not isinstance(values, Mapping | list):
        raise TypeError("not all arguments converted during string formatting")
    return concat([*pieces, pattern[position:]])


def brace_format(environment: Environment, pattern: Traced, args: Any, kwargs: Mapping[str, Any]) -> Traced:
    """`pattern.format(*args, **kwargs)`, looking into values only as the sandbox allows."""
    formatter = SandboxedFormatter(environment)
    automatic = 0

    def expand(source: Traced) -> Traced:
        nonlocal automatic
        pieces: list[str] = []
        position = 0
        for literal, name, spec, conversion in formatter.parse(plain(source)):
            spend()
            pieces.append(source[position : position + len(literal)])
            position += len(literal) + literal.endswith(("{", "}"))
            if name is None:
                continue
            position += 1 + len(name) + (2 if conversion else 0)
            position += 1 + source.startswith(":", position) + len(spec or "")
            if name == "" or name[0] in ".[":
                name, automatic = f"{automatic}{name}", automatic + 1
            value = formatter.get_field(name, args, kwargs)[0]
            shown, options = text_of(value), plain(expand(lift(spec or "")))
            _check_widths(options)
            if conversion in ("s", "r") or (not conversion and (isinstance(value, str) or not options)):
                shown = as_python(value, spend) if conversion == "r" and isinstance(value, str) else shown
                pieces.append(_field(shown, methodcaller("__format__", options)))
            else:
                pieces.append(text_of(plain(format(formatter.convert_field(value, conversion), options))))
        return concat(pieces)

    return expand(pattern)
