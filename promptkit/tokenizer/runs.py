"""Encoding a run: all the literal text between two control tokens, whoever wrote it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from promptkit.guard import Ids
from promptkit.model.description import (
    AddedToken,
    Prefix,
    PreTokenizer,
    Replace,
    ReplacePattern,
    Split,
    Unigram,
    Vocabulary,
)
from promptkit.spelling import WHITE_SPACE, any_of
from promptkit.tokenizer.engine import Engine
from promptkit.tokenizer.normalizing import Normalization
from promptkit.tokenizer.pattern import Pattern

# What lies before a run decides whether it takes a space prefix.
AT_START = 0
AFTER_TOKEN = 1
AFTER_NORMALIZED_TOKEN = 2
"""Such a token is matched after normalization, so the text after it is not normalized afresh."""
AFTER_TEXT = 3

# What lies after it decides what becomes of the white space at its end.
BEFORE_END = 0
BEFORE_STRIPPING_TOKEN = 1
BEFORE_TEXT = 2

_MORE_TEXT = "\uffff"  # a noncharacter, which stands for the text around a run and which no normalizer touches
_WORD_CHARACTER = Pattern(r"[\w\u200c\u200d]")


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is what a `single_word` token asks for."""
    neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
    return not _WORD_CHARACTER.texts(neighbours, None)


def divide_steps(vocabulary: Vocabulary) -> tuple[list[Replace | Prefix], list[PreTokenizer]]:
    """The leading pre-tokenizer steps that only edit text, and the rest, which an engine runs."""
    steps = list(vocabulary.pre_tokenizers)
    edits: list[Replace | Prefix] = []
    while steps and isinstance(steps[0], Replace | Prefix):
        edits.append(steps[0])
        del steps[0]
    last_edit = (*vocabulary.normalizers, *edits)[-1:]
    if any(isinstance(edit, Replace) and edit.old == " " and " " not in edit.new for edit in last_edit):
        # Gemma splits at spaces after it has replaced them all.
        steps = [step for step in steps if not (isinstance(step, Split) and step.pattern in (" ", r"\ "))]
    return edits, steps


class _AddedTokens:
    """Finds added tokens as `tokenizers` does: leftmost and longest, then by their flags."""

    def __init__(self, tokens: dict[str, AddedToken]) -> None:
        self._tokens = tokens
        self._find = any_of(tokens).finditer

    def split(self, text: str, strip_start: bool, strip_end: bool) -> Iterator[tuple[str, int | None]]:
        """Each stretch of plain text, with the id that follows it."""
        position = len(text) - len(text.lstrip(WHITE_SPACE)) if strip_start else 0
        for match in self._find(text) if self._tokens else ():
            token = self._tokens[match[0]]
            start, end = match.span()
            if token.single_word and not stands_alone(text, start, end):
                continue
            before = text[position:start]
            yield before.rstrip(WHITE_SPACE) if token.lstrip else before, token.id
            position = end
            while token.rstrip and position < len(text) and text[position] in WHITE_SPACE:
                position += 1
        yield text[position:].rstrip(WHITE_SPACE) if strip_end else text[position:], None


class RunEncoder:
    """Matches the added tokens that are not control tokens, normalizes, and hands the rest to an engine."""

    def __init__(
        self, vocabulary: Vocabulary, normalization: Normalization, ordinary: Sequence[AddedToken], engine: Engine
    ) -> None:
        self._prepend = vocabulary.prepend
        self._normalize = normalization.apply
        self._engine = engine
        self._edits, _ = divide_steps(vocabulary)
        self._raw = _AddedTokens({token.text: token for token in ordinary if not (token.normalized or token.inline)})
        normalized = {self._normalize(self._prepend + token.text): token for token in ordinary if token.normalized}
        if not isinstance(vocabulary.kind, Unigram):  # which weighs them against its other pieces
            normalized |= {token.text: token for token in ordinary if token.inline}
        self._normalized, self._has_added = _AddedTokens(normalized), bool(ordinary)
        self.place_matters = vocabulary.has_space_prefix or ReplacePattern in map(type, vocabulary.normalizers)
        """A pattern may look for the start of the text."""

    def encode(self, text: str, place: int, strip_start: bool = False, end: int = BEFORE_END) -> Ids:
        """The ids of a run. `strip_start` stands for a control token before it that swallows white space."""
        if not (self._has_added or strip_start or end != BEFORE_END):  # then it is all one stretch
            stretch = text and self._normal(text, place, "")
            return self._engine.encode(self._edit(stretch, place)) if stretch else ()
        ids: list[int] = []
        for stretch, token in self._stretches(text, place, strip_start, end):
            if stretch:
                ids += self._engine.encode(stretch)
            if token is not None:
                ids.append(token)
        return ids

    def unknowns(self, text: str) -> Iterable[str]:
        """What each unknown id among those of `text` stands for, as normalized."""
        stretches = self._stretches(text, AFTER_TOKEN, False, BEFORE_END)
        return chain.from_iterable(self._engine.unknowns(stretch) for stretch, _ in stretches if stretch)

    def _stretches(self, text: str, place: int, strip_start: bool, end: int) -> Iterator[tuple[str, int | None]]:
        """Each stretch that is for the engine, with the id that follows it."""
        for raw, raw_token in self._raw.split(text, strip_start, end == BEFORE_STRIPPING_TOKEN):
            more = _MORE_TEXT if end == BEFORE_TEXT and raw_token is None else ""
            if raw or more:
                for stretch, token in self._normalized.split(self._normal(raw, place, more), False, False):
                    yield stretch and self._edit(stretch, place), token
                    place = AFTER_NORMALIZED_TOKEN
            yield "", raw_token
            place = AFTER_TOKEN

    def _normal(self, text: str, place: int, more: str) -> str:
        if place <= AFTER_TOKEN:
            return self._normalize(self._prepend + text + more).removesuffix(more)
        return self._normalize(_MORE_TEXT + text + more).removeprefix(_MORE_TEXT).removesuffix(more)

    def _edit(self, text: str, place: int) -> str:
        for step in self._edits:
            if isinstance(step, Replace):
                text = text.replace(step.old, step.new)
            elif (place == AT_START if step.first_only else place != AFTER_TEXT) and not text.startswith(step.text):
                text = step.text + text
        return text
