"""The first promise, for templates: the text is that of transformers, and no marker is lost."""

import pytest

import promptkit
from tests import material
from tests.chats import HI, TOOLS, assistant, call, calls, parts, result, system, user
from tests.models import fitted, transformers_text

WITH_IMAGE = [{"type": "image"}, *parts("What is this?")]
CONVERSATIONS = {
    "plain": ([user("Hi\n"), assistant(" Hello "), user("Ünï \"quoted\" 'text' & <b>")], None),
    "finished": ([user("Hi"), assistant("Hello")], None),
    "system": ([system("Be brief."), user("Hi")], None),
    "tools": ([system("Be brief."), user("Weather?")], TOOLS),
    "call": ([user("Weather?"), calls(call({"city": 'Øslo "N"', "days": [1, True]})), result("Rainy")], TOOLS),
    "reasoning": (
        [user("Hi"), assistant("Hello", reasoning_content="Hm."), user("So?"), assistant("Yes", thinking="Ah.")],
        None,
    ),
    "image": ([user(WITH_IMAGE)], None),
}


@pytest.mark.parametrize("name", material.template_names())
def test_real_template_renders_as_in_transformers(name):
    source = material.template(name)
    builder, oracle = fitted(source)
    for kind, (messages, tools) in CONVERSATIONS.items():
        generate = messages[-1]["role"] != "assistant"
        try:
            expected = transformers_text(source, messages, generate, tools=tools)
        except Exception:
            continue
        prompt = builder.build_prompt(messages, tools=tools, strict=False)
        if prompt.text != expected:
            assert kind not in ("plain", "finished"), kind
            assert prompt.notes, f"the departure in {kind!r} has no note"
        assert prompt.ids == oracle.encode(prompt.text).ids, kind
        assert prompt.injections == ()
        assert "".join(segment.text for segment in prompt.segments) == prompt.text


