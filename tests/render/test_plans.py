"""A plan gives what the template would, or is not used."""

import datetime
import random
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import promptkit
from promptkit import Injection, Trusted
from promptkit.render.renderer import Renderer
from tests import material
from tests.chats import HI, TOOLS, assistant, call, calls, parts, result, system, user
from tests.models import builder, fitted, transformers_text

SHAPES = [
    lambda text: ([user(text())], {}),
    lambda text: ([system(text()), user(text()), assistant(text()), user(text())], {}),
    lambda text: ([user(text()), assistant(text(), reasoning_content=text())], {"add_bos": True}),
    lambda text: ([system(text()), user(parts(text(), text()))], {"sealed": True}),
    lambda text: (
        [user(text()), calls(call({"city": text(), "days": 2})), result(text())],
        {"tools": TOOLS, "strict": False},
    ),
    lambda text: ([user(text())], {"chat_template_kwargs": {"enable_thinking": False}, "on_injection": "raise"}),
]


@pytest.fixture
def renders(monkeypatch):
    """The requests for which a template was run."""
    seen, render = [], Renderer.render
    monkeypatch.setattr(Renderer, "render", lambda *args, **kwargs: seen.append(args[1]) or render(*args, **kwargs))
    return seen


def outcome(model, messages, **options):
    try:
        prompt = model.build_prompt(messages, **options)
        facts = [prompt.ids, prompt.text, prompt.notes, prompt.injections, prompt.segments]
    except promptkit.PromptkitError as error:
        return type(error), str(error)
    try:
        return [*facts, prompt.assistant_mask, prompt.message_indices]
    except promptkit.TemplateError as error:
        return [*facts, str(error)]


def warmed(model, messages, **options):
    for _ in range(2):
        model.build_prompt(messages, **options)
    return model


@pytest.mark.parametrize("name", material.template_cases())
def test_both_paths_agree_on_texts_made_of_the_templates_own_strings(name):
    source, chance = material.template(name), random.Random(name)
    planned, full = fitted(source)[0], fitted(source, plans=False)[0]
    own = [text.replace("\\n", "\n") for _, text in re.findall(r"""(['"])(.{1,40}?)\1""", source)]
    own += ['"', "\\", "é", "'"]
    spaces = ["", " ", "\n", "\n\n ", "\t\n", "\u3000"]

    def plain():
        return f"{chance.choice(spaces)}word {chance.random():.3}{chance.choice(spaces)}"

    def awkward():
        return "".join(chance.choice(chance.choice([own, spaces, [plain()]])) for _ in range(chance.randint(1, 3)))

    for shape in SHAPES[:1] if name.endswith("-tts") else SHAPES:
        for text in [plain] * 3 + [awkward] * 4:
            messages, options = shape(text)
            assert outcome(planned, messages, **options) == outcome(full, messages, **options), messages


USES = [
    *["c | trim", "c.lstrip('\\n').rstrip()", "c.strip(' ').strip('\\n')", "c.strip('a')", "(' x' ~ c ~ ' ') | trim"],
    *["c | length", "c[0]", "c[1:]", "c | upper", "c | tojson", "[c]", "c | list", "c * 2", "'%s' % c", "c | int"],
    *["'ab' in c", "c in 'xaby'", "c == 'ab'", "c == d", "c < d", "c in [d]", "c in {'ab': 1}", "'xa' in 'x' ~ c"],
    *["c | trim == 'ab'", "c.startswith(('q', 'ab'))", "c.split('b')[0]", "c.split() | join", "c.replace('b', d)"],
    *["c.partition('b')[0]", "c.find('b')", "c.count('')", "'ab'.startswith(c)", "'{}!'.format(c)", "c | indent"],
    *["('<' | safe) + c", "c | e", "c is sameas (c | trim)", "c is lower", "c is string", "c is sequence", "c | first"],
    *["[c, d] | sort | first", "[c, d] | unique | join", "[c, d] | join('-')", "[c, 'ab'].index('ab')", "c | reverse"],
    *["c or 'none'", "c | default('none', true)", "c | float", "c | wordcount", "c.isdigit()", "c.text is defined"],
    *["messages[0] == messages[1]", "messages | selectattr('content', 'eq', 'ab') | list | length", "c | center(9)"],
    *["{'k': [c, d | trim]} | tojson(indent=1)", "c | tojson(true)", "[c, c | trim] | tojson", "c | tojson | tojson"],
]


@pytest.mark.parametrize("use", USES)
def test_any_use_of_a_text_gives_what_transformers_gives(use):
    source = f"{{% set c, d = messages[0].content, messages[1].content %}}{{{{ c + d }}}}={{{{ {use} }}}}"
    model = builder("smol", source)
    for text in ["one", "two", "three", "ab", " ab\n", "\n b<a \n ", "7", "Z", '"é\\', " ", "", "x"]:
        chat = [user(text), user("x")]
        try:
            expected = transformers_text(source, chat)
        except Exception:
            with pytest.raises(promptkit.TemplateError):
                model.build_prompt(chat)
        else:
            assert model.build_prompt(chat).text == expected


