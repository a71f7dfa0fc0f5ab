"""Jinja's filters and tests, made to keep origins and to pay for their work.

Most of Jinja's string filters call the string's own methods, and so keep origins as they are.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from jinja2 import Environment, Undefined, pass_environment
from jinja2.filters import make_attrgetter

from promptkit.errors import TemplateError
from promptkit.guard import EMPTY, LINE_BREAK, SPACE, Traced, concat, from_json, like, plain
from promptkit.limits import check_length
from promptkit.template import markup, sealing
from promptkit.template.budget import check_bits, keep, keep_text, leaves, metered, spend, spend_on_items, weigh
from promptkit.template.printing import percent_format, text_of, tojson

Function = Callable[..., Any]

DEFAULT_FILTERS: dict[str, Any] = Environment().filters
DEFAULT_TESTS: dict[str, Any] = Environment().tests

_WORD_START = re.compile(r"(?<![^-\s({\[<])[^-\s({\[<]")
_SHORT_TEXT = 100_000
_FEW_ITEMS = 1_000


@pass_environment
def _join(environment: Environment, value: Iterable[Any], d: Any = EMPTY, attribute: Any = None) -> Traced:
    items = metered(value) if attribute is None else map(make_attrgetter(environment, attribute), metered(value))
    return markup.unsafe(text_of(d)).join(map(text_of, items))


def _trim(value: Any, chars: str | None = None) -> Traced:
    text = value if type(value) is Traced else text_of(value)
    trimmed = text.strip(chars and check_search(text, chars))
    return text if trimmed is text else keep_text(trimmed)


def _replace(s: Any, old: Any, new: Any, count: int | None = None) -> Traced:
    text = markup.unsafe(text_of(s))
    replaced: Traced = sealing.search(text, "replace", text_of(old), text_of(new), -1 if count is None else count)
    return replaced


def _format(value: Any, *args: Any, **kwargs: Any) -> Traced:
    if args and kwargs:
        raise TypeError("format takes positional or keyword arguments, not both")
    return percent_format(text_of(value), kwargs or args)


def _indent(s: str, width: int | str = 4, first: bool = False, blank: bool = False) -> Traced:
    margin = width if isinstance(width, str) else SPACE * width
    text = concat((s, LINE_BREAK))
    head, *rest = text.splitlines()
    pieces = [margin, head] if first else [head]
    for ended, line in zip(text.splitlines(True), metered(rest), strict=False):
        newline = like("\n", ended[-1])  # a line break of the data's stays the data's
        pieces += [newline, margin, line] if line or blank else [newline]
    return markup.safe(concat(pieces)) if isinstance(s, markup.HtmlString) else concat(pieces)


def _title(s: Any) -> Traced:
    text = text_of(s)
    starts = [match.start() for match in metered(_WORD_START.finditer(text))]
    words = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=False)]
    lead = text[: starts[0]] if starts else text
    return concat([lead, *(part for word in words for part in (word[:1].upper(), word[1:].lower()))])


def _from_json(value: str, **fallback: Any) -> Any:
    """`default=` is given for a text that is not JSON, since a template cannot catch an error."""
    try:
        if "\\u" in _short(value, 40 * _SHORT_TEXT):
            json.dumps(json.loads(value), ensure_ascii=False).encode()  # refuses a lone surrogate
        return weigh(from_json(value))
    except (ValueError, RecursionError):
        if "default" not in fallback:
            raise
        return fallback["default"]


def _list(value: Any) -> list[Any]:
    return list(value if isinstance(value, list | tuple | dict) else metered(value))


@pass_environment
def _sum(environment: Environment, iterable: Any, attribute: Any = None, start: Any = 0) -> Any:
    for item in iterable if attribute is None else map(make_attrgetter(environment, attribute), iterable):
        start = keep(start + item)
    return start


def check_search(text: str, needle: Any) -> Any:
    """Charges for the searches that can cost the product of both lengths."""
    if isinstance(needle, str) and (steps := len(text) * len(needle) // 1_000):
        spend(steps)
    return needle


def _short(value: Any, limit: int) -> Any:
    strings, count = leaves(value)
    if sum(map(len, strings)) + count > limit:
        raise TemplateError(f"The template passes a costly filter more than its budget of {limit:,} characters")
    spend_on_items(sum(map(len, strings)))
    return value


def _charged(function: Function, before: Callable[[Any], Any] | None = None) -> Function:
    """`function`, with `before` applied to each argument, and its result paid for."""

    @wraps(function)
    def charged(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            args, kwargs = tuple(map(before, args)), {name: before(value) for name, value in kwargs.items()}
        return keep(function(*args, **kwargs))

    return charged


def _iterable(value: Any) -> Any:
    """An argument of a filter that may go through many items before it gives one."""
    if isinstance(value, str | list | tuple | dict) and len(value) > _FEW_ITEMS:
        spend(len(value))
    return value


def _comparable(value: Any) -> Any:
    """An argument of a filter that compares or hashes whole items."""
    if isinstance(value, str):
        spend(len(value))
    elif hasattr(value, "__next__") and not isinstance(value, Undefined):
        value = list(metered(value))
    return weigh(value)


def _with_small_options(function: Function) -> Function:
    """A number after the filtered value is a width or a precision, and the work grows with it."""
    first_option = 2 if hasattr(function, "jinja_pass_arg") else 1

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for option in (*args[first_option:], *kwargs.values()):
            if isinstance(option, int):
                check_bits(abs(option))
        return function(*args, **kwargs)

    return checked


def _modest(value: Any) -> Any:
    """An argument of a filter whose work or result grows faster than its input."""
    return _short(_iterable(_comparable(value)), _SHORT_TEXT)


def _center(value: Any, width: int = 80) -> str:
    check_length(width)
    return plain(text_of(value)).center(width)


def _comparing(test: Function) -> Function:
    def weighed(left: Any, right: Any) -> Any:
        return test(left, right) if isinstance(left, str) else test(weigh(left), weigh(right))

    return weighed


_UNCHARGED = ("count", "d", "default", "first", "last", "length")
_SHALLOW = ("items", "reverse")
_ITERATING = ("map", "reject", "rejectattr", "select", "selectattr")
_TEXTUAL = ("capitalize", "lower", "upper", "truncate", "abs", "int", "float", "attr", "wordcount")
_COMPARING = ("dictsort", "groupby", "max", "min", "sort", "unique", "random")
_ORDERING_TESTS = (">", "gt", "greaterthan", ">=", "ge", "<", "lt", "lessthan", "<=", "le")

_OWN: dict[str, Function] = {
    "center": _center,
    "join": _join,
    "replace": _replace,
    "format": _format,
    "indent": _indent,
    "title": _title,
    "list": _list,
    "sum": _sum,
    "safe": markup.safe,
    "e": markup.escape,
    "escape": markup.escape,
    "forceescape": markup.force_escape,
}


def _printable(value: Any) -> Any:
    return text_of(value) if isinstance(value, dict | list | tuple) else value


FILTERS: dict[str, Function] = {
    **{name: _charged(_with_small_options(function), _modest) for name, function in DEFAULT_FILTERS.items()},
    **{name: DEFAULT_FILTERS[name] for name in _UNCHARGED},
    **{name: _charged(DEFAULT_FILTERS[name]) for name in _SHALLOW},
    **{name: _charged(DEFAULT_FILTERS[name], _iterable) for name in _ITERATING},
    **{name: _charged(DEFAULT_FILTERS[name], _printable) for name in _TEXTUAL},
    **{name: _charged(DEFAULT_FILTERS[name], _comparable) for name in _COMPARING},
    **{name: _charged(function) for name, function in _OWN.items()},
    **dict.fromkeys(("from_json", "fromjson"), _charged(_from_json)),
    **{name: _charged(_with_small_options(DEFAULT_FILTERS[name]), _iterable) for name in ("batch", "slice")},
    "urlize": _charged(
        _with_small_options(DEFAULT_FILTERS["urlize"]), lambda value: _short(_modest(value), _SHORT_TEXT // 20)
    ),
    "string": text_of,
    "tojson": tojson,
    "trim": _trim,
}
TESTS: dict[str, Any] = {
    **DEFAULT_TESTS,
    **{name: _comparing(DEFAULT_TESTS[name]) for name in _ORDERING_TESTS},
    **dict.fromkeys(("==", "eq", "equalto"), sealing.equal),
    **dict.fromkeys(("!=", "ne"), sealing.unequal),
    "in": sealing.contains,
    **{name: _charged(DEFAULT_TESTS[name], _printable) for name in ("lower", "upper")},
    # These apply `%`, which on a string would format it without a budget.
    **{
        name: _charged(DEFAULT_TESTS[name], lambda v: [v] if isinstance(v, str) else v)
        for name in ("odd", "even", "divisibleby")
    },
}
