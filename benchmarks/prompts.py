"""`build_prompt(...).ids` against its peers. Every figure is a multiple of the speed of transformers."""

import gc
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import fastokens
import jinja2
import llama_cpp
from llama_cpp._internals import LlamaModel
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from transformers import AutoTokenizer

import promptkit
from benchmarks.corpus import Corpus, print_head, print_row
from tests import material
from tests.chats import assistant, call, calls, result, system, tool, user
from tests.models import write_gguf

Request = tuple[list[Any], list[Any] | None]
Peer = Callable[[list[Any], list[Any] | None], list[int]]

MODELS = {"Llama 3.1": ("llama3_1", "llama-bpe"), "Qwen3": ("qwen3", "qwen2"), "Gemma 3": ("gemma3", "gemma4")}
PEERS = ("transformers", "promptkit", "promptkit, native", "llama-cpp-python", "Jinja + fastokens")


def question(corpus: Corpus) -> list[Request]:
    return [([system("You are a helpful assistant."), user(corpus.take(400))], None) for _ in range(50)]


def long_message(corpus: Corpus) -> list[Request]:
    return [([user(corpus.take(100_000))], None)]


def growing_chat(corpus: Corpus) -> list[Request]:
    chat = [(assistant if at % 2 else user)(corpus.take(400)) for at in range(121)]
    return [(chat[:length], None) for length in range(1, 122, 2)]


def tool_use(corpus: Corpus) -> list[Request]:
    """As in a real agent, the tools are the same for each request of a round, and all else is new."""
    tools = [tool(f"tool_{n}", corpus.take(120), query="string", limit="integer", exact="boolean") for n in range(12)]
    return [
        (
            [
                user(corpus.take(200)),
                calls(call({"query": corpus.take(40)}, "tool_3")),
                result(corpus.take(400), "tool_3"),
            ],
            tools,
        )
        for _ in range(20)
    ]


WORKS = {
    "a system line and a 400-character question": question,
    "one message of 100 kB": long_message,
    "a chat growing to 121 messages": growing_chat,
    "12 tools, a call and its result": tool_use,
}
ROUNDS = 7


def as_gguf(folder: Path, pre: str, target: Path) -> Path:
    content = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    added = {entry["id"]: entry["content"] for entry in content["added_tokens"]}
    tokens = {token: piece for piece, token in content["model"]["vocab"].items()} | added
    values = {
        "model": "gemma4" if pre == "gemma4" else "gpt2",
        "pre": pre,
        "tokens": [tokens[token] for token in range(len(tokens))],
        "token_type": [3 if token in added else 1 for token in range(len(tokens))],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in content["model"]["merges"]],
        "bos_token_id": min(added),
    }
    return write_gguf(target, values)


def peers(name: str, pre: str, stack: ExitStack) -> Iterator[Peer]:
    folder = material.folder(name)
    reference = AutoTokenizer.from_pretrained(folder)
    if name == "llama3_1":
        reference.chat_template = material.template("Llama-3.1-8B-Instruct")
    source, bos = reference.chat_template, reference.bos_token or ""
    yield lambda chat, tools: reference.apply_chat_template(
        chat, tools=tools, add_generation_prompt=True, return_dict=False
    )

    for builder in (promptkit.load(folder, template=source, engine=engine) for engine in ("python", "native")):
        yield lambda chat, tools, builder=builder: builder.build_prompt(chat, tools=tools).ids

    parameters = llama_cpp.llama_model_default_params()
    parameters.vocab_only = True
    path = as_gguf(folder, pre, Path(stack.enter_context(tempfile.TemporaryDirectory()), "vocabulary.gguf"))
    llama = stack.enter_context(closing(LlamaModel(path_model=str(path), params=parameters, verbose=False)))
    formatter = Jinja2ChatFormatter(source, "", bos)
    yield lambda chat, tools: llama.tokenize(formatter(messages=chat, tools=tools).prompt.encode(), False, True)

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
    template, fast = (environment.from_string(source), fastokens.Tokenizer.from_file(str(folder / "tokenizer.json")))
    yield (
        lambda chat, tools: (
            fast.encode(template.render(messages=chat, tools=tools, add_generation_prompt=True, bos_token=bos)).ids
        )
    )


def timed(peer: Peer, requests: list[Request]) -> tuple[float, list[list[int]]]:
    gc.collect()
    start = time.perf_counter()
    ids = [peer(*request) for request in requests]
    return (time.perf_counter() - start) / len(requests), ids


def measure(contenders: list[Peer], work: Callable[[Corpus], list[Request]], corpus: Corpus) -> list[str]:
    """Ids are compared in a first round that is not timed, and again in each that is."""
    rounds = []
    agrees = [True] * len(contenders)
    for _ in range(1 + ROUNDS):
        requests = work(corpus)
        seconds, ids = zip(*(timed(peer, requests) for peer in contenders), strict=True)
        assert ids[0] == ids[1] == ids[2], "promptkit's ids differ from those of transformers"
        agrees = [so_far and each == ids[0] for so_far, each in zip(agrees, ids, strict=True)]
        rounds.append(seconds)
    speeds = [statistics.median(seconds[0] / seconds[at] for seconds in rounds[1:]) for at in range(len(contenders))]
    cells = [f"{speed:.1f}" + ("" if agreed else " (other ids)") for speed, agreed in zip(speeds, agrees, strict=True)]
    return [f"{statistics.median(seconds[0] for seconds in rounds[1:]) * 1000:.2f} ms", *cells[1:]]


def run() -> None:
    print_head("Model", "Work", *PEERS)
    for title, (name, pre) in MODELS.items():
        with ExitStack() as stack:
            contenders, corpus = list(peers(name, pre, stack)), Corpus()
            for description, work in WORKS.items():
                if not (work is tool_use and name == "gemma3"):
                    print_row([title, description, *measure(contenders, work, corpus)])
