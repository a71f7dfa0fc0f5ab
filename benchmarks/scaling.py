"""Start-up, streaming, growth with the input, and memory."""

import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import tokenizers
from tokenizers.decoders import DecodeStream

import promptkit
from benchmarks.corpus import Corpus, print_head, print_row
from tests import material
from tests.chats import assistant, user

_CHAT = "[dict(role='user', content='Hi')]"
# Linux only. Unlike getrusage, this does not inherit the peak of the parent process.
_MEGABYTES = "def megabytes(key): return int(open('/proc/self/status').read().split(key + ':')[1].split()[0]) // 1024\n"
_MANY_PROMPTS = """
import sys, promptkit
builder = promptkit.load(sys.argv[1], engine=sys.argv[2])
for n in range(1, 1_000_001):
    builder.build_prompt([dict(role='user', content=f'Order {n * 7919:x} of {n}')])
    if n % 250_000 == 0:
        print(megabytes('VmHWM'))
"""


def _seconds(function: Callable[..., object], *arguments: Any) -> float:
    gc.collect()
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def start() -> None:
    folder, gguf = str(material.folder("llama3_1")), str(material.gguf("llama-bpe"))
    # Without torch, transformers starts at its quickest.
    theirs = "import sys; sys.modules['torch'] = None; from transformers import AutoTokenizer; "
    theirs += f"tokenizer = AutoTokenizer.from_pretrained({folder!r}); "
    theirs += f"print(tokenizer.apply_chat_template({_CHAT}, add_generation_prompt=True, return_dict=False))"
    ours = f"import promptkit; print(promptkit.load({{}}).build_prompt({_CHAT}).ids)".format
    scripts = {
        "transformers, without torch": theirs,
        "promptkit, tokenizer.json": ours(repr(folder)),
        "promptkit, GGUF": ours(f"{gguf!r}, template='llama3'"),
        "promptkit, native": ours(f"{folder!r}, engine='native'"),
    }
    print_head("From a new process to the first Llama 3 prompt", "Seconds", "Speed", "Peak MB")
    baseline, printed = 0.0, set()
    for title, script in scripts.items():
        command = [sys.executable, "-c", f"{_MEGABYTES}{script}; print(megabytes('VmHWM'))"]
        ids, peak = subprocess.check_output(command, text=True).splitlines()
        printed.add(ids)
        assert len(printed) == 1, "the ids differ"
        seconds = statistics.median(_seconds(subprocess.check_output, command) for _ in range(5))
        baseline = baseline or seconds
        print_row([title, f"{seconds:.2f}", f"{baseline / seconds:.1f}", peak])


def streaming() -> None:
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
    rates = [statistics.median(len(ids) / _seconds(peer, ids) for ids in replies) for peer in peers]
    return [f"{rates[0]:,.0f}", *(f"{rate / rates[0]:.1f}" for rate in rates[1:])]


def growth() -> None:
    corpus = Corpus()
    inputs: dict[str, Callable[[int, str], list[Any]]] = {
        "prose and code": lambda size, _: [user(corpus.take(size))],
        "one letter": lambda size, _: [user("a" * size)],
        "spaces": lambda size, _: [user("x" + " " * size + "x")],
        "one digit": lambda size, _: [user("7" * size)],
        "one CJK character": lambda size, _: [user("的" * size)],
        "control tokens": lambda size, token: [user(token * (size // len(token)))],
        "1,000 to 10,000 messages": lambda size, _: [
            (assistant if n % 2 else user)(f"Message {size + n}") for n in range(size // 100)
        ],
    }
    columns = [(name, engine) for name in ("llama3_1", "qwen3", "gemma3") for engine in ("python", "native")]
    cells: dict[str, list[str]] = {title: [] for title in inputs}
    for name, engine in columns:
        builder, corpus = promptkit.load(material.folder(name), engine=engine), Corpus()
        token = builder.tokenizer.decode([min(builder.eog_ids)], special=True)
        builder.build_prompt([user(corpus.take(100_000))])
        for title, make in inputs.items():
            # Each run has a size of its own, so that none is answered from a cache.
            small, large = (
                min(_seconds(builder.build_prompt, make(size - 20 * n, token)) for n in range(2))
                for size in (100_000, 1_000_000)
            )
            cells[title].append(f"{large / small:.0f} ({large:.2f} s)")
    print_head(
        "Time for 1,000,000 characters, over that for 100,000", *(f"{name}, {engine}" for name, engine in columns)
    )
    for title, row in cells.items():
        print_row([title, *row])


def memory() -> None:
    print_head("Peak MB after so many distinct Llama 3 prompts", "250,000", "500,000", "750,000", "1,000,000")
    for engine in ("python", "native"):
        command = [sys.executable, "-c", _MEGABYTES + _MANY_PROMPTS, os.fspath(material.folder("llama3_1")), engine]
        print_row([engine, *subprocess.check_output(command, text=True).split()])
