"""What each id stands for, and the tables that all tokenizers of one vocabulary share."""

import hashlib
import re
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any
from weakref import WeakValueDictionary

from promptkit.errors import ModelError
from promptkit.model.alphabet import ALPHABET, to_bytes, to_symbols
from promptkit.model.description import SPACE_SYMBOL, ListedMerges, ScoredMerges, Vocabulary, WordPiece
from promptkit.model.merges import check_merges
from promptkit.tokenizer.normalizing import Normalization

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
_TIDIED = {f" {ending}": ending for ending in (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")}


class Lexicon:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.normalization = Normalization(vocabulary.normalizers)
        self.engines: WeakValueDictionary[frozenset[str], Any] = WeakValueDictionary()
        """Those in use, by the pieces that they must not produce."""
        self.byte_level = vocabulary.byte_level
        kind = vocabulary.kind
        self.word_pieces = kind if isinstance(kind, WordPiece) and not self.byte_level else None
        """Set where no token holds a space, and decoding puts one before each word."""
        self.added = {token.id: token for token in vocabulary.added}
        self._added_ids = {token.text: token.id for token in vocabulary.added}
        self.recent_bytes_of = lru_cache(1 << 14)(self.bytes_of)

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return dict(zip(self.vocabulary.pieces.values(), self.vocabulary.pieces, strict=True))

    @cached_property
    def ranks(self) -> dict[str, int]:
        """The rank of each pair that merges, under the key that `merge` gives it."""
        match self.vocabulary.kind:
            case ListedMerges(merges, is_checked, source):
                try:
                    if not is_checked:
                        check_merges(merges, self.vocabulary.pieces, self.vocabulary.added)
                except ValueError as error:
                    raise ModelError(f"{source} is damaged: {error}.", "Fetch it again.") from error
                return dict(zip(merges, range(len(merges)), strict=True))
            case ScoredMerges(scores):
                rank_of = {score: rank for rank, score in enumerate(sorted(set(scores), reverse=True))}
                pieces = self.vocabulary.pieces.items()
                return {piece: rank_of[scores[token]] for piece, token in pieces if token < len(scores)}
        return self.vocabulary.pieces

    @cached_property
    def missing_bytes(self) -> bytes:
        """The bytes that a byte-level vocabulary has no token for."""
        if not self.byte_level:
            return b""
        missing = {byte for byte in range(256) if ALPHABET[byte] not in self.vocabulary.pieces}
        return bytes(sorted(missing - _NEVER_IN_UTF8))

    @cached_property
    def size(self) -> int:
        """One more than the highest id."""
        return max(max(self.vocabulary.pieces.values(), default=-1), max(self.added, default=-1)) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is the same for two vocabularies if each id stands for the same bytes in both."""
        tokens = sorted({*self.vocabulary.pieces.values(), *self.added})
        return hashlib.sha256(b"".join(b"%d %b\0" % (token, self.bytes_of(token)) for token in tokens)).hexdigest()

    def pieces_among(self, tokens: frozenset[int]) -> frozenset[str]:
        pieces = self.vocabulary.pieces
        return frozenset(compress(pieces, map(tokens.__contains__, pieces.values())))

    def id_of(self, text: str) -> int | None:
        """The token, added or not, that is spelled exactly `text`."""
        if text in self._added_ids:
            return self._added_ids[text]
        return self.vocabulary.pieces.get(to_symbols(text) if self.byte_level else text)

    def spelling(self, token: int) -> str:
        """The text by which a template writes this token. Empty if there is no such token."""
        if token in self.added:
            return self.added[token].text
        piece = self._pieces.get(token, "")
        return to_bytes(piece).decode(errors="replace") if self.byte_level else piece

    def bytes_of(self, token: int) -> bytes:
        """What this token adds to decoded text. Empty for an id past the vocabulary."""
        if self.byte_level:
            return self.added[token].text.encode() if token in self.added else to_bytes(self._pieces.get(token, ""))
        piece = self.spelling(token)
        if self.word_pieces:
            return _with_its_space(piece, self.word_pieces).encode()
        if self.vocabulary.byte_fallback and (byte := _BYTE_TOKEN.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        return piece.replace(SPACE_SYMBOL, " ").encode()


def _with_its_space(piece: str, kind: WordPiece) -> str:
    if not piece or piece.startswith(kind.prefix):
        return piece.removeprefix(kind.prefix)
    text = f" {piece}"
    if kind.tidies:
        for spaced, tidy in _TIDIED.items():
            text = text.replace(spaced, tidy)
    return text