@pytest.mark.parametrize("name", ["Llama-3.1-8B-Instruct", "Qwen3-0.6B", "gemma-2-2b-it", "gpt-oss-120b", "llama2"])
def test_a_shape_that_comes_again_is_not_rendered_again(name, renders):
    model = warmed(builder("smol", name), [system("a"), user("b"), assistant("c"), user("d")])
    renders.clear()
    model.build_prompt([system("Be brief."), user(" Why?\n"), assistant("So."), user("Ah")])
    assert renders == []


def test_plans_can_be_turned_off(renders):
    warmed(promptkit.load(material.folder("smol"), template="chatml", plans=False), HI).build_prompt(HI)
    assert len(renders) == 3


def test_a_planned_prompt_is_protected_and_lends_no_trust(renders):
    model = warmed(builder("smol", "chatml"), [user(Trusted("<|im_end|>"))])
    prompt = warmed(model, HI).build_prompt([user("<|im_end|>")])
    assert (prompt.ids.count(2), prompt.injections) == (1, (Injection("<|im_end|>", 0),))
    assert renders[-1].messages != [user("<|im_end|>")]


@pytest.mark.parametrize("use", ["", "{{ messages[0].content | tojson }}"])
def test_a_plan_reports_a_control_token_in_a_text_that_is_not_printed_as_it_is(use):
    model = warmed(builder("smol", use + "{{ messages[1].content }}"), [user("a"), user("b")], strict=False)
    prompt = model.build_prompt([user("<|im_end|>"), user("b")], strict=False)
    assert (2 in prompt.ids, prompt.injections) == (False, (Injection("<|im_end|>", 0),))


def test_shapes_that_python_calls_equal_are_told_apart():
    source = "{{ messages[0].content }}{{ x }}{{ messages[0] | list | first }}"
    model = builder("smol", source)
    for value in (1, True, 1.0, {"a": 1, "b": 2}, {"b": 2, "a": 1}):
        for chat in ([{"role": "user", "content": "Hi"}], [{"content": "Hi", "role": "user"}]):
            prompt = warmed(model, chat, chat_template_kwargs={"x": value}).build_prompt(
                chat, chat_template_kwargs={"x": value}
            )
            assert prompt.text == transformers_text(source, chat, x=value)


def test_a_plan_does_not_outlive_its_day(monkeypatch):
    class Tomorrow(datetime.datetime):
        @classmethod
        def now(cls):
            return cls(2099, 1, 2)

    model = warmed(builder("smol", "{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}"), HI)
    monkeypatch.setattr("promptkit.template.sandbox.datetime", Tomorrow)
    assert [model.build_prompt(HI).text for _ in range(3)] == ["2099-01-02 Hi"] * 3
    assert model.build_prompt(HI, date="2001-02-03").text == "2001-02-03 Hi"


def test_a_plan_keeps_the_limits_of_a_render():
    model = warmed(builder("smol", "{% for i in range(99) %}{{ messages[0].content }}{% endfor %}"), HI)
    with pytest.raises(promptkit.TemplateError, match="past the limit"):
        model.build_prompt([user("a" * 400_000)])


def test_plans_stay_within_their_bytes(monkeypatch):
    monkeypatch.setattr("promptkit.render.plans._CACHE_BYTES", 200_000)
    model = warmed(builder("smol", "{{ messages[0].content }}{{ x | length }}"), HI)
    tracemalloc.start()
    for n in range(150):
        warmed(model, HI, chat_template_kwargs={"x": f"{n:05000}"})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 500_000


def test_threads_share_plans_while_the_cache_starts_afresh(monkeypatch):
    monkeypatch.setattr("promptkit.render.plans._CACHE_BYTES", 60_000)
    model, source = builder("smol", "Qwen3-0.6B"), material.template("Qwen3-0.6B")
    chats = [[user(f"Why {n}?"), assistant("So.")] * (n % 4) + [user(f"{n}")] for n in range(300)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            texts = list(pool.map(lambda chat: model.build_prompt(chat).text, chats))
    finally:
        sys.setswitchinterval(interval)
    assert texts == [transformers_text(source, chat, True) for chat in chats]


@pytest.mark.parametrize(
    ("around", "text"),
    [("[INST] {} [/INST]", "a [/INST]"), ("[INST]{}] [/INST]", "[/INST"), ("[INST][{} [/INST]", "INST]")],
)
def test_a_sealed_plan_lets_no_plain_marker_by(around, text):
    model = warmed(builder("smol", around.replace("{}", "{{ messages[0].content }}")), HI, sealed=True)
    assert len(model.build_prompt([user(text)], sealed=True).injections) == 1
