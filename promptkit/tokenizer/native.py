"""The `native` engine: plain text goes to fastokens, a compiled library, which is never shown a control token."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from promptkit.errors import ModelError
from promptkit.model.description import ListedMerges, PreTokenizer, Split, ToBytes
from promptkit.tokenizer.engine import Engine
from promptkit.tokenizer.lexicon import Lexicon
from promptkit.tokenizer.pattern import portable_form

# To PCRE2, a bare script name also takes in punctuation that the script merely uses.
_SCRIPT = re.compile(r"(?<=\\[pP])\{(Han|Hiragana|Katakana|Hangul|Latin|Greek|Cyrillic|Arabic|Thai)\}")
# A noncharacter, and the library's one added token. It parts texts, so that many cost only one call.
_SEPARATOR = "\uffff"
_SAMPLE = "Hello  World's HTTPServer, it'LL cost $1234567.89!\r\n\n\tnaïve ΑΒγ 你好。かな 한글 नमस्ते ٣٤ 🦉 <a/>\n  "


def native_engine(lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str], python: Engine) -> Engine:
    try:
        import fastokens
    except ImportError:
        raise ModelError("engine='native' needs fastokens. Install promptkit with its `fast` extra.") from None
    kind = lexicon.vocabulary.kind
    if not isinstance(kind, ListedMerges):
        # Pairs of equal score merge leftmost first, which no list of merges can express.
        return python
    try:
        compiled = fastokens.Tokenizer.from_json_str(json.dumps(_as_tokenizer_json(lexicon, kind, steps, banned)))
        engine = _NativeEngine(compiled, lexicon, python)
        sample = [_SAMPLE, "", _SAMPLE], [0, 1]
        if engine.encode_around(*sample) != python.encode_around(*sample):
            raise ValueError("it gives other ids for a sample text")
    except ValueError as error:
        raise ModelError(f"The native engine does not support this model: {error}. Use engine='python'.") from error
    return engine


class _NativeEngine:
    def __init__(self, compiled: Any, lexicon: Lexicon, python: Engine) -> None:
        self._encode = compiled.encode
        self._separator_id = _separator_id(lexicon)
        self._python = python
        missing = lexicon.missing_bytes
        self._find_missing = re.compile(b"[%s]" % re.escape(missing)).search if missing else None

    def encode(self, text: str) -> Iterable[int]:
        ids = self._try(text, 0)
        return self._python.encode(text) if ids is None else ids

    def encode_around(self, texts: Sequence[str], tokens: Sequence[int]) -> list[int]:
        ids = self._try(_SEPARATOR.join(texts), len(tokens))
        if ids is None:
            return self._python.encode_around(texts, tokens)
        at = 0
        for token in tokens:
            at = ids.index(self._separator_id, at)
            ids[at] = token
            at += 1
        return ids

    def unknowns(self, text: str) -> Iterable[str]:
        return self._python.unknowns(text)

    def _try(self, text: str, separators: int) -> list[int] | None:
        """None for a text that the library would get wrong."""
        if text.count(_SEPARATOR) != separators or (self._find_missing and self._find_missing(text.encode())):
            return None
        try:
            ids: list[int] = self._encode(text).ids
        except ValueError:  # as when a pattern exceeds the limits of its regex engine
            return None
        return ids


def _separator_id(lexicon: Lexicon) -> int:
    return max(lexicon.vocabulary.pieces.values()) + 1


def _as_tokenizer_json(
    lexicon: Lexicon, kind: ListedMerges, steps: Sequence[PreTokenizer], banned: frozenset[str]
) -> dict[str, Any]:
    vocabulary = lexicon.vocabulary
    if vocabulary.has_unknown and not (lexicon.byte_level or vocabulary.byte_fallback):
        raise ValueError("it has an unknown token and no byte fallback")
    pieces = {piece: token for piece, token in vocabulary.pieces.items() if piece not in banned}
    pairs = (merge.split(" ") for merge in kind.merges)
    merges = [
        pair for pair in pairs if len(pair) == 2 and pair[0] in pieces and pair[1] in pieces and "".join(pair) in pieces
    ]
    # The library wants a token for every id. One with a space in it matches no text that gets this far.
    separator_id = _separator_id(lexicon)
    gaps = set(range(separator_id)).difference(pieces.values())
    model = {
        "type": "BPE",
        "vocab": pieces | {f" {token}": token for token in gaps},
        "merges": merges,
        "ignore_merges": vocabulary.ignore_merges,
        "byte_fallback": vocabulary.byte_fallback,
    }
    pre_tokenizer = {"type": "Sequence", "pretokenizers": list(map(_step, steps))} if steps else None
    separator = {"id": separator_id, "content": _SEPARATOR, "normalized": False}
    return {"model": model, "pre_tokenizer": pre_tokenizer, "added_tokens": [separator]}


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
