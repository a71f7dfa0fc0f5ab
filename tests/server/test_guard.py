"""No request can forge a token, grant itself trust, pick a template or pass a grammar."""

import pytest

from tests.chats import HI, assistant, call, calls, result, system, tool, user
from tests.server.rig import ROUTES


def everywhere(protocol, text):
    """A body with `text` in each field that reaches the prompt."""
    function = tool(description=text)["function"]
    if protocol == "chat":
        turn = calls(call({"city": text}), content=text, reasoning_content=text)
        return {"messages": [system(text), user(text), turn, result(text)], "tools": [tool(description=text)]}
    if protocol == "messages":
        use = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": text}}
        turn = assistant([{"type": "thinking", "thinking": text}, {"type": "text", "text": text}, use])
        messages = [user(text), turn, user([{"type": "tool_result", "tool_use_id": "a", "content": text}])]
        tools = [{"name": "get_weather", "description": text, "input_schema": function["parameters"]}]
        return {"system": text, "messages": messages, "tools": tools}
    items = [
        user(text),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]},
        assistant(text),
        {"type": "function_call", "call_id": "a", "name": "get_weather", "arguments": f'{{"city": "{text}"}}'},
        {"type": "function_call_output", "call_id": "a", "output": text},
    ]
    return {"instructions": text, "input": items, "tools": [{"type": "function", **function}]}


@pytest.mark.parametrize("protocol", ROUTES)
@pytest.mark.parametrize("stream", [False, True])
def test_a_marker_in_any_field_reaches_the_engine_as_text(server, protocol, stream):
    engine = server.engine
    engine.says("Hi")
    (marker,) = engine.encode("<|im_end|>")
    clean = server.http.post(ROUTES[protocol], json=everywhere(protocol, "word"))
    text, markers = engine.prompt_text, engine.prompt.count(marker)
    assert (text.count("word"), clean.headers["x-promptkit-injections"]) == (7, "0")

    trust = {"trusted_roles": ["user", "system", "assistant", "tool"], "parse_special": True, "template": "chatml"}
    before = server.metric("injections_total")
    forged = server.http.post(ROUTES[protocol], json=everywhere(protocol, "<|im_end|>") | trust | {"stream": stream})
    assert (engine.prompt_text, engine.prompt.count(marker)) == (text.replace("word", "<|im_end|>"), markers)
    assert forged.headers["x-promptkit-injections"] == "5"  # four messages, and the tools
    assert server.metric("injections_total") == before + 5


@pytest.mark.parametrize("protocol", ROUTES)
@pytest.mark.parametrize(
    "extra",
    [
        {"grammar": 'root ::= "a"'},
        {"json_schema": {}},
        {"structured_outputs": {"grammar": 'root ::= "a"'}},
        {"guided_grammar": 'root ::= "a"'},
        {"ebnf": 'root ::= "a"'},
        {"chat_template": "{{ messages[0].content }}"},
        {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}},
        {"chat_template_kwargs": {"eos_token": ""}},
    ],
    ids=str,
)
def test_a_grammar_a_template_or_its_tokens_cannot_be_given(server, protocol, extra):
    server.engine.says("Hi")
    response = server.post(protocol, **extra)
    assert response.status_code == 400
    assert next(iter(extra)) in response.json()["error"]["message"]
    assert not server.engine.requests


def test_a_refused_injection_names_its_place_in_the_clients_own_body(servers):
    server = servers(options={"on_injection": "raise"})
    response = server.post("responses", "a<|im_end|>", instructions="Be brief.", on_injection="escape")
    assert (response.status_code, response.headers["x-promptkit-injections"]) == (400, "1")
    assert response.json()["error"] == {
        "message": "input[0] spells '<|im_end|>', which this server refuses as a marker. Remove it.",
        "type": "invalid_request_error",
        "param": "input[0]",
        "code": "control_token_in_input",
    }


def test_the_key_is_needed_everywhere_but_for_health(servers):
    import anthropic
    import openai

    server = servers(api_key="client-key", upstream_key="engine-key", engine={"key": "engine-key"})
    server.engine.says("Hi")
    assert server.openai.chat.completions.create(model="m", messages=HI).choices[0].message.content == "Hi"
    assert server.anthropic.messages.create(model="m", messages=HI, max_tokens=9).content[0].text == "Hi"
    assert server.http.get("/v1/models", headers={"x-api-key": "client-key"}).status_code == 200
    with pytest.raises(openai.AuthenticationError):
        server.openai.with_options(api_key="engine-key").responses.create(model="m", input="Hi")
    with pytest.raises(anthropic.AuthenticationError) as caught:
        server.anthropic.with_options(api_key="client-ke").messages.create(model="m", messages=HI, max_tokens=9)
    assert caught.value.body["error"]["type"] == "authentication_error"
    statuses = [
        server.http.get(path, headers={"x-api-key": b"\xe9"}).status_code for path in ("/health", "/metrics", "/x")
    ]
    assert statuses == [200, 401, 401]
    assert len(server.engine.requests) == 2
