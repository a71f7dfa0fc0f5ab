"""Each request goes both through us and to the engine's own chat route. The model is SmolLM2, with an adapter."""

import json
import shutil
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

from promptkit.server.engines.adapter import Served, Task
from promptkit.server.engines.kinds import ADAPTERS
from tests import models
from tests.chats import HI, assistant, system, user
from tests.engines.running import running
from tests.server.rig import Clients, Server, events_in
from tests.server.scripted import Engine

pytestmark = pytest.mark.heavy

FRANCE = [system("Be brief."), *HI, assistant("Hello."), user("What is the capital of France?")]
STORY = [user("Tell me a story.")]
LIMIT, WIDTH, RANK = 20, 576, 8
"""llama-server's own limit on tokens, and the shape of the adapter."""
SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
SCHEMA["additionalProperties"] = False


def write_adapter(folder):
    down, up = np.random.default_rng(0).normal(0, 0.3, (2, RANK, WIDTH)).astype("float32")
    up, layer = up.T.copy(), "base_model.model.model.layers.29.self_attn.o_proj"
    folder.mkdir()
    weights = {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}
    safetensors.numpy.save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(RANK)}
    tensors = [
        (f"blk.29.attn_output.weight.lora_{half}", data, gguf.GGMLQuantizationType.F32)
        for half, data in (("a", down), ("b", up))
    ]
    return models.write_gguf(folder / "adapter.gguf", keys, tensors)


@pytest.fixture(
    scope="module",
    params=["llamacpp", *(pytest.param(kind, marks=pytest.mark.python_engines) for kind in ("vllm", "sglang"))],
)
def engine(request, smol_folder, tmp_path_factory):
    """It samples only the likeliest token by default, which each is told in its own way."""
    folder = Path(shutil.copytree(smol_folder, tmp_path_factory.mktemp("smol") / "model"))
    (folder / "generation_config.json").write_text('{"eos_token_id": 2, "do_sample": true, "top_k": 1}')
    adapter = write_adapter(folder.with_name("adapter"))
    if request.param == "llamacpp":
        arguments = [request.getfixturevalue("smol_gguf"), "--alias", "smol", "--top-k", 1, "--predict", LIMIT]
        arguments += ["--lora-scaled", f"{adapter}:0"]
    else:
        arguments = [folder, "--served-model-name", "smol", "--enable-lora"]
        if request.param == "vllm":
            arguments += ["--lora-modules", f"tuned={adapter.parent}", "--enable-prompt-tokens-details"]
        else:
            arguments += [
                "--lora-paths",
                f"tuned={adapter.parent}",
                "--lora-backend",
                "torch_native",
                "--enable-cache-report",
            ]
    with running(request.param, *arguments) as engine:
        yield engine


@pytest.fixture(scope="module")
def server(engine):
    with closing(Server(models.builder("smol"), engine)) as server:
        yield server


def answer(clients, messages=FRANCE, **more):
    response = clients.post("chat", messages=messages, **{"model": "smol", "max_tokens": 12, **more})
    assert response.status_code == 200, response.text
    return response.json()


def outcome(body):
    choices = [(each["message"]["content"], each["finish_reason"]) for each in body["choices"]]
    return choices, body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]


def first_logprob(clients, **more):
    return answer(clients, STORY, max_tokens=1, logprobs=True, **more)["choices"][0]["logprobs"]["content"][0][
        "logprob"
    ]


REQUESTS = {
    "plain": {"temperature": 0},
    "cut off": {"temperature": 0, "max_tokens": 3},
    "the engine's default sampling": {"temperature": 2},
    "a stop string": {"temperature": 0, "stop": [" is"]},
    "a bias": {"temperature": 0, "logit_bias": {"504": -100}},
    "past the end token": {"temperature": 0, "ignore_eos": True, "max_tokens": 11},
    "other scripts": {"temperature": 0, "messages": [user("Repeat: Tromsø 🦉 東京")], "max_tokens": 4},
}
OWN_KEYS = {
    "llamacpp": [
        {"n_predict": 3, "max_tokens": None},
        {"max_tokens": None, "messages": STORY},
        {"dry_multiplier": 5, "dry_allowed_length": 1},
    ],
    "vllm": [{"min_tokens": 11}, {"stop_token_ids": [314]}, {"bad_words": ["Paris"]}],
    "sglang": [{"min_tokens": 11}, {"stop_token_ids": [314]}],
}


