"""Where in the text each id came from."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise, repeat

from promptkit.model.description import SPACE_SYMBOL
from promptkit.segments import Mark, Span
from promptkit.spelling import WHITE_SPACE
from promptkit.tokenizer.codec import Codec


def offsets(codec: Codec, text: str, marks: Sequence[Mark], runs: Sequence[Sequence[int]]) -> list[Span]:
    """A span for each id of `text` with a control token at each mark. Tokens that share a character each cover it.

    `runs` are the ids between the marks.
    """
    spans: list[Span] = []
    position = 0
    bounds = [*marks, (len(text), len(text), "")]
    for ids, (start, end, spelling) in zip(runs, bounds, strict=True):
        spans += _align(codec, ids, text[position:start], position)
        position = end
        if spelling:
            spans.append((start, end))
            while codec.controls[spelling].rstrip and position < len(text) and text[position] in WHITE_SPACE:
                position += 1
    return spans


def _align(codec: Codec, ids: Sequence[int], run: str, base: int) -> list[Span]:
    tokens = _spellings(codec, ids, run)
    joined = b"".join(tokens)
    if run.isascii() and joined == run.encode():
        return list(pairwise(accumulate(map(len, tokens), initial=base)))
    data, sources = _normalized_bytes(codec, run, base)
    if tokens and joined == b" " + data:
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
    spelling_of = {token: lexicon.bytes_of(token) for token in set(ids)}
    tokens = list(map(spelling_of.__getitem__, ids))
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
