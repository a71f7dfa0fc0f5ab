"""Grammars, conversations, `protect`, the bundled formats, pairs, Parquet and workers, each beside its nearest peer."""

import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import tokenizers
from llama_cpp.llama_grammar import json_schema_to_gbnf
from pyarrow import parquet
from transformers import AutoTokenizer

import promptkit
from benchmarks import works
from benchmarks.corpus import Corpus
from benchmarks.data_sets import chat
from benchmarks.report import print_head, print_row, seconds_for, start_turn
from promptkit.integrations.transformers import protect
from tests import material
from tests.chats import HI, TOOLS, assistant, user
from tests.formats import deepseek_oracles, harmony_oracle
from tests.formats.histories import History
from tests.formats.test_mistral import oracle_in
from tests.model.makers import MISTRAL_DATA
from tests.model.test_mistral import expected_ids
from tests.server.rig import command
from tests.server.scripted import Engine

_ROUNDS = 3
_chance = random.Random(0)

Work = Callable[[Any], Any]


def _compare(title: str, peer: str, ours: Work, theirs: Work, make: Callable[[], Any], same: bool = True) -> None:
    """Each round has new input, and the first is not timed. With `same`, the two must give equal results."""
    rounds = []
    for _ in range(1 + _ROUNDS):
        given, results, seconds = make(), [], []
        for work in (ours, theirs):
            start_turn()
            start = time.process_time()
            results.append(work(given))
            seconds.append(time.process_time() - start)
        assert not same or results[0] == results[1], f"{title}: the ids differ from those of {peer}"
        rounds.append((seconds[0], seconds[1] / seconds[0]))
    own, speed = map(statistics.median, zip(*rounds[1:], strict=True))
    print_row([title, peer, f"{own * 1e3:.1f}", f"{speed:#.2g}"])


