"""Agents' long histories, from the JSON body to ids, beside `vllm-rs render`, which is vLLM's Rust front end."""

import http.client
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.corpus import Corpus
from benchmarks.prompts import ENGINES, ours, timed
from benchmarks.report import print_head, print_row
from benchmarks.works import agents
from tests.engines.install import python_of
from tests.engines.running import tiny_model

_CALLS, _ROUNDS = range(59, 101), 2
_SECONDS_TO_START = 120


@contextmanager
def _front_end() -> Iterator[tuple[psutil.Process, http.client.HTTPConnection]]:
    (program,) = python_of("vllm").parents[1].glob("lib/*/site-packages/vllm/vllm-rs")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "render", tiny_model(Path(folder), "qwen3"), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--served-model-name", "qwen3", "--tool-call-parser", "hermes"]
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + _SECONDS_TO_START
                while not any(each.laddr.port == port for each in process.net_connections()):
                    assert process.poll() is None and time.monotonic() < deadline, "vllm-rs did not start"
                    time.sleep(0.1)
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    yield process, connection
            finally:
                process.kill()


def _rendered(connection: http.client.HTTPConnection, body: str) -> list[int]:
    chat, tools = json.loads(body)
    request = json.dumps({"model": "qwen3", "messages": chat, "tools": tools})
    connection.request("POST", "/v1/chat/completions/render", request, {"content-type": "application/json"})
    answer = json.load(connection.getresponse())
    assert "token_ids" in answer, answer
    return answer["token_ids"]


def run() -> None:
    builders, corpus = {title: ours("qwen3", engine) for title, engine in ENGINES.items()}, Corpus()
    seconds: dict[str, list[float]] = {title: [] for title in ("vllm-rs", *builders)}
    with _front_end() as (process, connection):
        for _ in range(_ROUNDS):
            bodies = list(map(json.dumps, agents(corpus, _CALLS)))
            earlier, bodies = bodies[:3], bodies[3:]  # each agent has come this far, so all have seen its history
            for body in earlier:
                _rendered(connection, body)
            before = sum(process.cpu_times()[:2])
            right = [hash(tuple(_rendered(connection, body))) for body in bodies]
            seconds["vllm-rs"].append((sum(process.cpu_times()[:2]) - before) / len(bodies))
            for title, build in builders.items():
                timed(build, earlier, True)
                taken, ids = timed(build, bodies, True)
                assert ids == right, f"the ids of {title} differ"
                seconds[title].append(taken / len(bodies))
    print_head("Qwen3 agents with 60 to 100 calls", "CPU for a request", "Speed")
    for title, taken in seconds.items():
        shown = f"{title}, with its HTTP and no protection" if title == "vllm-rs" else title
        print_row([shown, f"{statistics.mean(taken) * 1e3:.1f} ms", f"{sum(seconds['vllm-rs']) / sum(taken):.2f}"])
