import pytest

import promptkit
from tests.models import builder, reference


def test_token_bytes_join_to_the_text():
    tokenizer, text = builder("smol").tokenizer, "<|im_start|> naïve 🦉\n"
    parts = list(map(tokenizer.token_bytes, reference("smol").encode(text).ids))
    assert b"".join(parts) == text.encode()
    assert b"\x89" in parts


def test_token_bytes_of_sentencepiece_are_spaces_and_raw_bytes():
    assert list(map(builder("llama-spm").tokenizer.token_bytes, (1, 13, 258, 278))) == [b"<s>", b"\n", b"\xff", b" the"]


def test_an_id_past_the_vocabulary_has_no_bytes_and_what_is_no_id_is_refused():
    tokenizer = builder("smol").tokenizer
    assert tokenizer.token_bytes(tokenizer.vocab_size) == b""
    with pytest.raises(promptkit.MessageError, match="token id"):
        tokenizer.token_bytes(-1)


@pytest.mark.parametrize("name", ["smol", "gpt2", "qwen3"])
def test_vocab_size_is_that_of_tokenizers(name):
    assert builder(name).tokenizer.vocab_size == reference(name).get_vocab_size()


@pytest.mark.parametrize(("gguf", "folder"), [("gpt-2", "gpt2"), ("llama-bpe", "llama3_1")])
def test_one_vocabulary_has_one_fingerprint_in_both_formats(gguf, folder):
    assert builder(gguf).tokenizer.fingerprint == builder(folder).tokenizer.fingerprint
    assert builder(gguf).tokenizer.fingerprint != builder("smol").tokenizer.fingerprint
