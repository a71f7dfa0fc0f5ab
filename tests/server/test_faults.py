"""Bad requests, failing engines and clients that leave."""

import logging
import re
import socket
import time
from contextlib import closing

import httpx
import pytest

import promptkit
from tests.chats import HI, call, calls, result, tool, user
from tests.server.rig import ROUTES, events_in, start, wait_until
from tests.server.samples import THOUGHT, TOOLS, written_call

every_protocol = pytest.mark.parametrize("protocol", ROUTES)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

LARGE_BODY = 1_100_000
CALLS_ONLY = (
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}"
    "{% for key, value in c.function.arguments.items() %} {{ key }}={{ value }}{% endfor %}{% endfor %}"
)
BAD_SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/$defs/missing"}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
BAD_REQUESTS = [
    ("chat", {"temperature": "hot"}, "temperature must be a number."),
    ("chat", {"stream": "false"}, "stream must be a boolean."),
    ("chat", {"n": 0}, "n must be greater than or equal to 1."),
    ("chat", {"max_tokens": 0}, "max_tokens must be at least 1."),
    ("chat", {"messages": None}, "messages is missing."),
    ("chat", {"messages": ["Hi"]}, "messages[0] must be an object."),
    ("chat", {"messages": [{"role": ["user"], "content": "Hi"}]}, "messages[0].role must be a string."),
    ("chat", {"messages": [user(5)]}, "messages[0].content must be"),
    ("chat", {"messages": [*HI, calls(call("{}"))]}, "messages[1] has tool calls"),
    (
        "chat",
        {"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]},
        "messages[0].content[0] has",
    ),
    ("chat", {"stop": ["a", 5]}, "stop[1] must be a string."),
    ("chat", {"logit_bias": {"word": 1}}, "logit_bias has the key 'word'"),
    ("chat", {"logit_bias": {"999999": 1}}, "logit_bias names the id 999999"),
    ("chat", {"functions": [{"name": "f"}]}, "The request has the old 'functions' key."),
    ("chat", {"tool_choice": "required"}, "tool_choice"),
    ("chat", {"tools": [tool()], "tool_choice": {"type": "function", "function": {"name": "g"}}}, "tool_choice"),
    ("chat", {"response_format": {"type": "grammar", "value": 'root ::= "a"'}}, "response_format"),
    ("chat", {"response_format": {"type": "json_schema", "json_schema": {"schema": BAD_SCHEMA}}}, "response_format"),
    ("messages", {"system": "S", "messages": [user([IMAGE])]}, "messages[0].content[0] has the type 'image'"),
    ("messages", {"messages": [user([{"type": "text"}])]}, "messages[0].content[0].text is missing."),
    ("messages", {"messages": [user([5])]}, "messages[0].content[0] must be an object."),
    ("messages", {"tools": [{"name": "f"}]}, "tools[0].input_schema is missing."),
    ("messages", {"tools": [{"name": "a<b", "input_schema": {}}]}, "tools[0].name holds '<'"),
    ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0] is the built-in tool"),
    ("messages", {"tools": [{"name": "f", "input_schema": BAD_SCHEMA, "strict": True}]}, "tools[0].input_schema"),
    ("messages", {"output_config": {"format": {"type": "json_schema", "schema": BAD_SCHEMA}}}, "output_config.format"),
    ("responses", {"previous_response_id": "resp_1"}, "previous_response_id needs stored state"),
    ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0] needs stored state"),
    ("responses", {"input": []}, "input holds no message."),
    (
        "responses",
        {"input": [user([{"type": "input_image", "image_url": "data:,"}])]},
        "input[0].content[0] has the type",
    ),
    (
        "responses",
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": BAD_SCHEMA}}},
        "text.format.schema",
    ),
]


def error_of(response, protocol):
    """The error, which must have the shape that its vendor's SDK declares."""
    from anthropic.types import ErrorResponse
    from openai.types import ErrorObject

    body = response.json()
    if protocol == "messages" and response.status_code != 413:  # whose type the SDK does not declare
        ErrorResponse.model_validate(body)
    elif protocol != "messages":
        ErrorObject.model_validate(body["error"])
    assert not re.search(r"\w=|promptkit\.|build_prompt|127\.0\.0\.1", body["error"]["message"])
    return body["error"]


@pytest.mark.parametrize(("protocol", "extra", "start"), BAD_REQUESTS, ids=[row[2] for row in BAD_REQUESTS])
def test_a_bad_request_is_400_and_names_its_place(server, protocol, extra, start):
    server.engine.says("Hi")
    response = server.post(protocol, **{"stream": True, **extra})
    assert response.status_code == 400
    assert error_of(response, protocol)["message"].startswith(start)
    assert not server.engine.requests


