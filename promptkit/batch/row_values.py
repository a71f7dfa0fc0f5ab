"""The values in a data set's row, as its columns really hold them."""

import json
from collections.abc import Mapping
from typing import Any

from promptkit.errors import MessageError
from promptkit.limits import MAX_DEPTH
from promptkit.messages import Json, function_of


def parsed(value: Any, place: str) -> Any:
    """The value, parsed if it is text. Data sets keep nested values as JSON where their format cannot hold them."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        is_python = value.lstrip("[ ").startswith(("{'", "'"))
        advice = "It looks like Python's notation; write it with json.dumps." if is_python else f"It is {value!r:.60}."
        raise MessageError.at(place, f"is text, and not valid JSON ({error}).", advice, code="invalid_json") from None


def listed(value: Any, place: str) -> list[Any]:
    """A list, or a single object that stands for one. The list, or each item, may be JSON text."""
    value = parsed(value, place)
    if not isinstance(value, (list, dict)):
        raise MessageError.at(place, f"must be a list, not {type(value).__name__}.")
    items = value if isinstance(value, list) else [value]
    if is_list_of_objects(items):
        return items.copy()
    return [parsed(item, f"{place}[{at}]") for at, item in enumerate(items)]


def is_list_of_objects(value: Any) -> bool:
    return type(value) is list and {dict}.issuperset(map(type, value))


def as_object(value: Any, place: str) -> Json:
    if not isinstance(value, dict):
        raise MessageError.at(place, f"must be an object, not {type(value).__name__}.")
    return value


def as_text(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise MessageError.at(place, f"must be text, not {type(value).__name__}.")
    return value


def as_words(value: Any, place: str) -> str:
    """What a speaker says, which may be a number."""
    return str(value) if type(value) in (int, float) else as_text(value, place)


def as_passage(value: Any) -> str:
    """Any value as text: a list with an item to a line, and an object as JSON."""
    items = value if isinstance(value, list) else [value]
    return "\n".join(
        item if isinstance(item, str) else json.dumps(item, ensure_ascii=False, default=str) for item in items
    )


def as_flag(value: Any) -> bool | None:
    """True or false, also as a spreadsheet spells them, or None for anything else."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def plain(value: Any, drop_nulls: bool, depth: int = 0) -> Any:
    """A copy in dicts and lists, where Ray and pandas give arrays. Nulls in a list are never padding."""
    if isinstance(value, str) or value is None or depth > MAX_DEPTH:  # too deep a value is refused with the request
        return value
    if isinstance(value, (dict, Mapping)):  # the first is far quicker to test
        items = value.items()
        return {key: plain(item, drop_nulls, depth + 1) for key, item in items if item is not None or not drop_nulls}
    if type(value).__module__ == "numpy":
        value = value.tolist()
    return [plain(item, drop_nulls, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def is_padded(tools: Any) -> bool:
    """Whether these went through Arrow, which gives each tool the parameters of all the others, as nulls."""
    for tool in tools if isinstance(tools, list) else ():
        function = function_of(tool) if isinstance(tool, dict) else None
        parameters = function.get("parameters") if isinstance(function, dict) else None
        properties = parameters.get("properties") if isinstance(parameters, dict) else None
        if isinstance(properties, dict) and None in properties.values():
            return True
    return False
