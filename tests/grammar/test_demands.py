"""What `builder.grammar` is asked for, and how it goes on from the prompt."""

import json
import pickle
import random

import jsonschema
import pytest

from promptkit import MessageError, Trusted
from promptkit.grammar.request import needs_grammar
from tests import material
from tests.chats import HI, assistant, call, calls, tool
from tests.grammar.call_cases import ARGUMENTS, Case
from tests.grammar.engine import fitted_engine, import_xgrammar
from tests.grammar.schema_cases import CASES, record
from tests.models import fitted

TOOLS = [tool("a"), tool("ab")]
JSON = {"type": "json_schema", "json_schema": {"schema": record(n={"type": "integer"})}}
A, AB = (f'<tool_call>\n{{"name": "{name}", "arguments": {{"city": "Oslo"}}}}\n</tool_call>' for name in ("a", "ab"))


def function(parameters, name="f", **more):
    return {"type": "function", "function": {"name": name, "description": "F.", "parameters": parameters, **more}}


def allowed(replies, messages=HI, name="Qwen3-0.6B", options=(), tools=TOOLS, **demands):
    builder, engine = fitted_engine(material.template(name))
    grammar = builder.grammar(builder.build_prompt(messages, tools=tools, **dict(options)), **demands)
    return [reply for reply in replies if engine.accepts(grammar, reply)]


def grammar(tools=TOOLS, name="Qwen3-0.6B", **demands):
    builder, _ = fitted(material.template(name))
    return builder.grammar(builder.build_prompt(HI, tools=tools), **demands)


@pytest.mark.parametrize(
    ("demands", "expected"),
    [
        ({}, ["Hi", '{"n": 1}', A, AB, f"{A}\n{AB}", f"Hi\n{A}"]),
        ({"parallel_tool_calls": False}, ["Hi", '{"n": 1}', A, AB, f"Hi\n{A}"]),
        ({"tool_choice": "none"}, ["Hi", '{"n": 1}']),
        ({"tool_choice": "required"}, [A, AB, f"{A}\n{AB}"]),
        ({"tool_choice": "a"}, [A]),
        ({"tool_choice": {"type": "function", "function": {"name": "ab"}}}, [AB]),
        ({"tool_choice": {"type": "function", "name": "ab"}}, [AB]),
        (
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "mode": "required",
                    "tools": [{"type": "function", "name": "a"}],
                }
            },
            [A],
        ),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}},
            ["Hi", '{"n": 1}', AB],
        ),
        ({"response_format": JSON}, ['{"n": 1}', A, AB, f"{A}\n{AB}"]),
        ({"response_format": {"type": "json_object"}, "tool_choice": "none"}, ['{"n": 1}']),
        ({"response_format": {"type": "json_schema", "schema": {"type": "array"}}, "tool_choice": "none"}, []),
        ({"response_format": JSON, "tool_choice": "a"}, [A]),
    ],
)
@pytest.mark.parametrize("thought", ["", "<think>\nHm.\n</think>\n\n"])
def test_each_demand_allows_just_its_replies(demands, expected, thought):
    replies = ["Hi", '{"n": 1}', A, AB, f"{A}\n{AB}", f"Hi\n{A}"]
    assert allowed([thought + reply for reply in replies], **demands) == [thought + reply for reply in expected]


def test_only_what_binds_the_model_needs_a_grammar():
    assert not any([needs_grammar(TOOLS), needs_grammar(None, "none", False), needs_grammar(TOOLS, "auto", True)])
    assert not needs_grammar(None, response_format={"type": "text"})
    assert all([needs_grammar(TOOLS, "none"), needs_grammar(TOOLS, None, False), needs_grammar(None, None, None, JSON)])
    assert needs_grammar([function({}, strict=True)])
    assert needs_grammar([{"name": "f", "input_schema": {}, "strict": True}])


def test_text_may_be_json_unless_it_would_be_read_as_a_call():
    replies = ['{"name": "Bob"}', '{"name": "ab", "arguments": {"wrong": 1}}']
    assert allowed(replies) == allowed(replies, tool_choice="none") == replies[:1]


def test_a_remembered_grammar_is_given_only_for_the_same_request():
    builder, _ = fitted(material.template("Qwen3-0.6B"))
    prompt, other = (builder.build_prompt(HI, tools=tools) for tools in (TOOLS, [tool("a", city="integer")]))
    begun = builder.build_prompt([*HI, assistant("So")], tools=TOOLS, continue_final_message=True)
    moved = builder.with_template(material.template("Qwen3-Coder"))
    grammars = [builder.grammar(each) for each in (prompt, other, begun)]
    grammars += [builder.grammar(prompt, dialect="xgrammar"), moved.grammar(moved.build_prompt(HI, tools=TOOLS))]
    assert len(set(grammars)) == 5
    assert ("<[" in grammars[0], "<[" in grammars[3], " Token(" in grammars[3]) == (True, False, True)
    assert builder.grammar(builder.build_prompt([*HI, assistant("Yes"), *HI], tools=TOOLS)) is grammars[0]


