"""Whatever a model writes, and whatever a client sends, the server keeps its promises."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptkit import PromptkitError
from promptkit.protocols.errors import Fault, fault_of
from promptkit.protocols.routes import writer_for
from promptkit.server.answering import Answer
from promptkit.server.engines.adapter import Finish, SampledToken, Served
from promptkit.server.preparing import Preparer
from promptkit.server.settings import Settings
from tests.protocols.bodies import BODIES, places_in
from tests.server.rig import QWEN3, ROUTES, body_for, fitted
from tests.server.samples import LONG, THOUGHT, TOOLS, written_call

TAGGED = "<tool_call>\n<function=get_weather>\n<parameter=city>\n{}\n</parameter>\n</function>\n</tool_call>"
BARE = '{{"name": "get_weather", "parameters": {{"city": "{}"}}}}'
REPLIES = {
    QWEN3: f"{THOUGHT}Wait.\n{written_call(LONG)}\n{written_call()}",
    "Qwen3-Coder": f"Wait.\n{TAGGED.format(LONG)}\n{TAGGED.format('Oslo')}",
    "Llama-3.1-8B-Instruct": f"{BARE.format(LONG)}; {BARE.format('Oslo')}",
}
SERVED = Served("vllm", "m", 10_000)


def preparer_for(template, repair=False):
    return Preparer(fitted(template)[0], Settings("", 1, repair=repair))


def answer(preparer, protocol, ids, is_cut_off, stream):
    body = json.dumps(body_for(protocol, tools=TOOLS[protocol], stream=stream)).encode()
    job = preparer.prepare(SERVED, protocol, body)
    writer = writer_for(job.request, "m", job.prompt_tokens)
    steps = [*(SampledToken(token, at + 1) for at, token in enumerate(ids)), Finish(is_cut_off, len(ids))]
    choice = Answer(preparer.builder, job.parsers[0], writer, 0)
    choice.events(steps)
    return None if choice.fault else writer.whole()


def is_json(text):
    try:
        return json.loads(text) is not None
    except ValueError:
        return False


@pytest.mark.slow
@given(
    st.sampled_from(list(REPLIES)), st.integers(0, 400), st.sampled_from([1, 2, 12, 999]), st.booleans(), st.booleans()
)
def test_a_damaged_reply_has_the_same_text_and_runnable_calls_streamed_or_not(template, at, length, is_cut_off, repair):
    preparer, ids = preparer_for(template, repair), fitted(template)[1].encode(REPLIES[template]).ids
    del ids[at % len(ids) : at % len(ids) + length]

    def gist(response):
        calls = [item for item in response["output"] if item["type"] == "function_call"]
        assert all(is_json(item["arguments"]) and item["status"] == "completed" for item in calls)
        texts = [item["content"][0]["text"] for item in response["output"] if item["type"] == "message"]
        runnable = [(item["name"], json.loads(item["arguments"])) for item in calls]
        return "".join(texts), runnable, response["status"]

    whole, streamed = (answer(preparer, "responses", ids, is_cut_off, stream) for stream in (False, True))
    if streamed:
        assert gist(whole) == gist(streamed)
    else:  # only a call that is no call when it is read whole may fail a stream
        assert "🦉" in gist(whole)[0] and not repair


ODD_VALUES = [
    None,
    -1,
    1e308,
    True,
    "",
    "\ud800",
    "none",
    [],
    [[]],
    [None],
    {},
    [{}],
    {"type": []},
    {"type": "function"},
]
FORCED = {"response_format": {"type": "json_object"}, "parallel_tool_calls": False, "chat_template_kwargs": {"a": 1}}


@pytest.mark.slow
@settings(max_examples=600)
@given(
    st.sampled_from(list(zip(ROUTES, BODIES.values(), strict=True))), st.integers(0, 999), st.sampled_from(ODD_VALUES)
)
def test_a_wrong_value_anywhere_is_taken_or_400_but_never_a_crash(case, number, value):
    protocol, body = case[0], json.loads(json.dumps(case[1] | FORCED))
    places = places_in(body)
    container, key = places[number % len(places)]
    container[key] = value
    preparer = preparer_for(QWEN3)
    try:
        assert preparer.prepare(SERVED, protocol, json.dumps(body).encode()).parsers
    except PromptkitError as error:
        assert fault_of(error).status == 400
    except Fault as fault:
        assert fault.status == 400