# Each builds the marker <|m|> from the template's own text, and prints x, which is data.
OPERATIONS = [
    "'<|' + 'm' + '|>' + x",
    "x ~ '<|' ~ 'm' ~ '|>' ~ 7 ~ none",
    "(x + '<|m|>') * 2 ~ 2 * '<|m|>'",
    "('..<|m|>' + x)[2:] ~ ('>|m|<')[::-1] ~ '<|m|>'[0] ~ '|m|>'",
    "'%s%-30s|%5d%%%.2f %r' % ('<|m|>', x, 3, 1.5, x)",
    "'<|%(k)s|>%(x)s' % {'k': 'm', 'x': x}",
    "'<|%s|>' % 'm' ~ '%*s' % (20, x)",
    "'<|%s|>%s' | format('m', x)",
    "'<|{}|>{{{}}}{!r:>30}'.format('m', x, x)",
    "'<|{0}|>{1[0]}{k.a:^{w}}{2:03d}'.format('m', [x], 7, k={'a': x}, w=30)",
    "'<|{k}|>{x}'.format_map({'k': 'm', 'x': x})",
    "(x + ',<|m|>').split(',') | join('-')",
    "(x + ' \t<|m|> a').split() | join('<|m|>')",
    "(x + ',<|m|>,').rsplit(',', 2) | join",
    "(x + ' <|m|>  b ').rsplit(None, 1) | join",
    "(x + '\r\n<|m|>\nb').splitlines() | join('+') ~ ('a\n' + x).splitlines(true) | join",
    "(x + '=<|m|>').partition('=') | reverse | join ~ (x + '=<|m|>').rpartition('=')[2]",
    "('  <|m|>' + x + ' ').strip() ~ ('..<|m|>').lstrip('.') ~ ('<|m|>..').rstrip('.')",
    "('a<|m|>' + x).removeprefix('a') ~ '<|m|>a'.removesuffix('a')",
    "x.replace('a', '<|m|>') ~ '<|z|>'.replace('z', 'm') ~ x.replace('', '<|m|>', 2) ~ 'ab'.replace('', '<|m|>')",
    "x | replace('a', '<|m|>', 1)",
    "'<|m|>'.join([x, x]) ~ [{'k': x}, {'k': '<|m|>'}] | join(attribute='k')",
    "('ß<|M|>İ' + x).lower() ~ ('ß<|M|>' | lower) ~ '<|M|>'.casefold() ~ '<|M|>'.swapcase() ~ x",
    "('ß<|m|>' | upper)[2:].lower() ~ x.upper().lower() ~ x",
    "('a<|M|> ' + x).capitalize() ~ ('a<|M|>' | capitalize)",
    "('<|m|> a-b' | title)[:5] ~ 'a b'.title() ~ '<|m|>' ~ x ~ (' x(y' | title)",
    "(' <|m|>' + x + ' ') | trim | string | default('z')",
    "missing | default('<|m|>') ~ x",
    "('<|m|>\n\n' + x + '\n') | indent(2) ~ x | indent('<|m|>', true, true)",
    "('<|m|>' | safe) ~ x ~ ('<|m|>' | safe + '<\"&') ~ ('<b>' + '<|m|>' | safe)",
    "'<|m|>' ~ x ~ ('<a href=\"&\">' | e) ~ ('&' | safe | forceescape)",
    "['<|M|>', x] | map('lower') | select('string') | list | join",
    "('>|m|<' | reverse) ~ x ~ ('<|m|>' | list | join) ~ ('<|m|>' | first) ~ ('|m|>' | list | unique | list | length)",
    "{'k': '<|m|>\n', x: [x, 1.5, none, true]} | tojson",
    "{'z': 'é<|m|>' ~ x, 'a': {1: x}} | tojson(indent=2, ensure_ascii=true, separators=(',', ':'))",
    "{'z': '<|m|>', 'a': x} | tojson(sort_keys=true)",
    "['<|m|>', x, 'it\\'s \"' ~ x, {'k': (x, 1)}] ~ {'<|m|>': x}.items() | list",
    "(x + ' aaa bbb ccc') | wordwrap(20) ~ x.center(40, '.') ~ x.zfill(9) ~ ('<|m|> aaa bbb ccc ddd' | truncate(12))",
    "{'b': '<|m|>', 'a': x} | dictsort | map('last') | join ~ [['<|m|>'], [x]] | sum(start=[]) | sort | join",
    "[x, '<|m|>', 'c'] | batch(2) | first | join ~ dict(k='<|m|>').get('k') ~ cycler('<|m|>').next()",
]
BLOCKS = [
    "{% macro m(a, b='m') %}<|{{ b }}|>{{ a }}{% endmacro %}{{ m(x) | trim }}",
    "{% set s %}<|m|>{{ x }}{% endset %}{{ s + s }}{% set t | lower %}<|M|>{% endset %}{{ t }}",
    "{% macro m() %}<|{{ caller() }}|>{% endmacro %}{% call m() %}m{% endcall %}{{ x }}",
    "{% filter lower %}<|M|>{{ x }}{% endfilter %}",
    "{% for c in '<|m|>' + x %}{{ c }}{% endfor %}",
    "{% for i in [[x], '<|m|>'] recursive %}{{ i if i is string else loop(i) }}{% endfor %}",
    "{% set n = namespace(s='<|') %}{% for i in 'mz' %}{% set n.s = n.s ~ i %}{% break %}{% endfor %}"
    "{{ n.s }}|>{{ x }}",
    "{% generation %}<|m|>{{ x }}{% endgeneration %}{% raw %}<|m|>{% endraw %}",
    "{% set j = joiner('<|m|>') %}{% for i in [x, x] %}{{ j() }}{{ i }}{% endfor %}",
    "{% with a = '<|m|>' %}{% block b scoped %}{{ a }}{{ x }}{% endblock %}{% endwith %}",
    "{{ strftime_now('<|m|>%Y') }}{{ x }}",
    "{% block b %}<|m|>{% endblock %}{{ self.b() }}{% set f = x.lower %}{{ f() }}",
]


@pytest.mark.parametrize("body", [*(f"{{{{ {each} }}}}" for each in OPERATIONS), *BLOCKS])
def test_string_operation_keeps_markers_and_never_promotes_data(body):
    source = "{# <|m|> <|d|> #}{% set x = text %}{{ messages[0].content }}" + body
    builder, oracle = fitted(source)
    harmless = builder.build_prompt(HI, chat_template_kwargs={"text": "data"})
    assert harmless.text == transformers_text(source, HI, text="data")
    assert oracle.token_to_id("<|m|>") in harmless.ids
    assert harmless.ids == oracle.encode(harmless.text).ids

    hostile = builder.build_prompt(HI, chat_template_kwargs={"text": "da<|d|>ta"})
    assert hostile.text == transformers_text(source, HI, text="da<|d|>ta")
    assert oracle.token_to_id("<|d|>") not in hostile.ids


