"""`promptkit serve` in front of a scripted engine: its CPU for a token, the time that it adds, and its memory.

python -m benchmarks.serving [tokens] [first-token] [streams] [memory] [refusal] [requests]
"""

import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import starmap
from urllib.parse import urlsplit

import psutil
import tokenizers

from benchmarks import works
from benchmarks.bodies import body_of
from benchmarks.corpus import Corpus
from benchmarks.report import against_limit, missed, print_head, print_row
from tests import material
from tests.server.rig import ROUTES, Clients, body_for, closed_port, command, wait_until
from tests.server.samples import TOOLS, written_call
from tests.server.scripted import Engine

_WORD = b"First"
_STREAMS, _TOKENS, _PAUSE = 32, 400, 0.015
_COMPLETIONS = "/v1/completions"
_ENGINES = {
    "llama-server": ("llamacpp", "/completion"),
    "vLLM": ("vllm", _COMPLETIONS),
    "SGLang": ("sglang", "/generate"),
}
_REPLIES = {
    "content": lambda text: text,
    "reasoning": lambda text: f"<think>\n{text}",
    "a call": written_call,
    "content, with stop strings": lambda text: text,
}
_STOPS = ["\nUser:", "Observation:"]


def _send(url: str, path: str, body: dict) -> tuple[socket.socket, float]:
    """A new connection that has been sent the request, and the time at which it was opened."""
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {len(data)}\r\n\r\n"
    start = time.perf_counter()
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=120)
    connection.sendall(head.encode() + data)
    return connection, start


def _read_until(connection: socket.socket, sign: bytes) -> None:
    received = b""
    while sign not in received:
        data = connection.recv(65536)
        assert data, received
        received += data


def _read_all(connection: socket.socket) -> None:
    with connection.makefile("rb") as response:
        received = response.read()
    assert received.startswith(b"HTTP/1.1 200") and b'"error":{' not in received, received[-500:]


@contextmanager
def _serving(kind: str) -> Iterator[tuple[Clients, Engine]]:
    folder = material.folder("qwen3")
    vocabulary = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    with (
        closing(Engine(kind, vocabulary, "<|im_end|>", context=131_072)) as engine,
        command("--model", folder, "--upstream", engine.url) as server,
    ):
        yield server, engine


def _first_token(url: str, path: str, body: dict) -> float:
    connection, start = _send(url, path, body)
    with connection:
        _read_until(connection, _WORD)
        milliseconds = (time.perf_counter() - start) * 1000
    time.sleep(0.02)  # both servers finish with this request before the next
    return milliseconds


@contextmanager
def _relay(engine: Engine) -> Iterator[tuple[int, str]]:
    """The process id and the URL of a relay that only copies bytes."""
    port = closed_port()

    def is_listening() -> bool:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with subprocess.Popen([sys.executable, "-m", "benchmarks.relay", engine.url, str(port)]) as process:
        try:
            wait_until(is_listening, 120, 0.1)
            yield process.pid, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _token_cost(engine: Engine, pid: int, url: str, path: str, bodies: list[dict], ids: list[int]) -> float:
    """The microseconds of CPU for each token of the streams. All the CPU of a request counts, its prompt's too."""
    engine.says("", pause=_PAUSE).ids[:0] = ids
    before, connections = _cpu_seconds(pid), []
    with ExitStack() as stack:
        for body in bodies:
            connections.append(stack.enter_context(_send(url, path, body)[0]))
            time.sleep(_PAUSE * (1 + 1 / _STREAMS))  # so that the streams' tokens do not come together
        for connection in connections:
            _read_all(connection)
    wait_until(lambda: not engine.open)
    assert engine.sent == len(bodies) * (len(ids) + 1)
    return (_cpu_seconds(pid) - before) * 1e6 / engine.sent


def _reply_ids(engine: Engine, reply: str, corpus: Corpus) -> list[int]:
    """As many ids as fit before the end token."""
    words = corpus.take(_TOKENS * 10).replace(_STOPS[0], "").split(" ")
    while len(ids := engine.encode(_REPLIES[reply](" ".join(words)))) >= _TOKENS:
        words.pop()
    return ids


