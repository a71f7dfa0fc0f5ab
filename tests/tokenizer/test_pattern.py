"""Patterns mean what they mean to `tokenizers`, on its version of Unicode, and end."""

import time
from itertools import product

import pytest
import tokenizers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import promptkit
from promptkit.model import patterns
from promptkit.model.description import Split
from promptkit.model.presets import PRESETS
from promptkit.tokenizer import pattern
from promptkit.tokenizer.splitting import compile_steps
from tests.models import ENGINES, builder, reference_ids
from tests.tokenizer.kinds import mixed_texts
from tests.tokenizer.telling import BYTES, split, with_steps
from tests.tokenizer.unicode_tables import CHARACTERS

BEHAVIORS = {
    "Isolated": "isolated",
    "Removed": "removed",
    "Contiguous": "contiguous",
    "MergedWithPrevious": "merged_with_previous",
    "MergedWithNext": "merged_with_next",
}
POSIX = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit".split()


def assert_splits_alike(source, texts, behavior="Isolated", invert=False):
    oracle = tokenizers.pre_tokenizers.Split(tokenizers.Regex(source), BEHAVIORS[behavior], invert)
    ours = compile_steps([Split(source, behavior, invert)])
    for text in texts:
        assert ours(text) == [word for word, _ in oracle.pre_tokenize_str(text)], (source, text[:100])


@pytest.mark.slow
@pytest.mark.parametrize(
    "members",
    [
        *r"\w [\w] \W [^\W_] \h \d \s \P{L} \p{^N} \p{Word} \p{Han} \p{Latin} \p{Emoji}".split(),
        *(rf"\p{{{name}}}" for name in "L Lu Ll Lo Lm M Mn Mc N P S C Cn Z Punct Alnum".split()),
        *(f"[[:{name}:]]" for name in POSIX),
    ],
)
def test_a_class_has_the_members_that_it_has_in_tokenizers(members):
    text = "".join(CHARACTERS)
    removed = tokenizers.normalizers.Replace(tokenizers.Regex(f"{members}+"), "").normalize_str(text)
    assert set("".join(compile_steps([Split(f"{members}+", "Removed")])(text))) ^ set(removed) == set()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "source",
    [
        r"\w+|[^\w\s]+",
        r"\b",
        r"\B.",
        r"[\W\d]+",
        r"\h+|\H",
        r"\d{1,3}+",
        "(?m)..",
        "[a-z||0-9]",
        r"^.|.$",
        r"\x{1F989}|\R",
    ],
)
@pytest.mark.slow
def test_a_pattern_gives_the_ids_of_tokenizers(tmp_path, source, engine):
    oracle = tokenizers.Tokenizer.from_file(str(with_steps(tmp_path, [split(source, "Isolated"), BYTES])))
    encode = promptkit.load(tmp_path, engine=engine).tokenizer.encode
    for text in mixed_texts(150):
        assert encode(text) == oracle.encode(text).ids, text


ATOMS = [
    *r"a B é 1 - . \w \W \d \s \S \h \n \. [ab] [^a\s] [a-c&&[^b]] [\w-] [--a] [a~~b]".split(),
    *r"[\b] []a] [[:^alpha:]] { x{a}".split(),
    *r"\b \B ^ $ \A \z \Z \R \N (?i) (?m) | | ( ( (?: (?i: (?= (?! (?> ) ) ) (?<=a) (?<!\d)".split(),
    *"* + ? *? +? ?+ ++ {2} {1,2} {,2} {2,} {1,2}+ {1,2}? {2}? {2}+".split(),
]


@pytest.mark.slow
@settings(max_examples=500)
@given(atoms=st.lists(st.sampled_from(ATOMS), min_size=1, max_size=5), behavior=st.sampled_from(sorted(BEHAVIORS)))
def test_any_pattern_splits_as_in_tokenizers(atoms, behavior):
    try:
        tokenizers.Regex("".join(atoms))
    except Exception:
        assume(False)
    texts = mixed_texts(12, [*"aAbBé1² \n-~{x.]", "aa", "\r\n", "\u200d"])
    assert_splits_alike("".join(atoms), texts, behavior)


@pytest.mark.parametrize("source", [patterns.LLAMA3, patterns.QWEN2, f"a{patterns.QWEN2}"])
def test_the_usual_pattern_splits_each_short_text_as_in_tokenizers(source):
    assert_splits_alike(source, map("".join, product("'aSl\u017f1 \n!\u088f", repeat=4)))


NEWER = [
    "a \U0001fa8a",
    "1\U00011de01",
    "a\u088fb",
    "A\u0295B \u0295A",
    "\n\n\u180e",
    "a  \u180e",
    "x \u1acf!",
    "a\U0003d000",
]


@pytest.mark.parametrize("source", [patterns.DEEPSEEK3, patterns.GPT4O, patterns.LLAMA3, patterns.THREE_DIGITS])
def test_a_character_newer_than_the_references_unicode_splits_as_unassigned(source):
    assert_splits_alike(source, NEWER)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["smol", "deepseek_v3"])
def test_characters_that_versions_of_unicode_differ_on_give_the_ids_of_tokenizers(name, engine):
    for text in NEWER * 2:
        assert builder(name, engine=engine).tokenizer.encode(text) == reference_ids(name, text), text


@pytest.mark.parametrize("name", ["superbpe", "afmoe", "tiny_aya"])
def test_a_long_number_is_cut_into_thousands_in_one_pass(name):
    (source,) = (source for source in PRESETS[name].splits if "(?=(?:" in source)
    assert_splits_alike(source, ["1234 12345a 123456.1234567", "7" * 301])
    start = time.thread_time()
    compile_steps([Split(source)])("1" * 30_000 + "x")
    assert time.thread_time() - start < 0.5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", ["a" * 60, ("a" * 22 + " ") * 5000], ids=["one word", "many words"])
def test_a_pattern_that_backtracks_without_end_is_stopped(tmp_path, monkeypatch, engine, text):
    monkeypatch.setattr(pattern, "_SECONDS", 0.05)
    monkeypatch.setattr(pattern, "_SECONDS_PER_CHARACTER", 0)
    steps = [split(" ", "Isolated"), split(r"(a|aa|a{1,3})+(?=b)\1", "Isolated"), BYTES]
    tokenizer = promptkit.load(with_steps(tmp_path, steps), engine=engine).tokenizer
    assert tokenizer.encode("b") == tokenizer.encode("b")
    start = time.process_time()
    with pytest.raises(promptkit.ModelError, match="backtracks without end"):
        tokenizer.encode(text)
    assert time.process_time() - start < 2
