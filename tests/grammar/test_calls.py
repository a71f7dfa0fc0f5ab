"""Forced calls on every template. transformers writes the calls, and llama.cpp's engine judges them."""

import json
from functools import lru_cache

import jsonschema
import pytest

from promptkit import MessageError
from tests import material
from tests.chats import assistant, call, calls
from tests.grammar.call_cases import ARGUMENTS, RUN, STRICT_TOOLS, TOOLS, Case
from tests.grammar.engine import Engine, fitted_engine
from tests.models import builder
from tests.prompt.masked import CHAT_TEMPLATES

# The first fails on any tools, in transformers too. For the others, transformers writes no call to compare with.
WITHOUT_ORACLE = ("llama-cpp-deepseek-r1", "HuggingFaceTB-SmolLM3-3B", "ibm-granite-granite-3.3-2B-Instruct")
TEMPLATES = [name for name in CHAT_TEMPLATES if name not in WITHOUT_ORACLE]


@pytest.fixture(scope="module", params=TEMPLATES)
def template(request):
    """As a fixture, so that each template's tests run together, and load it once."""
    material.beyond_pip("a compiler")
    return request.param


def calling(name, **more):
    """The case, if the template's calls are parsed."""
    case = Case(name, **more)
    return case if case.parse(case.own(calls(call({"text": "a"}, "run"))) or []).tool_calls else None


def check_valid(reply):
    assert reply.errors == []
    for each in reply.tool_calls:
        (schema,) = [t["function"]["parameters"] for t in TOOLS if t["function"]["name"] == each.name]
        jsonschema.validate(each.arguments, schema | {"additionalProperties": False})


def test_a_templates_own_call_is_accepted_and_a_wrong_one_is_not(template):
    if not (case := calling(template)):
        with pytest.raises(MessageError, match="cannot be enforced with this template"):
            Case(template).grammar(tool_choice="required")
        return
    required, named = case.grammar(tool_choice="required"), case.grammar(tool_choice="run")

    def verdict(grammar, *made, **more):
        ids = case.own(calls(*made, **more))
        return None if ids is None else case.engine.accepts(grammar, ids)

    one, ping = call({"text": "a"}, "run"), call({}, "ping", "call00002")
    assert verdict(required, call(ARGUMENTS, "run")) is True
    assert verdict(named, call({"count": 1, "text": ""}, "run")) is not False or verdict(
        named, call({"text": "", "count": 1}, "run")
    )
    if not case.has_closed_reasoning:
        assert verdict(named, one, reasoning_content="Hm, <so>.", thinking="Hm, <so>.") is not False
    assert verdict(required, ping) is not False
    assert verdict(required, one, ping) is not False
    assert verdict(named, ping) is not True
    assert verdict(case.grammar(tool_choice="required", parallel_tool_calls=False), one, ping) is not True
    assert verdict(required, call({"text": "a"}, "walk")) is False
    for wrong in ({"txt": "a"}, {"text": "a", "other": 1}, {"count": 1}, {"text": "a", "count": "x"}):
        assert verdict(required, call(wrong, "run")) is False, wrong
    for wrong in (
        {"count": 1.5},
        {"digits": "8"},
        {"flag": 2},
        {"nested": {"deep": "x"}},
        {"nested": {"list": [1] * 3}},
    ):
        assert verdict(required, call({"text": "a", **wrong}, "run")) is False, wrong
    assert not case.engine.accepts(required, case.own(assistant("No call.")))
    assert not case.engine.accepts(required, [])


def test_all_that_a_forced_model_can_write_is_a_valid_call(template):
    if case := calling(template):
        replies = case.wanderings(3, tool_choice="required")
        assert replies
        for reply in replies:
            check_valid(reply)
            assert (bool(reply.tool_calls), reply.content.strip()) == (True, "")


