"""Pre-tokenization: cutting text into the words within which merges happen."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from string import ascii_letters
from typing import cast

from promptkit.model import patterns
from promptkit.model.alphabet import to_symbols
from promptkit.model.description import (
    SPACE_SYMBOL,
    ListedMerges,
    Merges,
    Prefix,
    PreTokenizer,
    Replace,
    ScoredMerges,
    Split,
    ToBytes,
    Unigram,
    Vocabulary,
)
from promptkit.tokenizer.pattern import Pattern

Splitter = Callable[[str], list[str]]
"""A function from a text to its words."""

_BLOCK_PATTERNS = frozenset({patterns.GPT2, patterns.LLAMA3, patterns.QWEN2})
"""The commonest patterns, which match all of any text, and always cut between a visible character and a space."""
_next_block_end = re.compile("(?<=[!-~])(?= )").search


def splits_by_blocks(steps: Sequence[PreTokenizer]) -> bool:
    """Whether the steps split each of a text's `blocks` alone just as they do within the text."""
    return any(list(steps) == [Split(source)] for source in _BLOCK_PATTERNS)


def blocks(text: str, size: int) -> Iterator[str]:
    """Stretches of at least `size` characters, but for the last, each of which ends before a space."""
    start = 0
    while cut := _next_block_end(text, start + size):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]


def compile_steps(steps: Sequence[PreTokenizer]) -> Splitter:
    """One function that runs all the steps."""
    if splits_by_blocks(steps):
        return partial(Pattern(cast(Split, steps[0]).pattern).texts, deadline=None)
    compiled = [_compile_step(step) for step in steps]

    def split(text: str) -> list[str]:
        words = [text]
        for step in compiled:
            words = step(words)
        return words

    return split


def _compile_step(step: PreTokenizer) -> Callable[[list[str]], list[str]]:
    match step:
        case Replace(old, new):
            return lambda words: [word.replace(old, new) for word in words]
        case Prefix(prefix):
            return lambda words: [word if word.startswith(prefix) else prefix + word for word in words]
        case ToBytes():
            return lambda words: list(map(to_symbols, words))
        case Split("▁", "MergedWithNext", False):
            cut = re.compile("▁[^▁]*|[^▁]+").findall
            return lambda words: [part for word in words for part in cut(word)]
    return partial(_split_all, Pattern(step.pattern), step)


def _split_all(pattern: Pattern, step: Split, words: list[str]) -> list[str]:
    deadline = pattern.deadline(sum(map(len, words)))
    isolates = step.behavior == "Isolated"
    keeps_only_matches = step.behavior == "Removed" and step.invert
    parts: list[str] = []
    for word in words:
        if isolates or keeps_only_matches:
            matches = pattern.texts(word, deadline)
            if keeps_only_matches or sum(map(len, matches)) == len(word):
                parts += matches
                continue
            if not matches:
                parts.append(word)
                continue
        stretches = _stretches(word, pattern.spans(word, deadline))
        parts += [stretch for stretch, _ in stretches] if isolates else _grouped(stretches, step)
    return parts if all(parts) else list(filter(None, parts))


def _stretches(text: str, matches: Iterable[tuple[int, int]]) -> Iterator[tuple[str, bool]]:
    """The matches and the gaps between them, each with whether it is a match."""
    position = 0
    for start, end in matches:
        if start > position:
            yield text[position:start], False
        yield text[start:end], True
        position = end
    if position < len(text):
        yield text[position:], False


def _grouped(stretches: Iterable[tuple[str, bool]], step: Split) -> Iterable[str]:
    groups: list[list[str]] = []
    behavior, previous = step.behavior, None
    for stretch, matched in stretches:
        is_delimiter = matched != step.invert
        if behavior == "Removed" and is_delimiter:
            continue
        if (
            (behavior == "Contiguous" and is_delimiter == previous)
            or (behavior == "MergedWithPrevious" and is_delimiter and previous is False)
            or (behavior == "MergedWithNext" and not is_delimiter and previous)
        ):
            groups[-1].append(stretch)
        else:
            groups.append([stretch])
        previous = is_delimiter
    return map("".join, groups)


def safe_cuts(vocabulary: Vocabulary) -> Splitter:
    """For a vocabulary with no pre-tokenizer: cuts text into words, but only where no merge can span.

    Such words encode independently, so their ids can be cached.
    """
    kind = vocabulary.kind
    # Where Unigram's sums are rounded, they depend on all that came before.
    is_local = isinstance(kind, ScoredMerges) or (isinstance(kind, Unigram) and not kind.as_sentencepiece)
    if is_local and not vocabulary.byte_fallback and _spaces_only_lead(vocabulary.pieces):
        return re.compile("(?=.)▁*+[^▁]*+", re.DOTALL).findall
    if vocabulary.ignore_merges or not vocabulary.byte_fallback or not isinstance(kind, Merges):
        return lambda text: [text]
    if isinstance(vocabulary.kind, ListedMerges):
        joined = {(seam[0], seam[2]) for seam in set(re.findall(". .", "\0".join(vocabulary.kind.merges), re.DOTALL))}
    else:
        joined = {pair for piece in vocabulary.pieces if not piece.startswith("<0x") for pair in pairwise(piece)}

    def one_of(characters: Iterable[str]) -> str:
        return f"[\0{re.escape(''.join(set(characters) - {SPACE_SYMBOL}))}]"

    letters = set(ascii_letters)
    before_space = one_of(left for left, right in joined if right == SPACE_SYMBOL)
    after_letter = one_of(right for left, right in joined if left in letters)
    before_letter = one_of(left for left, right in joined if right in letters)
    spanned = f"(?<={before_space})(?={SPACE_SYMBOL})|(?<=[A-Za-z])(?={after_letter})|(?<={before_letter})(?=[A-Za-z])"
    word = f"(?=.){SPACE_SYMBOL}*+(?:[A-Za-z]++|[^A-Za-z{SPACE_SYMBOL}]*+)"
    return re.compile(f"{word}(?:(?:{spanned}){word})*+", re.DOTALL).findall


def _spaces_only_lead(pieces: dict[str, int]) -> bool:
    return SPACE_SYMBOL in pieces and not any(SPACE_SYMBOL in piece.lstrip(SPACE_SYMBOL) for piece in pieces)
