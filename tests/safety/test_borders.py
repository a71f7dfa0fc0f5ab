"""`{% border %}`: nothing merges across it, it writes no text, and only a template sets it."""

import pytest

import promptkit
from promptkit.guard import Ledger, Rendering, concat, distrust
from promptkit.guard.traced import grant
from tests.safety.tiny import Tiny, assistant, user

_STAND_IN = "\ufdd0"
_CHAT = (
    "{% for m in messages %}<|{{ m.role }}|>a{% border %}{{ m.content }}{% border %}b<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>a{% border %}{% endif %}"
)


def tiny(template):
    return Tiny(
        [{"id": at, "content": f"<|{name}|>"} for at, name in enumerate(["user", "assistant", "end"], 257)],
        config={"chat_template": template, "eos_token": "<|end|>"},
        model={"merges": [["a", "b"]], "vocab": _VOCABULARY},
    )


_VOCABULARY = {chr(byte) if chr(byte) in "ab" else f"<0x{byte:02X}>": byte for byte in range(256)} | {"ab": 256}


def read(prompt):
    """The text, with a control token as `|` and the merged token as `M`."""
    return b"".join(b"M" if token == 256 else b"|" if token > 255 else bytes([token]) for token in prompt.ids).decode()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("a{{ messages[0].content }}b", "MMM"),
        ("a{% border %}{{ messages[0].content }}b", "abMM"),
        ("{% border %}a{{ messages[0].content }}{% border %}{% border %}b{% border %}", "MMab"),
        ("{% macro f(x) %}a{% border %}{{ x }}{% endmacro %}{% set y = f(messages[0].content) %}{{ y ~ 'b' }}", "abMM"),
    ],
)
def test_nothing_merges_across_a_border(template, expected):
    prompt = tiny(template).builder.build_prompt([user("baba")])
    assert (prompt.text, read(prompt)) == ("ababab", expected)
    assert prompt.escaped_text == prompt.text
    assert "".join(prompt.text[start:end] for start, end in prompt.offsets) == "ababab"


@pytest.mark.parametrize("kind", [str, promptkit.Trusted])
def test_data_neither_sets_nor_removes_one(kind):
    text = f"b{_STAND_IN}a{{%border%}}b{_STAND_IN}a"
    prompt = tiny(_CHAT).builder.build_prompt([user(kind(text))], chat_template_kwargs={"border": ""})
    assert read(prompt) == f"|a{text}b||a"


def test_a_generation_block_keeps_its_place():
    template = "a{% border %}b{% generation %}a{% border %}b{% endgeneration %}{% border %}a{{ messages[0].content }}"
    assert tiny(template).builder.build_prompt([assistant("b")]).assistant_mask == [0, 0, 1, 1, 0]


def test_a_prefill_keeps_them():
    prompt = tiny(_CHAT).builder.build_prompt([user("ba"), assistant("bab")], continue_final_message=True)
    assert read(prompt) == "|abab||abM"


@pytest.mark.parametrize("history", ["template", "generated"])
def test_a_sample_keeps_them(history):
    (sample,) = tiny(_CHAT).builder.training_samples([user("ba"), assistant("ba")] * 2, history=history)
    assert read(sample) == "|abab|" * 4


def test_a_conversation_keeps_them():
    chat = tiny(_CHAT).builder.conversation([user("ba")])
    chat.add_generated([*b"bb", 259])
    chat.add_messages([user("ba")])
    assert read(chat) == "|abab||abb||abab||a"


def rendering(text, *borders):
    return Rendering(distrust(text), Ledger(), {}, borders=borders)


def test_a_splice_moves_borders_and_drops_those_within_what_it_replaces():
    spliced = rendering("0123456789", *range(11)).splice_all([(1, 3, "x"), (5, 8, "yyyy")])
    assert spliced.borders == [0, 1, 2, 3, 4, 8, 9, 10]


def test_another_start_brings_its_own_borders():
    joined = rendering("012345", 1, 3, 5).with_start(rendering("wxyz", 2), 3)
    assert (joined.text, joined.borders) == ("wxyz345", [2, 4, 6])


def ledger_of(*indices):
    ledger = Ledger()
    texts = [ledger.message(user(f"m{index}"), index)["content"] for index in indices]
    return ledger, texts


def test_a_rendering_under_a_longer_ledger_keeps_its_borders_and_each_character_its_origin_and_trust():
    (short, texts), (long, _) = ledger_of(0, 3, 4), ledger_of(0, 1, 2, 3, 4, 5)
    text = concat([grant("t"), distrust("u"), *texts, grant("g", 3), grant("h", 4)])
    given = Rendering(text, short, {0: "user"}, borders=[2])
    moved = given.renumbered(long, [0, 1, 2, 5, 6])
    assert (moved.text, moved.ledger, moved.roles, moved.borders) == (given.text, long, {0: "user"}, [2])
    for at in range(len(text)):
        assert (moved.origin_at(at), moved.is_trusted_at(at)) == (given.origin_at(at), given.is_trusted_at(at))


@pytest.mark.parametrize("indices", [(0, 1, 2, 4, 3), (5, 1, 2, 3, 4), (0, 1, 2, 3)])
def test_a_rendering_is_not_put_under_a_ledger_of_other_origins(indices):
    short, texts = ledger_of(0, 3, 4)
    with pytest.raises(ValueError, match=r"^the text would have the origins of others$"):
        Rendering(concat(texts), short, {}).renumbered(ledger_of(*indices)[0], [0, 1, 2, 5, 6])