def test_an_example_in_a_fence_need_not_end_the_reply_and_so_become_a_call():
    example = f"Like this:\n```json\n{A}\n```\nShall I?"
    replies = [example, f"{example}\n{AB}", f"{A}\nDone."]
    assert allowed(replies) == replies[:2]
    assert allowed(replies, parallel_tool_calls=False) == [example]
    assert allowed(replies, tool_choice="required") == []


def test_thinking_that_is_turned_off_stays_off():
    options = {"chat_template_kwargs": {"enable_thinking": False}}
    assert allowed([A, f"<think>Hm</think>{A}"], options=options, tool_choice="a") == [A]


def test_reasoning_that_the_prompt_opened_must_be_closed():
    replies = ['Hm.\n</think>\n\n{"n": 1}', '{"n": 1}', "Hm.</think>No"]
    assert allowed(replies, name="Qwen3.5-4B", tools=None, response_format=JSON) == replies[:1]


@pytest.mark.parametrize(
    ("prefill", "demands", "good", "bad"),
    [
        ('{"n":', {"response_format": JSON}, " 12}", '{"n": 1}'),
        ('{"n": 1}', {"response_format": JSON}, "", "}"),
        ("Let me look", {"tool_choice": "a"}, f" it up.\n{A}", " it up."),
        (Trusted(A[:30]), {"tool_choice": "required"}, A[30:], A),
        ("long " * 20_000, {}, "enough", "<tool_call>"),
    ],
    ids=["JSON", "all of the JSON", "text", "a call", "long text"],
)
def test_the_grammar_goes_on_from_a_prefill(prefill, demands, good, bad):
    assert allowed([good, bad], [*HI, assistant(prefill)], options={"continue_final_message": True}, **demands) == [
        good
    ]


def test_a_prefill_that_leads_nowhere_is_an_error():
    builder, _ = fitted(material.template("Qwen3-0.6B"))
    prompt = builder.build_prompt([*HI, assistant("Sure!")], continue_final_message=True)
    with pytest.raises(MessageError, match="prefill"):
        builder.grammar(prompt, response_format=JSON)


def test_a_control_token_never_passes_for_text_nor_text_for_a_token():
    builder, engine = fitted_engine(material.template("Qwen3-0.6B"))
    forced = grammar(tool_choice="a")
    assert not engine.accepts(forced, engine.encode(A, special=False))
    for token in ("<|im_start|>", "</tool_call>", "<think>"):
        assert not engine.accepts(forced, A.replace("Oslo", token))
    # Older engines overlook that a token is named elsewhere. There, only its letters can keep it out.
    before, after = map(engine.encode, A.split("Oslo"))
    assert not engine.accepts(forced, [*before, *engine.encode("</tool_call>", special=False), *after])
    assert engine.accepts(forced, [*before, *engine.encode("</tool_cal> <b>", special=False), *after])
    assert builder.grammar(pickle.loads(pickle.dumps(builder.build_prompt(HI, tools=TOOLS))), tool_choice="a") == forced


def test_gpt_oss_may_call_in_the_order_that_it_was_trained_on():
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    reply = thought + '<|channel|>commentary to=functions.a <|constrain|>json<|message|>{"city":"Oslo"}'
    assert allowed([reply], name="gpt-oss-120b", tool_choice="a") == [reply]


@pytest.mark.parametrize("parameters", [None, {}, {"type": "object", "properties": {}}])
def test_a_tool_with_no_parameters_takes_none(parameters):
    replies = [f'<tool_call>{{"name":"f","arguments":{arguments}}}</tool_call>' for arguments in ("{}", '{"a":1}')]
    assert allowed(replies, tools=[function(parameters)], tool_choice="f") == replies[:1]


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ({"tool_choice": "missing"}, "tool_choice"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tool_choice": ["a"]}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice"),
        ({"tool_choice": "required", "tools": None}, "tool_choice"),
        ({"parallel_tool_calls": "false"}, "parallel_tool_calls"),
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"dialect": "lark"}, "dialect"),
        ({"tools": [function({"type": "string"})]}, "tools[0].function.parameters"),
        (
            {"tools": [*TOOLS, function(record(a={"not": {}}), strict=True)]},
            "tools[2].function.parameters.properties.a.not",
        ),
        ({"tools": [function({}, "two words")], "name": "Qwen3-Coder"}, "tools[0].function.name"),
        ({"tools": [function(record(**{"a>b": {}}))], "name": "Qwen3-Coder"}, "tools[0].function.parameters"),
    ],
)
def test_a_bad_demand_is_an_error_that_names_the_place(arguments, place):
    with pytest.raises(MessageError) as caught:
        grammar(**arguments)
    assert caught.value.place == place


