"""A stranger's template and oversized input are refused, in a process capped in time and memory."""

import itertools
import subprocess
import sys

import pytest

import promptkit
from promptkit.template.budget import Budget
from tests import material
from tests.chats import HI, assistant, user
from tests.models import builder, fitted, transformers_text

CAPPED = """
import resource, sys
import promptkit
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (8, 8))
try:
    promptkit.build_prompt([{"role": "user", "content": "x" * int(sys.argv[1])}], template=sys.stdin.read())
except promptkit.PromptkitError as error:
    print(type(error).__name__, error)
"""
BIG = "{% set big = 'a' * 30000000 %}"
WIDE = "{% set n = namespace(a=[1], b=[1], t=(1,)) %}{% for i in range(60) %}"
WIDE += "{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}"
RUNAWAYS = {
    "loops": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "filtered loops": "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
    "growing list": "{% set a = [1] %}{% for i in a %}{{ a.append(1) }}{% endfor %}",
    "self-extension": "{% set a = [1] %}{% for i in range(99) %}{{ a.extend(a) }}{% endfor %}",
    "recursion": "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "branching": "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    "repeat": "{{ 'a' * 10**10 }}",
    "list repeat": "{{ [1] * 10**9 }}",
    "power": "{{ 9 ** (9 ** 9) }}",
    "squaring": "{% set n = namespace(a=3) %}{% for i in range(99) %}{% set n.a = n.a * n.a %}{% endfor %}",
    "doubling": "{% set n = namespace(a='🦉') %}{% for i in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}",
    "list doubling": "{% set n = namespace(a=[1]) %}{% for i in range(99) %}{% set n.a = n.a + n.a %}{% endfor %}",
    "center": "{{ 'a' | center(10**10) }}",
    "ljust": "{{ (7 | string).ljust(10**10) }}",
    "zfill": "{{ 'a'.zfill(10**10) }}",
    "tabs": "{{ ('\t' * 999).expandtabs(10**8) }}",
    "percent": "{{ '%9999999999s' % 'a' }}",
    "percent star": "{{ '%*s' % (10**10, 'a') }}",
    "percent test": "{{ '%9999999999s' is odd }}",
    "format": "{{ '{:>{}}'.format('a', 10**10) }}",
    "indent": "{{ ('a\n' * 9999) | indent(10**7) }}",
    "json indent": "{{ [[1]] | tojson(indent=10**10) }}",
    "replace": "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
    "join": "{{ range(99999) | join('b' * 99999) }}",
    "batch": "{{ [1] | batch(10**10, 0) | list }}",
    "slice": "{{ [1] | slice(10**10) | list }}",
    "round": "{{ 5 | round(10**9, 'ceil') }}",
    "output": "{% set a = 'a' * 999999 %}{% for i in range(99999) %}{{ a }}{% endfor %}",
    "hoard": BIG + "{% set kept = [] %}{% for i in range(999) %}{{ kept.append(big[i:]) }}{% endfor %}",
    "hoard by map": BIG + "{{ ([big] * 999) | map('upper') | list | length }}",
    "characters": BIG + "{{ big | list | length }}",
    "unpacking": BIG + "{{ cycler(*big) }}",
    "loop length": BIG + "{% for c in big if true %}{{ loop.length }}{% endfor %}",
    "selecting": BIG + "{{ big | select('eq', 'b') | first }}",
    "sorting": BIG + "{{ big | sort | length }}",
    "split": BIG + "{{ big.split('a') | length }}",
    "scans": BIG + "{% for i in range(99999) %}{{ 'aab' in big }}{% endfor %}",
    "reverse search": BIG + "{{ big.rfind('ab' + 'a' * 999999) }}",
    "printing shared lists": WIDE + "{{ n.a }}",
    "dumping shared lists": WIDE + "{{ n.a | tojson }}",
    "comparing shared lists": WIDE + "{{ n.a == n.b }}",
    "sorting shared lists": WIDE + "{{ [n.a, n.b] | sort | length }}",
    "hashing shared tuples": WIDE
    + "{% for i in range(60) %}{% set n.t = (n.t, n.t) %}{% endfor %}{{ {n.t: 1} | length }}",
    "nesting": "{{ " + "(" * 9999 + "1" + ")" * 9999 + " }}",
    "size": "{{ 1 }}" + "x" * 1_000_000,
}


