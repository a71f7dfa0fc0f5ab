"""Encoding a run: all the literal text between two control tokens, whoever wrote it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import regex

from promptkit.model.description import AddedToken, Prefix, PreTokenizer, Replace, Split, Vocabulary
from promptkit.spelling import WHITE_SPACE, any_of
from promptkit.tokenizer.engine import Engine

# What lies before a run decides whether it takes a space prefix.
AT_START = 0
AFTER_TOKEN = 1
AFTER_NORMALIZED_TOKEN = 2
"""Such a token is matched after normalization, so the text after it is not normalized afresh."""
AFTER_TEXT = 3

_WORD_CHARACTER = regex.compile(r"\w")


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is what a `single_word` token asks for."""
    return not (_WORD_CHARACTER.match(text, end) or (start and _WORD_CHARACTER.match(text, start - 1)))


def normalize(vocabulary: Vocabulary, text: str) -> str:
    for step in vocabulary.normalizers:
        text = text.replace(step.old, step.new) if isinstance(step, Replace) else unicodedata.normalize(step.form, text)
    return text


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

    def __init__(self, vocabulary: Vocabulary, ordinary: Sequence[AddedToken], engine: Engine) -> None:
        self._vocabulary = vocabulary
        self._encode_plain, self._encode_around = engine.encode, engine.encode_around
        self._edits, _ = divide_steps(vocabulary)
        self._raw = _AddedTokens({token.text: token for token in ordinary if not token.normalized})
        normalized = {normalize(vocabulary, vocabulary.prepend + t.text): t for t in ordinary if t.normalized}
        self._normalized = _AddedTokens(normalized) if normalized else None
        has_flags = any(token.lstrip or token.rstrip or token.single_word for token in ordinary)
        self._is_simple = not (has_flags or normalized or self._edits or vocabulary.prepend)
        self._ids = {token.text: token.id for token in ordinary}
        self._cut = re.compile(f"({any_of(self._ids).pattern})").split

    def encode(self, text: str, place: int, strip_start: bool = False, strip_end: bool = False) -> tuple[int, ...]:
        """The `strip` flags stand for a neighbouring control token that swallows white space."""
        if self._is_simple and not (strip_start or strip_end):
            return self._encode_simply(text)
        parts: list[Iterable[int]] = []
        for stretch, token in self._raw.split(text, strip_start, strip_end):
            if stretch:
                prepend = self._vocabulary.prepend if place <= AFTER_TOKEN else ""
                parts.append(self._encode_normalized(normalize(self._vocabulary, prepend + stretch), place))
            if token is not None:
                parts.append((token,))
            place = AFTER_TOKEN
        return tuple(parts[0] if len(parts) == 1 else chain.from_iterable(parts))

    def _encode_simply(self, text: str) -> tuple[int, ...]:
        """The same where no token has flags. It counts for Gemma, in which each line break is an added token."""
        parts = self._cut(text) if self._ids else [text]
        if len(parts) == 1:
            return tuple(self._encode_plain(normalize(self._vocabulary, text))) if text else ()
        stretches = [normalize(self._vocabulary, stretch) for stretch in parts[::2]]
        return tuple(self._encode_around(stretches, [self._ids[token] for token in parts[1::2]]))

    def _encode_normalized(self, text: str, place: int) -> Iterable[int]:
        if self._normalized is None:
            return self._encode_plain(self._edit(text, place))
        ids: list[int] = []
        for stretch, token in self._normalized.split(text, False, False):
            if stretch:
                ids += self._encode_plain(self._edit(stretch, place))
            if token is not None:
                ids.append(token)
            place = AFTER_NORMALIZED_TOKEN
        return ids

    def _edit(self, text: str, place: int) -> str:
        for step in self._edits:
            if isinstance(step, Replace):
                text = text.replace(step.old, step.new)
            elif (place == AT_START if step.first_only else place != AFTER_TEXT) and not text.startswith(step.text):
                text = step.text + text
        return text
