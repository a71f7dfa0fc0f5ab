"""The `native` engine: plain text goes to fastokens, a compiled library, which is never shown a control token."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from promptkit.description import PreTokenizer, Split, ToBytes
from promptkit.errors import ModelError
from promptkit.tokenizer.engine import Engine
from promptkit.tokenizer.lexicon import Lexicon
from promptkit.tokenizer.splitting import linear_form

# To PCRE2, a bare script name also takes in punctuation that the script merely uses.
_SCRIPT = re.compile(r"(?<=\\[pP])\{(Han|Hiragana|Katakana|Hangul|Latin|Greek|Cyrillic|Arabic|Thai)\}")
_SAMPLE = "Hello  World's HTTPServer, it'LL cost $1234567.89!\r\n\n\tnaïve ΑΒγ 你好。かな 한글 नमस्ते ٣٤ 🦉 <a/>\n  "


def native_engine(lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str], python: Engine) -> Engine:
    try:
        import fastokens
    except ImportError:
        raise ModelError("engine='native' needs fastokens. Install promptkit with its `fast` extra.") from None
    if lexicon.vocabulary.merges is None:
        # Pairs of equal score merge leftmost first, which no list of merges can express.
        return python
    try:
        compiled = fastokens.Tokenizer.from_json_str(json.dumps(_as_tokenizer_json(lexicon, steps, banned)))
        engine = _NativeEngine(compiled, lexicon, python)
        if list(engine.encode(_SAMPLE)) != list(python.encode(_SAMPLE)):
            raise ValueError("it gives other ids for a sample text")
    except ValueError as error:
        raise ModelError(f"The native engine does not support this model: {error}. Use engine='python'.") from error
    return engine


class _NativeEngine:
    def __init__(self, compiled: Any, lexicon: Lexicon, python: Engine) -> None:
        self._encode = compiled.encode
        self._python = python
        missing = lexicon.missing_bytes
        self._find_missing = re.compile(b"[%s]" % re.escape(missing)).search if missing else None

    def encode(self, text: str) -> Iterable[int]:
        if self._find_missing is None or not self._find_missing(text.encode()):
            try:
                ids: list[int] = self._encode(text).ids
                return ids
            except ValueError:  # as when a pattern exceeds the limits of its regex engine
                pass
        return self._python.encode(text)


def _as_tokenizer_json(lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str]) -> dict[str, Any]:
    vocabulary = lexicon.vocabulary
    if vocabulary.has_unknown and not (lexicon.byte_level or vocabulary.byte_fallback):
        raise ValueError("it has an unknown token and no byte fallback")
    pieces = {piece: token for piece, token in vocabulary.pieces.items() if piece not in banned}
    pairs = (merge.split(" ") for merge in vocabulary.merges or ())
    merges = [
        pair for pair in pairs if len(pair) == 2 and pair[0] in pieces and pair[1] in pieces and "".join(pair) in pieces
    ]
    # The library wants a token for every id. One with a space in it matches no text that gets this far.
    gaps = set(range(max(pieces.values()))).difference(pieces.values())
    model = {
        "type": "BPE",
        "vocab": pieces | {f" {token}": token for token in gaps},
        "merges": merges,
        "ignore_merges": vocabulary.ignore_merges,
        "byte_fallback": vocabulary.byte_fallback,
    }
    pre_tokenizer = {"type": "Sequence", "pretokenizers": list(map(_step, steps))} if steps else None
    return {"model": model, "pre_tokenizer": pre_tokenizer, "added_tokens": []}


def _step(step: PreTokenizer) -> dict[str, Any]:
    match step:
        case Split(pattern) if "[:" in pattern or "]&&" in pattern:
            raise ValueError(f"it reads the character classes of {pattern!r:.80} otherwise")
        case Split(pattern, behavior, invert):
            source = _SCRIPT.sub(r"{sc=\1}", linear_form(pattern))
            return {"type": "Split", "pattern": {"Regex": source}, "behavior": behavior, "invert": invert}
        case ToBytes():
            return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    raise ValueError(f"its pre-tokenizer has the step {step} after a split")
