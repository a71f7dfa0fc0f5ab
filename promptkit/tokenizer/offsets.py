"""Where in the text each id came from."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise, repeat

from promptkit.guard import Ids
from promptkit.model.description import SPACE_SYMBOL
from promptkit.segments import Span
from promptkit.spelling import WHITE_SPACE
from promptkit.tokenizer.codec import Codec


def offsets(codec: Codec, parts: Sequence[str], chunks: Sequence[Ids]) -> list[Span]:
    """A span for each id, given the ids of each part of a text. Tokens that share a character each cover it."""
    alignment = Alignment(codec, parts, chunks)
    return [span for at, part in enumerate(parts) for span in alignment.spans_in(at, len(part))]


class Alignment:
    """Finds the ids of stretches of a text. Most start and end at a control token, and no id need be looked at."""

    def __init__(self, codec: Codec, parts: Sequence[str], chunks: Sequence[Ids]) -> None:
        self._codec, self._parts, self._chunks = codec, parts, chunks
        self._starts = list(accumulate(map(len, parts), initial=0))
        self._firsts = list(accumulate(map(len, chunks), initial=0))
        self._aligned: dict[int, list[Span]] = {}

    def ids_within(self, start: int, end: int) -> tuple[int, int, int, int]:
        """The range of the ids that hold any character from `start` to `end`, and the span that those cover."""
        at = bisect_right(self._starts, start) - 1
        first = self._firsts[at]
        if start > self._starts[at]:
            spans = self.spans_in(at, start - self._starts[at])
            before = bisect_left(spans, (start,))
            while before and spans[before - 1][1] > start:
                before -= 1
            first, start = first + before, min(start, spans[before][0]) if before < len(spans) else start
        at = bisect_right(self._starts, end) - 1
        last = self._firsts[at]
        if end > self._starts[at]:
            spans = self.spans_in(at, end - self._starts[at])
            if within := bisect_left(spans, (end,)):
                last, end = last + within, max(end, spans[within - 1][1])
        return first, last, start, end

    def spans_in(self, at: int, reach: int) -> list[Span]:
        """The spans of the ids of one part, for at least its first `reach` characters."""
        part, ids, base = self._parts[at], self._chunks[at], self._starts[at]
        if at % 2:
            return [(base, base + len(part))]
        spans, end = self._aligned.get(at, []), base + reach
        if at and self._codec.controls[self._parts[at - 1]].rstrip:
            part = part.lstrip(WHITE_SPACE)
            base = self._starts[at + 1] - len(part)
        if reach == len(self._parts[at]):
            return _align(self._codec, ids, part, base)
        # The next id may share a character with the last, unless that has only one byte.
        needed = end if self._parts[at][reach - 1].isascii() else end + 1
        while len(spans) < len(ids) and not (spans and spans[-1][1] >= needed):
            spans = self._aligned[at] = _align(self._codec, ids[: 2 * len(spans) or 2], part, base)
        return spans


def _align(codec: Codec, ids: Sequence[int], run: str, base: int) -> list[Span]:
    tokens = _spellings(codec, ids, run)
    joined = b"".join(tokens)
    if (start := run[: len(joined) + 1]).isascii() and start.encode().startswith(joined):
        return list(pairwise(accumulate(map(len, tokens), initial=base)))
    data, sources = _normalized_bytes(codec, run, base)
    if tokens and not data.startswith(joined) and (b" " + data).startswith(joined):
        tokens[0] = tokens[0][1:]
    spans: list[Span] = []
    position, reached = 0, base
    absent: set[int] = set()
    for token in tokens:
        if token and data.startswith(token, position):
            found = [position, position + len(token) - 1]
            position += len(token)
        else:
            found = []
            # A space that is not here is a prefix. White space that a token or a split swallowed is skipped.
            for byte in token if data.startswith(b" ", position) and token.isspace() else token.removeprefix(b" "):
                if byte not in absent and (at := data.find(byte, position)) >= 0:
                    found.append(at)
                    position = at + 1
                else:
                    absent.add(byte)
        spans.append((sources[found[0]][0], sources[found[-1]][1]) if found else (reached, reached))
        reached = spans[-1][1]
    return spans


def _spellings(codec: Codec, ids: Sequence[int], run: str) -> list[bytes]:
    """The bytes of normalized text that each id stands for."""
    lexicon, unknown_id = codec.lexicon, codec.vocabulary.unknown_id
    tokens = list(map(lexicon.recent_bytes_of, ids))
    if lexicon.word_pieces:
        tokens = [token.removeprefix(b" ") for token in tokens]
    if unknown_id in ids:
        unknowns = chain(codec.runs.unknowns(run), repeat(""))
        for at, token in enumerate(ids):
            if token == unknown_id:
                tokens[at] = _with_plain_spaces(codec, next(unknowns)).encode()
    return tokens


def _with_plain_spaces(codec: Codec, text: str) -> str:
    return text if codec.lexicon.byte_level or codec.lexicon.word_pieces else text.replace(SPACE_SYMBOL, " ")


def _normalized_bytes(codec: Codec, run: str, base: int) -> tuple[bytes, list[Span]]:
    """The bytes that the tokens of `run` spell, and for each the characters that it came from."""
    text, sources = codec.lexicon.normalization.aligned(run, base)
    text = _with_plain_spaces(codec, text)
    data = text.encode()
    if not text.isascii():
        sources = list(chain.from_iterable(map(repeat, sources, map(len, map(str.encode, text)))))
    missing = codec.lexicon.missing_bytes
    if len(kept := data.translate(None, missing)) != len(data):
        return kept, [source for source, byte in zip(sources, data, strict=True) if byte not in missing]
    return data, sources
