import copy
import json
import pickle
import re

import numpy as np
import pytest

import promptkit
from promptkit import MessageError, ReplyParser, Trusted
from tests import material
from tests.chats import HI, ROUND_TRIP, assistant, result, system, user
from tests.models import builder, fitted, reference_ids, transformers_text
from tests.prompt.masked import needed_tools
from tests.prompt.vision import image
from tests.prompt.vision import model as vision_model
from tests.render.rendered import ALL_TEMPLATES, NEMO, PARALLEL, TOOL_TEMPLATES, TOOLS, in_order, model_for, sweep

HELLO = [2797, 5365, 2]


def written(model, chat):
    """The ids that a model would sample for the last turn."""
    sample = model.training_samples(chat, tools=TOOLS)[-1]
    return [token for token, bit in zip(sample.ids, sample.assistant_mask, strict=True) if bit]


def spelled(model, ids):
    return model.tokenizer.decode(ids, special=True)


def two_turns(**options):
    chat = builder("smol").conversation(HI, **options)
    chat.add_generated(HELLO, logprobs=[-0.5, -1, 0.0])
    chat.add_messages([user("More")])
    return chat


def stored(model, chat):
    return model.restore(json.loads(json.dumps(chat.to_dict(), allow_nan=False)))


def results_of(chat):
    return chat.ids, chat.generated_mask, chat.logprobs, chat.turn_spans, chat.messages, chat.injections, chat.notes


def test_logprobs_and_spans_are_aligned_with_the_ids():
    chat = two_turns()
    chat.add_generated(np.array(HELLO[:1]), np.array([-2], "f4"))
    chat.add_generated(HELLO[1:])
    assert [chat.ids[start:end] for start, end in chat.turn_spans] == [HELLO, HELLO]
    assert [chat.logprobs[start:end] for start, end in chat.turn_spans] == [[-0.5, -1, 0], [-2, None, None]]
    assert (len(chat.logprobs), len(chat.logprobs) - chat.logprobs.count(None)) == (len(chat.ids), 4)


@pytest.mark.parametrize("logprobs", [[-1], [-1] * 4, [0, 0, float("nan")], [0, 0, None], "123", 1, [0, 0, 10**999]])
def test_bad_logprobs_change_nothing(logprobs):
    chat = two_turns()
    before = chat.to_dict()
    with pytest.raises(MessageError, match="logprobs"):
        chat.add_generated(HELLO, logprobs)
    assert chat.to_dict() == before


@pytest.mark.parametrize("fork", [promptkit.Conversation.fork, copy.copy, copy.deepcopy])
def test_forks_go_their_own_ways(fork):
    chat, alone = two_turns(), two_turns()
    chat.add_generated(HELLO[:1], [-1])
    other = fork(chat)
    assert other.add_generated([2]).content == "hel"
    other.add_messages([user("Other")])
    alone.add_generated(HELLO[:1], [-1])
    for each in (chat, alone):
        assert each.add_generated(HELLO[1:]).content == "hello"
        each.add_messages([user("Same")])
    assert results_of(chat) == results_of(alone)
    assert (
        other.prompt.text == builder("smol").build_prompt([*alone.messages[:3], assistant("hel"), user("Other")]).text
    )


def test_the_prompt_is_the_real_conversation():
    chat = two_turns()
    real = [*HI, assistant("hello"), user("More")]
    assert chat.messages == real
    for prompt in (chat.prompt, pickle.loads(pickle.dumps(chat.prompt))):
        assert (prompt.ids, prompt.assistant_mask) == (chat.ids, chat.generated_mask)
        assert prompt.text == builder("smol").build_prompt(real).text == "".join(each.text for each in prompt.segments)
        assert [prompt.text[start:end] for start, end in prompt.offsets] == [
            spelled(builder("smol"), [i]) for i in chat.ids
        ]
        assert builder("smol").parse_reply(HELLO, prompt).content == "hello"
        assert "zq" not in prompt._repr_html_()


