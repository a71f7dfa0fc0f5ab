"""Ten times the input may take at most twenty times the time."""

import gc
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

import promptkit
from benchmarks import data_sets, features
from benchmarks.corpus import Corpus
from benchmarks.report import against_limit, print_head, print_row, seconds_for
from promptkit.integrations.transformers import protect
from tests import material
from tests.chats import HI, TOOLS, assistant, call, calls, result, user

_LIMIT = 20

Row = tuple[str, Callable[[Any], object], Callable[[int], Any], int]
"""A title, the work, what makes its input of any size, and the larger size."""


def _ratio(name: str, work: Callable[[Any], object], make: Callable[[int], Any], size: int) -> str:
    """Each run has a size of its own, so that none is answered from a cache."""
    small, large = (
        min(seconds_for(work, make(each - max(each // 200, 1) * n)) for n in range(3)) for each in (size // 10, size)
    )
    return against_limit(name, large / small, _LIMIT, f"{large / small:.0f} ({large:.2f} s)")


def _chat(messages: int) -> list[Any]:
    return [(assistant if n % 2 else user)(f"Message {messages + n}") for n in range(messages | 1)]


def _task(steps: int, name: str = "a") -> list[Any]:
    messages = [user(f"Task {name}")]
    for n in range(steps):
        call_id = f"{name}{n:08}"
        messages += [calls(call({"city": f"{n}"}, call_id=call_id), reasoning_content=f"Step {n}")]
        messages += [result(f"Result {n}", call_id=call_id)]
    return [*messages, assistant("Done", reasoning_content="Over")]


def _calls_at_once(count: int) -> list[Any]:
    ids = [f"a{count + n:08}" for n in range(count)]
    made = calls(*(call({"city": call_id}, call_id=call_id) for call_id in ids))
    return [*HI, made, *(result("Rain", call_id=call_id) for call_id in ids)]


def _questions(count: int) -> list[Any]:
    """Each answer has reasoning, which Qwen3's template takes out once the next question comes."""
    rounds = ((user(f"Question {count + n}"), assistant(f"{n}", reasoning_content=f"Step {n}")) for n in range(count))
    return [message for messages in rounds for message in messages]


def _switching(count: int) -> list[Any]:
    chat = _questions(count)
    for at in range(0, len(chat), 10):
        chat[at]["content"] += " /no_think" if at % 20 else " /think"
    return chat


def _samples(qwen: promptkit.PromptBuilder) -> Iterator[Row]:
    def generated(builder: promptkit.PromptBuilder, **options: Any) -> Callable[[Any], object]:
        return lambda chat: builder.training_samples(chat, history="generated", **options)[0].assistant_mask

    qwq, nano = (qwen.with_template(material.template(name)) for name in ("QwQ-32B", "Nemotron-Nano-v2"))
    samples = partial(qwen.training_samples, tools=TOOLS)
    yield "Qwen3, samples of two tasks of 500 calls", samples, lambda n: _task(n) + _task(n, "b"), 500
    yield 'Qwen3, 1,000 questions, with history="generated"', generated(qwen), _questions, 1_000
    yield "The same, QwQ, one task of 400 calls", generated(qwq, tools=TOOLS), _task, 400
    yield "The same, Nemotron Nano, 500 questions with switches", generated(nano, strict=False), _switching, 500


def _conversations(qwen: promptkit.PromptBuilder) -> Iterator[Row]:
    def steps(count: int) -> Any:
        return features.steps(qwen, Corpus(), count)

    def ended(count: int) -> promptkit.Conversation:
        conversation = qwen.conversation(HI, tools=TOOLS)
        for sampled, returned in steps(count):
            conversation.add_generated(sampled)
            conversation.add_messages([returned])
        return conversation

    def with_insertions(texts: list[str]) -> None:
        conversation, sampled = qwen.conversation(HI), qwen.tokenizer.encode("Let me search again.")
        for text in texts:
            conversation.add_generated(sampled)
            conversation.add_text(text)

    def id_by_id(ids: list[int]) -> None:
        conversation = qwen.conversation(HI, tools=TOOLS)
        for token in ids:
            conversation.add_generated([token])

    def long_call(count: int) -> list[int]:
        start = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "'
        return qwen.tokenizer.encode(start + " word" * count, parse_special=True)

    yield "A conversation of 500 calls", partial(features.roll_out, qwen), steps, 500
    yield "Storing and restoring one of 300", lambda each: qwen.restore(each.to_dict()), ended, 300
    yield "500 times `add_text` in one turn", with_insertions, lambda n: [f"Found {n + at}." for at in range(n)], 500
    yield "A call of 10,000 ids, added one by one", id_by_id, long_call, 10_000


def _grammars(qwen: promptkit.PromptBuilder) -> Iterator[Row]:
    def answering(schema: Any) -> str:
        return qwen.grammar(qwen.build_prompt(HI), response_format={"type": "json_schema", "schema": schema})

    yield "A grammar of 500 tools", qwen.grammar, lambda n: qwen.build_prompt(HI, tools=features.toolbox(n)), 500
    yield "A grammar of 1,000 properties", answering, features.schema, 1_000
    yield "A grammar of 20,000 choices", answering, lambda n: {"enum": [f"{at * 7919:x}" for at in range(n)]}, 20_000


def _formats(qwen: promptkit.PromptBuilder) -> Iterator[Row]:
    """A format's own work is the same on any vocabulary."""
    for name in ("harmony", "deepseek-v3.2", "deepseek-v4", "mistral-v7", "kimi-k3", "qwen4"):
        build = partial(qwen.with_template(name).build_prompt, tools=TOOLS, strict=False)
        yield f"`{name}`, 1,000 calls in turn", build, _task, 1_000
        yield f"`{name}`, 1,000 calls at once", build, _calls_at_once, 1_000
        yield f"`{name}`, 500 tools", lambda tools, build=build: build(HI, tools=tools), features.toolbox, 500


def _data_sets(qwen: promptkit.PromptBuilder, folder: Path) -> Iterator[Row]:
    def rows(make: Callable[[Corpus], Any], count: int) -> list[Any]:
        (corpus := Corpus()).take(count)
        return [make(corpus) for _ in range(count)]

    def file(name: str, make: Callable[[Corpus], Any]) -> Callable[[int], Path]:
        return lambda count: features.written(folder / name, rows(make, count))

    def long_pair(count: int) -> Any:
        return {"prompt": _chat(count), "chosen": [assistant("Yes")], "rejected": [assistant("No")]}

    encoder, chat = qwen.row_encoder(), partial(data_sets.chat, chance=random.Random(0))
    write = partial(promptkit.write_data_set, encoder, target=folder / "out.parquet")
    padded = partial(protect(AutoTokenizer.from_pretrained(material.folder("qwen3"))).apply_chat_template, padding=True)
    yield "500 pairs", write, file("in.jsonl", features.pair), 500
    yield "A pair after 2,001 messages", encoder.encode, long_pair, 2_000
    yield "1,000 chats, Parquet in and out", write, file("in.parquet", chat), 1_000
    yield "`protect`, a padded batch of 1,000", padded, partial(rows, lambda corpus: chat(corpus)["messages"]), 1_000


def _texts(name: str, engine: str) -> dict[str, str]:
    builder, corpus = promptkit.load(material.folder(name), engine=engine), Corpus()
    token = builder.tokenizer.decode([min(builder.eog_ids)], special=True)
    builder.build_prompt([user(corpus.take(100_000))])
    texts: dict[str, Callable[[int], str]] = {
        "prose and code": corpus.take,
        "one letter": lambda size: "a" * size,
        "spaces": lambda size: "x" + " " * size + "x",
        "one digit": lambda size: "7" * size,
        "one CJK character": lambda size: "的" * size,
        "combining marks": lambda size: "a" + "\u0301\u0316" * (size // 2),
        "control tokens": lambda size: token * (size // len(token)),
    }

    def build(text: str) -> promptkit.Prompt:
        return builder.build_prompt([user(text)])

    place = f"{name}, {engine}"
    cells = {title: _ratio(f"{place}, {title}", build, make, 1_000_000) for title, make in texts.items()}
    cells["100,000 flags, with the mask"] = _ratio(
        f"{place}, flags", lambda text: build(text).assistant_mask, lambda size: "e\u0301" + "🇩🇪" * size, 100_000
    )
    cells["10,000 messages"] = _ratio(f"{place}, messages", builder.build_prompt, _chat, 10_000)
    return cells


def run() -> None:
    gc.freeze()  # or each full collection would walk the peers' modules
    columns = {
        f"{name}, {engine}": _texts(name, engine)
        for name in ("llama3_1", "qwen3", "gemma3")
        for engine in ("python", "native")
    }
    print_head("1,000,000 characters, over a tenth", *columns)
    for title in next(iter(columns.values())):
        print_row([title, *(cells[title] for cells in columns.values())])
    _other_work()


def _other_work() -> None:
    gemma, qwen = promptkit.load(material.gguf("gemma-4")), promptkit.load(material.folder("qwen3"))
    print_head("Work", "Over a tenth")
    with tempfile.TemporaryDirectory() as folder:
        rows: list[Row] = [("Gemma 4, 3,001 messages", gemma.build_prompt, _chat, 3_000)]
        rows += [*_samples(qwen), *_conversations(qwen), *_grammars(qwen), *_formats(qwen)]
        for title, work, make, size in [*rows, *_data_sets(qwen, Path(folder))]:
            print_row([title, _ratio(title, work, make, size)])