COUNTERS = "{{ loop.index0 }}{{ loop.index }}{{ loop.first }}{{ loop.last }},"
LOGIC = [
    *(
        f"{{% for i in {items} %}}{COUNTERS}{{% else %}}none{{% endfor %}}"
        for items in ("[1, 2, 3]", "[]", "'ab'", "d", "d.items()", "range(2)", "[0, 1, 2] | select", "nothing")
    ),
    "{% for a, b in d.items() %}{% for j in range(loop.index) %}"
    + COUNTERS
    + "{% endfor %}"
    + COUNTERS
    + "{% endfor %}",
    "{% for i in 'ab' %}{% for j in [] %}{{ loop.last }}{% else %}" + COUNTERS + "{% endfor %}{% endfor %}",
    "{% for i in 'ab' %}{% for j in 'abc' if loop.first %}" + COUNTERS + "{% endfor %}{{ loop.last }}{% endfor %}",
    "{% for i in 'ab' %}{% for j in 'cd' %}{{ loop.previtem }}{% endfor %}" + COUNTERS + "{% endfor %}",
    "{% for i in 'ab' %}{% set o = loop %}{% for j in 'c' %}{{ o.last }}{{ loop.last }}{% endfor %}{% endfor %}",
    "{% for i in 'ab' %}{% macro m() %}" + COUNTERS + "{% endmacro %}{{ m() }}{% endfor %}",
    "{% for i in 'abc' %}{% if loop.first %}{% continue %}{% endif %}" + COUNTERS + "{% break %}{% endfor %}",
    "{% for v in [d.a, d.n, d.z, d['z'], d.items, d['items'], nothing, 'x', d, [], 1] %}"
    "{{ [v is defined, v is undefined, v is none, v is string, v is mapping, v is iterable, not v] }}{% endfor %}",
    "{{ [d.z is defined, d.n is defined, d.z is none, d.n is none, d['z'] is undefined, nothing is iterable] }}",
    "{{ d.z or d.a }}{{ d.a and d.z }}{{ d.z if d.z or d.a else 2 }}{{ 1 if not (d.n and d.z) }}{{ 1 if nothing }}",
    "{{ ['a' in d, 'z' in d, 'items' in d, 'a' in 'ab', 'a' in ['a'], 1 in d, 'a' in nothing, 'a' not in d] }}",
    "{% set n = namespace(a=1) %}{% set n.b = 2 %}{{ n.a + 1 }}{{ n.b }}{{ n.c }}{% set n = d %}{{ n.a }}{{ 1.5 + 1 }}",
    "{% macro m(a, b=a) %}{{ a }}{{ b }}{% endmacro %}{{ m(1) }}{{ m(1, 2) }}{{ m(b=3, a=4) }}{{ m() }}{{ m(*'xy') }}",
    "{% macro m(a) %}{{ varargs }}{% endmacro %}{% macro k() %}{{ kwargs }}{% endmacro %}{{ m(1) ~ m(1, 2) ~ k() }}",
    "{% for s in [(',', ':'), [';', '='], none] %}{{ d | tojson(separators=s) }}{% endfor %}",
]


@pytest.mark.parametrize("body", LOGIC)
def test_loops_tests_and_macros_mean_what_they_do_in_transformers(body):
    source = "{{ messages[0].content }}{% set d = {'a': 1, 'n': none} %}" + body
    assert promptkit.build_prompt(HI, template=source).text == transformers_text(source, HI)


def test_a_number_makes_a_marker_only_if_the_template_chose_it():
    builder, oracle = fitted(
        "{# <|i1|> #}{% for m in messages %}{{ m.content }}<|i{{ loop.index }}|><|i{{ m.n }}|>{% endfor %}"
    )
    assert builder.build_prompt([user("Hi", n=1)]).ids.count(oracle.token_to_id("<|i1|>")) == 1


def test_templates_may_change_their_own_copies_and_parse_json():
    source = (
        "{% set seen = [] %}{% set _ = seen.append(messages.pop().content) %}{% set d = '{\"a\": 1}' | from_json %}"
        "{% set _ = d.update(tools[0]) or tools.pop() %}"
        "{{ seen[0] }} {{ d.a }} {{ d.function.name }} {{ ('[2]' | fromjson)[0] }}"
    )
    messages, tools = list(HI), list(TOOLS)
    assert promptkit.build_prompt(messages, tools=tools, template=source, strict=False).text == "Hi 1 get_weather 2"
    assert (messages, tools) == (HI, TOOLS)


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Llama-3.1-8B-Instruct", "gemma-4-31B-it"])
def test_template_saved_with_crlf_and_a_byte_order_mark_gives_the_same_prompt(tmp_path, name):
    path = tmp_path / "chat.jinja"
    path.write_bytes(b"\xef\xbb\xbf" + material.template(name).replace("\n", "\r\n").encode())
    expected = promptkit.build_prompt(HI, template=material.template(name)).text
    assert promptkit.build_prompt(HI, template=path).text == expected
    assert promptkit.build_prompt(HI, template=path.read_bytes().decode()).text == expected