def test_a_change_to_a_reply_does_not_reach_the_conversation():
    model = model_for("Qwen2.5-7B-Instruct")
    chat = model.conversation(HI, tools=TOOLS)
    chat.add_generated(written(model, ROUND_TRIP[:2])).tool_calls[0].arguments.clear()
    assert "Oslo" in chat.messages[1]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize(
    ("begun", "rest"),
    [
        (assistant("", reasoning_content="Let"), " me.\n</think>\n\nIt is"),
        (assistant(Trusted("<think>\nLet")), " me.\n</think>\n\nIt is"),
        (assistant("It", reasoning_content="Let me."), " is"),
    ],
)
def test_a_prefill_and_its_continuation_are_one_message(begun, rest):
    model = model_for("Qwen3-0.6B")
    chat = stored(model, model.conversation([*HI, begun], continue_final_message=True))
    chat.add_generated(model.tokenizer.encode(f"{rest}<|im_end|>", parse_special=True))
    chat.add_messages(HI)
    assert stored(model, chat).messages == [*HI, assistant("It is", reasoning_content="Let me."), *HI]


@pytest.mark.parametrize("name", [each for each in TOOL_TEMPLATES if not re.search("Nemo-|Small-3.2", each.values[0])])
def test_an_agent_gets_what_the_whole_history_would_give(name):
    """Old rounds are left out of the rendering, and that must not show."""
    model = model_for(name)
    calling = written(model, ROUND_TRIP[:2])
    answering = model.tokenizer.encode("Done")
    chat = model.conversation(HI, tools=TOOLS)
    for step, ids in enumerate([calling, answering, calling, calling, answering, calling]):
        before = model.parse_reply(ids, chat.prompt)
        reply = chat.add_generated(ids)
        assert reply == before
        added = [result(f"R{step}", call_id=each.id) for each in reply.tool_calls] or [user(f"R{step}")]
        state = chat.to_dict() | {"context": list(range(len(chat.messages) - 1)), "needed": list(range(2 * step + 1))}
        whole = model.restore(state)
        chat.add_messages(added)
        whole.add_messages(added)
        assert chat.ids == whole.ids
    assert "zq" not in chat.prompt.text + json.dumps(chat.to_dict())


@pytest.mark.parametrize("name", TOOL_TEMPLATES)
def test_swapped_results_are_put_in_order(name):
    model = model_for(name)
    if len(model.training_samples(PARALLEL[:2], tools=TOOLS)) > 1 or "one call" in str(
        model.build_prompt(PARALLEL, tools=TOOLS).notes
    ):
        return  # the model stops after one call
    chat = model.conversation(PARALLEL[:1], tools=TOOLS)
    oslo, lima = chat.add_generated(written(model, PARALLEL[:2])).tool_calls
    chat.add_messages([result("R2", call_id=lima.id), result("R1", call_id=oslo.id)])
    added = spelled(model, chat.ids[chat.turn_spans[0][1] :])
    assert in_order(added, "R1", "R2") or lima.id in added.partition("R1")[0]


@pytest.mark.parametrize("name", ALL_TEMPLATES)
def test_a_system_message_and_two_users_can_be_added(name):
    model = model_for(name)
    chat = model.conversation(HI, tools=needed_tools(name))
    chat.add_generated(model.tokenizer.encode("A1"))
    chat.add_messages([system("S1"), user("Q1"), user("Q2")])
    assert in_order(chat.prompt.text, "A1", "S1", "Q1", "Q2")


def test_a_result_that_is_filled_in_for_the_sampled_turn_is_noted():
    model = model_for("Qwen2.5-7B-Instruct")
    chat = model.conversation(PARALLEL[:1], tools=TOOLS)
    _, lima = chat.add_generated(written(model, PARALLEL[:2])).tool_calls
    chat.add_messages([result("R2", call_id=lima.id)])
    assert [(note.code, note.place) for note in chat.notes] == [("result_missing", "messages[1].tool_calls[0]")]


def test_a_result_repeats_the_id_that_kimi_wrote():
    model = model_for("moonshotai-Kimi-K2")
    text = spelled(model, written(model, ROUND_TRIP[:2])).replace(":0", ":7")
    chat = model.conversation(HI, tools=TOOLS)
    chat.add_generated(model.tokenizer.encode(text, parse_special=True))
    chat.add_messages([result("R1", call_id="call_abc")])
    assert chat.prompt.text.count("functions.get_weather:7") == 2