def run_capped(template, characters=1):
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, str(characters)], input=template, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if at % 6 == 0 else pytest.mark.slow) for at, name in enumerate(RUNAWAYS)]
)
def test_a_runaway_template_is_refused(name):
    refusal = run_capped("{{ messages[0].content }}" + RUNAWAYS[name])
    assert refusal.startswith("TemplateError")
    assert "runs out of memory" not in refusal


def test_one_long_pause_does_not_use_up_the_budget_of_time(monkeypatch):
    clock = itertools.chain([0.0], itertools.repeat(100.0))
    monkeypatch.setattr("promptkit.template.budget.thread_time", lambda: next(clock))
    allowance = Budget(0, 0)
    for _ in range(3):
        allowance.check()
    clock = itertools.repeat(200.0)
    with pytest.raises(promptkit.TemplateError, match="budget of time"):
        allowance.check()


def test_input_is_refused_only_past_the_limit():
    assert run_capped("chatml", 31_900_000) == ""
    assert run_capped("chatml", 32_000_001).startswith("MessageError")


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__.__mro__",
        "messages.__class__.__base__",
        "raise_exception.__globals__.keys()",
        "cycler.__init__.__globals__",
        "namespace().__class__.__name__",
        "('a' | attr('__class__')).__name__",
        "'{0.__class__.__name__}'.format(1)",
        "'{0.__class__.__name__}' | attr('format')(1)",
        "messages[0].content.origins.lower()",
        "messages[0].content['origins'].lower()",
        "''.format_map.func.__globals__",
        "(messages | map('string')).gi_frame.f_globals",
        "self._TemplateReference__context.environment",
        "dict.mro()",
    ],
)
def test_python_internals_are_out_of_reach(expression):
    with pytest.raises(promptkit.TemplateError):
        promptkit.build_prompt(HI, template=f"{{{{ messages[0].content }}}}{{{{ {expression} }}}}")


@pytest.mark.parametrize(
    "statement",
    ["include 'x'", "extends 'x'", "import 'x' as y", "from 'x' import y", "autoescape true %}{% endautoescape", "if"],
)
def test_a_template_that_cannot_compile_is_refused(statement):
    with pytest.raises(promptkit.TemplateError, match=r"does not compile.*line 2"):
        promptkit.build_prompt(HI, template=f"\n{{% {statement} %}}")


def test_a_template_that_raises_gives_its_message_and_line():
    with pytest.raises(promptkit.TemplateError, match=r"No way \(template line 2\)"):
        promptkit.build_prompt(HI, template="\n{{ raise_exception('No way') }}")


@pytest.mark.parametrize(("name", "exchanges"), [("gemma-4", 400), ("qwen3", 5000)])
def test_the_budget_grows_with_the_input(name, exchanges):
    assert builder(name).build_prompt([user("ping"), assistant("pong")] * exchanges).text.count("pong") == exchanges


@pytest.mark.parametrize("expression", ["123456789 | round", "123456789 | round(-2)", "123456789 | filesizeformat"])
def test_a_large_number_may_be_filtered(expression):
    source = f"{{{{ messages[0].content }}}} {{{{ {expression} }}}}"
    assert promptkit.build_prompt(HI, template=source).text == transformers_text(source, HI)


def test_a_search_without_a_break_costs_no_more_than_one_with(monkeypatch):
    monkeypatch.setattr("promptkit.template.budget._MAX_RESCANNED", 0)
    source, chat = material.template("gemma-4-31B-it"), [user("ping"), assistant("pong")] * 1500 + HI
    model, _ = fitted(source)
    assert model.build_prompt(chat).text.count("pong") == 1500
    assert model.build_prompt(chat[-101:]).text == transformers_text(source, chat[-101:], True)


def test_a_template_may_go_through_all_messages_for_each():
    source = "{% for m in messages %}{% for other in messages %}{% endfor %}{{ m.content }}{% endfor %}"
    assert promptkit.build_prompt(HI * 2000, template=source).text == "Hi" * 2000


@pytest.mark.parametrize("text", ['"\\ud800"', "[" * 5000, "{"])
def test_from_json_gives_its_default_or_a_template_error(text):
    model = builder("smol", "{{ messages[0].content | from_json(default=messages[0].content) }}")
    assert model.build_prompt([user(text)]).text == text
    with pytest.raises(promptkit.TemplateError):
        builder("smol", "{{ messages[0].content | from_json }}").build_prompt([user(text)])
