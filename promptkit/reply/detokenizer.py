"""Generated ids to text, one at a time."""

import codecs
import re
from collections.abc import Callable, Mapping
from typing import Literal

from promptkit.errors import MessageError
from promptkit.model.ids import token_id
from promptkit.reply.stops import StopFilter
from promptkit.spelling import without_surrogates

FIRST_SILENT, SILENT_STAND_INS = 0xDC00, 0x3FF
"""The stand-ins for hidden tokens that stop strings spell. They are there only to be matched, and never come out."""

_SILENT = re.compile(f"[{chr(FIRST_SILENT)}-{chr(FIRST_SILENT + SILENT_STAND_INS - 1)}]")
_REMEMBERED_TOKENS = 1 << 16


class TokenTexts(dict[int, bytes]):
    """The bytes of each token, and the ids that end a reply. The streams of one builder share it."""

    def __init__(self, bytes_of: Callable[[int], bytes], end_ids: frozenset[int]) -> None:
        self._bytes_of, self.end_ids = bytes_of, end_ids

    def __missing__(self, token: int) -> bytes:
        if len(self) >= _REMEMBERED_TOKENS:
            self.clear()
        return self.setdefault(token, self._bytes_of(token))


class Detokenizer:
    """Turns ids into whole characters as they arrive, and stops at an EOG token or a stop string."""

    def __init__(self, texts: TokenTexts, stops: StopFilter, drop_space: bool, stand_ins: Mapping[int, str]) -> None:
        """A token that has a stand-in is decoded to that, even an EOG token."""
        self.done = False
        self.finish_reason: Literal["eog", "stop_string"] | None = None
        self.stop_sequence: str | None = None
        """The stop string that ended the stream, if one did."""
        self._texts, self._filter, self._stand_ins = texts, stops, stand_ins
        self._end_ids, self._drop_space = texts.end_ids, drop_space
        self._undecoded = b""
        """The first bytes of a character whose last are still to come."""

    def push(self, token: int) -> str:
        """The text that this id makes certain: `""` while bytes or a stop string are pending, and once done."""
        if self.done:
            return ""
        token = token_id(token)
        if token in self._stand_ins:
            stand_in = self._stand_ins[token]
            self._drop_space = self._drop_space and _SILENT.match(stand_in) is not None
            return self._release(self._broken_character() + stand_in)
        if token in self._end_ids:
            text = self.flush()
            self.done, self.finish_reason = True, self.finish_reason or "eog"
            return text
        data = self._undecoded + self._texts[token]
        if self._drop_space and data:
            self._drop_space, data = False, data.removeprefix(b" ")
        text, used = codecs.utf_8_decode(data, "replace")
        self._undecoded = data[used:]
        return self._release(text)

    def push_text(self, text: str) -> str:
        """As `push`, for text whose ids the engine left out. It is never a control token."""
        if not isinstance(text, str):
            raise MessageError(f"push_text takes a string, not {type(text).__name__}.", "Give an id to push.")
        if self.done or not text:
            return ""
        self._drop_space = False
        return self._release(self._broken_character() + without_surrogates(text))

    def flush(self) -> str:
        """Whatever was held back. Call it when the engine has stopped."""
        return "" if self.done else self._release(self._broken_character(), final=True)

    def _broken_character(self) -> str:
        """U+FFFD for the bytes that wait, if any, since the rest of their character will not come."""
        data, self._undecoded = self._undecoded, b""
        return data.decode(errors="replace")

    def _release(self, text: str, final: bool = False) -> str:
        if self._filter.stops:
            text = self._filter.push(text, final)
            if self._filter.stopped:
                self.done, self.finish_reason, self.stop_sequence = True, "stop_string", self._filter.matched
        return text if text.isascii() else _SILENT.sub("", text)


def held_text(stream: Detokenizer) -> str:
    """What `stream.flush()` would give, unless that holds a stop string. The stream stays as it is."""
    return "" if stream.done else _SILENT.sub("", stream._filter.held) + stream._undecoded.decode(errors="replace")
