"""No client can hold up another, or hold the server's time or memory without bound."""

import json
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import promptkit
from tests.chats import user
from tests.server.rig import ROUTES, body_for, events_in, head_for, start, wait_until

LARGE = {"metadata": {"user_id": "a" * 1_100_000}}
SLOW_TEMPLATE = (
    "{% for m in messages %}{% if m.content == 'slow' %}{% for other in messages %}{% for i in range(9) %}"
    "{% endfor %}{% endfor %}{% endif %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SLOW_CHAT = [{"role": role, "content": "slow"} for role in ("user", "assistant")] * 2000 + [user("Hi")]


def costly_format(seed=0):
    patterns = [f"^[a-z]{{1,{200 + at}}}@[a-z0-9]{{1,{200 + seed}}}$" for at in range(60)]
    properties = {f"p{at}": {"type": "string", "pattern": each} for at, each in enumerate(patterns)}
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object", "properties": properties}}}


def assert_work_ends(server):
    wait_until(lambda: server.metric("open_requests") == 0)
    time.sleep(1.5)
    before = time.process_time()
    time.sleep(1)
    assert time.process_time() - before < 0.08


@pytest.mark.slow
def test_cheap_requests_pass_costly_ones_whose_work_ends_with_their_clients(servers):
    server = servers(engine={"context": 10**6})
    server.engine.says("Hi")
    assert server.post("chat").status_code == 200
    with ExitStack() as stack:
        for seed in range(16):
            stack.enter_context(server.connection("chat", response_format=costly_format(seed)))
        stack.enter_context(server.connection("chat", messages=[user("ACGT" * 300_000)]))
        wait_until(lambda: server.metric("open_requests") == 17, 120)
        assert server.post("chat").status_code == server.post("chat", "An agent's chat. " * 18_000).status_code == 200
        assert server.metric("open_requests") >= 14
    assert_work_ends(server)


@pytest.mark.slow
def test_a_request_that_gave_way_gets_the_same_answer(servers):
    server = servers(template=SLOW_TEMPLATE)
    body = {"messages": SLOW_CHAT[-301:]}

    def count(_):
        return server.http.post("/v1/messages/count_tokens", json=body).json()["input_tokens"]

    text = "".join(f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in body["messages"])
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, range(3))) == [len(server.engine.encode(f"{text}<|im_start|>assistant\n"))] * 3


@pytest.mark.slow
@pytest.mark.parametrize("padding", [{}, LARGE], ids=["small", "large"])
def test_a_slow_render_ends_with_its_client(padding):
    with closing(start(template=SLOW_TEMPLATE)) as server:
        assert server.post("chat", **padding).status_code == 200
        before = time.process_time()
        with server.connection("chat", messages=SLOW_CHAT, **padding):
            wait_until(lambda: time.process_time() - before > 0.5, 120, 0.2)
            assert server.metric("open_requests") == 1
        assert_work_ends(server)
        assert server.post("chat", **padding).status_code == 200


def test_a_text_far_past_the_context_is_refused_uncounted_but_can_be_counted(server):
    error = server.post("chat", "a" * 200_000).json()["error"]
    assert error["code"] == "context_length_exceeded" and "at least" in error["message"]
    counts = [server.http.post("/v1/messages/count_tokens", json={"messages": [user("a" * n)]}) for n in (1, 200_001)]
    assert counts[1].json()["input_tokens"] - counts[0].json()["input_tokens"] == 200_000


@pytest.mark.parametrize(
    ("reader", "more", "words"),
    [
        ("chat", {"messages": [[]] * 90_000}, r"messages\[0\] must be an object"),
        ("chat", {"logit_bias": dict.fromkeys(map(str, range(90_000)), "")}, "logit_bias must be a number"),
        ("messages", {"messages": [user([1] * 90_000)]}, r"messages\[0\].content\[0\] must be an object"),
    ],
)
def test_a_body_is_refused_at_its_first_fault_and_not_after_its_last(reader, more, words):
    read, body = getattr(promptkit, f"read_{reader}_request"), body_for(reader, **more)
    tracemalloc.start()
    try:
        with pytest.raises(promptkit.MessageError, match=words):
            read(body)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("reader", "key"), [("chat", "messages"), ("responses", "input")])
def test_a_list_that_is_too_long_is_refused_before_its_items_are_converted(reader, key):
    with pytest.raises(promptkit.MessageError, match=f"{key} must have at most 100000 items, not 100001"):
        getattr(promptkit, f"read_{reader}_request")({key: [{}] * 100_001})


def test_a_client_of_http_1_0_gets_a_stream_without_chunks(server):
    server.engine.says("Hi")
    data = json.dumps(body_for("chat", stream=True)).encode()
    with server.socket(head_for(ROUTES["chat"], len(data)).replace(b"1.1", b"1.0") + data) as connection:
        head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
    assert "chunked" not in head and "\r" not in body and body.endswith("data: [DONE]\n\n")
    assert "".join(each["choices"][0]["delta"].get("content", "") for each in events_in(body)) == "Hi"


def test_bodies_past_the_room_for_them_are_refused_but_not_small_ones(monkeypatch):
    monkeypatch.setattr("promptkit.server.connections._WAITING_BYTES", 0)

    def status():
        return server.http.post(ROUTES["chat"], content=b" " * 1_100_000).status_code

    with closing(start()) as server:
        with server.socket(head_for(ROUTES["chat"], 1_000_000) + b" " * 999_999):
            wait_until(lambda: server.metric("open_requests") == 1)
            time.sleep(0.3)  # or else the next body may get in first
            wait_until(lambda: status() == 503, 120)
            assert server.post("chat").status_code == 200
        wait_until(lambda: server.metric("open_requests") == 0)
        with server.socket(head_for(ROUTES["chat"], 1_500_000) + b" " * 1_499_999) as connection:
            connection.settimeout(0.3)
            with pytest.raises(TimeoutError):  # the room is free again
                connection.recv(1)


@pytest.fixture
def impatient(servers):
    server = servers("vllm", engine={"context": 10**6}, client_timeout=0.3)
    server.http.headers["connection"] = "close"
    return server


@pytest.mark.parametrize(
    "data",
    [b"", b"POST /v1/messages HTTP/1.1\r\nho", head_for(ROUTES["chat"], 100) + b"{", head_for("/nowhere", 100) + b"{"],
    ids=["nothing", "half a head", "half a body", "half a body that was answered"],
)
def test_a_client_that_sends_too_slowly_is_dropped(impatient, data):
    with impatient.socket(data) as connection, pytest.raises(ConnectionError):
        for _ in range(90 if data else 0):
            time.sleep(0.2)
            connection.sendall(b"x")
        if not (data or connection.recv(1)):
            raise ConnectionError
    wait_until(lambda: impatient.metric("open_requests") == 0)


def test_a_client_that_waits_for_the_engine_is_not_dropped(impatient):
    impatient.engine.says("Hi", pause=0.4)
    assert impatient.post("chat").status_code == 200


@pytest.mark.slow
def test_a_client_that_never_reads_is_dropped_with_its_generation(impatient):
    impatient.engine.says("")
    impatient.engine.script.ids = impatient.engine.encode("a") * 200_000
    with impatient.connection("chat", stream=True, model="m" * 10_000):
        wait_until(lambda: impatient.engine.cancelled, 120)
