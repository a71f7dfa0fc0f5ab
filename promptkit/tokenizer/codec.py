"""Text, and the places in it where control tokens may stand, to ids and back."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from promptkit.guard import Cut, Ids, Traced
from promptkit.model.description import SPACE_SYMBOL, AddedToken, Vocabulary
from promptkit.segments import Mark, Span, marks_of
from promptkit.stopping import ROOM, FarTooLongError
from promptkit.tokenizer.controls import Controls, Escaper
from promptkit.tokenizer.engine import Engine
from promptkit.tokenizer.native import native_engine
from promptkit.tokenizer.runs import (
    AFTER_NORMALIZED_TOKEN,
    AFTER_TEXT,
    AFTER_TOKEN,
    AT_START,
    BEFORE_END,
    BEFORE_STRIPPING_TOKEN,
    BEFORE_TEXT,
    RunEncoder,
    divide_steps,
    stands_alone,
)

_BRACKETED = re.compile(r"<\|.*\|>|<｜.*｜>", re.DOTALL)
_NO_TOKEN = AddedToken(-1, "")
_WINDOW, _TOKENS_AT_A_SEAM = 8192, 32
_CHEAP_CHARACTERS, _CHEAP_CHARACTERS_PER_TOKEN = 65_536, 6


class _Surroundings(NamedTuple):
    """What a run's ids depend on, beside its text."""

    place: int = AFTER_TOKEN
    strip_start: bool = False
    end: int = BEFORE_END
    gives_up_space: bool = False
    """Whether the token after it takes in its last character."""
    cuts: tuple[int, ...] = ()
    """Where nothing may merge."""


_USUAL = _Surroundings()
_FIRST = {place: _Surroundings(place) for place in (AT_START, AFTER_TOKEN, AFTER_NORMALIZED_TOKEN, AFTER_TEXT)}


def flatten(chunks: Iterable[Ids]) -> list[int]:
    ids: list[int] = []
    for chunk in chunks:
        ids += chunk
    return ids