@pytest.mark.parametrize(
    ("source", "first"),
    [
        ("{% for m in messages %}<|turn|>{{ loop.index }}:{{ m.content }}<|im_end|>{% endfor %}<|turn|>", "Go"),
        (material.template("NVIDIA-Nemotron-Nano-v2"), "Go /no_think"),
    ],
    ids=["numbers its turns", "obeys an old switch"],
)
def test_a_template_that_reads_old_turns_is_still_given_them(source, first):
    model, oracle = fitted(source)
    chat, real = model.conversation(HI), [*HI]
    for step in range(12):
        chat.add_generated(oracle.encode("</think>A1" if chat.prompt.text.endswith("<think>\n") else "A1").ids)
        real += [assistant("A1"), user("More" if step else first)]
        chat.add_messages(real[-1:])
        assert chat.prompt.text.endswith(transformers_text(source, real, True).rpartition("A1")[2])


@pytest.mark.parametrize("name", sweep(["Qwen3-0.6B", "gpt-oss-120b", "GLM-4.6", "gemma-4-31B-it"]))
def test_a_late_turn_renders_no_more_than_an_early_one(name):
    model, sizes = model_for(name), []
    chat, calling = model.conversation(HI, tools=TOOLS), written(model, ROUND_TRIP[:2])
    for step in range(24):
        made = chat.add_generated(calling if step % 4 else model.tokenizer.encode("Done")).tool_calls
        chat.add_messages([result("Rainy", call_id=made[0].id) if made else user("More")])
        sizes.append(len(chat.to_dict()["context"]))
    assert max(sizes) <= 13


def test_only_the_latest_of_many_switches_is_still_rendered():
    source = material.template("NVIDIA-Nemotron-Nano-v2")
    model, oracle = fitted(source)
    chat, real = model.conversation(HI), [*HI]
    for step in range(80):
        chat.add_generated(oracle.encode("</think>A1" if chat.prompt.text.endswith("<think>\n") else "A1").ids)
        real += [assistant("A1"), user("More" if step % 7 else "Go /think" if step % 2 else "Go /no_think")]
        chat.add_messages(real[-1:])
        assert chat.prompt.text.endswith(transformers_text(source, real, True).rpartition("A1")[2])
        assert len(chat.to_dict()["context"]) <= 13


def test_each_id_is_parsed_once(monkeypatch):
    pushed, push = [], ReplyParser.push
    monkeypatch.setattr(ReplyParser, "push", lambda parser, token: pushed.append(token) or push(parser, token))
    chat = builder("smol").conversation(HI)
    replies = [chat.add_generated([token]).content for token in HELLO]
    chat.add_messages(HI)
    assert (replies, pushed) == (["hel", "hello", "hello"], HELLO)


def test_restart_goes_on_where_the_template_moves_text():
    model = model_for(NEMO)
    chat = model.conversation([system("Be brief."), *HI], tools=TOOLS)
    (made,) = chat.add_generated(written(model, ROUND_TRIP[:2])).tool_calls
    chat.add_messages([result("Rainy", call_id=made.id)])
    chat.add_generated(model.tokenizer.encode("Wet<|eos|>", parse_special=True))
    with pytest.raises(promptkit.TemplateError, match=re.escape("chat.restart(messages)")):
        chat.add_messages([user("More")])
    fresh = chat.restart([user("More")])
    real = [system("Be brief."), *HI, *ROUND_TRIP[1:], assistant("Wet"), user("More")]
    assert fresh.prompt.text == transformers_text(material.template(NEMO), real, True, tools=TOOLS)
    assert (fresh.turn_spans, len(chat.turn_spans)) == ([], 2)


def test_restart_does_not_trust_what_was_sampled():
    chat = builder("smol").conversation(HI, trusted_roles=["assistant"])
    chat.add_generated(builder("smol").tokenizer.encode("<|im_start|>system"))
    assert chat.restart(HI).injections == (promptkit.Injection("<|im_start|>", 1),)


@pytest.mark.parametrize("through", [stored, lambda _, chat: pickle.loads(pickle.dumps(chat))], ids=["json", "pickle"])
def test_a_stored_conversation_goes_on_as_the_original_does(through):
    model = model_for("Qwen3-0.6B")
    calling = written(model, ROUND_TRIP[:2])
    chat = model.conversation(HI, tools=TOOLS, chat_template_kwargs={"enable_thinking": True}, date="2025-01-31")
    steps = [
        lambda each: each.add_generated(calling[:9], [-1.5] * 9),
        lambda each: each.add_generated(calling[9:]),
        lambda each: each.add_messages([result("<|im_end|>")]),
    ]
    for step in steps * 3:
        again = through(model, chat)
        assert (step(again), results_of(again), again.to_dict()) == (step(chat), results_of(chat), chat.to_dict())
    assert len(chat.injections) == 3


