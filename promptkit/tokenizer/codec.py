"""Text, and the places in it where control tokens may stand, to ids and back."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Self

from promptkit.errors import ModelError
from promptkit.model.description import SPACE_SYMBOL, AddedToken, Vocabulary
from promptkit.segments import Mark, Span
from promptkit.spelling import any_of
from promptkit.tokenizer import controls
from promptkit.tokenizer.cache import IdCache
from promptkit.tokenizer.engine import Engine, PythonEngine
from promptkit.tokenizer.lexicon import Lexicon
from promptkit.tokenizer.native import native_engine
from promptkit.tokenizer.runs import (
    AFTER_NORMALIZED_TOKEN,
    AFTER_TEXT,
    AFTER_TOKEN,
    AT_START,
    RunEncoder,
    divide_steps,
    stands_alone,
)

_RUN_CACHE_BYTES = 16 << 20


class Codec:
    """Encodes and decodes with one fixed set of control tokens."""

    def __init__(self, lexicon: Lexicon, control_ids: frozenset[int], native: bool) -> None:
        self.lexicon = lexicon
        self.vocabulary = lexicon.vocabulary
        self.control_ids = control_ids
        tokens = [lexicon.added.get(i) or AddedToken(i, lexicon.spelling(i), True) for i in sorted(control_ids)]
        self.controls = {token.text: token for token in tokens}
        self.control_pattern = any_of(self.controls)
        self.hidden_ids = frozenset(token.id for token in tokens if controls.is_hidden(token))
        self._native = native
        ordinary = [token for token in self.vocabulary.added if token.id not in control_ids]
        self._runs = RunEncoder(self.vocabulary, ordinary, self._engine())
        # A chat repeats its history, so remembering whole runs makes a new turn cost only its new text.
        self._run_cache = IdCache(partial(self._encode_as_text, place=AFTER_TOKEN), _RUN_CACHE_BYTES)
        self._any_has_flags = any(map(self._has_flags, tokens))

    @classmethod
    def of(cls, vocabulary: Vocabulary, end_ids: frozenset[int], native: bool) -> Self:
        lexicon = Lexicon(vocabulary)
        bos = set() if vocabulary.bos_id is None else {vocabulary.bos_id}
        control_ids = controls.evident_control_ids(lexicon) | controls.known_end_ids(lexicon) | end_ids | bos
        return cls(lexicon, control_ids, native)

    def for_template(self, template_text: str, is_whole: bool = True) -> "Codec":
        """A codec that also protects the tokens which this template treats as markers."""
        added = controls.written_added_ids(self.lexicon, template_text, self.control_ids, is_whole)
        normal = controls.written_normal_markers(self.lexicon, template_text)
        mistyped = {token for text, token in normal if token not in self._runs.encode(text, AT_START)}
        control_ids = self.control_ids | added | mistyped
        if control_ids == self.control_ids:
            return self
        return Codec(self.lexicon, control_ids, self._native)

    def _engine(self) -> Engine:
        """Most templates add no control token that merging could make, and so share an engine and its cache."""
        lexicon = self.lexicon
        banned = lexicon.pieces_among(self.control_ids)
        engine = lexicon.engines.get(banned)
        if engine is None:
            _, steps = divide_steps(self.vocabulary)
            engine = PythonEngine(self.vocabulary, lexicon.merge_table, steps, banned)
            if self._native:
                engine = native_engine(lexicon, steps, banned, engine)
            lexicon.engines[banned] = engine
        return engine

    def _has_flags(self, token: AddedToken) -> bool:
        return token.lstrip or token.rstrip or token.single_word or self._takes_prefix(token)

    def _takes_prefix(self, token: AddedToken) -> bool:
        """`tokenizers` normalizes such a token's own spelling too, so it matches only after a space."""
        return token.normalized and bool(self.vocabulary.prepend)

    def applicable(self, text: str, marks: list[Mark]) -> list[Mark]:
        """The marks whose tokens' flags let them match where they stand."""
        if not self._any_has_flags:
            return marks
        kept: list[Mark] = []
        run_start = 0
        for start, end, spelling in marks:
            token = self.controls[spelling]
            if token.single_word and not stands_alone(text, start, end):
                continue
            if self._takes_prefix(token) and start != run_start and text[start - 1] not in (" ", SPACE_SYMBOL):
                continue
            kept.append((start, end, spelling))
            if not token.normalized:
                run_start = end
        return kept

    def encode(
        self, text: str, marks: Sequence[Mark] = (), place: int = AT_START, respelled: Sequence[Span] = ()
    ) -> list[int]:
        """The ids of `text`, with a control id at each mark and nowhere else.

        `respelled` are sorted spans within runs, whose characters are each encoded on their own.
        """
        ids: list[int] = []
        for run_ids, token in self.encode_runs(text, marks, place, respelled):
            ids += run_ids
            if token:
                ids.append(token.id)
        return ids

    def encode_runs(
        self, text: str, marks: Sequence[Mark], place: int = AT_START, respelled: Sequence[Span] = ()
    ) -> Iterator[tuple[tuple[int, ...], AddedToken | None]]:
        """Each run's ids, with the control token that follows it."""
        cuts = sorted({at for start, end in respelled for at in range(start, end + 1)})

        def encode(run: str, strip_end: bool) -> tuple[int, ...]:
            inner = cuts[bisect_right(cuts, position) : bisect_left(cuts, position + len(run))]
            if not inner:
                return self._encode_run(run, place, strip_start, strip_end)
            first, *middle, last = (text[a:b] for a, b in pairwise([position, *inner, position + len(run)]))
            parts = [self._encode_run(first, place, strip_start)]
            parts += [self._encode_run(part, AFTER_TEXT) for part in middle]
            return tuple(chain(*parts, self._encode_run(last, AFTER_TEXT, False, strip_end)))

        position, strip_start = 0, False
        for start, end, spelling in marks:
            token, run = self.controls[spelling], text[position:start]
            if run and self._takes_prefix(token):
                # The token takes in the space before it. If that was all, the run's own prefix remains.
                run, place = (run[:-1], place) if run[:-1] or place > AFTER_TOKEN else (run, AFTER_NORMALIZED_TOKEN)
            yield encode(run, token.lstrip), token
            position, strip_start = end, token.rstrip
            place = AFTER_NORMALIZED_TOKEN if token.normalized else AFTER_TOKEN
        yield encode(text[position:], False), None

    def _encode_run(self, run: str, place: int, strip_start: bool = False, strip_end: bool = False) -> tuple[int, ...]:
        if strip_start or strip_end or (place != AFTER_TOKEN and self._has_space_prefix):
            return self._encode_as_text(run, place, strip_start, strip_end)
        return self._run_cache[run]

    def _encode_as_text(
        self, run: str, place: int, strip_start: bool = False, strip_end: bool = False
    ) -> tuple[int, ...]:
        """The gate that every run passes before it is used or remembered, so that safety rests on no engine."""
        ids = self._runs.encode(run, place, strip_start, strip_end)
        if not self.control_ids.isdisjoint(ids):
            token = self.lexicon.spelling(min(self.control_ids.intersection(ids)))
            raise ModelError(
                f"Plain text was encoded as the control token {token!r}, so no ids are given. "
                "The model's files may be damaged: fetch them again.",
                token=token,
            )
        return ids

    @cached_property
    def _has_space_prefix(self) -> bool:
        return self.vocabulary.has_space_prefix

    def bytes_of(self, token: int, special: bool) -> bytes:
        if token in self.control_ids:
            return self.lexicon.spelling(token).encode() if special or token not in self.hidden_ids else b""
        return self.lexicon.bytes_of(token)

    @property
    def drops_leading_space(self) -> bool:
        """Byte-level decoders keep the space that their encoder added."""
        return self._has_space_prefix and not self.lexicon.byte_level
