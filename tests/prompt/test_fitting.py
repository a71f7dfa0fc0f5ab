import pytest

import promptkit
from promptkit.render.renderer import Renderer
from tests import material
from tests.chats import ROUND_TRIP, assistant, system, user
from tests.models import builder, reference_ids, transformers_text

QWEN = "Qwen2.5-7B-Instruct"
CHAT = [
    system("Be brief."),
    user("One"),
    assistant("1"),
    *ROUND_TRIP,
    assistant("Wet"),
    system("Be kind."),
    user("Last"),
]


def expected(dropped):
    kept = [message for index, message in enumerate(CHAT) if index not in dropped]
    return reference_ids("qwen3", transformers_text(material.template(QWEN), kept, True))


@pytest.mark.parametrize(("dropped", "one_fewer"), [((), (1, 2)), ((1, 2), (1, 2, 3, 4, 5, 6))])
def test_the_fewest_oldest_whole_turns_are_dropped(dropped, one_fewer):
    for budget, lost in ((len(expected(dropped)), dropped), (len(expected(dropped)) - 1, one_fewer)):
        prompt = builder("qwen3", QWEN).build_prompt(CHAT, max_prompt_tokens=budget)
        assert (prompt.ids, prompt.dropped) == (expected(lost), lost)
        assert set(prompt.message_indices) == {-1, *range(len(CHAT))} - set(lost)


def test_a_budget_too_small_says_what_is_needed():
    needed = len(expected(range(1, 7)))
    with pytest.raises(promptkit.PromptTooLongError, match=f"needs {needed} tokens"):
        builder("qwen3", QWEN).build_prompt(CHAT, max_prompt_tokens=needed - 1)


def test_a_call_is_never_parted_from_its_result():
    chat = [*ROUND_TRIP[:2], user("Hurry"), ROUND_TRIP[2], assistant("Wet"), user("Last")]
    model = builder("qwen3", QWEN)
    assert model.build_prompt(chat, max_prompt_tokens=len(model.build_prompt(chat)) - 1).dropped == (0, 1, 2, 3, 4)


def test_the_number_of_renders_is_logarithmic(monkeypatch):
    renders, render = [], Renderer.render
    monkeypatch.setattr(Renderer, "render", lambda *args, **kwargs: renders.append(1) or render(*args, **kwargs))
    assert builder("smol").build_prompt([user("a"), assistant("b")] * 1024, max_prompt_tokens=500).dropped
    assert len(renders) <= 13