@every_protocol
@pytest.mark.parametrize(
    "data", [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"top_p": NaN}', b"[" * 100_000], ids=lambda d: d[:9]
)
def test_a_body_that_is_no_json_object_is_400(server, protocol, data):
    response = server.http.post(ROUTES[protocol], content=data)
    assert response.status_code == 400
    assert error_of(response, protocol)["message"].startswith("The body")


@every_protocol
def test_a_byte_order_mark_and_a_lone_surrogate_are_taken(server, protocol):
    key = "input" if protocol == "responses" else "messages"
    data = f'\ufeff{{"{key}": [{{"role": "user", "content": "a\\ud83e"}}]}}\r\n'.encode()
    response = server.http.post(ROUTES[protocol], content=data)
    assert (response.status_code, response.headers["x-promptkit-notes"]) == (200, "1")
    assert "a\ufffd" in server.engine.prompt_text


@every_protocol
def test_tools_that_the_template_would_drop_are_400(servers, protocol):
    response = servers(template="Phi-3.5-mini-instruct", eos="<|eos|>").post(protocol, tools=TOOLS[protocol])
    assert response.status_code == 400
    assert "ignores tools" in error_of(response, protocol)["message"]


@every_protocol
@both_ways
def test_a_prompt_past_the_context_is_400(each, protocol, stream):
    each.engine.says("Hi")
    ours = each.post(protocol, "a" * 9000, stream=stream)
    assert not each.engine.requests
    each.engine.says("Hi", refusal=each.engine.too_long(9000, 1))  # as after a restart
    for response in (ours, each.post(protocol, stream=stream)):
        error = error_of(response, protocol)
        assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
        assert error["message"].startswith("prompt is too long")


@pytest.mark.parametrize(("theirs", "ours"), [(400, 400), (401, 502), (404, 502), (500, 502), (503, 503)])
def test_an_engines_refusal_is_a_status_even_for_a_stream(each, theirs, ours):
    each.engine.says("Hi", refusal=(theirs, {"error": {"code": theirs, "message": "No"}}))
    response = each.post("chat", stream=True, n=2)
    assert response.status_code == ours
    error_of(response, "chat")


def test_an_engine_that_is_down_is_503():
    with closing(start()) as server:
        assert server.http.get("/health").json() == {"status": "ok"}
        server.engine.close()
        assert server.http.get("/health").status_code == 503
        for protocol in ROUTES:
            response = server.post(protocol, stream=True)
            assert (response.status_code, error_of(response, protocol)["code"]) == (503, "engine_unavailable")


@pytest.mark.parametrize(
    "protocol", ["chat", *(pytest.param(p, marks=pytest.mark.slow) for p in ("messages", "responses"))]
)
@pytest.mark.parametrize("failure", ["reset", "end", "error", "garbage", "abort"])
def test_an_engine_that_dies_in_mid_reply_never_gives_a_clean_finish(each, protocol, failure):
    each.engine.says("Hello", fails_at=3, failure=failure)
    whole = each.post(protocol)
    assert (whole.status_code, error_of(whole, protocol)["code"]) == (502, "engine_failed")
    text = each.post(protocol, stream=True).text
    assert any("error" in event for event in events_in(text))
    assert not re.search(r'\[DONE\]|"(finish|stop)_reason":"|message_stop|response\.completed', text)


def test_the_sdks_raise_when_a_stream_breaks(server):
    import anthropic
    import openai

    server.engine.says("Hello", fails_at=3)
    with pytest.raises(openai.APIError, match="broke off"):
        list(server.openai.chat.completions.create(model="m", messages=HI, stream=True))
    with pytest.raises(openai.APIError, match="broke off"):
        list(server.openai.responses.create(model="m", input="Hi", stream=True))
    with pytest.raises(anthropic.APIStatusError, match="broke off"):
        list(server.anthropic.messages.create(model="m", messages=HI, max_tokens=9, stream=True))


@both_ways
@pytest.mark.parametrize("hold_at", [0, 2], ids=["before the first token", "later"])
def test_a_client_that_leaves_cancels_every_generation(each, stream, hold_at):
    left = 'requests_total{route="/v1/chat/completions",status="499"}'
    before = each.metric(left)
    each.engine.says("Hello", hold_at=hold_at)
    with each.connection("chat", stream=stream, n=2):
        wait_until(lambda: each.engine.open == 2 and each.engine.sent == 2 * hold_at)
    wait_until(lambda: each.engine.cancelled == 2, 10)
    wait_until(lambda: each.metric(left) == before + 1 and each.metric("open_requests") == 0)


