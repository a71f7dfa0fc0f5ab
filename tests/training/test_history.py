"""Long chats with `history="generated"`, which are rendered a few turns at a time."""

import pytest

from promptkit.prompt import pipeline
from tests import material
from tests.chats import TOOLS, assistant, call, calls, result, system, user
from tests.models import fitted, transformers_text
from tests.prompt.masked import trained

_TEMPLATE = (
    "{%- for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}COUNT<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def questions(count):
    rounds = [(user(f"Q{n}"), assistant(f"A{n}", reasoning_content=f"T{n}")) for n in range(count)]
    return [system("S"), *(message for messages in rounds for message in messages)]


def switching(count):
    chat = questions(count)
    for at in range(1, len(chat), 14):
        chat[at]["content"] += " /think" if at % 4 == 1 else " /no_think"
    return chat


def one_task(count):
    steps = [
        (calls(call({"city": f"C{n}"}, call_id=f"c{n:08}"), reasoning_content=f"T{n}"), result("R", call_id=f"c{n:08}"))
        for n in range(count)
    ]
    return [user("Q"), *(message for messages in steps for message in messages), assistant("A")]


@pytest.mark.parametrize("counts", [False, True])
def test_each_turn_of_a_long_chat_is_written_as_in_the_whole_chat(counts):
    count = "{% if m.role == 'user' %} {{ loop.index0 }}{% endif %}" if counts else ""
    model, oracle = fitted(_TEMPLATE.replace("COUNT", count))
    (sample,) = model.training_samples(questions(15), history="generated")
    turns = [f"<think>T{n}</think>A{n}<|im_end|>" for n in range(15)]
    asked = [f"Q{n} {2 * n + 1}" if counts else f"Q{n}" for n in range(15)]
    rounds = [
        f"\n<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n{a}" for q, a in zip(asked, turns, strict=True)
    ]
    assert sample.ids == oracle.encode("<|im_start|>system\nS<|im_end|>" + "".join(rounds)).ids
    assert trained(sample) == turns
    assert list(dict.fromkeys(owner for owner in sample.message_indices if owner >= 0)) == list(range(31))


def test_each_turn_of_a_long_chat_follows_the_switch_that_then_held():
    source, chat = material.template("NVIDIA-Nemotron-Nano-v2"), switching(30)
    (sample,) = fitted(source)[0].training_samples(chat, history="generated", strict=False)
    for n, turn in enumerate(trained(sample)):
        thinks = transformers_text(source, chat[: 2 * n + 2], True).endswith("<think>\n")
        assert (thinks, f"T{n}" in turn, f"A{n}" in turn) == (n // 7 % 2 == 0, thinks, True)


def test_a_switch_that_shows_only_in_the_last_turn_is_followed_too():
    source = "{% set ns = namespace(shouts=false) %}" + _TEMPLATE.replace(
        "COUNT",
        "{% if m.content.startswith('/') %}{% set ns.shouts = m.content == '/shout' %}{% endif %}"
        "{% if ns.shouts and loop.last and m.role == 'assistant' %}!{% endif %}",
    )
    chat = questions(40)
    chat[7]["content"], chat[61]["content"] = "/shout", "/calm"
    (sample,) = fitted(source)[0].training_samples(chat, history="generated")
    assert trained(sample) == [f"<think>T{n}</think>A{n}{'!' * (3 <= n < 30)}<|im_end|>" for n in range(40)]


def test_each_turn_of_a_long_task_is_what_a_roll_out_holds():
    (model, oracle), chat = fitted(material.template("QwQ-32B")), one_task(20)
    (sample,) = model.training_samples(chat, tools=TOOLS, history="generated")
    conversation = model.conversation(chat[:1], tools=TOOLS, chat_template_kwargs={"enable_thinking": True})
    for n, returned in enumerate(chat[2::2]):
        made = f'<tool_call>\n{{"name": "get_weather", "arguments": {{"city": "C{n}"}}}}\n</tool_call>'
        conversation.add_generated(oracle.encode(f"T{n}\n</think>\n\n{made}<|im_end|>").ids)
        conversation.add_messages([returned])
    length = len(conversation.ids)
    assert (sample.ids[:length], sample.assistant_mask[:length]) == (conversation.ids, conversation.generated_mask)


@pytest.mark.parametrize(
    ("name", "chat"),
    [
        ("Qwen3-0.6B", questions),
        ("NVIDIA-Nemotron-Nano-v2", switching),
        ("QwQ-32B", one_task),
        ("Qwen2.5-7B-Instruct", one_task),  # which has no form for reasoning
    ],
)
def test_the_work_grows_in_step_with_the_turns(monkeypatch, name, chat):
    model, rendered, render = fitted(material.template(name))[0], [], pipeline.render
    monkeypatch.setattr(pipeline, "render", lambda *given: rendered.append(len(given[2])) or render(*given))
    work = []
    for count in (20, 100):
        model.training_samples(chat(count), tools=TOOLS, history="generated", strict=False)
        work.append(sum(rendered) - sum(work))
    assert work[1] < 8 * work[0]
