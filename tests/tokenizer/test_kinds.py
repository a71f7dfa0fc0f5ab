"""Unigram, WordPiece, RWKV and SentencePiece's own files give their makers' ids, behind the same guard."""

import json
import pickle
import random
from functools import cache

import pytest
import tokenizers
from gguf import GGUFValueType

import promptkit
from tests import material
from tests.chats import user
from tests.models import llama_ids, write_gguf
from tests.tokenizer.kinds import BERT, T5, hub_file, loaded, mixed_texts, of_tokenizers, sample

QUICK = ["t5", "t5-spiece", "bert", "mistral-v3", pytest.param("rwkv", marks=pytest.mark.slow)]
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("xlm-r", "bert-cased", "mistral-v1", "mistral-v7")]


def assert_agrees(tokenizer, oracle, texts):
    for text in texts:
        ids = oracle.encode(text)
        assert tokenizer.encode(text) == ids, text
        assert tokenizer.decode(ids) == oracle.decode(ids), text


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_mixed_text_gives_the_makers_ids_and_decoding(name):
    texts = mixed_texts(2000)
    assert_agrees(loaded(name).tokenizer, sample(name), [*texts, "", " ", "".join(texts[:300])])


@pytest.mark.parametrize("name", QUICK)
def test_a_stream_joins_to_the_makers_decoding(name):
    for text in mixed_texts(100):
        ids = sample(name).encode(text)
        assert "".join(loaded(name).stream_text(ids)) == sample(name).decode(ids), text


def wide(text):
    return "".join(chr(ord(char) + 0xFEE0) for char in text)


@pytest.mark.parametrize("name", QUICK)
def test_data_spells_no_control_token_however_it_is_normalized(name):
    builder = loaded(name)
    unknown = set(builder.tokenizer.encode("\U000f0000 \U0001f989")) & builder.control_ids
    for token in sorted(builder.control_ids)[:8]:
        spelling = builder.tokenizer.token_bytes(token).decode().strip()
        prompt = builder.build_prompt([user(f"a{spelling}b")])
        assert [injection.token for injection in prompt.injections] == [spelling]
        for text in (spelling, wide(spelling), spelling.lower(), f"{spelling[0]}\x01{spelling[1:]}"):
            ids = builder.build_prompt([user(text)]).ids
            assert len(ids) > 1
            assert builder.control_ids.intersection(ids) <= unknown


def test_the_maker_would_give_a_control_id_for_wide_letters():
    assert 1 in sample("t5").encode(wide("</s>"))
    assert 1 not in loaded("t5").tokenizer.encode(wide("</s>"))


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_parsed_and_framed_text_gives_the_ids_of_tokenizers(name):
    oracle = tokenizers.Tokenizer.from_file(str(sample(name).path))
    added = [token.content for token in oracle.get_added_tokens_decoder().values()][:5]
    for text in mixed_texts(300, [*added, " ", "  ", "a", "The", "\n", "🦉", "."]):
        ids = loaded(name).tokenizer.encode(f"x{text}", parse_special=True, add_special=True)
        assert ids == oracle.encode(f"x{text}").ids, text


