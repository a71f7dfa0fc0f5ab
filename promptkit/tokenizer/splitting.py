"""Pre-tokenization: cutting text into the words within which merges happen."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from string import ascii_letters

import regex

from promptkit.errors import ModelError
from promptkit.model import patterns
from promptkit.model.alphabet import to_symbols
from promptkit.model.description import SPACE_SYMBOL, ListedMerges, Prefix, PreTokenizer, Replace, ToBytes, Vocabulary
from promptkit.tokenizer import ascii_splitting

Step = Callable[[str], list[str]]

# Oniguruma, which runs the patterns in `tokenizers`, counts six more characters as part of a word, and no joiners.
_WORD_END = r"(?![\p{Alphabetic}\p{M}\p{Nd}\p{Pc}²³¹¼½¾])"
# As written, these rescan a long run from each of its positions. The replacements match the same.
_LINEAR_FORMS = {
    patterns.THOUSANDS: rf"(?<=\p{{N}})\p{{N}}{{3}}|{patterns.THOUSANDS}",
    patterns.THOUSANDS_TO_WORD_END: rf"\G(?<=\d)\d{{3}}|(?<!\d)\d{{1,3}}(?=(?:\d{{3}})*{_WORD_END})",
}
# It also reads `\h` as a hex digit, `(?m)` as dot-matches-all and `{1,3}+` as a repeated repeat, and has no
# set operator but `&&`.
_FOREIGN_SYNTAX = re.compile(r"(?<!\\)\\[hHwWbB]|\(\?[a-z]*m|\{\d*,?\d*\}\+|(?<!\\)\[[^\]]*?(?<!\\)(?:--|\|\||~~)")


def compile_steps(steps: Sequence[PreTokenizer]) -> Step:
    """One function from a text to its words."""
    compiled = [_compile_step(step) for step in steps]
    if len(compiled) == 1:
        return compiled[0]

    def split(text: str) -> list[str]:
        words = [text]
        for step in compiled:
            words = step(words[0]) if len(words) == 1 else [part for word in words for part in step(word)]
        return words

    return split


def _compile_step(step: PreTokenizer) -> Step:
    match step:
        case Replace(old, new):
            return lambda text: [text.replace(old, new)]
        case Prefix(prefix):
            return lambda text: [text if text.startswith(prefix) else prefix + text]
        case ToBytes():
            return lambda text: [to_symbols(text)]
    pattern = _compile_pattern(step.pattern)
    if step.behavior == "Isolated" and step.pattern in ascii_splitting.PATTERNS:
        return ascii_splitting.splitter(pattern)
    if step.behavior == "Isolated" and not pattern.groups:
        return partial(_isolate, pattern)
    return partial(_split, pattern, step.behavior, step.invert)


def linear_form(source: str) -> str:
    for written, linear in _LINEAR_FORMS.items():
        source = source.replace(written, linear)
    return rf"(?<!\s){source}" if source == patterns.TRAILING_SPACE else source


def _compile_pattern(source: str) -> regex.Pattern[str]:
    if foreign := _FOREIGN_SYNTAX.search(linear_form(source)):
        raise ModelError(f"The pre-tokenizer pattern {source!r} uses {foreign[0]!r}, which is not supported.")
    try:
        return regex.compile(linear_form(source), regex.V1 | regex.MULTILINE)
    except regex.error as error:
        raise ModelError(f"The pre-tokenizer pattern {source!r} does not compile: {error}.") from error


def _isolate(pattern: regex.Pattern[str], text: str) -> list[str]:
    words = pattern.findall(text, concurrent=False)
    if sum(map(len, words)) == len(text) and all(words):
        return words
    return [word for word, _ in _stretches(pattern, text)]


def _stretches(pattern: regex.Pattern[str], text: str) -> Iterator[tuple[str, bool]]:
    """The matches and the gaps between them, each with whether it is a match."""
    position = 0
    for match in pattern.finditer(text):
        if match.start() > position:
            yield text[position : match.start()], False
        if match[0]:
            yield match[0], True
        position = match.end()
    if position < len(text):
        yield text[position:], False


def _split(pattern: regex.Pattern[str], behavior: str, invert: bool, text: str) -> list[str]:
    groups: list[list[str]] = []
    previous = None
    for stretch, matched in _stretches(pattern, text):
        is_delimiter = matched != invert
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
    return ["".join(group) for group in groups]


def safe_cuts(vocabulary: Vocabulary) -> Step:
    """For a vocabulary with no pre-tokenizer: cuts text into words, but only where no merge can span.

    Such words encode independently, so their ids can be cached.
    """
    if vocabulary.ignore_merges or not vocabulary.byte_fallback:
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