class Codec:
    """Encodes and decodes with one fixed set of control tokens."""

    def __init__(self, controls: Controls, native: bool) -> None:
        self._controls, self._native = controls, native
        self.lexicon, self.vocabulary = controls.lexicon, controls.lexicon.vocabulary
        self.control_ids, self.controls, self.control_pattern = controls.ids, controls.tokens, controls.pattern
        self.hidden_ids = frozenset(token.id for token in self.controls.values() if _is_hidden(token))
        ordinary = [token for token in self.vocabulary.added if token.id not in controls.ids]
        self.engine = self._engine()
        self.runs = RunEncoder(self.vocabulary, self.lexicon.normalization, ordinary, self.engine)
        self.gate = controls.gate(self._encode_run)
        self.may_lose_text = bool(self.lexicon.missing_bytes) or self.vocabulary.unknown_id is not None
        self._longest = max(map(len, self.controls), default=0)
        self._any_has_flags = any(map(self._has_flags, self.controls.values()))

    @classmethod
    def of(cls, vocabulary: Vocabulary, end_ids: frozenset[int], native: bool) -> "Codec":
        return cls(Controls.of(vocabulary, end_ids), native)

    def for_template(self, template_text: str, is_whole: bool = True) -> "Codec":
        """A codec that also protects the tokens which this template treats as markers."""
        controls = self._controls.for_template(template_text, is_whole, lambda text: self.runs.encode(text, AT_START))
        return self if controls is self._controls else Codec(controls, self._native)

    def _engine(self) -> Engine:
        """Most templates add no control token that merging could make, and so share an engine and its cache."""
        lexicon = self.lexicon
        banned = lexicon.pieces_among(self.control_ids)
        engine = lexicon.engines.get(banned)
        if engine is None:
            _, steps = divide_steps(self.vocabulary)
            engine = (native_engine if self._native else Engine)(lexicon, steps, banned)
            lexicon.engines[banned] = engine
        return engine

    def _has_flags(self, token: AddedToken) -> bool:
        bears_on_prefix = token.inline or (token.normalized and self.runs.place_matters)
        return token.lstrip or token.rstrip or token.single_word or bears_on_prefix

    def _takes_prefix(self, token: AddedToken) -> bool:
        """`tokenizers` normalizes such a token's own spelling too, so it matches only after a space."""
        return token.normalized and bool(self.vocabulary.prepend)

    def cut(self, text: Traced, earlier: Cut | None = None) -> Cut:
        """`text`, cut at the trusted control tokens whose flags let them match. It may start as `earlier` does."""
        cut = earlier.continued(text, self._longest) if earlier else Cut(text, self.control_pattern)
        return cut.keeping(self._applicable(cut.parts)) if self._any_has_flags else cut

    def _applicable(self, parts: Sequence[str]) -> list[Mark]:
        text = "".join(parts)
        kept: list[Mark] = []
        run_start = 0
        for start, end, spelling in marks_of(parts):
            token = self.controls[spelling]
            if token.single_word and not stands_alone(text, start, end):
                continue
            if self._takes_prefix(token) and start != run_start and text[start - 1] not in (" ", SPACE_SYMBOL):
                continue
            kept.append((start, end, spelling))
            if not token.normalized:
                run_start = end
        return kept

    def encode(self, cut: Cut, place: int = AT_START, respelled: Sequence[Span] = ()) -> list[Ids]:
        """The ids of each part. Nothing merges within a span of `respelled`, or across its ends."""
        if (room := ROOM.get()) is not None:
            self._refuse_if_far_past(room, cut.parts[::2])
        if respelled or self._any_has_flags:
            return self.gate.encode(cut, self._surroundings(cut.parts, place, respelled))
        return self.gate.encode(cut, chain([_FIRST[place]], repeat(None)))

    def _refuse_if_far_past(self, room: int, runs: Sequence[str]) -> None:
        """Counts a suspiciously long text in windows, which bounds the work by the room. No id of these is used.

        A cut changes only the tokens near it. Those are not counted, and to be safe only half of the others are.
        """
        if sum(map(len, runs)) <= _CHEAP_CHARACTERS + _CHEAP_CHARACTERS_PER_TOKEN * room:
            return
        text, count = "".join(runs), 0
        for start in range(0, len(text), _WINDOW):
            window = self.runs.encode(text[start : start + _WINDOW], AFTER_TEXT, False, BEFORE_TEXT)
            count += max(len(window) - _TOKENS_AT_A_SEAM, 0) // 2
            if count > room:
                raise FarTooLongError(f"The prompt needs more than {room} tokens.", needed=count)

    def _surroundings(self, parts: Sequence[str], place: int, respelled: Sequence[Span]) -> Iterator[_Surroundings]:
        """Each run's, as the flags of the tokens around it would have them."""
        cuts = sorted({at for start, end in respelled for at in range(start, end + 1)})
        position, strip_start = 0, False
        for run, spelling in zip(parts[::2], [*parts[1::2], ""], strict=True):
            token = self.controls.get(spelling, _NO_TOKEN)
            start, position = position, position + len(run) + len(spelling)
            gives_up_space = bool(run) and self._takes_prefix(token)
            if gives_up_space and len(run) == 1 and place <= AFTER_TOKEN:  # then the run's own prefix remains
                gives_up_space, place = False, AFTER_NORMALIZED_TOKEN
            end = BEFORE_STRIPPING_TOKEN if token.lstrip else BEFORE_TEXT if token.inline else BEFORE_END
            inner = cuts[bisect_right(cuts, start) : bisect_left(cuts, start + len(run) - gives_up_space)]
            yield _Surroundings(place, strip_start, end, gives_up_space, tuple(at - start for at in inner))
            strip_start = token.rstrip
            place = AFTER_NORMALIZED_TOKEN if token.normalized or token.inline else AFTER_TOKEN

    def _encode_run(self, run: str, surroundings: _Surroundings | None) -> Ids:
        """None stands for the usual surroundings, since it is quicker to look up."""
        place, strip_start, end, gives_up_space, cuts = surroundings or _USUAL
        run, encode = run[:-1] if gives_up_space else run, self.runs.encode
        if not cuts:
            return encode(run, place, strip_start, end)
        first, *middle, last = (run[start:stop] for start, stop in pairwise([0, *cuts, len(run)]))
        between = (encode(piece, AFTER_TEXT, False, BEFORE_TEXT) for piece in middle)
        return flatten([encode(first, place, strip_start, BEFORE_TEXT), *between, encode(last, AFTER_TEXT, False, end)])

    @cached_property
    def escaper(self) -> Escaper:
        return Escaper(self._controls)

    def bytes_of(self, token: int, special: bool) -> bytes:
        if token in self.hidden_ids and not special:
            return self.vocabulary.unknown_text.encode() if token == self.vocabulary.unknown_id else b""
        if token in self.control_ids and not self.lexicon.word_pieces:
            return self.lexicon.spelling(token).encode()
        return self.lexicon.bytes_of(token)

    @property
    def drops_leading_space(self) -> bool:
        """Byte-level decoders keep the space that their encoder added."""
        has_prefix = self.vocabulary.has_space_prefix or self.lexicon.word_pieces is not None
        return has_prefix and not self.lexicon.byte_level


def _is_hidden(token: AddedToken) -> bool:
    """Whether decoding leaves this control token out. The brackets make both file formats agree."""
    return token.special or _BRACKETED.fullmatch(token.text) is not None