def schema(count: int, depth: int = 0) -> dict[str, Any]:
    """An object with `count` properties, of which a quarter have a range, a length or a format."""

    def value() -> dict[str, Any]:
        kinds = [
            *({"type": kind} for kind in ("string", "string", "string", "string", "boolean", "number")),
            {"enum": [f"choice_{_chance.getrandbits(16)}" for _ in range(4)]},
            {"type": "array", "items": {"type": "string"}},
            {"type": "integer", "minimum": 1, "maximum": _chance.choice([100, 1_000, 600_000])},
            {"type": "string", "maxLength": _chance.choice([64, 100, 256])},
            {"type": "string", "format": _chance.choice(["date-time", "uuid", "uri"])},
        ]
        return _chance.choice(kinds) if depth or _chance.randrange(12) else {"type": "array", "items": schema(3, 1)}

    properties = {f"key_{_chance.getrandbits(32):x}": value() for _ in range(count)}
    return {"type": "object", "properties": properties, "required": list(properties)[: count // 2 or 1]}


def toolbox(count: int) -> list[Any]:
    functions = ({"name": f"tool_{n}", "description": "Looks.", "parameters": schema(1 + n % 7)} for n in range(count))
    return [{"type": "function", "function": function} for function in functions]


def steps(builder: promptkit.PromptBuilder, corpus: Corpus, count: int) -> list[tuple[list[int], Any]]:
    """For Qwen3: sampled calls with reasoning, each with its result."""

    def sampled() -> str:
        made = json.dumps({"name": "get_weather", "arguments": {"city": corpus.take(20)}}, ensure_ascii=False)
        return f"<think>\nSo {corpus.take(300)}.\n</think>\n\n<tool_call>\n{made}\n</tool_call><|im_end|>"

    encode = partial(builder.tokenizer.encode, parse_special=True)
    return [(encode(sampled()), {"role": "tool", "content": corpus.take(1_000)}) for _ in range(count)]


def roll_out(builder: promptkit.PromptBuilder, given: list[tuple[list[int], Any]]) -> list[int]:
    conversation, ids = builder.conversation(HI, tools=TOOLS), []
    for sampled, returned in given:
        conversation.add_generated(sampled)
        conversation.add_messages([returned])
        ids = conversation.ids
    return ids


def pair(corpus: Corpus) -> dict[str, Any]:
    *prompt, chosen = chat(corpus, _chance)["messages"]
    return {"prompt": prompt, "chosen": [chosen], "rejected": [assistant(corpus.take(600))]}


def written(path: Path, rows: list[Any]) -> Path:
    if path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def formats(folder: Path) -> Iterator[tuple[str, Path, str, Callable[[Any, Any], list[int]]]]:
    """The formats whose makers' encoders need no torch: a name, the model, the encoder's name, and the encoder."""
    gpt_oss, deepseek, mistral = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(3))
    harmony_oracle.published(gpt_oss)
    yield "gpt-oss", gpt_oss, "openai-harmony", lambda m, t: harmony_oracle.prompt_ids(History(m, t or [], date=None))
    recipe = deepseek_oracles.Recipe(
        deepseek_oracles.write_folder(deepseek, "DeepseekV4ForCausalLM"), "DeepSeek-V4-Pro"
    )
    yield "DeepSeek V4", deepseek, "deepseek-recipe", lambda m, t: recipe.body_ids({"messages": m, "tools": t})
    shutil.copy(MISTRAL_DATA / "tekken_240718.json", mistral / "tekken.json")
    oracle = oracle_in(mistral)
    yield "Mistral Nemo", mistral, "mistral-common", lambda m, t: expected_ids(oracle, m, tools=t)


def _grammars(builder: promptkit.PromptBuilder) -> None:
    def row(title: str, each: promptkit.PromptBuilder, count: int) -> None:
        def make() -> tuple[promptkit.Prompt, str]:
            tools = toolbox(count)
            return each.build_prompt(HI, tools=tools), json.dumps(
                {"anyOf": [t["function"]["parameters"] for t in tools]}
            )

        ours, theirs = lambda given: each.grammar(given[0]), lambda given: json_schema_to_gbnf(given[1])
        _compare(f"A new grammar, {count} tools, {title}", "llama-cpp-python's converter", ours, theirs, make, False)

    for count in (2, 16, 128):
        row("calls in JSON", builder, count)
    row("calls in tags", builder.with_template(material.template("Qwen3-Coder")), 16)


def _conversations(builder: promptkit.PromptBuilder, corpus: Corpus) -> None:
    def rebuilt(given: list[tuple[list[int], Any]]) -> list[int]:
        messages, prompt, ids = [*HI], builder.build_prompt(HI, tools=TOOLS), []
        for sampled, returned in given:
            messages += [builder.parse_reply(sampled, prompt).to_message(), returned]
            prompt = builder.build_prompt(messages, tools=TOOLS)
            ids = prompt.ids
        return ids

    for count in (5, 100):
        make = partial(steps, builder, corpus, count)
        _compare(f"A conversation of {count} calls", "Building each prompt", partial(roll_out, builder), rebuilt, make)


def _protect(tokenizer: Any, corpus: Corpus) -> None:
    def each(one: Any, chats: list[Any]) -> list[Any]:
        return [one.apply_chat_template(given, padding=True, return_dict=False) for given in chats]

    for engine in ("python", "native"):
        ours, theirs = partial(each, protect(tokenizer, engine=engine)), partial(each, tokenizer)
        for title, make in (
            ("100 short chats", lambda: [[user(corpus.take(400))] for _ in range(100)]),
            ("a padded batch of 64", lambda: [[chat(corpus, _chance)["messages"] for _ in range(64)]]),
        ):
            _compare(f"`protect`, {engine}, {title}", "transformers", ours, theirs, make)


def _format(name: str, model: Path, peer: str, encode: Callable[[Any, Any], list[int]]) -> None:
    builder, corpus = promptkit.load(model, engine="native"), Corpus()

    def agents() -> Any:
        """Mistral's ids have nine characters, and harmony's encoder would keep the escapes in arguments."""
        requests = json.loads(re.sub(r"call_(\w{9})\w{15}", r"\1", json.dumps(works.agents(corpus, range(1, 41, 4)))))
        for call in (call["function"] for sent, _ in requests for each in sent for call in each.get("tool_calls", ())):
            call["arguments"] = json.dumps(json.loads(call["arguments"]), ensure_ascii=False)
        return requests

    for title, make in (("100 short chats", partial(works.short_chat, corpus)), ("30 requests of agents", agents)):
        _compare(
            f"{name}, {title}",
            peer,
            lambda requests: [builder.build_prompt(messages, tools=tools).ids for messages, tools in requests],
            lambda requests: [encode(*request) for request in requests],
            make,
        )


def _files(builder: promptkit.PromptBuilder, tokenizer: Any, folder: Path) -> None:
    encoder, ids_of = builder.row_encoder(), partial(tokenizer.apply_chat_template, return_dict=False)

    def ours(source: Path) -> None:
        promptkit.write_data_set(encoder, source, source.with_stem("ours"))

    def pairs(source: Path) -> None:
        rows = map(json.loads, source.read_bytes().splitlines())
        sides = [[ids_of(row["prompt"] + row[side]) for side in ("chosen", "rejected")] for row in rows]
        written(source.with_stem("theirs"), sides)

    def chats(source: Path) -> None:
        rows = parquet.read_table(source).to_pylist()
        written(source.with_stem("theirs"), [{"input_ids": ids_of(row["messages"])} for row in rows])

    def row(title: str, name: str, make: Callable[[Corpus], Any], theirs: Work, count: int) -> None:
        source = lambda: written(folder / name, [make(corpus) for _ in range(count)])  # noqa: E731
        _compare(f"{count} {title}", "transformers", ours, theirs, source, False)

    corpus = Corpus()
    for count in (10, 150):
        row("pairs", "pairs.jsonl", pair, pairs, count)
        row("chats, Parquet in and out", "chats.parquet", partial(chat, chance=_chance), chats, count)


def _workers(model: Path, folder: Path) -> None:
    print_head("`promptkit batch`, native, in wall time", "One worker, seconds", "Two workers", "Speed")
    for count in (500, 30_000):
        rows = []
        for start in range(0, count, 500):  # the corpus is too small, so it is cut anew at other places
            (corpus := Corpus()).take(start)
            rows += [chat(corpus, _chance) for _ in range(500)]
        batch = [sys.executable, "-m", "promptkit", "batch", written(folder / "in.jsonl", rows), folder / "out.parquet"]
        batch += ["--model", model, "--engine", "native", "--workers"]
        one, two = (seconds_for(partial(subprocess.run, [*batch, n], check=True, capture_output=True)) for n in "12")
        print_row([f"{count:,} chats", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"])


def _server(model: Path) -> None:
    """Calls are held to a grammar in front of llama-server, but not under `ignore_eos`."""
    print_head("`promptkit serve`, wall ms for a request", "With no grammar", "With a new one", "With it again")
    vocabulary = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    with (
        closing(Engine("llamacpp", vocabulary, "<|im_end|>", context=131_072)) as engine,
        command("--model", model, "--upstream", engine.url) as server,
    ):
        engine.says("Done")

        def milliseconds(tools: list[Any], is_free: bool) -> float:
            seconds = seconds_for(lambda: server.post("chat", tools=tools, ignore_eos=is_free).raise_for_status())
            assert bool(engine.requests[-1].get("grammar")) != is_free
            return seconds * 1e3

        for count in (2, 16, 128):
            boxes = (toolbox(count) for _ in range(_ROUNDS))
            rounds = [[milliseconds(tools, is_free) for is_free in (True, True, False, False)][1:] for tools in boxes]
            print_row([f"{count} tools", *(f"{statistics.median(each):.0f}" for each in zip(*rounds, strict=True))])


def run() -> None:
    model = material.folder("qwen3")
    builder, tokenizer = promptkit.load(model, engine="native"), AutoTokenizer.from_pretrained(model)
    print_head("Work", "Peer", "promptkit, CPU ms", "Speed, over the peer")
    with tempfile.TemporaryDirectory() as folder:
        _grammars(builder)
        _conversations(builder, Corpus())
        _protect(tokenizer, Corpus())
        _files(builder, tokenizer, Path(folder))
        for each in formats(Path(folder)):
            _format(*each)
        _workers(model, Path(folder))
    _server(model)
