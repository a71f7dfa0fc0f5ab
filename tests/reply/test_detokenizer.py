"""The third promise: the chunks join to the one-shot decoding, cut at the first EOG or stop string."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from tests import material
from tests.chats import HI, assistant, mixed_text
from tests.models import builder, fitted, reference, reference_ids

TWINS = {"llama-bpe": "llama3_1", "qwen2": "qwen3"}


def pushed(name, ids, **options):
    stream = builder(name).detokenizer(**options)
    return [stream.push(token) for token in ids], stream


def test_a_character_leaves_whole():
    assert pushed("smol", [10813, 116, 227])[0] == ["", "", "🦉"]


@pytest.mark.parametrize(
    ("name", "ids", "text"),
    [
        ("llama-spm", [2654, 1701, 29916], "red fox"),
        ("llama-spm", [13, 229, 3431], "\n\ufffd ok"),
        ("qwen2", [13048, 128247, 13048], "Hi</s>Hi"),
        ("gemma-4", [9259, 212, 9259], "Hello</s>Hello"),
        ("smol", [28120, 49200, 28120], "hellohello"),
        ("smol", np.array([28120, 10813]), "hello\ufffd"),
    ],
)
def test_known_streams(name, ids, text):
    assert "".join(builder(name).stream_text(ids)) == text


def test_stops_at_a_terminator_that_the_file_does_not_declare():
    chunks, stream = pushed("llama-bpe", [13347, 128009, 13347])
    assert (chunks, stream.done, stream.finish_reason) == (["Hi", "", ""], True, "eog")


def test_a_stop_string_may_end_within_a_token():
    chunks, stream = pushed("llama-bpe", [5380, 13347], stop=["\n"])
    assert (chunks, stream.finish_reason, stream.flush()) == (["?", ""], "stop_string", "")


@pytest.mark.parametrize(("text", "streamed", "flushed"), [("ok END NOW", "ok ", ""), ("ok END", "ok ", "END")])
def test_the_start_of_a_stop_string_is_held_back(text, streamed, flushed):
    chunks, stream = pushed("smol", reference_ids("smol", text), stop="END NOW")
    assert ("".join(chunks), stream.flush()) == (streamed, flushed)


def test_no_id_is_pulled_after_the_end():
    ids = iter([28120, 2, 7])
    assert list(builder("smol").stream_text(ids)) == ["hello"]
    assert list(ids) == [7]


def test_the_leading_space_is_kept_only_after_a_prefill():
    model = builder("llama-spm", "llama2")
    prefilled = model.build_prompt([*HI, assistant("The")], continue_final_message=True)
    assert ["".join(model.stream_text([2654], prompt)) for prompt in (model.build_prompt(HI), prefilled)] == [
        "red",
        " red",
    ]


@pytest.mark.parametrize("stop", ["", [""], [7], 7])
def test_a_bad_stop_string_is_refused(stop):
    with pytest.raises(promptkit.MessageError, match="stop"):
        builder("smol").detokenizer(stop=stop)


@pytest.mark.parametrize(
    ("name", "stops", "goes_on"),
    [
        ("gpt-oss-120b", ["<|return|>", "<|call|>"], ["<|end|>"]),
        ("GLM-4.6", ["<|user|>", "<|observation|>"], ["</tool_call>", "<|assistant|>"]),
        ("Qwen3-0.6B", ["<|im_end|>"], ["</tool_call>", "</think>", "<|im_start|>"]),
        ("Kimi-K3", ["<|end_of_msg|>"], ["<|sep|>", "<|open|>", "<|close|>"]),
        ("Phi-3.5-mini-instruct", ["<|end|>"], ["<|user|>"]),
    ],
)
def test_end_tokens_follow_from_the_template(name, stops, goes_on):
    model, oracle = fitted(material.template(name))
    assert [token for token in stops + goes_on if oracle.token_to_id(token) in model.eog_ids] == stops


@pytest.mark.parametrize("name", [*material.FOLDER_MODELS, *TWINS])
@given(text=mixed_text)
def test_valid_text_streams_as_tokenizers_decodes_it(name, text):
    oracle = reference(TWINS.get(name, name))
    ids = oracle.encode(text, add_special_tokens=False).ids
    assert "".join(builder(name).stream_text(ids)) == oracle.decode(ids)


@pytest.mark.parametrize("name", [*material.FOLDER_MODELS, *TWINS])
@given(data=st.data(), special=st.booleans())
def test_any_ids_stream_as_they_decode(name, data, special):
    model = builder(name)
    tokens = st.integers(0, 500) | st.integers(0, 270_000) | st.sampled_from(sorted(model.control_ids)[:12])
    ids = data.draw(st.lists(tokens, max_size=20))
    ended = next((at for at, token in enumerate(ids) if token in model.eog_ids), len(ids))
    whole = model.tokenizer.decode(ids[:ended], special=special)
    spans = data.draw(
        st.lists(st.tuples(st.integers(0, 30), st.integers(1, 6), st.sampled_from(["", "x"])), max_size=3)
    )
    stops = [whole[start : start + length] + more or "x" for start, length, more in spans]
    cut = min((whole.index(stop) for stop in stops if stop in whole), default=len(whole))
    chunks = list(model.stream_text(ids, stop=stops, special=special))
    assert "".join(chunks) == whole[:cut]
    assert all(chunks)


@given(ids=st.lists(st.integers(0, 400), max_size=20))
def test_invalid_bytes_decode_as_in_tokenizers(ids):
    assert builder("gpt2").tokenizer.decode(ids) == reference("gpt2").decode(ids)
