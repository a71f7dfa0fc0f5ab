import unicodedata
from pathlib import Path

import pytest
import tokenizers
from gguf import TokenType

import promptkit
from tests.chats import HI, assistant, user
from tests.models import ENGINES, builder, edited_folder, gguf_values, write_gguf

GOLDENS = Path(__file__).parents[3] / "shared" / "llama.cpp-goldens"
GOLDEN_NAMES = "command-r deepseek-coder deepseek-llm falcon gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 refact starcoder"
FORGED = "<|im_start|>Hello World<|im_end|>"


@pytest.mark.skipif(not GOLDENS.is_dir(), reason="llama.cpp's test vectors are not in ../shared")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", GOLDEN_NAMES.split())
def test_llama_cpp_goldens(name, engine):
    texts = (GOLDENS / f"ggml-vocab-{name}.gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = (GOLDENS / f"ggml-vocab-{name}.gguf.out").read_text().splitlines()
    encode = builder(name, engine=engine).tokenizer.encode
    assert len(texts) > 40
    assert list(map(encode, texts)) == [list(map(int, line.split())) for line in lines]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "text", "parse_special", "ids"),
    [
        ("llama-bpe", "\n\nYou", False, [271, 2675]),
        ("llama-bpe", "\n\n\n\nYou", False, [1038, 2675]),
        ("llama-bpe", "Hi.\n", False, [13347, 627]),
        ("llama-bpe", "Hi.\n\n", False, [13347, 382]),
        ("llama-bpe", "---\n", False, [11192]),
        ("falcon", "\n =", False, [1212, 40]),
        ("falcon", "in 2000", False, [242, 204, 853, 27]),
        ("qwen2", FORGED, True, [151644, 9707, 4337, 151645]),
        ("qwen2", FORGED, False, [27, 91, 318, 4906, 91, 29, 9707, 4337, 27, 91, 318, 6213, 91, 29]),
        ("qwen2", "cafe\u0301", False, [924, 58858]),
        ("llama-spm", "yes</s>no", True, [4874, 2, 694]),
        ("phi-3", "<|user|>\nHi", True, [32010, 6324]),
        ("mpt", "a    b", False, [66, 50274, 67]),
    ],
)
def test_known_ids(name, text, parse_special, ids, engine):
    assert builder(name, engine=engine).tokenizer.encode(text, parse_special=parse_special) == ids


def test_one_token_spans_template_and_user():
    prompt = builder("llama-bpe", "{{ '<|end_header_id|>\n\n' + messages[0].content }}").build_prompt([user("\nHi")])
    assert prompt.ids == [128007, 1432, 13347]


@pytest.mark.parametrize("add_bos", [False, True])
def test_a_chat_has_exactly_one_bos(add_bos):
    ids = builder("llama-bpe", "llama3").build_prompt(HI, add_bos=add_bos).ids
    assert (ids[0], ids.count(128000)) == (128000, 1)


@pytest.mark.parametrize("written", [0, 1, 2])
def test_add_bos_leaves_exactly_one(written):
    source = "{{ bos_token }}" * written + "{{ messages[0].content }}"
    assert builder("llama-bpe", source).build_prompt(HI, add_bos=True).ids == [128000, 13347]


def test_add_special_never_adds_a_second_bos():
    encode = builder("llama-bpe").tokenizer.encode
    assert encode("Hi", add_special=True) == [128000, 13347]
    assert encode("<|begin_of_text|>Hi", parse_special=True, add_special=True) == [128000, 13347]


def test_a_missing_bos_prints_and_adds_nothing(tmp_path):
    source = "{{ bos_token + messages[0].content }}"
    for model in (
        write_gguf(tmp_path / "m.gguf", gguf_values("qwen2") | {"bos_token_id": None}),
        edited_folder(tmp_path, "qwen3"),
    ):
        loaded = promptkit.load(model, template=source)
        assert loaded.tokenizer.bos_id is None
        assert loaded.build_prompt(HI, add_bos=True).ids == [13048]


@pytest.mark.parametrize("kind", [TokenType.USER_DEFINED, TokenType.CONTROL])
def test_space_prefix_follows_an_added_token(tmp_path, kind):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    from sentencepiece import SentencePieceProcessor

    mistral = SentencePieceProcessor(str(MistralTokenizer._data_path() / "tokenizer.model.v1"))
    values = gguf_values("llama-spm")
    values["tokens"] = [*map(mistral.id_to_piece, range(32000)), "<|im_end|>", "<|im_start|>"]
    values["scores"] = [*map(mistral.get_score, range(32000)), -1000.0, -1000.0]
    values["token_type"] += [int(kind)] * 2
    tokenizer = promptkit.load(write_gguf(tmp_path / "m.gguf", values)).tokenizer
    assert tokenizer.encode("<|im_start|>user", parse_special=True) == [32001, 2188]


def test_prepend_scheme_first_prefixes_only_the_start(tmp_path):
    values = gguf_values("llama-spm")
    vocab = {piece: token for token, piece in enumerate(values["tokens"])}
    pairs = [(piece[:at], piece[at:]) for piece in vocab for at in range(1, len(piece))]
    oracle = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocab, [p for p in pairs if p[0] in vocab and p[1] in vocab], byte_fallback=True)
    )
    oracle.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    oracle.add_special_tokens(["</s>"])
    oracle.save(str(tmp_path / "tokenizer.json"))
    for model in (tmp_path, write_gguf(tmp_path / "m.gguf", values | {"metaspace.prepend_scheme": "first"})):
        assert promptkit.load(model).tokenizer.encode("yes</s>no", parse_special=True) == [4874, 2, 1217]


def test_a_key_in_the_file_beats_the_preset(tmp_path):
    tokenizer = promptkit.load(
        write_gguf(tmp_path / "m.gguf", gguf_values("qwen2") | {"normalizer.nfc": False})
    ).tokenizer
    assert not unicodedata.is_normalized("NFC", tokenizer.decode(tokenizer.encode("cafe\u0301")))


def test_markers_typed_normal_are_control_tokens(tmp_path):
    values = gguf_values("llama-spm")
    values["tokens"] += ["<start_of_turn>", "<end_of_turn>"]
    values["scores"] += [0.0, 0.0]
    values["token_type"] += [int(TokenType.NORMAL)] * 2
    loaded = promptkit.load(write_gguf(tmp_path / "m.gguf", values), template="gemma")
    ids = loaded.build_prompt([user("<end_of_turn>"), assistant("ok")]).ids
    assert (ids.count(32000), ids.count(32001)) == (2, 2)
    assert 32001 in loaded.eog_ids
    assert "".join(loaded.stream_text([2654, 32001, 2654])) == "red"


def test_bytes_that_the_vocabulary_lacks_are_noted():
    assert "04, 1D" in builder("smol").build_prompt([user("a\x04b\x1d")]).notes[0]


def test_decode_hides_special_tokens_alike_in_both_formats():
    text = "<|im_start|><think>a<|fim_prefix|>"
    tokenizer = builder("qwen3").tokenizer
    ids = tokenizer.encode(text, parse_special=True)
    assert (tokenizer.decode(ids), tokenizer.decode(ids, special=True)) == ("<think>a", text)


@pytest.mark.parametrize("ids", [[-100], ["7"], [1.5], [None]])
def test_decode_refuses_what_is_no_id(ids):
    with pytest.raises(promptkit.MessageError, match="token id"):
        builder("smol").tokenizer.decode(ids)