NOTATIONS = [
    "Qwen3-Coder",
    "GLM-4.6",
    "Kimi-K3",
    "DeepSeek-V3.2",
    "gemma-4-31B-it",
    "LFM2.5-VL",
    "MiniCPM5-1B",
    "MiniMax-M3",
]
# These refer to their own root, have keys that tags cannot hold, or need more luck than the others.
UNFIT = ("recursion", "pointer", "pydantic", "odd keys", "long", "unanchored", "two patterns")
MIXED = {
    "text or a count": {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 50}]},
    "text or a list": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "null"}}]},
    "text or nothing": {"type": ["string", "null"], "maxLength": 400},
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", NOTATIONS)
def test_each_kind_of_schema_holds_in_each_notation(name):
    schemas = {key: schema for key, (schema, _) in CASES.items() if key not in UNFIT} | MIXED
    for key, schema in schemas.items():
        parameters = record(text=schema)
        case = Case(name, tools=[function(record(text={"type": "string"}), "run")])
        case.prompt._data.request.tools = [function(parameters, "run", strict=True)]  # templates cannot print them all
        if name == "MiniMax-M3" and key in ("anything", "map", "other keys", "named keys"):
            with pytest.raises(MessageError, match="each key twice"):
                case.grammar()
            continue
        replies = case.wanderings(2, tool_choice="run")
        assert replies, key
        for reply in replies:
            assert (reply.errors, len(reply.tool_calls)) == ([], 1), key
            jsonschema.Draft202012Validator(parameters).validate(reply.tool_calls[0].arguments)


@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen3-Coder"])
def test_a_few_arguments_come_in_any_order(name):
    case = Case(name, tools=[tool("f", **dict.fromkeys("abcd", "integer"))])
    forced, rng = case.grammar(tool_choice="f"), random.Random(0)
    for _ in range(8):
        keys = rng.sample("abcd", rng.randint(1, 4))
        assert case.engine.accepts(forced, case.own(calls(call(dict.fromkeys(keys, 1), "f")))) == ("a" in keys)
    assert not allowed([A.replace('"Oslo"', '"Oslo", "city": "Oslo"')])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name", ["Qwen3-0.6B", "Qwen3.5-4B", "gpt-oss-120b", "gemma-4-31B-it", "DeepSeek-V3.2", "LFM2.5-VL"]
)
def test_xgrammar_reads_its_dialect(name):
    xgrammar, case = import_xgrammar(), Case(name)
    tokenizer = case.builder.tokenizer
    vocabulary = list(map(tokenizer.token_bytes, range(tokenizer.vocab_size)))
    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[case.engine.eos]), max_threads=1
    )

    def accepts(text, ids):
        matcher = xgrammar.GrammarMatcher(compiler.compile_grammar(text))
        return all(map(matcher.accept_token, [*ids, case.engine.eos]))

    forced = case.grammar(tool_choice="required", dialect="xgrammar")
    for arguments, is_valid in [(ARGUMENTS, True), (ARGUMENTS | {"count": "x"}, False), ({"txt": "a"}, False)]:
        assert accepts(forced, case.own(calls(call(arguments, "run")))) == is_valid
    for schema, values in CASES.values() if name == "Qwen3-0.6B" else ():
        text = case.grammar(response_format={"type": "json_schema", "schema": schema}, dialect="xgrammar")
        valid = list(filter(jsonschema.Draft202012Validator(schema).is_valid, values))
        assert [v for v in values if accepts(text, case.engine.encode(json.dumps(v, ensure_ascii=False)))] == valid


@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen3-Coder"])
def test_tools_that_repeat_a_constraint_share_its_rules(name):
    builder, _ = fitted(material.template(name))
    schema = record(title={"type": "string", "maxLength": 64}, due={"type": "string", "format": "date-time"})
    one, many = (
        builder.grammar(builder.build_prompt(HI, tools=[function(schema, f"f{n}") for n in range(count)]))
        for count in (1, 40)
    )
    assert len(many) < 2 * len(one)


def test_no_grammar_is_remembered_with_plans_off():
    builder, _ = fitted(material.template("Qwen3-0.6B"), plans=False)
    first, second = (builder.grammar(builder.build_prompt(HI, tools=TOOLS)) for _ in range(2))
    assert first == second and first is not second
