"""Generated ids to text, one at a time."""

import codecs
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal

from promptkit.ids import token_id
from promptkit.reply.stops import StopFilter

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class TokenTexts(dict[int, str | None]):
    """The text of each token that is whole characters and ends nothing, and otherwise None.

    All streams of a builder share one. It fills as they run, up to the size of the vocabulary.
    """

    def __init__(self, bytes_of: Callable[[int], bytes], end_ids: frozenset[int]) -> None:
        self.bytes_of = bytes_of
        self.end_ids = end_ids

    def __missing__(self, token: int) -> str | None:
        token = token_id(token)
        data, text = self.bytes_of(token), None
        if data and token not in self.end_ids:
            with suppress(UnicodeDecodeError):
                text = data.decode()
            self[token] = text
        return text


class Detokenizer:
    """Turns ids into whole characters as they arrive, and stops at an EOG token or a stop string."""

    __slots__ = ("_decoder", "_drop_space", "_filter", "_is_clear", "_stand_ins", "_texts", "done", "finish_reason")

    def __init__(
        self, texts: TokenTexts, stops: tuple[str, ...], drop_space: bool, stand_ins: Mapping[int, str] | None = None
    ) -> None:
        self.done = False
        self.finish_reason: Literal["eog", "stop_string"] | None = None
        self._texts = texts
        self._filter = StopFilter(stops) if stops else None
        self._drop_space = drop_space
        self._stand_ins = stand_ins or {}
        self._decoder = _Utf8Decoder("replace")
        self._is_clear = False
        """Nothing is pending, so that a token's text can go straight out."""

    def push(self, token: int) -> str:
        """The text that this id makes certain: `""` while bytes or a stop string are pending, and once done."""
        if self._is_clear and (text := self._texts[token]) is not None:
            return text
        if self.done:
            return ""
        token = token_id(token)
        self._is_clear = False
        if token in self._texts.end_ids:
            text = self.flush()
            self.done, self.finish_reason = True, self.finish_reason or "eog"
            return text
        if token in self._stand_ins:
            text, self._drop_space = self._decoder.decode(b"", True) + self._stand_ins[token], False
        else:
            text = self._decoder.decode(self._bytes_of(token))
        if self._filter is not None:
            return self._watch(self._filter, text, final=False)
        self._is_clear = not (self._drop_space or self._stand_ins or self._decoder.getstate()[0])
        return text

    def flush(self) -> str:
        """Whatever was held back. Call it when the engine has stopped."""
        if self.done:
            return ""
        text = self._decoder.decode(b"", True)
        return text if self._filter is None else self._watch(self._filter, text, final=True)

    def _bytes_of(self, token: int) -> bytes:
        data = self._texts.bytes_of(token)
        if self._drop_space and data:
            self._drop_space = False
            return data.removeprefix(b" ")
        return data

    def _watch(self, stops: StopFilter, text: str, final: bool) -> str:
        text = stops.push(text, final)
        if stops.stopped:
            self.done, self.finish_reason = True, "stop_string"
        return text
