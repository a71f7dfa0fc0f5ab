"""The routes on which the caller writes the whole prompt."""

from contextlib import closing

import pytest

from tests import models
from tests.server.rig import ROUTES, Server, body_for, events_in, start, wait_until
from tests.server.scripted import MODEL, Engine

PATH, TEXT = "/v1/completions", "<|im_start|>Tromsø"
CHOICE = {"index": 0, "text": "Hi", "finish_reason": "stop", "logprobs": {"token_logprobs": [None, -0.5]}}
DONE = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": MODEL, "choices": [CHOICE]}
CHUNK = DONE | {"choices": [CHOICE | {"logprobs": None}]}


@pytest.fixture(scope="module")
def running():
    with closing(start("vllm", keep_alive=0.5)) as server:
        yield server


@pytest.fixture
def vllm(running):
    running.engine.says("")
    running.engine.completion = (200, DONE)
    return running


def test_the_engine_gets_ids_for_a_text_ids_or_a_batch_of_either(vllm):
    ids = vllm.engine.encode(TEXT)
    for prompt, sent in ((TEXT, ids), (ids, ids), ([TEXT, TEXT], [ids, ids]), ([ids], [ids])):
        assert vllm.http.post(PATH, json={"model": "any", "prompt": prompt, "unknown": 1}).json() == DONE
        assert vllm.engine.requests[-1] == {"model": MODEL, "prompt": sent}


def test_what_lm_eval_sends_reaches_the_engine_as_it_is(vllm):
    body = {"model": MODEL, "prompt": [[5, 6]], "temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234}
    for each in (body | {"echo": True}, body | {"echo": True, "prompt": TEXT, "max_tokens": 0, "stop": ["\n"]}):
        assert vllm.http.post(PATH, json=each).json() == DONE
        assert vllm.engine.requests[-1] == each


@pytest.mark.parametrize(
    ("more", "start"),
    [
        *(({"prompt": each}, "prompt") for each in (None, "", [], [[]], [999999], [-1], [True], [1, "a"], {"a": 1})),
        ({"prompt": ["a"] * 2049}, "prompt asks for more"),
        ({"prompt": [5] * 8192}, "prompt is too long"),
        ({"prompt": "a" * 300_000}, "prompt is too long: at least"),
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"logit_bias": {"1" * 5000: 1}}, "logit_bias"),
        ({"grammar": 'root ::= "a"'}, "grammar"),
        ({"suffix": "a"}, "suffix"),
        ({"echo": True}, "echo cannot be obeyed on llama-server"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_completion_is_400_and_names_its_place(server, more, start):
    response = server.http.post(PATH, json={"prompt": "Hi", **more})
    assert response.status_code == 400 and response.json()["error"]["message"].startswith(start)


def test_a_stream_is_relayed_and_never_ends_well_if_it_breaks(vllm):
    vllm.engine.completion = [CHUNK, CHUNK, "[DONE]"]
    chunks = vllm.openai.completions.create(model="m", prompt="Hi", stream=True)
    assert [each.choices[0].text for each in chunks] == ["Hi", "Hi"]
    for ending in ([], ["reset"], [{"error": {"message": "at /srv/model"}}, "[DONE]"]):
        vllm.engine.completion = [CHUNK, *ending]
        text = vllm.http.post(PATH, json={"prompt": "Hi", "stream": True}).text
        assert events_in(text)[-1]["error"]["code"] == "engine_failed" and "[DONE]" not in text and "srv" not in text


def test_a_stream_comes_back_in_ascii_with_an_event_on_each_line(servers):
    server = servers("vllm")
    server.engine.says(
        "a", framed=lambda data: f"data: {data}\n\n".replace("?", "é\u2028🦉").replace(", ", ",\ndata:").encode()
    )
    text = server.http.post(PATH, json={"prompt": "Hi", "stream": True}).text
    assert text.isascii() and text.endswith("}\n\ndata: [DONE]\n\n")
    assert [each["choices"][0]["text"] for each in events_in(text)] == ["é\u2028🦉"] * 2


def test_the_engines_refusal_is_told_as_on_the_chat_routes(vllm):
    vllm.engine.completion = vllm.engine.too_long(8000, 8000)
    assert vllm.http.post(PATH, json={"prompt": "Hi"}).json()["error"]["code"] == "context_length_exceeded"


def test_a_silent_completion_is_kept_alive_and_ends_with_its_client(vllm):
    vllm.engine.completion = [None]
    with vllm.http.stream("POST", PATH, json={"prompt": "Hi", "stream": True}) as response:
        lines = response.iter_lines()
        assert next(lines).startswith(":")
        wait_until(lambda: vllm.engine.requests)
    wait_until(lambda: vllm.engine.cancelled)


def test_tokenize_and_detokenize_take_each_engines_form(server):
    ids = server.engine.encode(TEXT)
    for key in ("content", "prompt"):
        assert server.http.post("/tokenize", json={key: TEXT}).json()["tokens"] == ids
    pieces = server.http.post("/tokenize", json={"content": "aø", "with_pieces": True}).json()["tokens"]
    assert [each["piece"] for each in pieces] == ["a", [0xC3], [0xB8]]
    assert ids[0] not in server.http.post("/tokenize", json={"content": TEXT, "parse_special": False}).json()["tokens"]
    assert server.http.post("/tokenize", json={"prompt": "a" * 200_000}).json()["count"] == 200_000
    assert server.http.post("/detokenize", json={"tokens": ids[-3:-2] * 100_001}).json()["text"] == "s" * 100_001
    assert server.http.post("/detokenize", json={"tokens": ids}).json() == dict.fromkeys(
        ("content", "prompt", "text"), TEXT
    )
    for path, body in (("/tokenize", body_for("chat")), ("/tokenize", []), ("/detokenize", {"tokens": [10**9]})):
        assert server.http.post(path, json=body).status_code == 400


@pytest.mark.slow
def test_a_prompt_gets_one_bos_and_llama_servers_content_none():
    vocabulary = models.reference("gemma3")
    with closing(Server(models.builder("gemma3"), Engine("vllm", vocabulary, "<eos>"))) as server:
        server.engine.completion = (200, DONE)
        for text in ("Hi", "<bos>Hi"):
            server.http.post(PATH, json={"prompt": text})
            assert server.engine.prompt == vocabulary.encode("Hi").ids == server.engine.encode("<bos>Hi")
        assert server.http.post("/tokenize", json={"prompt": "Hi"}).json()["tokens"] == server.engine.prompt
        assert server.http.post("/tokenize", json={"content": "Hi"}).json()["tokens"] == server.engine.prompt[1:]


def test_paths_work_without_v1(server):
    server.engine.says("Hi")
    for protocol, path in ROUTES.items():
        assert server.http.post(path.removeprefix("/v1"), json=body_for(protocol)).status_code == 200
    assert server.http.get("/models").json() == server.http.get("/v1/models").json()
