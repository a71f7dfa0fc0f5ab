"""The derived syntax holds all that the template writes for a call, white space included."""

import json

from promptkit.chat.replies import syntax_for
from promptkit.prompt.prompt import data_of
from promptkit.reply.forms import text_of
from promptkit.reply.syntax import JsonArguments, JsonCall, Name, Text, Token
from promptkit.request import probes
from tests.chats import HI, call, calls, tool
from tests.reply.test_mutations import EACH_TEMPLATE
from tests.reply.vocabularies import model_for

TOOLS = [tool(probes.NAME, **{probes.KEY: "string"})]
ARGUMENTS = {probes.KEY: "v"}


def syntax_of(name):
    model = model_for(name)[0]
    return syntax_for(model._model, data_of(model.build_prompt(HI, tools=TOOLS, strict=False))).reply.calls


def written(syntax):
    body = syntax.body
    if isinstance(body, JsonArguments):
        text = "{}"
    elif isinstance(body, JsonCall):
        text = text_of(body.form).replace("zqarguments", "{}").replace("zqquoted", json.dumps("{}"))
    else:
        quote, kinds = getattr(body.values, "quote", Text("")).text, dict(getattr(body.values, "kinds", ()))
        key = text_of(body.first_key).replace("zqkind", kinds.get("string", ""))
        text = f"{key}{quote}v{quote}{text_of(body.value_end + body.end)}"
    return syntax.lead + text_of(syntax.head) + text + text_of(syntax.tail)


@EACH_TEMPLATE
def test_the_forms_spell_what_the_template_writes(name):
    syntax = syntax_of(name)
    arguments = {} if isinstance(syntax.body, JsonArguments | JsonCall) else ARGUMENTS
    turn = calls(call(arguments, probes.NAME, probes.CALL_ID), thinking="")
    prompt = model_for(name)[0].build_prompt([*HI, turn], tools=TOOLS, strict=False, add_generation_prompt=False)
    assert written(syntax) in prompt.text


def test_tokens_and_letters_are_different_nodes():
    assert syntax_of("Qwen3-Coder").head == (Token("<tool_call>"), Text("\n<function="), Name(), Text(">\n"))
