"""Ten times the text takes about ten times as long, where a quadratic cost would take a hundred."""

import random
import time

import pytest

from tests.chats import user
from tests.models import builder, reference_ids
from tests.tokenizer.kinds import loaded

TEXTS = {
    "marks": lambda size: "a" + "\u0301\u0316" * size,
    "marks that decompose": lambda size: "a" + "\u0f73\u0344\uff9e" * size,
    "flags": lambda size: "e\u0301" + "🇩🇪" * size,
    "joiners": lambda size: "e\u0301👩" + "\u200d\u0301" * size + "👩\u200d" * size,
    "conjuncts": lambda size: "e\u0301" + "क्" * size,
    "jamo": lambda size: "\u1100" * size + "\u1161" * size,
    "spaces": lambda size: "a" + " " * size + "a" + "\n " * size,
    "unknowns": lambda size: "🦉a \x04" * size,
}
ECHO = "{{ messages[0].content }}"


def seconds(work, text):
    start = time.thread_time()
    work(text)
    return time.thread_time() - start


@pytest.mark.slow
@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("name", ["qwen3", "t5", "t5-spiece", "bert"])
def test_ids_and_offsets_take_time_in_step_with_the_text(name, kind):
    model = builder(name, ECHO) if name == "qwen3" else loaded(name)

    def work(text):
        return model.build_prompt([user(text)]).offsets

    work(TEXTS[kind](50))
    small = seconds(work, TEXTS[kind](1000))
    assert any(seconds(work, TEXTS[kind](size)) < 25 * small + 0.005 for size in (10_000, 10_001))


@pytest.mark.slow
@pytest.mark.parametrize("letters", [" ", "ab", "é你好🦉", "etaoin"])
@pytest.mark.parametrize("name", ["llama3_1", "llama2"])
def test_a_word_that_the_native_engine_takes_in_windows_gives_the_ids_of_tokenizers(name, letters):
    text = "Say x" + "".join(random.Random(0).choices(letters, k=140_000)) + "y twice."
    assert builder(name, engine="native").tokenizer.encode(text) == reference_ids(name, text)


@pytest.mark.slow
def test_a_million_spaces_take_the_native_engine_at_most_twenty_times_a_tenth():
    encode = builder("llama3_1", engine="native").tokenizer.encode
    encode(" " * 200_000)
    assert seconds(encode, " " * 1_000_000) < 20 * seconds(encode, " " * 100_000)