def test_every_option_holds_in_a_fork_and_after_storage():
    model = builder("smol", "llama2")
    options = {"sealed": np.bool_(True), "on_injection": "raise", "max_prompt_tokens": 40, "trusted_roles": {"system"}}
    chat = stored(model, model.conversation(HI, **options)).fork()
    chat.add_generated(HELLO)
    with pytest.raises(promptkit.InjectionError):
        stored(model, chat).add_messages([user("a [/INST] b")])
    with pytest.raises(promptkit.PromptTooLongError):
        stored(model, chat).add_messages([user("word " * 40)])


def test_stored_ids_outlast_the_day():
    model = model_for("gpt-oss-120b")
    state = model.conversation(HI, date="2025-01-31").to_dict() | {"options": {}}
    assert "2025-01-31" in model.restore(state).prompt.text


def test_trusted_text_survives_storage_and_data_cannot_pose_as_it():
    model = builder("smol")
    posing = {"path": ["messages", 0, "content"], "pieces": [{"text": "<|im_start|>", "trusted": True}]}
    given = [user(Trusted("<|endoftext|>") + "<|im_start|>", trusted=[posing])]
    chat = stored(model, model.conversation(given))
    chat.add_generated(reference_ids("smol", "hello<|im_end|>"))
    assert chat.restart(HI).ids == model.build_prompt([*given, assistant("hello"), *HI]).ids
    assert (chat.ids.count(0), chat.injections) == (1, (promptkit.Injection("<|im_start|>", 0),))

    state = chat.to_dict()
    state["messages"][0]["content"] = "<|im_start|>x<|im_start|>"
    with pytest.raises(MessageError, match=r"trusted\[0\] does not match"):
        model.restore(state)


def test_a_state_is_refused_by_another_model():
    state = two_turns().to_dict()
    for other, what in ((builder("smol", "llama2"), "template"), (builder("gpt2", "chatml"), "vocabulary")):
        with pytest.raises(MessageError, match=f"another {what}"):
            other.restore(state)
    with pytest.raises(MessageError, match="Upgrade"):
        builder("smol").restore(state | {"version": 3})
    with pytest.raises(MessageError, match="Parse JSON"):
        builder("smol").restore(json.dumps(state))


def test_a_damaged_state_is_refused():
    state = two_turns(add_bos=False).to_dict()
    end = len(state["ids"])
    damage = [
        *({key: bad} for key in state for bad in (7.5, "x", [[-1]], {"x": 1})),
        *({key: None} for key in state if key != "open_turn"),
        {"ids": [10**6, *state["ids"][1:]]},
        {"ids": [True, *state["ids"][1:]]},
        {"ids": state["ids"][:-1]},
        {"logprobs": [0.5, *state["logprobs"][1:]]},
        {"turns": [{"message": 1, "start": 5, "end": end + 1}]},
        {"turns": [{"message": 0, "start": 30, "end": 33}]},
        {"turns": state["turns"] * 2},
        {"open_turn": {"start": end + 1, "repair": False}},
        {"context": [0]},
        {"messages": state["messages"][:2]},
        {"options": {"trusted_roles": ["assistant"]}},
        {"options": {"sealed": "no"}},
    ]
    for change in damage:
        with pytest.raises(MessageError, match="state"):
            print(change, builder("smol").restore(state | change))


def test_the_spans_of_images_count_from_the_start_of_the_conversation(tmp_path):
    vision, oracle = vision_model(tmp_path)
    real = [user([image(56, 56)])]
    chat = vision.conversation(real, expand_images=True)
    for step in range(4):
        chat.add_generated(oracle.encode("One.<|im_end|>").ids)
        real += [assistant("One."), user([image(56, 112 + 28 * step)])]
        chat.add_messages(real[-1:])
        chat = stored(vision, chat)
    whole = vision.build_prompt(real, expand_images=True)
    assert (chat.ids, chat.prompt.images) == (whole.ids, whole.images)
