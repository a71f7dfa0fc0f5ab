"""Rank files, against Meta's and Qwen's own tokenizers and against tiktoken."""

import pytest
import tiktoken
from tiktoken.load import load_tiktoken_bpe

import promptkit
from tests.chats import HI, user
from tests.model import makers
from tests.model.makers import SMALL_TOKENS, mixed_texts, rank_file, small_ranks, write

ECHO = "{{ messages[0].content }}"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI = (
    rf"[\p{{Han}}]+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


@pytest.fixture(autouse=True)
def without_tiktokens_cache(monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")


def encoding(path, pattern):
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=load_tiktoken_bpe(str(path)), special_tokens={})


def assert_same(model, encode, decode, special, count=2000):
    for text in mixed_texts(count):
        ids = encode(text)
        assert model.tokenizer.encode(text) == ids, text
        assert model.tokenizer.decode(ids[1:]) == decode(ids[1:]), text
    spelled = "".join(special)
    assert model.tokenizer.encode(spelled, parse_special=True) == list(special.values())
    assert model.with_template(ECHO).build_prompt([user(spelled)]).ids == encode(spelled)


@pytest.mark.parametrize("family", ["llama3", pytest.param("llama4", marks=pytest.mark.slow)])
def test_a_llama_file_is_told_by_its_size(family):
    model, oracle = promptkit.load(rank_file(family)), makers.llama_tokenizer(family)
    assert_same(model, oracle.model.encode_ordinary, oracle.decode, oracle.special_tokens)
    assert model.tokenizer.encode("Hi", add_special=True) == oracle.encode("Hi", bos=True, eos=False)
    assert model.eog_ids >= set(oracle.stop_tokens)


@pytest.mark.slow
def test_qwens_file_is_told_by_its_class(tmp_path):
    config = {"tokenizer_class": "QWenTokenizer"}
    write(tmp_path, {"qwen.tiktoken": rank_file("qwen").read_bytes(), "tokenizer_config.json": config})
    oracle = makers.qwen_tokenizer()

    def encode(text):
        return oracle.convert_tokens_to_ids(oracle.tokenize(text, allowed_special=set()))

    assert_same(promptkit.load(tmp_path), encode, oracle.tokenizer.decode, oracle.special_tokens)
    assert_same(promptkit.load(rank_file("qwen"), pattern="qwen"), encode, oracle.tokenizer.decode, {}, 100)


def kimi_folder(folder, ranks, size):
    names = {size: "[BOS]", size + 1: "[EOS]", size + 3: "<|im_end|>", size + 9: "<think>"}
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "added_tokens_decoder": {str(i): {"content": text, "special": text != "<think>"} for i, text in names.items()},
        "bos_token": "[BOS]",
        "eos_token": "[EOS]",
        "chat_template": "{{ bos_token }}{{ messages[0].content }}<|im_end|>",
    }
    return write(folder, {"tiktoken.model": ranks, "tokenizer_config.json": config})


@pytest.mark.slow
def test_kimis_class_outranks_the_size(tmp_path):
    """No file of Kimi's is at hand, so Llama's ranks stand in."""
    model = promptkit.load(kimi_folder(tmp_path, rank_file("llama3").read_bytes(), 128_000))
    oracle = encoding(rank_file("llama3"), KIMI)
    assert_same(model, oracle.encode, oracle.decode, {"[BOS]": 128_000, "<|reserved_token_128002|>": 128_002})


def test_a_config_names_kimis_special_tokens(tmp_path):
    size = len(SMALL_TOKENS)
    model = promptkit.load(kimi_folder(tmp_path, small_ranks(), size))
    assert model.build_prompt(HI).ids == [size, SMALL_TOKENS.index(b"Hi"), size + 3]
    assert model.tokenizer.decode([size, size + 2, size + 9]) == "<think>"


@pytest.mark.parametrize("name", ["TikTokenTokenizer", "QWenTokenizer"])
def test_a_file_cut_at_the_end_of_a_line_is_refused(tmp_path, name):
    config = {"tokenizer_class": name, "added_tokens_decoder": {"300": {"content": "[BOS]"}}}
    with pytest.raises(promptkit.ModelError, match=r"tiktoken\.model has 264 ranks.*truncated"):
        promptkit.load(write(tmp_path, {"tiktoken.model": small_ranks(), "tokenizer_config.json": config}))


@pytest.mark.parametrize("pattern", [CL100K, r"\w+|\W", r"[\w ]{2}+|^.|\s+$", r"\p{L}+", r"(?i)(a)b|[$^]|."])
def test_a_given_pattern_means_what_it_does_to_tiktoken(tmp_path, pattern):
    path = write(tmp_path, {"own.tiktoken": small_ranks()}) / "own.tiktoken"
    tokenizer, oracle = promptkit.load(path, pattern=pattern).tokenizer, encoding(path, pattern)
    for text in ["1123123 aB$", "a  \n  \nb  ", *mixed_texts(200)]:
        assert tokenizer.encode(text) == oracle.encode(text), text


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (None, "pass pattern="),
        ("lama3", "one of llama3"),
        ("", "one of llama3"),
        (r"\b.+", "not supported"),
        ("(?m).$", "not supported"),
        ("(.", r"tokenizer\.model.*brackets"),
        (7, "must be a str"),
    ],
)
def test_a_pattern_is_never_guessed(tmp_path, pattern, cause):
    with pytest.raises(promptkit.ModelError, match=cause):
        promptkit.load(write(tmp_path, {"tokenizer.model": small_ranks()}), pattern=pattern)


def test_the_size_tells_nothing_beside_an_unknown_class(tmp_path):
    files = {"x.tiktoken": rank_file("llama3").read_bytes(), "tokenizer_config.json": {"tokenizer_class": "XTokenizer"}}
    with pytest.raises(promptkit.ModelError, match="pass pattern="):
        promptkit.load(write(tmp_path, files))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (write(tmp_path, {"x.tiktoken": small_ranks()}) / "x.tiktoken").open("ab") as file:
        file.truncate(1 << 30)
    with pytest.raises(promptkit.ModelError, match=r"x\.tiktoken is larger than"):
        promptkit.load(tmp_path, pattern="llama3")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    write(tmp_path, {"tokenizer.model": b"\xef\xbb\xbf" + small_ranks().replace(b"\n", b"\r\n\r\n")})
    assert promptkit.load(tmp_path, pattern="llama3").tokenizer.encode("Hi123") == [259, 258]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"SGk= 259\n", b"", "no token of rank 259"),
        (b"SGk=", b"MTI=", "comes twice"),
        (b"SGk=", b"SG*=", "base64"),
        (b"SGk= 259", b"SGk=", "each line"),
        (b"QQ== 65", b"QUE= 65", "byte 41"),
    ],
)
def test_damage_is_named(tmp_path, old, new, cause):
    with pytest.raises(promptkit.ModelError, match=rf"tokenizer\.model is malformed.*{cause}"):
        promptkit.load(write(tmp_path, {"tokenizer.model": small_ranks().replace(old, new)}), pattern="llama3")
