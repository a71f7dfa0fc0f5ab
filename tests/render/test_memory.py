"""A builder that has seen a chat before gives what one with no memory gives, whatever was changed in between."""

import copy
import json
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from promptkit import PromptkitError, Trusted
from promptkit.bounded import SALT
from promptkit.guard import Ledger
from promptkit.render import memory
from tests import material, models
from tests.chats import HI, ROUND_TRIP, TOOLS, assistant, call, calls, parts, result, system, tool, user
from tests.models import markers_in

CHANGES_ITS_INPUT = (
    "{% for t in tools or [] %}{{ t | tojson }}{{ t.update(seen=1) or '' }}{% endfor %}"
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ m.seen }}{{ m.update(seen='!') or '' }}"
    "{% for c in m.tool_calls %}{{ c | tojson }}{{ c.function.pop('name') }}{{ c | tojson }}{% endfor %}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TEMPLATES = ["Llama-3.1-8B-Instruct", "Qwen3-0.6B", "Mistral-Nemo-Instruct-2407", CHANGES_ITS_INPUT]
MORE_TEMPLATES = [
    "Kimi-K2-Instruct",
    "gpt-oss-120b",
    "gemma-2-2b-it",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "r7b-12-2024-tool_use",
    "gemma-4-31B-it",
]


def fitted(source, plans=True):
    return models.fitted.__wrapped__(source, plans)[0]


def outcome(builder, chat, **options):
    try:
        prompt = builder.build_prompt(chat, date="2025-01-31", **options)
        seen = [prompt.ids, prompt.notes, prompt.injections, prompt.segments, prompt.message_indices]
    except PromptkitError as error:
        return type(error), str(error)
    try:
        return [*seen, prompt.assistant_mask]
    except PromptkitError as error:
        return [*seen, str(error)]


class Client:
    """Grows one chat, and changes it in place, often into what `==` cannot tell from what it was."""

    def __init__(self, seed, marker):
        self.chance, self.chat, self.tools = random.Random(seed), [user("Hi")], [tool(), tool("other", days="integer")]
        self.texts = ["Hi", " Rain\n", "", f"a{marker}", '{"a": 1}', "é\ud800", "a </think> b"]

    def pick(self, *choices):
        return self.chance.choice(choices)

    def more(self):
        text, ids = self.pick(*self.texts), self.chance.sample(["call00001", "call00002", "x", "call_3"], 2)
        arguments = {"city": text, "days": self.pick(1, 1.0, True)}
        first = call(self.pick(arguments, json.dumps(arguments), json.dumps(arguments), "{"), call_id=ids[0])
        return self.pick(
            [assistant(text), user(self.pick(text, parts(text, "b")))],
            [{"role": "gpt", "content": text, "reasoning": "Hm."}, user(text, name="Ann")],
            [calls(first, content=self.pick("", text), reasoning_content="Hm."), result(text, call_id=ids[0])],
            [calls(first), {"role": "tool", "content": {"days": 1}}],
            [calls(first, call({}, "other", ids[1])), result("b", "other", ids[1]), result(text, call_id=ids[0])],
            [system(text), user("Go on")],
        )

    def change(self, value):
        key = self.pick(*(value if isinstance(value, dict) else range(len(value))))
        item = value[key]
        if isinstance(item, dict | list):
            return item and self.change(item)
        if isinstance(value, dict) and self.chance.random() < 0.3:
            value[key] = value.pop(key)
        elif isinstance(item, str):
            value[key] = str.__str__(item) if isinstance(item, Trusted) else self.pick(Trusted(item), item + "s")
        else:
            value[key] = self.pick(1, 1.0, True)
        return None

    def request(self):
        if len(self.chat) > 9:
            del self.chat[: self.pick(1, 2, 6)]
        if self.chance.random() < 0.5:
            self.chat += self.more()
        else:
            self.change(self.pick(self.chat, self.chat, self.chat[-2:], self.tools))
        options = self.pick(
            *({}, {}, {"trusted_roles": ["user", "tool"]}, {"sealed": True}, {"on_injection": "raise"}),
            *({"max_prompt_tokens": 600}, {"continue_final_message": True}, {"tools": None}),
        )
        return self.chat, {"tools": self.tools, "strict": self.pick(True, False, False), **options}


