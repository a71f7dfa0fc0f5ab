"""Pre-tokenization: cutting text into the words within which merges happen."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import regex

from promptkit import patterns
from promptkit.description import SPACE_SYMBOL, Prefix, PreTokenizer, Replace, Split, ToBytes, Vocabulary
from promptkit.errors import ModelError
from promptkit.spelling import WHITE_SPACE
from promptkit.tokenizer.alphabet import to_symbols

Step = Callable[[str], list[str]]

# As written, these rescan a long run from each of its positions. The replacements match the same.
_LINEAR_FORMS = {
    patterns.THOUSANDS: rf"(?<=\p{{N}})\p{{N}}{{3}}|{patterns.THOUSANDS}",
    patterns.THOUSANDS_TO_WORD_END: rf"\G(?<=\d)\d{{3}}|(?<!\d){patterns.THOUSANDS_TO_WORD_END}",
}
# Oniguruma reads `\h` as a hex digit, `(?m)` as dot-matches-all, and `{1,3}+` as a repeated repeat.
_FOREIGN_SYNTAX = re.compile(r"(?<!\\)\\[hH]|\(\?[a-z]*m|\{\d*,?\d*\}\+")


def compile_steps(steps: Sequence[PreTokenizer]) -> Step:
    """One function from a text to its words."""
    compiled = [_compile_step(step) for step in steps]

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
    if step.behavior == "Isolated" and not pattern.groups:
        return partial(_isolate, pattern)
    return partial(_split, pattern, step.behavior, step.invert)


def linear_form(source: str) -> str:
    for written, linear in _LINEAR_FORMS.items():
        source = source.replace(written, linear)
    return rf"(?<!\s){source}" if source == patterns.TRAILING_SPACE else source


def _compile_pattern(source: str) -> regex.Pattern[str]:
    if foreign := _FOREIGN_SYNTAX.search(source):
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


def chunker(vocabulary: Vocabulary, steps: Sequence[PreTokenizer]) -> Step | None:
    """A quick way to cut text where no token can span, if one is known for these steps.

    Such chunks encode independently, so their ids can be cached without running the slow patterns.
    """
    if not steps:
        inner_spaces = re.findall(f"([^{SPACE_SYMBOL}\0]){SPACE_SYMBOL}", "\0".join(vocabulary.pieces))
        if vocabulary.ignore_merges or not vocabulary.byte_fallback or SPACE_SYMBOL not in vocabulary.pieces:
            return None
        return _cut_before(SPACE_SYMBOL, unless_after="".join(set(inner_spaces)) + "\0")
    *splits, last = steps
    used = {step.pattern if isinstance(step, Split) and step.behavior == "Isolated" else "" for step in splits}
    used = {pattern.replace("\r", r"\r").replace("\n", r"\n") for pattern in used}
    words = used - patterns.SPACELESS_PATTERNS
    if last == ToBytes() and words and words <= patterns.WORD_PATTERNS:
        return _cut_before(" ", unless_after=WHITE_SPACE)
    return None


def _cut_before(space: str, unless_after: str) -> Step:
    word = f"{space}*+[^{space}]++"
    return re.compile(f"{word}(?:(?<=[{re.escape(unless_after)}]){space}++[^{space}]*+)*+|{space}+").findall