@pytest.mark.parametrize("name", REQUESTS)
def test_the_answer_and_its_counts_are_those_of_the_engines_own_route(engine, server, name):
    assert outcome(answer(server, **REQUESTS[name])) == outcome(answer(engine, **REQUESTS[name]))


def test_the_engines_own_keys_and_limit_do_as_on_its_own_route(engine, server):
    for keys in OWN_KEYS[engine.kind]:
        assert outcome(answer(server, **keys)) == outcome(answer(engine, **keys)), keys


def test_every_protocol_streams_the_same_text(engine, server):
    text = answer(engine)["choices"][0]["message"]["content"]
    chunks = server.openai.chat.completions.create(model="smol", messages=FRANCE, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    with server.openai.responses.stream(model="smol", input=FRANCE) as stream:
        assert stream.get_final_response().output_text == text
    with server.anthropic.messages.stream(model="m", system="Be brief.", messages=FRANCE[1:], max_tokens=40) as stream:
        assert stream.get_final_text() == text


def test_logprobs_are_those_of_the_engines_own_route(engine, server):
    theirs, ours = (
        answer(each, max_tokens=3, logprobs=True, top_logprobs=1)["choices"][0]["logprobs"]["content"]
        for each in (engine, server)
    )
    assert [each["top_logprobs"][0]["token"] for each in ours] == [each["token"] for each in theirs]
    assert [each["logprob"] for each in ours] == pytest.approx([each["logprob"] for each in theirs], abs=0.1)


def test_a_forced_answer_is_that_of_the_engines_own_route(engine, server):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    theirs, ours = (answer(each, response_format=form, max_tokens=30)["choices"][0] for each in (engine, server))
    assert json.loads(ours["message"]["content"]) == json.loads(theirs["message"]["content"])
    assert ours["finish_reason"] == "stop"


def test_an_adapter_is_used_as_on_the_engines_own_route(engine, server):
    tuned = {
        "llamacpp": {"lora": [{"id": 0, "scale": 1}]},
        "vllm": {"model": "tuned"},
        "sglang": {"model": "smol:tuned"},
    }
    base, theirs = first_logprob(engine), first_logprob(engine, **tuned[engine.kind])
    assert abs(base - theirs) > 0.2
    for keys in (tuned[engine.kind], *([] if engine.kind == "llamacpp" else [{"model": "tuned"}])):
        assert first_logprob(server, **keys) == pytest.approx(theirs, abs=0.1)
    ours, listed = ([model["id"] for model in each.http.get("/v1/models").json()["data"]] for each in (server, engine))
    assert ours == listed


def cached(clients, text, **more):
    usage = answer(clients, [user(text * 70)], max_tokens=1, **more)["usage"]
    return (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0


def test_cached_tokens_are_counted_as_on_the_engines_own_route(engine, server):
    cached(engine, "a fox ")
    assert cached(server, "a fox ") == cached(engine, "a fox ") > 100


def test_a_request_can_stay_out_of_the_cache(engine, server):
    if engine.kind == "llamacpp":
        assert [cached(server, "a cow ", cache_prompt=False) for _ in range(2)] == [0, 0]
    else:
        assert [cached(server, "a cow ", cache_salt=salt) > 0 for salt in "aba"] == [False, False, True]


def test_a_request_id_is_taken(engine, server):
    response = server.http.post(
        "/v1/chat/completions", json={"messages": HI, "max_tokens": 1}, headers={"x-request-id": "a"}
    )
    assert (response.status_code, response.headers["x-request-id"]) == (200, "a")


def shape_of(value, path=""):
    """The places in a JSON value, each with the kind of what is there."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from shape_of(inner, f"{path}.{key.rstrip('0123456789')}")
    elif isinstance(value, list):
        for inner in value:
            yield from shape_of(inner, f"{path}[]")
    elif value is not None:
        yield path, "float" if type(value) is int else type(value).__name__


def test_the_scripted_engine_says_nothing_that_the_real_one_does_not(engine):
    builder = models.builder("smol")
    adapter = ADAPTERS[engine.kind](Served(engine.kind, "smol", 2048), builder)
    body = adapter.body(Task(builder.build_prompt(FRANCE).ids, 30, 30, [2], {"temperature": 0}, "", 2))
    with closing(Engine(engine.kind, models.reference("smol"), "<|im_end|>")) as scripted:
        scripted.says("The capital of France is Paris.")
        real, played = (
            events_in(each.http.post(adapter.path, json=body).text) for each in (engine, Clients(scripted.url))
        )
    assert set(shape_of(played)) <= set(shape_of(real))

    def steps_in(events):
        reader = ADAPTERS[engine.kind](Served(engine.kind, "smol", 2048), builder)
        return [astuple(step)[:2] for event in events for step in reader.take(json.dumps(event))]

    assert steps_in(played) == steps_in(real)


def completions(clients, **body):
    response = clients.http.post("/v1/completions", json={"model": "smol", "max_tokens": 6, "temperature": 0, **body})
    assert response.status_code == 200, response.text
    if body.get("stream"):
        return "".join(each["text"] for event in events_in(response.text) for each in event["choices"])
    return [(each["index"], each["text"], each["finish_reason"]) for each in response.json()["choices"]]


def test_plain_routes_complete_as_the_engines_own(engine, server):
    texts = ["The capital of France is", "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"]
    ids = [models.reference_ids("smol", text) for text in texts]
    for prompt in (*texts, texts, ids[0], ids):
        assert completions(server, prompt=prompt) == completions(engine, prompt=prompt), prompt
    for more in (
        {"stream": True},
        {"stop": ["."]},
        {"logit_bias": {"7042": -100}},
        {"n": 2, "temperature": 0.01, "max_tokens": 1},
    ):
        assert completions(server, prompt=texts[0], **more) == completions(engine, prompt=texts[0], **more), more
    chunks = server.openai.completions.with_raw_response.create(model="any", prompt=texts[0])
    assert chunks.http_response.json()["usage"]["prompt_tokens"] == len(ids[0])


def test_plain_routes_score_a_prompt_as_lm_eval_asks_where_the_engine_can(engine, server):
    ids = models.reference_ids("smol", "The capital of France is Paris")
    body = {"model": "smol", "prompt": [ids], "temperature": 0, "max_tokens": 1, "logprobs": 1, "echo": True}
    ours, theirs = (each.http.post("/v1/completions", json=body).json() for each in (server, engine))
    scores = (theirs.get("choices", [{}])[0].get("logprobs") or {}).get("token_logprobs")
    if engine.kind == "llamacpp":
        assert not scores and ours["error"]["param"] == "echo"
    else:
        assert len(scores) == len(ids) + 1
        assert ours["choices"][0]["logprobs"]["token_logprobs"][1:] == pytest.approx(scores[1:], abs=0.2)


def test_plain_routes_tokenize_as_the_engines_own(engine, server):
    text, is_llama = "<|im_start|>Tromsø 🦉  東京\n", engine.kind == "llamacpp"
    for body in [{"content": text}, {"content": text, "with_pieces": True}] if is_llama else [{"prompt": text}]:
        ours, theirs = (each.http.post("/tokenize", json=body).json() for each in (server, engine))
        assert ours["tokens"] == theirs["tokens"]
    body, key = {"tokens": models.reference_ids("smol", text), "skip_special_tokens": False}, ADAPTERS[engine.kind]
    ours, theirs = (each.http.post("/detokenize", json=body).json() for each in (server, engine))
    assert ours[key.decoded_key] == theirs[key.decoded_key] == text
