"""Reading an object or a list that has arrived whole. `json` does that much more quickly than `LiteralReader`."""

import json
import math
import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]|\\\\u[dD]")


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is given twice")
    return members


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError("a number is not finite")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_members, parse_float=_finite, parse_constant=_finite, strict=False)


def read_whole(levels: int, text: str, start: int) -> tuple[Any, int] | None:
    """The value and its end. None leaves it to `LiteralReader`, as wherever the two could differ."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    is_shallow = end - start <= 2 * levels or _has_at_most(levels, value)  # each level takes two brackets
    return (value, end) if is_shallow and not _SURROGATE.search(text, start, end) else None


def _has_at_most(levels: int, value: Any) -> bool:
    """`levels` count from below the value itself."""
    containers = [value]
    while containers and levels:
        inner = (each.values() if type(each) is dict else each for each in containers)
        containers, levels = [item for items in inner for item in items if type(item) in (dict, list)], levels - 1
    return not any(containers)