def test_strict_tools_leave_the_choice_to_the_model(template):
    if case := calling(template, tools=STRICT_TOOLS):
        grammar, none = case.grammar(), case.grammar(tool_choice="none")
        answer = case.answer("It is {4}, or <5.")
        good, bad = (case.own(calls(call({key: "a"}, "run"))) for key in ("text", "txt"))
        assert [case.engine.accepts(grammar, ids) for ids in (answer, good, bad)] == [True, True, False]
        assert [case.engine.accepts(none, ids) for ids in (answer, good)] == [True, False]
        spoken = case.own(calls(call({"text": "a"}, "run"), content="Let me see."))
        if spoken and not case.builder.tokenizer.decode(spoken).endswith("Let me see."):
            assert case.engine.accepts(grammar, spoken)
        for reply in case.wanderings(2):
            check_valid(reply)


def test_text_after_a_call_and_a_backtick_does_not_spoil_the_call(template):
    if case := calling(template):
        grammar, own = case.grammar(), case.own(calls(call({"text": "a"}, "run")))
        for ids in (own + case.engine.encode(text) for text in ("`", "\n```\nSo {it} is, <1.")):
            if case.engine.accepts(grammar, ids):
                check_valid(reply := case.parse(ids))
                assert len(reply.tool_calls) == 1


def test_the_content_is_the_demanded_json(template):
    case, schema = Case(template, tools=TOOLS if "tool_use" in template else None), RUN["function"]["parameters"]
    demands = {"tool_choice": "none", "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    assert case.engine.accepts(case.grammar(**demands), case.answer('{"text": "a"}'))
    assert not case.engine.accepts(case.grammar(**demands), case.answer('{"text": 1}'))
    for reply in case.wanderings(1, **demands):
        jsonschema.validate(json.loads(reply.content), schema)


@lru_cache(maxsize=1)
def real(vocabulary):
    engine = Engine(material.gguf(vocabulary))
    return builder(vocabulary), engine


@pytest.mark.parametrize(
    ("vocabulary", "name"),
    [
        ("qwen35", "Qwen3.5-4B"),
        ("gemma-4", "gemma-4-31B-it"),
        ("llama-bpe", "Llama-3.1-8B-Instruct"),
        # These have no tokens for the markers, and tokens that straddle them.
        *(("llama-bpe", name) for name in ("Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6", "gpt-oss-120b", "DeepSeek-V3.1")),
        *(("llama-spm", name) for name in ("Mistral-Nemo-Instruct-2407", "Seed-OSS")),
    ],
)
def test_real_vocabularies(vocabulary, name):
    model, engine = real(vocabulary)
    case = Case(name, (model.with_template(material.template(name)), engine))
    grammar = case.grammar(tool_choice="required")
    assert engine.accepts(grammar, case.own(calls(call(ARGUMENTS, "run"))))
    assert not engine.accepts(grammar, case.own(calls(call(ARGUMENTS | {"count": "x"}, "run"))))


@pytest.mark.parametrize(
    "name", ["Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6", "Solar-Open-100B", "Mistral-Nemo-Instruct-2407"]
)
def test_forced_calls_are_valid_where_the_markers_are_plain_text(name):
    model, engine = fitted_engine("{{ messages }}")
    replies = Case(name, (model.with_template(material.template(name)), engine)).wanderings(8, tool_choice="required")
    assert replies
    for reply in replies:
        check_valid(reply)
        assert reply.tool_calls


@pytest.mark.parametrize(
    "written",
    [
        """{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson | tojson }}}""",
        """{{ {"arguments": f.arguments, "type": "function", "name": f.name} | tojson(indent=2) }}""",
        """{{ f.name }} {{ f.arguments }}""",
        """{{ f.name }}({% for k, v in f.arguments.items() %}"""
        """{{ k }}={{ v | tojson }}{{ ", " if not loop.last }}{% endfor %})""",
    ],
    ids=["a JSON string", "the name last", "Python's notation", "keywords"],
)
def test_forms_that_no_published_template_here_has(written):
    case = Case(
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for c in m.tool_calls or [] %}"
        f"{{% set f = c.function %}}<call>{written}</call>{{% endfor %}}{{{{ eos_token }}}}{{% endfor %}}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    grammar = case.grammar(tool_choice="required")
    assert case.engine.accepts(grammar, case.own(calls(call(ARGUMENTS, "run"))))
    assert not case.engine.accepts(grammar, case.own(calls(call(ARGUMENTS | {"count": "x"}, "run"))))
    replies = case.wanderings(4, tool_choice="required")
    assert replies
    for reply in replies:
        check_valid(reply)
