"""The pure-Python engine: normalized text, free of added tokens, to ids."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Protocol

from promptkit.errors import MessageError, ModelError
from promptkit.model.alphabet import byte_token, to_symbols
from promptkit.model.description import ListedMerges, PreTokenizer, ScoredMerges, ToBytes, Vocabulary
from promptkit.spelling import any_of
from promptkit.tokenizer.cache import IdCache
from promptkit.tokenizer.merging import merge
from promptkit.tokenizer.splitting import compile_steps, safe_cuts

_CACHE_BYTES = 16 << 20


class Engine(Protocol):
    def encode(self, text: str) -> Iterable[int]: ...

    def encode_around(self, texts: Sequence[str], tokens: Sequence[int]) -> list[int]:
        """The ids of each text on its own, with the next of `tokens` between each two."""


class MergeTable:
    """A vocabulary's ranks. They are large, so all of its engines share them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.joint = " " if isinstance(vocabulary.kind, ListedMerges) else ""

    @cached_property
    def ranks(self) -> dict[str, int]:
        match self._vocabulary.kind:
            case ListedMerges(merges):
                return dict(zip(merges, range(len(merges)), strict=True))
            case ScoredMerges(scores):
                rank_of = {score: rank for rank, score in enumerate(sorted(set(scores), reverse=True))}
                return {piece: rank_of[scores[token]] for piece, token in self._vocabulary.pieces.items()}
        return self._vocabulary.pieces


class PythonEngine:
    """Encodes plain text, and is unable to produce any piece in `banned`."""

    def __init__(
        self, vocabulary: Vocabulary, table: MergeTable, steps: Sequence[PreTokenizer], banned: frozenset[str]
    ) -> None:
        self._vocabulary = vocabulary
        self._table = table
        self._banned = banned
        self._find_banned = any_of(banned).search
        # A last step to bytes is put off until a word misses the cache.
        self._to_bytes = bool(steps) and steps[-1] == ToBytes()
        self._split = compile_steps(steps[:-1] if self._to_bytes else steps) if steps else safe_cuts(vocabulary)
        self._words = IdCache(self._encode_word, _CACHE_BYTES)

    def encode(self, text: str) -> Iterable[int]:
        return chain.from_iterable(map(self._words.__getitem__, self._split(text)))

    def encode_around(self, texts: Sequence[str], tokens: Sequence[int]) -> list[int]:
        ids = list(self.encode(texts[0])) if texts[0] else []
        for token, text in zip(tokens, texts[1:], strict=True):
            ids.append(token)
            if text:
                ids += self.encode(text)
        return ids

    def _encode_word(self, word: str) -> tuple[int, ...]:
        if self._to_bytes:
            word = to_symbols(word)
        pieces = self._vocabulary.pieces
        if self._vocabulary.ignore_merges and word in pieces and word not in self._banned:
            return (pieces[word],)
        if self._banned and self._find_banned(word):
            return self._encode_carefully(word)
        try:
            return tuple(map(pieces.__getitem__, merge(word, self._table.ranks.get, self._table.joint)))
        except KeyError:
            return self._encode_carefully(word)

    def _encode_carefully(self, word: str) -> tuple[int, ...]:
        """For a word with a character that has no token, or that spells a control token."""
        ranks, joint = self._table.ranks, self._table.joint

        def rank_of(pair: str, default: int) -> int:
            rank = ranks.get(pair, default)
            return rank if rank != default and self._may_emit(pair.replace(joint, "")) else default

        # `tokenizers` deals with unknown characters before it merges, and SentencePiece afterwards.
        symbols = merge([part for char in word for part in self._spell(char)] if joint else word, rank_of, joint)
        return tuple(self._vocabulary.pieces[part] for symbol in symbols for part in self._spell(symbol))

    def _may_emit(self, piece: str) -> bool:
        return piece in self._vocabulary.pieces and piece not in self._banned

    def _spell(self, symbol: str) -> list[str]:
        if self._may_emit(symbol):
            return [symbol]
        as_bytes = [byte_token(byte) for byte in symbol.encode()]
        if self._vocabulary.byte_fallback and all(map(self._may_emit, as_bytes)):
            return as_bytes
        if symbol in self._vocabulary.pieces:
            raise ModelError(
                f"The vocabulary can write {symbol!r} only as a control token, so it cannot be kept as text. "
                "Remove it from the input, or correct the model's special tokens."
            )
        if self._vocabulary.has_unknown:
            raise MessageError(f"The vocabulary has no token for {symbol!r}. Remove it from the input.")
        return []
