"""The `native` engine: plain text goes to fastokens, a compiled library, which is never shown a control token."""

import json
import re
import threading
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from promptkit.errors import ModelError, PromptkitError
from promptkit.guard import Ids
from promptkit.model.description import ListedMerges, PreTokenizer, RankedMerges, Split, ToBytes, Vocabulary
from promptkit.tokenizer.engine import Engine
from promptkit.tokenizer.lexicon import Lexicon
from promptkit.tokenizer.pattern import is_known, portable_form

# To PCRE2, a bare script name also takes in punctuation that the script merely uses.
_SCRIPT = re.compile(r"(?<=\\[pP])\{(Han|Hiragana|Katakana|Hangul|Latin|Greek|Cyrillic|Arabic|Thai)\}")
_SAMPLE = "Hello  World's HTTPServer, it'LL cost $1234567.89!\r\n\n\tnaïve ΑΒγ 你好。かな 한글 नमस्ते ٣٤ 🦉 <a/>\n  "
# PCRE2 takes it for white space, as Unicode did until 6.3. On every other character the two agree.
_MONGOLIAN_VOWEL_SEPARATOR = "\u180e"
_STEPS_FOR_A_STRANGER = 10_000  # at one place in the text, after which the Python engine takes over with its clock

_LONG_TEXT = 1 << 15
_find_two_words = re.compile(r"\S \S").search
_WINDOW_BYTES, _UNSURE_TOKENS = 1 << 14, 32


def native_engine(lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str]) -> Engine:
    if find_spec("fastokens") is None:
        raise ModelError(
            "The native engine needs fastokens.", "Install promptkit with its `fast` extra.", code="native_missing"
        )
    vocabulary = lexicon.vocabulary
    if not isinstance(vocabulary.kind, ListedMerges | RankedMerges):
        # The library has only lists of merges. None can say that pairs of equal score merge leftmost first.
        return Engine(lexicon, steps, banned)
    try:
        if vocabulary.has_unknown and not (lexicon.byte_level or vocabulary.byte_fallback):
            raise ValueError("it has an unknown token and no byte fallback")
        return _NativeEngine(lexicon, steps, banned)
    except ValueError as error:
        raise ModelError(
            f"The native engine does not support this model: {error}.",
            "Use engine='python'.",
            code="native_unsupported",
        ) from error


