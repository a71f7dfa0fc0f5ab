"""What each engine is sent, and how it is recognised."""

import json
from contextlib import closing

import pytest
import tokenizers

from promptkit import ModelError
from promptkit.server.discovery import discover
from promptkit.server.engines.adapter import Served
from promptkit.server.engines.llama_server import LlamaServer
from promptkit.server.engines.sglang import Sglang
from promptkit.server.settings import Settings
from tests.server.rig import QWEN3, ROUTES, closed_port, every_kind, fitted
from tests.server.samples import TOOLS, written_call
from tests.server.scripted import KINDS, Engine

SAMPLING = {"temperature": 0, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "presence_penalty": 1, "frequency_penalty": -1}
RENAMED = {
    "llamacpp": {"seed": 5, "repeat_penalty": 1.5, "logit_bias": [[70, -100]], "n_predict": 9},
    "vllm": {"seed": 5, "repetition_penalty": 1.5, "logit_bias": {"70": -100}, "max_tokens": 9},
    "sglang": {"sampling_seed": 5, "repetition_penalty": 1.5, "logit_bias": {"70": -100}, "max_new_tokens": 9},
}
NAMED = {"chat": {"type": "function", "function": {"name": "get_weather"}}}
NAMED |= {"messages": {"type": "tool", "name": "get_weather"}, "responses": {"type": "function", "name": "get_weather"}}


def content_of(response):
    return response.json()["choices"][0]["message"]["content"]


@every_kind
def test_sampling_options_go_by_each_engines_own_names(each):
    each.engine.says("Hi")
    each.post("chat", **SAMPLING, seed=5, repetition_penalty=1.5, logit_bias={"70": -100}, max_tokens=9)
    assert each.engine.parameters.items() >= (SAMPLING | RENAMED[each.engine.kind]).items()
    assert each.engine.requests[-1]["stream"] is True


@pytest.mark.parametrize("protocol", ROUTES)
def test_only_the_sampling_options_that_a_client_gives_are_sent(server, protocol):
    server.post(protocol, temperature=0.3, top_p=None, top_k=4, user="me", prompt_ids=[1])
    assert server.engine.parameters.keys() == {"prompt", "stream", "return_progress", "temperature", "top_k"}


@every_kind
def test_a_limit_past_the_context_is_lowered_to_fit(each):
    each.engine.says("Hi")
    assert content_of(each.post("chat", max_tokens=64_000)) == "Hi"
    assert each.engine.context - len(each.engine.prompt) in each.engine.parameters.values()