@every_protocol
def test_a_large_body_is_413_before_it_is_read(server, protocol):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20) as connection:
        connection.sendall(
            f"POST {ROUTES[protocol]} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2000000\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    response = server.http.post(ROUTES[protocol], content=iter([b" " * 2**19] * 4))  # of no stated length
    assert (response.status_code, error_of(response, protocol)["code"]) == (413, "request_too_large")


@pytest.mark.slow
def test_a_client_that_does_not_read_holds_the_engine_back(servers):
    server = servers("vllm", engine={"context": 10**6})
    engine = server.engine
    engine.says("")
    engine.script.ids = engine.encode("a") * 200_000

    def has_stalled():
        sent = engine.sent
        time.sleep(2)
        return sent and engine.sent == sent

    with server.connection("chat", stream=True, model="m" * 1000, logprobs=True, top_logprobs=20):
        wait_until(has_stalled, 120)
        assert engine.sent < 100_000 and engine.open == 1
    wait_until(lambda: engine.cancelled)


def test_a_silent_engine_is_504():
    with closing(start(engine_timeout=1)) as server:
        server.engine.says("Hello", hold_at=2)
        assert error_of(server.post("chat"), "chat")["code"] == "engine_timeout"
        wait_until(lambda: server.engine.cancelled)


def test_half_a_call_in_the_history_is_excused_and_nothing_else_is(servers):
    server = servers(template="Qwen3-Coder")
    history = [*HI, calls(call('{"city": "Os')), result("That is no JSON.")]
    response = server.post("chat", messages=history, tools=[tool()])
    assert (response.status_code, response.headers["x-promptkit-notes"]) == (200, "1")
    assert '{"city": "Os' in server.engine.prompt_text
    server = servers(template="{% for m in messages %}{{ m.content }}" + CALLS_ONLY + "{% endfor %}", eos="<|eos|>")
    assert server.post("chat", messages=history).status_code == 200
    assert "ignores tools" in error_of(server.post("chat", messages=history, tools=[tool()]), "chat")["message"]


def test_a_large_body_has_the_same_result(server):
    def ask(text="Hi<|im_end|>", **more):
        response = server.post("messages", text, tools=TOOLS["messages"], **more)
        content = [block.get("input") or block.get("thinking") for block in response.json().get("content", ())]
        return response.status_code, response.headers["x-promptkit-injections"], content, server.engine.prompt

    server.engine.says(THOUGHT + written_call())
    padding, small = {"metadata": {"user_id": "a" * LARGE_BODY}}, ask()
    assert ask(**padding) == small and small[:3] == (200, "1", ["Look.", {"city": "Oslo"}])
    assert error_of(server.post("chat", "a" * LARGE_BODY), "chat")["code"] == "context_length_exceeded"


def test_a_bug_is_500_and_its_log_holds_no_text(server, monkeypatch, caplog):
    def fail(self, messages, **options):
        raise KeyError(messages)

    monkeypatch.setattr(promptkit.PromptBuilder, "build_prompt", fail)
    with caplog.at_level(logging.INFO, "promptkit"):
        response = server.post("messages", "my secret")
    assert (response.status_code, error_of(response, "messages")["type"]) == (500, "api_error")
    assert "KeyError" in caplog.text and "my secret" not in caplog.text + response.text


def test_half_a_surrogate_pair_for_the_engine_is_the_clients_fault(server):
    body = rb'{"messages": [{"role": "user", "content": "Hi"}], "samplers": ["\ud800"]}'
    assert "surrogate" in error_of(server.http.post(ROUTES["chat"], content=body), "chat")["message"]


def test_an_unknown_route_has_its_vendors_shape(server):
    assert error_of(server.http.post("/v1/embeddings"), "chat")["code"] == "unknown_route"
    assert error_of(server.http.get("/v1/messages/batches"), "messages")["type"] == "not_found_error"
    assert server.http.get("/v1/responses").status_code == 405


def test_metrics_are_in_prometheus_format(server):
    from prometheus_client.parser import text_string_to_metric_families

    before = server.metric("parse_errors_total")
    server.engine.says("<tool_call>\n{oops}\n</tool_call>")
    server.post("messages", tools=TOOLS["messages"])
    assert server.metric("parse_errors_total") == before + 1
    families = {each.name: each for each in text_string_to_metric_families(server.http.get("/metrics").text)}
    assert {"route": "/v1/messages", "status": "200"} in [
        each.labels for each in families["promptkit_requests"].samples
    ]
    assert families["promptkit_request_latency_seconds"].type == "histogram"