def _bodies(path: str, reply: str, corpus: Corpus) -> list[dict]:
    prompts = [corpus.take(200) for _ in range(_STREAMS)]
    options = {"stream": True, "max_tokens" if path != ROUTES["responses"] else "max_output_tokens": _TOKENS}
    options |= {"stop": _STOPS} if "stop" in reply else {}
    if path == _COMPLETIONS:
        return [{"prompt": prompt, **options} for prompt in prompts]
    protocol = next(name for name in ROUTES if ROUTES[name] == path)
    options |= {"tools": TOOLS[protocol]} if reply == "a call" else {}
    return [body_for(protocol, prompt, **options) for prompt in prompts]


def _rows_of_ratios(name: str, corpus: Corpus) -> Iterator[tuple[str, float, dict[str, float]]]:
    """For each reply from an engine, the relay's cost, and each route's over that of the relay's runs beside it."""
    kind, engine_path = _ENGINES[name]
    paths = [*ROUTES.values(), *[_COMPLETIONS] * (kind == "vllm")]  # the other stand-ins lack that route
    with _serving(kind) as (server, engine), _relay(engine) as relay:
        ours = partial(_token_cost, engine, server.process.pid, server.url)
        for reply in _REPLIES if kind == "llamacpp" else ["content"]:
            ids, ratios = _reply_ids(engine, reply, corpus), {}
            ours(paths[0], _bodies(paths[0], reply, corpus), [])  # what is set up on first use is no cost of a token
            theirs = partial(_token_cost, engine, *relay, engine_path, [engine.requests[-1]] * _STREAMS)
            theirs([])
            relayed = [theirs(ids)]
            for path in paths:
                cost = ours(path, _bodies(path, reply, corpus), ids)
                relayed.append(theirs(ids))
                ratios[path] = cost / statistics.mean(relayed[-2:])
            yield f"{name}, {reply}", statistics.mean(relayed), ratios


def tokens() -> None:
    """One run can be off by a tenth, so the limit is on the median of each route, and of each kind of reply."""
    corpus, columns = Corpus(), {path: list[float]() for path in (*ROUTES.values(), _COMPLETIONS)}

    def judged(title: str, ratios: Iterable[float]) -> str:
        median = statistics.median(ratios)
        return against_limit(f"CPU for a token over the relay's, {title}", median, 1.6, f"{median:.2f}")

    print_head("Engine and reply", "Relay, µs for a token", *columns, "Median")
    for title, relayed, ratios in (row for name in _ENGINES for row in _rows_of_ratios(name, corpus)):
        cells = [f"{ratios[path]:.2f}" if path in ratios else "" for path in columns]
        print_row([title, f"{relayed:.0f}", *cells, judged(title, ratios.values())])
        for path, ratio in ratios.items():
            columns[path].append(ratio)
    print_row(["Median", "", *starmap(judged, columns.items()), ""])


def requests(server, engine: Engine) -> None:
    """All the CPU of a streamed request with a reply of a few tokens. A first round is not timed."""
    corpus = Corpus()
    engine.says("First and more")

    def milliseconds(protocol: str, chats: list[works.Request]) -> str:
        before = _cpu_seconds(server.process.pid)
        for chat in chats:
            with _send(server.url, ROUTES[protocol], body_of(protocol, *chat) | {"stream": True})[0] as connection:
                _read_all(connection)
        return f"{(_cpu_seconds(server.process.pid) - before) * 1000 / len(chats):.1f}"

    print_head("CPU for a request, ms", *ROUTES.values())
    for title, work in (("Short chat", works.short_chat), ("Agents' histories", works.agents)):
        milliseconds("chat", work(corpus))
        print_row([title, *(milliseconds(protocol, work(corpus)) for protocol in ROUTES)])


