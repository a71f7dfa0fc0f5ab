"""The pure-Python engine: normalized text, free of added tokens, to ids."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby
from sys import maxsize

from promptkit.errors import MessageError, ModelError
from promptkit.guard import Ids
from promptkit.model.alphabet import byte_token, to_symbols
from promptkit.model.description import ListedMerges, LongestMatch, Merges, PreTokenizer, ToBytes, Unigram, WordPiece
from promptkit.spelling import any_of
from promptkit.tokenizer.cache import IdCache
from promptkit.tokenizer.lexicon import Lexicon
from promptkit.tokenizer.matching import LikeliestPieces, LongestPieces
from promptkit.tokenizer.merging import merge
from promptkit.tokenizer.splitting import Splitter, blocks, compile_steps, safe_cuts, splits_by_blocks

_WORD_CACHE_BYTES, _BLOCK_CACHE_BYTES = 16 << 20, 4 << 20
_BLOCK = 1024


class Engine:
    """Encodes normalized text that holds no added token, and is unable to produce any piece in `banned`."""

    def __init__(self, lexicon: Lexicon, steps: Sequence[PreTokenizer], banned: frozenset[str]) -> None:
        self._lexicon, self._vocabulary = lexicon, lexicon.vocabulary
        self._joint = " " if isinstance(lexicon.vocabulary.kind, ListedMerges) else ""
        self._banned = banned
        self._merges = isinstance(lexicon.vocabulary.kind, Merges)
        # A last step to bytes is put off until a word misses the cache.
        self._to_bytes = bool(steps) and steps[-1] == ToBytes()
        splits = steps[:-1] if self._to_bytes else steps
        self._steps = compile_steps(splits) if steps else None
        self._words = IdCache(self._encode_word, _WORD_CACHE_BYTES)
        # Long runs often start alike, with the same tools or instructions, and differ only in the question.
        self._has_blocks = splits_by_blocks(splits)
        self._blocks = IdCache(self._encode_words, _BLOCK_CACHE_BYTES)

    @cached_property
    def split(self) -> Splitter:
        return self._steps or safe_cuts(self._vocabulary)

    @cached_property
    def _find_banned(self) -> Callable[[str], object]:
        return any_of(self._banned).search

    def prepare(self) -> None:
        """Does the slow work that comes before the first text. Here there is none: tables are made when needed."""

    def encode(self, text: str) -> Ids:
        if len(text) > 2 * _BLOCK and self._has_blocks:
            return self._blocks.joined(blocks(text, _BLOCK))
        return self._encode_words(text)

    def ids_of_word(self, word: str) -> Ids:
        return self._words.joined([word])

    def _encode_words(self, text: str) -> Ids:
        return self._words.joined(self.split(text))

    def unknowns(self, text: str) -> Iterator[str]:
        """What each unknown id among those of `text` stands for."""
        for word in self.split(text):
            if self._vocabulary.unknown_id in self.ids_of_word(word):
                tokens = self._tokens(to_symbols(word) if self._to_bytes else word)
                yield from (spelled for spelled, token in tokens if token == self._vocabulary.unknown_id)

    def _encode_word(self, word: str) -> Ids:
        if self._to_bytes:
            word = to_symbols(word)
        pieces = self._vocabulary.pieces
        if self._vocabulary.ignore_merges and (token := pieces.get(word)) is not None and word not in self._banned:
            return (token,)
        if self._merges and not (self._banned and self._find_banned(word)):
            try:
                return [pieces[each] for each in merge(word, self._lexicon.ranks.get, self._joint)]
            except KeyError:
                pass
        return [token for _, token in self._tokens(word)]

    def _tokens(self, word: str) -> Iterator[tuple[str, int]]:
        """Each token's text and id, also for a word that spells a control token or has a character with no token."""
        pieces, unknown_id = self._vocabulary.pieces, self._vocabulary.unknown_id
        symbols = self._cut(word)
        if word and not symbols and not self._merges:
            if unknown_id is None:
                raise _unspellable(word)
            yield word, unknown_id

        def is_known(part: str) -> bool:
            return self._may_emit(part) and pieces[part] != unknown_id

        for are_known, parts in groupby(chain.from_iterable(map(self._spell, symbols)), is_known):
            if are_known:
                yield from ((part, pieces[part]) for part in parts)
            elif unknown_id is not None:
                yield "".join(parts), unknown_id

    @cached_property
    def _cut(self) -> Callable[[str], list[str]]:
        pieces = self._vocabulary.pieces
        match self._vocabulary.kind:
            case Unigram(scores) as kind:
                unspelled = self._banned.union(map(byte_token, range(256)) if kind.as_sentencepiece else ())
                usable = (piece for piece in pieces.keys() - unspelled if pieces[piece] < len(scores))
                return LikeliestPieces({piece: scores[pieces[piece]] for piece in usable}, kind).cut
            case WordPiece() as kind:
                return LongestPieces(pieces.keys() - self._banned, kind).cut
            case LongestMatch():
                return LongestPieces(pieces.keys() - self._banned, WordPiece("", maxsize)).cut
        return self._merge_carefully

    def _merge_carefully(self, word: str) -> list[str]:
        ranks, joint = self._lexicon.ranks, self._joint

        def rank_of(pair: str, default: int) -> int:
            rank = ranks.get(pair, default)
            return rank if rank != default and self._may_emit(pair.replace(joint, "")) else default

        # `tokenizers` deals with unknown characters before it merges, and SentencePiece afterwards.
        return merge([part for char in word for part in self._spell(char)] if joint else word, rank_of, joint)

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
                f"The vocabulary can write {symbol!r} only as a control token, so it cannot be kept as text.",
                "Remove it from the input, or correct the model's special tokens.",
                code="unspellable",
            )
        if self._vocabulary.unknown_id is not None:
            return [symbol]
        if self._vocabulary.has_unknown:
            raise _unspellable(symbol)
        return []


def _unspellable(text: str) -> MessageError:
    return MessageError(
        f"The vocabulary has no token for {text!r:.80}.", "Remove it from the input.", code="unspellable"
    )
