"""Generated ids to text, one at a time."""

import codecs
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from promptkit.bounded import BoundedDict
from promptkit.errors import MessageError
from promptkit.model.ids import token_id
from promptkit.reply.stops import StopFilter
from promptkit.spelling import without_surrogates

FIRST_SILENT, SILENT_STAND_INS = 0xDC00, 0x3FF
"""The stand-ins for hidden tokens that stop strings spell. They are there only to be matched, and never come out."""

_SILENT = re.compile(f"[{chr(FIRST_SILENT)}-{chr(FIRST_SILENT + SILENT_STAND_INS - 1)}]")
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")
_CACHE_BYTES, _TABLE_BYTES, _TEXT_BYTES = 32 << 20, 2000, 150
_NO_SHORTCUTS: dict[int, str] = {}


class TokenTexts:
    """What the streams of one builder share."""

    def __init__(self, bytes_of: Callable[[int], bytes], end_ids: frozenset[int]) -> None:
        self.bytes_of = bytes_of
        self.end_ids = end_ids
        self.tables = BoundedDict[Hashable, Any](_CACHE_BYTES)
        """For each kind of stream, what is known of the tokens seen so far."""

    def keep(self, key: Hashable, table: dict[int, Any], stops: Iterable[str]) -> None:
        """`stops` are those that the key holds."""
        self.tables.remember(key, table, _TABLE_BYTES + sum(_TEXT_BYTES + stop.__sizeof__() for stop in stops))


class Decoding(NamedTuple):
    """All that makes one stream's text differ from another's."""

    stops: frozenset[str]
    stood_in_for: frozenset[int]


class Detokenizer:
    """Turns ids into whole characters as they arrive, and stops at an EOG token or a stop string."""

    def __init__(self, texts: TokenTexts, stops: StopFilter, drop_space: bool, stand_ins: Mapping[int, str]) -> None:
        """A token that has a stand-in is decoded to that, even an EOG token."""
        self.done = False
        self.finish_reason: Literal["eog", "stop_string"] | None = None
        self.stop_sequence: str | None = None
        """The stop string that ended the stream, if one did."""
        self.texts = texts
        self._filter = stops
        self._drop_space = drop_space
        self._stand_ins = stand_ins
        self._decoder = _Utf8Decoder("replace")
        self.decoding = Decoding(stops.texts, frozenset(stand_ins))
        key = stops.initials, self.decoding.stood_in_for
        if key not in texts.tables:
            texts.keep(key, {}, stops.initials)
        self._shortcuts: dict[int, str] = texts.tables.get(key, {})
        """The tokens known to go straight out."""
        self._usable = _NO_SHORTCUTS
        """The shortcuts, while nothing is pending."""

    def push(self, token: int) -> str:
        """The text that this id makes certain: `""` while bytes or a stop string are pending, and once done."""
        return self._usable.get(token) or self._push_slowly(token)

    def push_text(self, text: str) -> str:
        """As `push`, for text whose ids the engine left out. It is never a control token."""
        if not isinstance(text, str):
            raise MessageError(f"push_text takes a string, not {type(text).__name__}. Give an id to push.")
        if self.done or not text:
            return ""
        self._drop_space = False
        return self._release(self._decoder.decode(b"", True) + without_surrogates(text))

    def push_bytes(self, data: bytes) -> str:
        """As `push`, for the bytes of ids that are neither control tokens nor the first."""
        return self._release(self._decoder.decode(data))

    def flush(self) -> str:
        """Whatever was held back. Call it when the engine has stopped."""
        return "" if self.done else self._release(self._decoder.decode(b"", True), final=True)

    @property
    def is_clear(self) -> bool:
        """Whether nothing is pending."""
        return self._usable is self._shortcuts

    @property
    def pending(self) -> str:
        """What `flush` would give, unless it holds a stop string."""
        if self.done or self.is_clear:
            return ""
        return _SILENT.sub("", self._filter.held) + self._decoder.getstate()[0].decode(errors="replace")

    def _push_slowly(self, token: int) -> str:
        if self.done:
            return ""
        token = token_id(token)
        if token in self._stand_ins:
            stand_in = self._stand_ins[token]
            self._drop_space = self._drop_space and _SILENT.match(stand_in) is not None
            return self._release(self._decoder.decode(b"", True) + stand_in)
        if token in self.texts.end_ids:
            text = self.flush()
            self.done, self.finish_reason, self._usable = True, self.finish_reason or "eog", _NO_SHORTCUTS
            return text
        data = self.texts.bytes_of(token)
        if self._usable is self._shortcuts and (text := data.decode(errors="replace")):
            if "\ufffd" not in text and self._filter.initials.isdisjoint(text):
                self.texts.tables.charge(_TEXT_BYTES)
                self._shortcuts[token] = text
                return text
        elif self._drop_space and data:
            self._drop_space, data = False, data.removeprefix(b" ")
        return self.push_bytes(data)

    def _release(self, text: str, final: bool = False) -> str:
        text = self._filter.push(text, final)
        if self._filter.stopped:
            self.done, self.finish_reason, self.stop_sequence = True, "stop_string", self._filter.matched
        is_pending = self.done or self._drop_space or self._filter.held or self._decoder.getstate()[0]
        self._usable = _NO_SHORTCUTS if is_pending else self._shortcuts
        return text if text.isascii() else _SILENT.sub("", text)