@pytest.mark.parametrize("kind", KINDS)
def test_the_reply_ends_at_an_end_token_that_the_engine_does_not_know(servers, kind):
    server = servers(kind, eos="<|eos|>")
    server.engine.says("Hi<|im_end|>more")
    response = server.post("chat")
    assert (content_of(response), response.json()["usage"]["completion_tokens"]) == ("Hi", 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_the_engine_is_not_stopped_at_an_end_token_that_a_call_may_follow(servers, kind):
    server = servers(kind, template="GigaChat3-10B-A1.8B", eos="<|eos|>")
    call = 'function call<|role_sep|>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    server.engine.says(f"<|message_sep|>\n\n{call}<|message_sep|>")
    assert server.post("chat", tools=TOOLS["chat"]).json()["choices"][0]["finish_reason"] == "tool_calls"
    server.post("chat")
    assert server.engine.encode("<|message_sep|>")[0] in server.engine.parameters["stop_token_ids"]


def test_sglangs_incremental_output_reads_as_its_cumulative_one(servers):
    server = servers("sglang", engine={"incremental": True})
    server.engine.says("aaa🦉a")
    response = server.post("chat", logprobs=True)
    assert content_of(response) == "aaa🦉a"
    assert (
        b"".join(bytes(e["bytes"]) for e in response.json()["choices"][0]["logprobs"]["content"]) == "aaa🦉a".encode()
    )


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("lists", [([7], [7, 8, 9], [7, 8, 9], [7, 8, 9, 7]), ([7], [8, 9], [], [7])])
def test_only_the_new_ids_of_sglangs_events_count_whatever_their_text(lists, separators):
    adapter = Sglang(Served("sglang", "m", 99), fitted(QWEN3)[0])
    events = [
        {"text": '"output_ids":[1]', "output_ids": ids, "meta_info": {"completion_tokens": count}}
        for ids, count in zip(lists, (1, 3, 3, 4), strict=True)
    ]
    steps = [step for event in events for step in adapter.take(json.dumps(event, separators=separators))]
    assert [(step.id, step.sampled) for step in steps] == [(7, 1), (8, 2), (9, 3), (7, 4)]


def test_llama_servers_gaps_are_found_when_a_draft_model_runs_the_count_ahead():
    builder, vocabulary = fitted(QWEN3)
    a, *_, last, b = vocabulary.encode("a🦉b").ids
    adapter = LlamaServer(Served("llamacpp", "m", 99), builder)
    events = [
        {"tokens": [token], "content": text, "tokens_predicted": 6}
        for token, text in [(a, "a"), (last, "🦉"), (b, "b")]
    ]
    assert [step.text for event in events for step in adapter.read(event)] == [None, "🦉", None]


@pytest.mark.parametrize("protocol", ROUTES)
@every_kind
def test_a_forced_call_has_the_builders_grammar_in_the_engines_dialect(each, protocol):
    builder, _ = fitted(QWEN3)
    each.engine.says(written_call())
    assert each.post(protocol, tools=TOOLS[protocol], tool_choice=NAMED[protocol]).status_code == 200
    prompt = builder.build_prompt([{"role": "user", "content": "Hi"}], tools=TOOLS["chat"])
    dialect = "llama.cpp" if each.engine.kind == "llamacpp" else "xgrammar"
    assert each.engine.grammar == builder.grammar(prompt, tool_choice="get_weather", dialect=dialect)


def test_only_one_call_is_passed_on_where_only_one_is_wanted(server):
    server.engine.says(f"{written_call()}\n{written_call('Lima')}")
    message = server.post("chat", tools=TOOLS["chat"], parallel_tool_calls=False).json()["choices"][0]["message"]
    assert (len(message["tool_calls"]), message["content"]) == (1, written_call("Lima"))
    assert server.engine.grammar


def edited(edit):
    content = json.loads(fitted(QWEN3)[1].to_str())
    edit(content)
    return tokenizers.Tokenizer.from_str(json.dumps(content))


def swap_two(content):
    pieces = content["model"]["vocab"]
    pieces["a"], pieces["q"] = pieces["q"], pieces["a"]


def rename_a_marker(content):
    next(token for token in content["added_tokens"] if token["content"] == "<tool_call>")["content"] = "[PAD9]"


def drop_the_last_markers(content):
    del content["added_tokens"][-1]


def found(engine, **settings):
    with closing(engine):
        return discover(Settings(engine.url, 1, **settings), fitted(QWEN3)[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("edit", [swap_two, rename_a_marker, drop_the_last_markers])
def test_an_engine_with_another_vocabulary_is_refused(kind, edit):
    with pytest.raises(ModelError, match=r"vocabulary of .* is not that of --model"):
        found(Engine(kind, edited(edit), "<|im_end|>"))


def test_a_smaller_vocabulary_is_refused_by_its_size():
    engine = Engine("llamacpp", fitted(QWEN3)[1], "<|im_end|>")
    engine.details = {"card": {"meta": {"n_vocab": 50}}}
    with pytest.raises(ModelError, match="it has 50 tokens"):
        found(engine)


def test_room_is_left_for_sglangs_drafts():
    engine = Engine("sglang", fitted(QWEN3)[1], "<|im_end|>", context=1000)
    engine.details = {"speculative_eagle_topk": 4, "speculative_num_steps": 3, "speculative_num_draft_tokens": 8}
    assert found(engine).context == 988


def test_the_start_fails_with_the_cause(monkeypatch):
    monkeypatch.setattr("promptkit.server.discovery.LOADING_SECONDS", 0)
    builder, vocabulary = fitted(QWEN3)
    with pytest.raises(ModelError, match="--upstream-api-key"):
        found(Engine("vllm", vocabulary, "<|im_end|>", key="right"), upstream_key="wrong")
    other = Engine("vllm", vocabulary, "<|im_end|>")
    other.details = {"card": {"owned_by": "library"}}
    with pytest.raises(ModelError, match="does not answer as llama-server, vLLM or SGLang"):
        found(other)
    with pytest.raises(ModelError, match=r"No engine answers at http://127\.0\.0\.1"):
        discover(Settings(f"http://me:secret@127.0.0.1:{closed_port()}", 1), builder)
