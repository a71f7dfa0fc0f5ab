"""What the messages of a row hold that would not reach its ids."""

import re
from functools import lru_cache

from promptkit.errors import MessageError
from promptkit.messages import PART_TYPES, TEXT_TYPES, TOOL_ROLES, Json, is_image, is_list_of_parts
from promptkit.prompt.marks import WEIGHT_KEYS
from promptkit.request.options import BuildRequest

_MEDIA = {*PART_TYPES, "input_file", "document"} - {*TEXT_TYPES}
_OF_A_MESSAGE = {"role", "content", "tool_calls", "reasoning_content", "reasoning_details", "thinking_blocks"}
_OF_A_MESSAGE |= {*WEIGHT_KEYS, "train_detail"}
_OF_A_RESULT = {*_OF_A_MESSAGE, "name", "tool_call_id", "is_error"}
_OF_A_PART = {"type", "text", *WEIGHT_KEYS}


def unread_keys(request: BuildRequest, template: str) -> list[str]:
    """The keys that neither promptkit nor the template reads. Media raise, as does a message that is only such keys."""
    unread, mentioned = [], _keys_in(template)
    for index, message in enumerate(request.messages):
        known = _OF_A_RESULT if message["role"] in TOOL_ROLES else _OF_A_MESSAGE
        if type(message["content"]) is str and known.issuperset(message):
            continue
        given, place = dict(message), f"messages[{index}]"
        unread += (keys := [key for key in given if key not in known and key not in mentioned])
        if not any(map(given.get, ("content", "tool_calls", "reasoning_content"))):
            for key in (key for key in keys if isinstance(given[key], str | list) and given[key]):
                problem = f"has no content, and nothing reads its key {key!r}."
                raise MessageError.at(place, problem, "Put its text under 'content'.", code="no_content")
        if is_list_of_parts(content := given["content"], message["role"]):
            for at, part in enumerate(content):
                if part.get("type") in TEXT_TYPES:
                    unread += [key for key in part if key not in _OF_A_PART and key not in mentioned]
                else:
                    _check_media(part, f"{place}.content[{at}]", request)
    return unread


@lru_cache(8)
def _keys_in(template: str) -> frozenset[str]:
    """The words that it uses as an attribute, or quotes alone."""
    return frozenset(map("".join, re.findall(r"""\.(\w+)|['"](\w+)(?=['"])""", template)))


def _check_media(part: Json, place: str, request: BuildRequest) -> None:
    if not _MEDIA.isdisjoint([part.get("type"), *part]) and not (is_image(part) and request.image_settings):
        raise MessageError.at(
            place,
            "holds media, whose tokens would not be written.",
            "Leave such rows out. For images that have a 'width' and a 'height', expand_images=True writes them.",
            code="media_part",
        )
