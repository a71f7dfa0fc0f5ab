"""Ids to text, one at a time, against `tokenizers`' DecodeStream."""

import statistics
from collections.abc import Callable
from typing import Any

import tokenizers
from tokenizers.decoders import DecodeStream

import promptkit
from benchmarks.corpus import Corpus
from benchmarks.report import against_floor, print_head, print_row, seconds_for
from tests import material


def run() -> None:
    print_head("Model", "DecodeStream, tokens a second", "detokenizer", "with a stop string", "reply_parser")
    for name in ("llama3_1", "qwen3", "gemma3"):
        print_row([name, *_stream(name)])


def _stream(name: str) -> list[str]:
    builder, corpus = promptkit.load(material.folder(name)), Corpus()
    reference = tokenizers.Tokenizer.from_file(str(material.folder(name) / "tokenizer.json"))

    def theirs(ids: list[int]) -> list[str | None]:
        step = DecodeStream().step
        return [step(reference, token) for token in ids]

    def ours(make: Callable[[], Any]) -> Callable[[list[int]], list[Any]]:
        return lambda ids: list(map(make().push, ids))

    peers = [
        theirs,
        ours(builder.detokenizer),
        ours(lambda: builder.detokenizer(stop="\nUser:")),
        ours(builder.reply_parser),
    ]
    first, *replies = (reference.encode(corpus.take(100_000), add_special_tokens=False).ids for _ in range(8))
    assert "".join(filter(None, theirs(first))) == "".join(peers[1](first))
    rounds = [[len(ids) / seconds_for(peer, ids) for peer in peers] for ids in replies]
    plain, stopping, parsing = (statistics.median(rates[at] / rates[0] for rates in rounds) for at in (1, 2, 3))
    rate = statistics.median(rates[0] for rates in rounds)
    return [f"{rate:,.0f}", f"{plain:.1f}", f"{stopping:.1f}", against_floor(f"{name}, reply_parser", parsing, 1)]
