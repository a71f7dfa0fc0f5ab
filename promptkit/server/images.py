"""The images of one request, for an engine that takes them beside a prompt's text.

Each leaves the body for a word that no client can guess, so the protocols and the template have only text to place.
"""

import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from promptkit.errors import MessageError
from promptkit.messages import TEXT_TYPES, Json, is_image
from promptkit.prompt.prompt import Prompt, data_of
from promptkit.protocols.request import ChatRequest, Protocol
from promptkit.protocols.routes import read_body
from promptkit.server.engines.adapter import Illustrated, Served
from promptkit.server.engines.kinds import ADAPTERS

_ROOTS, _HOLDERS = ("messages", "input", "system"), ("content", "output", "source")
_DEEPEST = 8
_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
# Anything else may be taken for a sound, or be handed to a video decoder, which follows links.
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"BM")


def _images_in(value: Any, place: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Json]]:
    """Each image among a body's parts, after its place."""
    if isinstance(value, dict) and place and (is_image(value) or value.get("type") == "computer_screenshot"):
        yield place, value
    elif isinstance(value, dict):
        for key in filter(value.__contains__, _HOLDERS if place else _ROOTS):
            yield from _images_in(value[key], f"{place}.{key}".lstrip("."), depth - 1)
    elif isinstance(value, list) and depth > 0:
        for at, each in enumerate(value):
            yield from _images_in(each, f"{place}[{at}]", depth - 1)


class Images:
    def __init__(self) -> None:
        self._data: dict[str, str] = {}
        self._stem = f"i{secrets.token_hex(8)}"

    def read(self, served: Served, protocol: Protocol, body: Any) -> ChatRequest:
        """The request in `body`. An image that the engine cannot be sent stays, for the protocol to refuse or note."""
        for place, part in _images_in(body) if served.media_marker else ():
            if (data := _bytes_of(part, place)).startswith(_SIGNATURES):
                self._data[word := f"{self._stem}{len(self._data)}i"] = b64encode(data).decode()
                part.clear()
                part.update(type="text", text=word)
        try:
            request = read_body(protocol, body)
        except MessageError as error:
            if error.code != "not_text" or error.place not in dict(_images_in(body)):
                raise
            if served.media_marker:
                raise MessageError.at(error.place, "is no PNG, JPEG, GIF or BMP image.", "Convert it.") from None
            raise MessageError(error.problem, ADAPTERS[served.kind].to_see) from None
        if self._data:
            self._join(request)
        return request

    def _join(self, request: ChatRequest) -> None:
        """Makes one text of each content that has an image, as llama-server does: no line break goes beside it."""
        if request.return_token_ids:
            raise MessageError.at("return_token_ids", "cannot be obeyed, since an image has no ids.", "Leave it out.")
        for message in request.messages:
            parts = message.get("content")
            texts = list(map(_text_of, parts)) if isinstance(parts, list) else []
            if all(isinstance(text, str) for text in texts) and not self._data.keys().isdisjoint(texts):
                runs = groupby(texts, self._data.__contains__)
                message["content"] = "".join(("" if are_images else "\n").join(run) for are_images, run in runs)

    def placed(self, prompt: Prompt) -> Illustrated | None:
        """The prompt with the images that it still holds, in the order in which the template wrote them."""
        if not self._data or len(pieces := re.split(rf"({self._stem}\d+i)", prompt.escaped_text)) == 1:
            return None
        images = [self._data[word] for word in pieces[1::2]]
        return Illustrated(pieces[::2], images, len(prompt), data_of(prompt).ends_in_prefill)


def _text_of(part: Any) -> Any:
    return part.get("text") if isinstance(part, dict) and part.get("type", "text") in TEXT_TYPES else None


def _bytes_of(part: Json, place: str) -> bytes:
    source = next((part[key] for key in ("image_url", "image", "source") if part.get(key)), part)
    data, url = (source.get("data"), source.get("url")) if isinstance(source, dict) else (None, source)
    if isinstance(url, str) and (start := _DATA_URL.match(url)):
        data = url[start.end() :]
    if not isinstance(data, str):
        problem = "does not hold its image's bytes, and this server fetches no URL and opens no path or file."
        raise MessageError.at(place, problem, "Send the image in base64, as a data: URL or a base64 source.")
    try:
        return b64decode((data := "".join(data.split())) + "=" * (-len(data) % 4), validate=True)
    except ValueError:
        raise MessageError.at(place, "holds an image that is not valid base64.", "Encode it again.") from None