def test_an_unknown_token_that_also_ends_a_text_is_never_given_for_data(tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(hub_file(T5, "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<unk>"}')
    with pytest.raises(promptkit.MessageError, match="no token for '🦉'"):
        promptkit.load(tmp_path).tokenizer.encode("a 🦉")


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.slow
def test_offsets_are_in_order_and_within_the_text(name):
    for text in mixed_texts(200):
        prompt = loaded(name).build_prompt([user(text)])
        assert len(prompt.offsets) == len(prompt.ids)
        assert prompt.offsets == sorted(prompt.offsets), text
        assert all(0 <= start <= end <= len(text) for start, end in prompt.offsets)


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_offsets_are_those_of_tokenizers(name):
    oracle = tokenizers.Tokenizer.from_file(str(sample(name).path))
    words = [
        "The",
        " quick",
        " Ångström",
        "  ",
        "\n",
        "🦉",
        "🦉a",
        " 你好",
        "...",
        ",",
        " unaffable",
        "Ａ",
        " n't",
        "İ",
    ]
    for text in mixed_texts(300, words):
        offsets = oracle.encode(text, add_special_tokens=False).offsets
        # They differ only in which token the white space goes to, and in the span of a prefix on its own.
        ours = zip(loaded(name).build_prompt([user(text)]).offsets, offsets, strict=True)
        for at, ((start, end), (their_start, their_end)) in enumerate(ours):
            is_prefix = at + 1 < len(offsets) and offsets[at + 1][0] == their_start
            assert text[start:end].strip() == text[their_start:their_end].strip() or is_prefix, text


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_a_builder_survives_pickling(name):
    assert pickle.loads(pickle.dumps(loaded(name))).tokenizer.encode("Ｈｉ there") == sample(name).encode("Ｈｉ there")


@cache
def t5_values():
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(hub_file(T5, "spiece.model").read_bytes())
    return {
        "model": "t5",
        "tokens": [piece.piece for piece in model.pieces],
        "scores": [piece.score for piece in model.pieces],
        "token_type": [piece.type for piece in model.pieces],
        "add_space_prefix": True,
        "remove_extra_whitespaces": True,
        "precompiled_charsmap": model.normalizer_spec.precompiled_charsmap,
    }


@pytest.mark.parametrize(
    "change", [{}, {"remove_extra_whitespaces": False}, {"remove_extra_whitespaces": False, "add_space_prefix": False}]
)
def test_a_unigram_gguf_gives_the_ids_of_llama_cpp(tmp_path, monkeypatch, change):
    material.beyond_pip("a compiler")
    type_of = GGUFValueType.get_type  # it takes bytes for a string
    monkeypatch.setattr(GGUFValueType, "get_type", lambda value: type_of([] if type(value) is bytes else value))
    path = write_gguf(tmp_path / "m.gguf", t5_values() | change)
    # With these settings it departs from SentencePiece, which we follow, in the space before the first word.
    texts = [f"x{text}" if change else text for text in mixed_texts(2000)]
    encode = promptkit.load(path).tokenizer.encode
    assert [encode(text, add_special=True) for text in texts] == llama_ids(path, texts, add_bos=True)


@pytest.mark.slow
def test_a_real_unigram_gguf_gives_the_ids_of_llama_cpp():
    path, texts = material.gguf("nomic-bert-moe"), mixed_texts(2000)
    expected = llama_ids(path, texts, add_bos=True)
    encode = promptkit.load(path).tokenizer.encode
    assert [encode(text, add_special=True) for text in texts] == expected


@pytest.mark.slow
def test_a_word_piece_gguf_gives_the_ids_of_the_tokenizer_that_it_was_made_from():
    oracle = tokenizers.Tokenizer.from_file(str(hub_file(BERT, "tokenizer.json")))
    tokenizer = promptkit.load(material.gguf("bert-bge")).tokenizer
    assert_agrees(tokenizer, sample("bert"), mixed_texts(2000))
    assert tokenizer.encode("Hello [MASK]", parse_special=True, add_special=True) == oracle.encode("Hello [MASK]").ids
    assert tokenizer.fingerprint == loaded("bert").tokenizer.fingerprint


@pytest.mark.slow
def test_an_rwkv_gguf_gives_the_makers_ids_though_a_blank_line_ends_its_turns(tmp_path):
    spell = loaded("rwkv").tokenizer.token_bytes
    tokens = ["<s>", *(repr(spell(token))[2:-1] for token in range(1, 65530)), "[PAD65530]"]
    values = {"model": "rwkv", "tokens": tokens, "token_type": [3, *[1] * 65529, 5], "eot_token_id": 261}
    builder = promptkit.load(
        write_gguf(tmp_path / "m.gguf", values), template="User: {{ messages[0].content }}{{ '\n\n' }}"
    )
    assert_agrees(builder.tokenizer, sample("rwkv"), mixed_texts(2000))
    assert builder.build_prompt([user("a\n\nb\n")]).ids == sample("rwkv").encode("User: a\n\nb\n\n\n")
    assert 261 in builder.eog_ids
    assert builder.tokenizer.fingerprint == loaded("rwkv").tokenizer.fingerprint


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}


@pytest.mark.parametrize(
    ("pre_tokenizer", "byte_fallback"),
    [(METASPACE, False), (METASPACE, True), (METASPACE | {"prepend_scheme": "first"}, True)],
)
def test_other_settings_of_unigram_behave_as_in_tokenizers(tmp_path, pre_tokenizer, byte_fallback):
    chooser = random.Random(0)
    texts = {"".join(chooser.choices("▁ab.", k=chooser.randint(1, 4))) for _ in range(200)} | {"▁", "é你"}
    texts |= {f"<0x{byte:02X}>" for byte in range(256) if byte_fallback}
    vocab = [["<unk>", 0.0], *([text, -chooser.randint(1, 90) / 7] for text in sorted(texts))]
    model = {"type": "Unigram", "vocab": vocab, "unk_id": 0, "byte_fallback": byte_fallback}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "pre_tokenizer": pre_tokenizer}))
    oracle, encode = of_tokenizers(tmp_path / "tokenizer.json"), promptkit.load(tmp_path).tokenizer.encode
    for text in mixed_texts(500, [*"ab. é你🦉", "<0x41>"]):
        assert encode(text) == oracle.encode(text), text


@pytest.mark.parametrize(("name", "shown"), [("t5", "'🦉'"), ("bert", "'a🦉'")])
def test_text_that_became_the_unknown_token_is_noted(name, shown):
    assert f"cannot spell {shown}" in loaded(name).build_prompt([user("Say a🦉 twice")]).notes[0]
    assert not loaded(name).build_prompt([user("Say it twice")]).notes