class _NativeEngine(Engine):
    """Encodes with fastokens once it is prepared, and leaves to the Python engine what the library would get wrong."""

    def __init__(self, lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str]) -> None:
        super().__init__(lexicon, steps, banned)
        self._pre_tokenizer = {"type": "Sequence", "pretokenizers": list(map(_step, steps))} if steps else None
        are_known = all(is_known(step.pattern) for step in steps if isinstance(step, Split))
        self._match_limit = None if are_known else _STEPS_FOR_A_STRANGER
        missing = lexicon.missing_bytes
        self._find_missing = re.compile(b"[%s]" % re.escape(missing)).search if missing else None
        self._compiled: Any = None
        self._once = threading.Lock()

    def prepare(self) -> None:
        if not self._once.acquire(blocking=False):  # builders with other templates share the engine
            return
        import fastokens

        self._lexicon.ranks  # noqa: B018 - a damaged list of merges is refused here
        content = {"model": _model(self._vocabulary, self._banned), "pre_tokenizer": self._pre_tokenizer}
        try:
            compiled = fastokens.Tokenizer.from_json_str(json.dumps(content), pcre2_match_limit=self._match_limit)
            if compiled.encode(_SAMPLE).ids != super().encode(_SAMPLE):
                raise ValueError("it gives other ids for a sample text")
        except (ValueError, PromptkitError) as error:
            warnings.warn(f"The native engine does not support this model: {error}. Python's is used.", stacklevel=2)
        else:
            self._compiled = compiled

    def encode(self, text: str) -> Ids:
        ids = self._with_long_words(text) if len(text) > _LONG_TEXT else None
        return ids or self._try(text) or super().encode(text)

    def _try(self, text: str) -> list[int] | None:
        """The library's ids for `text`, or None if it would get them wrong."""
        lacks_a_byte = self._find_missing and self._find_missing(text.encode())
        if not self._compiled or lacks_a_byte or _MONGOLIAN_VOWEL_SEPARATOR in text:
            return None
        try:
            return self._compiled.encode(text).ids  # type: ignore[no-any-return]
        except ValueError:  # as when a pattern exceeds the limits of its regex engine
            return None

    def _with_long_words(self, text: str) -> list[int] | None:
        """The ids of a text that has very long words, on which the library is slow. None if it has none."""
        samples = (text[at : at + 512] for at in range(0, len(text) - 512, 2 * _WINDOW_BYTES))
        if all(_find_two_words(sample) or len(self.split(sample)) > 1 for sample in samples):
            return None
        ids: list[int] = []
        for word in self.split(text):
            found = self._in_windows(word) if len(word) > _WINDOW_BYTES else self.ids_of_word(word)
            if found is None:
                return None
            ids += found
        return ids

    def _in_windows(self, word: str) -> list[int] | None:
        """The ids of a long word, encoded in overlapping windows. None if the windows do not agree.

        Tokens are a word's encoding if each two neighbours are the encoding of what they spell. So it is enough
        that each window begins with a token of the one before, and finds it again.
        """
        data, start = word.encode(), 0
        ids: list[int] = []
        while True:
            window = data[start : start + _WINDOW_BYTES].decode(errors="ignore")
            found = self._try(window) if self.split(window) == [window] else None
            if not found or (ids and ids.pop() != found[0]):
                return None
            start += len(window.encode())
            if start == len(data):
                return ids + found
            kept = len(found)
            while kept and (kept > len(found) - _UNSURE_TOKENS or data[start] & 0xC0 == 0x80):
                kept -= 1
                start -= self._byte_length(found[kept])
            if not kept:
                return None
            ids += found[: kept + 1]

    def _byte_length(self, token: int) -> int:
        data = self._lexicon.bytes_of(token)
        is_as_written = self._lexicon.byte_level or len(data) == 1 != len(self._lexicon.spelling(token))
        return len(data if is_as_written else self._lexicon.spelling(token).encode())


def _model(vocabulary: Vocabulary, banned: frozenset[str]) -> dict[str, Any]:
    pieces = {piece: token for piece, token in vocabulary.pieces.items() if piece not in banned}
    if isinstance(vocabulary.kind, ListedMerges):
        pairs = (merge.partition(" ")[::2] for merge in vocabulary.kind.merges)
    else:
        # Whatever stands around it, a token is only ever made of the same two, so listing all splits changes nothing.
        ranked = sorted(pieces, key=pieces.__getitem__)
        pairs = ((piece[:at], piece[at:]) for piece in ranked for at in range(1, len(piece)))
    merges = [
        f"{left} {right}"
        for left, right in pairs
        if left in pieces and right in pieces and left + right in pieces and " " not in left + right
    ]
    # The library wants a token for every id. One with a space in it matches no text that gets this far.
    gaps = set(range(max(vocabulary.pieces.values()) + 1)).difference(pieces.values())
    return {
        "type": "BPE",
        "vocab": pieces | {f" {token}": token for token in gaps},
        "merges": merges,
        "ignore_merges": vocabulary.ignore_merges,
        "byte_fallback": vocabulary.byte_fallback,
    }


def _step(step: PreTokenizer) -> dict[str, Any]:
    match step:
        case Split(pattern) if "[:" in pattern or "]&&" in pattern:
            raise ValueError(f"it reads the character classes of {pattern!r:.80} otherwise")
        case Split(pattern, behavior, invert):
            source = _SCRIPT.sub(r"{sc=\1}", portable_form(pattern))
            return {"type": "Split", "pattern": {"Regex": source}, "behavior": behavior, "invert": invert}
        case ToBytes():
            return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    raise ValueError(f"its pre-tokenizer has the step {step} after a split")