def first_token(server, engine: Engine) -> None:
    """Each request has text that the server has never seen. The engine alone is sent the same ids, ready-made."""
    corpus = Corpus()
    engine.says("First and more", hold_at=1)
    print_head("Route", "Prompt tokens", "Engine alone, ms", "Added, median ms", "Added, 95th percentile ms")
    for protocol, length in [*((protocol, 400) for protocol in ROUTES), ("chat", 4000)]:
        through, alone, sizes = [], [], []
        for _ in range(40):
            body = body_for(protocol, corpus.take(length), stream=True)
            through.append(_first_token(server.url, ROUTES[protocol], body))
            sizes.append(len(engine.prompt))
            alone.append(_first_token(engine.url, "/completion", engine.requests[-1]))
        floor = statistics.median(alone)
        added, worst = statistics.median(through) - floor, statistics.quantiles(through, n=20)[-1] - floor
        # The limit is on the server's own work. Tokenizing a long prompt is work that it takes off the engine.
        limit = 5 if length == 400 else float("inf")
        shown = against_limit(f"ms added on {ROUTES[protocol]}", added, limit, f"{added:.1f}")
        print_row([ROUTES[protocol], int(statistics.median(sizes)), f"{floor:.1f}", shown, f"{worst:.1f}"])


def streams(server, engine: Engine, count: int = 200) -> None:
    """The engine holds every reply after its first token, until all clients have that token."""
    script = engine.says("First" + " and more" * 50, hold_at=1)
    before = _megabytes(server)
    with ExitStack() as stack:
        body = body_for("chat", stream=True)
        connections = [stack.enter_context(_send(server.url, ROUTES["chat"], body)[0]) for _ in range(count)]
        for connection in connections:
            _read_until(connection, _WORD)
        held, megabytes = engine.open, _megabytes(server)
        script.go_on.set()
        for connection in connections:
            _read_until(connection, b"[DONE]")
    print_head("Streams open at once", "Finished", "Memory for each, kB")
    print_row([held, len(connections), f"{(megabytes - before) * 1024 / count:.0f}"])


def memory(server, engine: Engine, count: int = 2_000, steps: int = 4) -> None:
    """All three routes, streamed and not, from four clients. No two requests are alike."""
    engine.says("First and more")

    def ask(numbers: range) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", urlsplit(server.url).port, timeout=120)) as connection:
            for number in numbers:
                protocol = list(ROUTES)[number % 3]
                body = body_for(protocol, f"Order {number * 7919} of {number}", stream=number % 5 > 1)
                connection.request("POST", ROUTES[protocol], json.dumps(body))
                response = connection.getresponse()
                assert response.status == 200 and _WORD in response.read()

    print_head("Requests", "Resident MB")
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, count, count // steps):
            end = start + count // steps
            list(pool.map(ask, [range(start + client, end, 4) for client in range(4)]))
            print_row([f"{end:,}", f"{_megabytes(server):.1f}"])


def refusal(server, engine: Engine) -> None:
    """One message of 5 MB with no space in it, which is far past the context."""
    text, before, peak = "".join(random.Random(0).choices("ACGT", k=5_000_000)), _cpu_seconds(server.process.pid), 0.0
    idle = _megabytes(server)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(server.post, "chat", text)
        while not answer.done():
            peak = max(peak, _megabytes(server))
            time.sleep(0.002)
    assert answer.result().json()["error"]["code"] == "context_length_exceeded"
    seconds = _cpu_seconds(server.process.pid) - before
    print_head("Refusing 5 MB, CPU seconds", "Resident MB before", "Most MB added")
    time_taken = against_limit("Seconds to refuse 5 MB", seconds, 1.5, f"{seconds:.2f}")
    print_row([time_taken, f"{idle:.0f}", against_limit("MB to refuse 5 MB", peak - idle, 300, f"{peak - idle:.0f}")])


def _megabytes(server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


def _cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


PARTS = {"first-token": first_token, "streams": streams, "memory": memory, "refusal": refusal, "requests": requests}


def run(*names: str) -> None:
    if "tokens" in names or not names:  # it starts a server for each engine
        tokens()
    with _serving("llamacpp") as (server, engine):
        for name in [name for name in names or PARTS if name in PARTS]:
            PARTS[name](server, engine)
            wait_until(lambda: not engine.open)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {"tokens", *PARTS}:
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: tokens {' '.join(PARTS)}")
    run(*sys.argv[1:])
    sys.exit("\n".join(missed) or None)
