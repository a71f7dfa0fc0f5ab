"""Where in the text each id came from."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import regex

from promptkit.model.description import SPACE_SYMBOL
from promptkit.segments import Mark, Span
from promptkit.spelling import WHITE_SPACE
from promptkit.tokenizer.codec import Codec
from promptkit.tokenizer.runs import normalize

# Normalization never reaches across the border of a grapheme cluster.
_CLUSTERS = regex.compile(r"\X")


def offsets(codec: Codec, text: str, marks: Sequence[Mark], respelled: Sequence[Span] = ()) -> list[Span]:
    """A span for each id of `codec.encode(text, marks)`. Tokens that share a character each cover it."""
    spans: list[Span] = []
    position = 0
    bounds = [*marks, (len(text), len(text), "")]
    for (ids, token), (start, end, _) in zip(codec.encode_runs(text, marks, respelled=respelled), bounds, strict=True):
        spans += _align(codec, ids, text[position:start], position)
        if token:
            spans.append((start, end))
        position = end
        while token and token.rstrip and position < len(text) and text[position] in WHITE_SPACE:
            position += 1
    return spans


def _align(codec: Codec, ids: Sequence[int], run: str, base: int) -> list[Span]:
    tokens = [codec.lexicon.bytes_of(token) for token in ids]
    if run.isascii() and b"".join(tokens) == run.encode():
        return list(pairwise(accumulate(map(len, tokens), initial=base)))
    data, sources = _normalized_bytes(codec, run, base)
    if tokens and b"".join(tokens) == b" " + data:
        tokens[0] = tokens[0][1:]
    spans: list[Span] = []
    position, reached = 0, base
    for token in tokens:
        if not data.startswith(token, position) and token.startswith(b" ") and data.startswith(token[1:], position):
            token = token[1:]  # a space prefix, which is not in the text
        found = []
        for byte in token:  # bytes that the vocabulary lacks, and swallowed white space, are skipped
            if (at := data.find(byte, position)) >= 0:
                found.append(at)
                position = at + 1
        spans.append((sources[found[0]][0], sources[found[-1]][1]) if found else (reached, reached))
        reached = spans[-1][1]
    return spans


def _normalized_bytes(codec: Codec, run: str, base: int) -> tuple[bytes, list[Span]]:
    """The bytes that the tokens of `run` spell, and for each the characters that it came from."""

    def spelled(text: str) -> str:
        text = normalize(codec.vocabulary, text)
        return text if codec.lexicon.byte_level else text.replace(SPACE_SYMBOL, " ")

    data = bytearray()
    sources: list[Span] = []
    for cluster in [run] if spelled(run) == run else _CLUSTERS.findall(run):
        normal = spelled(cluster)
        data += normal.encode()
        if len(normal) == len(cluster):
            for at, char in enumerate(normal, base):
                sources += [(at, at + 1)] * len(char.encode())
        else:
            sources += [(base, base + len(cluster))] * len(normal.encode())
        base += len(cluster)
    return bytes(data), sources
