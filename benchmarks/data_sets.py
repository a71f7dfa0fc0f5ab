"""`promptkit batch` with masks, from JSONL to JSONL, beside a loop over transformers that writes only ids."""

import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fastokens
from pydantic_core import to_json
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

import promptkit
from benchmarks.corpus import Corpus
from benchmarks.report import against_floor, print_head, print_row, start_turn
from benchmarks.works import JINJA
from tests import material
from tests.chats import assistant, call, calls, result, tool, user

_ENGINES = ("python", "native")
_ROUNDS = 3

Row = dict[str, Any]


def chat(corpus: Corpus, chance: random.Random) -> Row:
    """One to four rounds, with answers of up to 1,200 characters."""
    messages = []
    for _ in range(chance.randint(1, 4)):
        messages += [user(corpus.take(chance.randint(40, 400))), assistant(corpus.take(chance.randint(100, 1_200)))]
    return {"messages": messages}


def trace(corpus: Corpus, chance: random.Random) -> Row:
    """One to eight calls, each with reasoning, and then an answer."""
    tools = [tool(f"tool_{n}", f"Looks in shelf {n}.", query="string", limit="integer") for n in range(4)]
    messages = [user(corpus.take(chance.randint(40, 400)))]
    for _ in range(chance.randint(1, 8)):
        name, call_id = f"tool_{chance.randrange(4)}", f"call_{chance.getrandbits(96):024x}"
        arguments = {"query": corpus.take(40), "limit": chance.randrange(50)}
        messages += [
            calls(call(arguments, name, call_id), reasoning_content=corpus.take(chance.randint(100, 600))),
            result(corpus.take(chance.randint(100, 1_200)), name, call_id),
        ]
    answer = assistant(corpus.take(chance.randint(100, 1_200)), reasoning_content=corpus.take(200))
    return {"messages": [*messages, answer], "tools": tools}


_WORKS = (("Chats", chat, 200, (2, 6)), ("Tool traces", trace, 80, (1.5, 4)))


def _with_transformers(tokenizer: Any, source: Path, target: Path) -> None:
    with source.open(encoding="utf-8") as rows, target.open("w", encoding="utf-8") as written:
        for row in map(json.loads, rows):
            ids = tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), return_dict=False)
            written.write(json.dumps({"input_ids": ids}) + "\n")


def _with_jinja(template: Any, tokenizer: Any, source: Path, target: Path) -> None:
    """The least that any program on these libraries must do: it checks and protects nothing, and its mask is blank."""
    with source.open(encoding="utf-8") as rows, target.open("wb") as written:
        for row in map(json.loads, rows):
            ids = tokenizer.encode(template.render(messages=row["messages"], tools=row.get("tools"))).ids
            written.write(to_json({"input_ids": ids, "assistant_masks": [0] * len(ids)}) + b"\n")


def _round(writers: dict[str, Callable[[Path, Path], object]], rows: list[Row], folder: Path) -> dict[str, float]:
    """The CPU time that each takes for these rows. All must write the same ids."""
    source, seconds, ids = folder / "rows.jsonl", {}, []
    source.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    for name, write in writers.items():
        start_turn()
        target, start = folder / f"{name}.jsonl", time.process_time()
        write(source, target)
        seconds[name] = time.process_time() - start
        ids.append([json.loads(line)["input_ids"] for line in target.read_bytes().splitlines()])
    assert all(each == ids[0] for each in ids), "the ids differ from those of transformers"
    return seconds


def run() -> None:
    model, corpus, chance = material.folder("qwen3"), Corpus(), random.Random(0)
    reference, fast = AutoTokenizer.from_pretrained(model), fastokens.Tokenizer.from_file(str(model / "tokenizer.json"))
    writers: dict[str, Callable[[Path, Path], object]] = {
        "transformers": partial(_with_transformers, reference),
        JINJA: partial(_with_jinja, _compile_jinja_template(reference.chat_template), fast),
    }
    for engine in _ENGINES:
        writers[engine] = partial(promptkit.write_data_set, promptkit.load(model, engine=engine).row_encoder())
    titles = ("Python engine", "Native engine", f"{JINJA}, with a blank mask", "transformers, ms for a row")
    print_head("Qwen3, over transformers", *titles)
    with tempfile.TemporaryDirectory() as folder:
        for title, make, count, floors in _WORKS:
            batches = ([make(corpus, chance) for _ in range(count)] for _ in range(1 + _ROUNDS))
            _, *rounds = (_round(writers, rows, Path(folder)) for rows in batches)  # the first one warms up
            cells = []
            for engine, floor in zip(_ENGINES, floors, strict=True):
                ratio = statistics.median(each["transformers"] / each[engine] for each in rounds)
                cells.append(against_floor(f"{title}, {engine}", ratio, floor))
            seconds = statistics.median(each["transformers"] for each in rounds)
            bare = statistics.median(each["transformers"] / each[JINJA] for each in rounds)
            print_row([title, *cells, f"{bare:.1f}", f"{seconds / count * 1e3:.2f}"])