@pytest.mark.parametrize("name", [*TEMPLATES, *(pytest.param(each, marks=pytest.mark.slow) for each in MORE_TEMPLATES)])
def test_a_warm_builder_equals_a_fresh_one(name):
    source = name if "{" in name else material.template(name)
    warm, fresh, built = fitted(source), fitted(source, plans=False), 0
    for seed in range(3 if material.QUICK else 12):
        client = Client(seed, max(markers_in(source), key=source.count))
        for step in range(16):
            chat, options = client.request()
            expected = outcome(fresh, copy.deepcopy(chat), **copy.deepcopy(options))
            for _ in range(3 if step % 4 else 1):
                assert outcome(warm, chat, **options) == expected, (seed, step)
            built += isinstance(expected, list)
    assert built > 8


def test_trust_is_not_lent_to_the_same_message_in_another_request():
    builder, chat = fitted("{% for m in messages %}{{ m.content | tojson }}<|end|>{% endfor %}"), [user("<|end|>")]
    for roles in ((), ["user"], (), ["user"]) * 2:
        assert len(builder.build_prompt(chat, trusted_roles=roles).injections) == (not roles)


def test_what_a_template_starts_to_drop_or_data_starts_to_spell_is_found_in_a_chat_that_grows():
    source = "{% for m in messages %}{{ m.content if messages | length < 9 or loop.index != 2 }}<|end|>{% endfor %}"
    builder, chat = fitted(source), []
    for n in range(8):
        chat.append(user(f"Question {n}", note="<|end|>" * (n == 5)))
        assert [each.message for each in builder.build_prompt(chat).injections] == [5] * (n >= 5)
    with pytest.raises(PromptkitError, match=r"leaves out messages\[1\]"):
        builder.build_prompt([*chat, user("More")])


@pytest.fixture
def traced(monkeypatch):
    """The index of each message that is traced."""
    indices, message = [], Ledger.message
    monkeypatch.setattr(Ledger, "message", lambda *given: indices.append(given[2]) or message(*given))
    return indices


@pytest.mark.parametrize(("plans", "salt", "again"), [(True, None, []), (True, 7, [0, 1, 2]), (False, None, [0, 1, 2])])
def test_a_history_is_traced_again_only_with_another_salt_or_no_memory(traced, plans, salt, again):
    builder, body = fitted(material.template("Qwen3-0.6B"), plans=plans), json.dumps(ROUND_TRIP)
    for _ in range(2):
        builder.build_prompt(json.loads(body), tools=TOOLS)
    traced.clear()
    context = copy_context()
    context.run(SALT.set, salt)
    context.run(builder.build_prompt, json.loads(body), tools=TOOLS)
    assert traced == again


def test_threads_that_share_a_memory_which_keeps_filling_get_their_own_prompts(monkeypatch):
    for name in ("_CHECKED_BYTES", "_TRACED_BYTES", "_PRINTED_BYTES", "_PROMPT_BYTES"):
        monkeypatch.setattr(memory, name, 60_000)
    source = material.template("Llama-3.1-8B-Instruct")
    warm, fresh = fitted(source), fitted(source, plans=False)
    chats = [[*HI, calls(call({"city": f"{n % 7}"})), result(f"{n % 11}")] for n in range(80)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda chat: warm.build_prompt(chat, tools=TOOLS).ids, chats))
    assert found == [fresh.build_prompt(chat, tools=TOOLS).ids for chat in chats]


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda n: f"{n}🦉" * 500, lambda n: {"a": [f"{n}", *"bc" * 30]}, str])
def test_the_memory_stays_within_its_bytes(monkeypatch, make):
    for name in ("_CHECKED_BYTES", "_TRACED_BYTES", "_PRINTED_BYTES", "_PROMPT_BYTES"):
        monkeypatch.setattr(memory, name, 60_000)
    builder = fitted("{% for m in messages %}{{ m.content | tojson | length }}<|end|>{% endfor %}")
    builder.build_prompt([result(make(0))], strict=False)
    tracemalloc.start()
    for n in range(200):
        for _ in range(2):
            builder.build_prompt([*HI, result(make(n))], strict=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300_000
