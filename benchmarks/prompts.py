"""`build_prompt(...).ids` against its peers, and against its floors, in CPU time."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastokens
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

import promptkit
from benchmarks.corpus import Corpus
from benchmarks.report import against_floor, draw, print_head, print_row, start_turn
from benchmarks.works import JINJA, TRANSFORMERS, WORKS, Work
from tests import material

Peer = Callable[[list[Any], list[Any] | None], list[int]]

MODELS = {"Qwen3": "qwen3", "Llama 3.1": "llama3_1"}
ENGINES = {"promptkit": "python", "promptkit, native": "native"}
CHART = Path(__file__).parents[1] / "docs" / "performance.svg"
_REQUESTS_IN_A_TURN = 20


def _template_of(name: str) -> str:
    if name == "llama3_1":
        return material.template("Llama-3.1-8B-Instruct")
    return json.loads((material.folder(name) / "tokenizer_config.json").read_text(encoding="utf-8"))["chat_template"]


def ours(name: str, engine: str) -> Peer:
    build = promptkit.load(material.folder(name), template=_template_of(name), engine=engine).build_prompt
    return lambda chat, tools: build(chat, tools=tools).ids


def _with_parsed_arguments(chat: list[Any]) -> list[Any]:
    """Templates want a mapping where clients send a JSON string, so every server parses it."""
    for message in chat:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return chat


def _peers(name: str) -> dict[str, Peer]:
    folder, source = material.folder(name), _template_of(name)
    reference = AutoTokenizer.from_pretrained(folder)
    reference.chat_template = source
    template, fast = _compile_jinja_template(source), fastokens.Tokenizer.from_file(str(folder / "tokenizer.json"))
    fixed = {"add_generation_prompt": True, "bos_token": reference.bos_token or ""}

    def transformers(chat: list[Any], tools: list[Any] | None) -> list[int]:
        return reference.apply_chat_template(chat, tools=tools, add_generation_prompt=True, return_dict=False)

    def jinja(chat: list[Any], tools: list[Any] | None) -> list[int]:
        return fast.encode(template.render(messages=_with_parsed_arguments(chat), tools=tools, **fixed)).ids

    return {TRANSFORMERS: transformers, JINJA: jinja}


def timed(peer: Peer, bodies: list[str], is_from_json: bool) -> tuple[float, list[int]]:
    """The CPU seconds, and a hash of each request's ids. No string is an object that a cache has seen."""
    start_turn()
    seconds, hashes = 0.0, []
    for body in bodies:
        parsed = None if is_from_json else json.loads(body)
        start = time.process_time()
        ids = peer(*(parsed or json.loads(body)))
        seconds += time.process_time() - start
        hashes.append(hash(tuple(ids)))
    return seconds, hashes


def _round(contenders: list[Peer], work: Work, corpus: Corpus) -> list[float]:
    """Each contender's seconds for a request. They take short turns, so that all meet the same machine."""
    bodies, seconds = list(map(json.dumps, work.requests(corpus))), [0.0] * len(contenders)
    for start in range(0, len(bodies), _REQUESTS_IN_A_TURN):
        turns = [timed(peer, bodies[start : start + _REQUESTS_IN_A_TURN], work.is_from_json) for peer in contenders]
        assert all(ids == turns[0][1] for _, ids in turns), f"the ids differ on {work.title}"
        seconds = [before + taken / len(bodies) for before, (taken, _) in zip(seconds, turns, strict=True)]
    return seconds


def run() -> None:
    groups = {}
    print_head("Work", "Model", "Peer", "Its CPU for a request", *ENGINES)
    for model, name in MODELS.items():
        peers, builders, corpus = _peers(name), [ours(name, engine) for engine in ENGINES.values()], Corpus()
        for work in WORKS:
            _, *rounds = (_round([peers[work.peer], *builders], work, corpus) for _ in range(1 + work.rounds))
            speeds = {
                title: statistics.median(seconds[0] / seconds[at] for seconds in rounds)
                for at, title in enumerate(ENGINES, 1)
            }
            cells = [
                against_floor(f"{work.title}, {model}, {title}", speed, floor)
                for (title, speed), floor in zip(speeds.items(), work.floors, strict=True)
            ]
            theirs = statistics.median(seconds[0] for seconds in rounds)
            print_row([work.title, model, work.peer, f"{theirs * 1e3:.2f} ms", *cells])
            groups[f"{work.title}, {model}"] = {work.peer: 1.0, **speeds}
    draw(CHART, "Speed as a multiple of the peer's. Only promptkit protects the prompt.", dict(sorted(groups.items())))
