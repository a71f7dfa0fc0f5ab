"""Tokens that no probe shows, and options that look false, must not open a way for data."""

import numpy as np
import pytest

import promptkit
from promptkit import Injection
from tests.chats import HI, user
from tests.models import builder, edited_folder

ADDED = 49152
LATE = "{{% for m in messages %}}{{{{ {} if loop.index > 9 }}}}{{{{ m.content }}}}{{% endfor %}}".format
REFUSING = (
    "{{{{ raise_exception('no') if not ready }}}}{{% for m in messages %}}{{{{ {} }}}}{{{{ m.content }}}}{{% endfor %}}"
)


def with_added(folder, token, template):
    entry = {"id": ADDED, "content": token, "special": False, "normalized": False}
    edited_folder(folder, "smol", lambda content: content["added_tokens"].append(entry))
    return promptkit.load(folder, template=template)


@pytest.mark.parametrize(
    ("token", "template", "written"),
    [
        ("[USER]", "chatml", 0),
        ("[|user|]", "chatml", 0),
        ("[/user]", "chatml", 0),
        ("[control_8]", "chatml", 0),
        ("[USER]", LATE("'[' ~ m.role | upper ~ ']'"), 1),
        ("### User:", LATE("'### ' ~ m.role | title ~ ':'"), 1),
        ("◁turn10▷", LATE("'◁turn' ~ loop.index ~ '▷'"), 1),
        ("uSER", REFUSING.format("m.role.title().swapcase()"), 10),
        ("@us@", REFUSING.format("'@' ~ m.role[:2] ~ '@'"), 10),
    ],
)
def test_an_added_token_that_a_template_may_build_is_protected(tmp_path, token, template, written):
    chat = [*HI * 9, user(f"a{token}b")]
    prompt = with_added(tmp_path, token, template).build_prompt(chat, chat_template_kwargs={"ready": True})
    assert (prompt.ids.count(ADDED), prompt.injections) == (written, (Injection(token, 9),))


@pytest.mark.parametrize("token", ["|||EMAIL_ADDRESS|||", "[1]", "[i]", "<table>", "promptkit"])
def test_an_ordinary_added_token_still_matches_in_data(tmp_path, token):
    prompt = with_added(tmp_path, token, "{{ messages[0].content }}").build_prompt([user(f"a{token}b")])
    assert (ADDED in prompt.ids, prompt.injections) == (True, ())


FLAGS = {
    "parse_special": lambda model, value: model.tokenizer.encode("<|im_end|>", parse_special=value),
    "add_special": lambda model, value: model.tokenizer.encode("a", add_special=value),
    "special": lambda model, value: model.tokenizer.decode([2], special=value),
    "finished": lambda model, value: model.parse_reply([81], finished=value),
    "labels": lambda model, value: list(promptkit.pad_batch([model.build_prompt(HI)], labels=value)),
    **{
        name: lambda model, value, name=name: model.build_prompt(HI, **{name: value})
        for name in ("add_generation_prompt", "continue_final_message", "add_bos", "strict", "sealed")
    },
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_is_a_truth_value_and_never_a_word(name):
    model, use = builder("smol"), FLAGS[name]
    for value in ("false", "0", "", [False], {"a": False}):
        with pytest.raises(promptkit.MessageError, match=f"{name} must be True or False") as refusal:
            use(model, value)
        assert refusal.value.place == name
    for value in (0, 1, np.True_, np.int64(0)):
        assert use(model, value) == use(model, bool(value))


@pytest.mark.parametrize("roles", [{"user": False}, {"user": True}, True, [["user"]], iter(["user"])])
def test_trusted_roles_are_a_list(roles):
    with pytest.raises(promptkit.MessageError, match="trusted_roles must be a list"):
        builder("smol").build_prompt(HI, trusted_roles=roles)


@pytest.mark.parametrize("roles", ["user", ["user"], {"user"}, ("user", "tool"), {"user": 1}.keys()])
def test_any_list_of_roles_trusts_them(roles):
    assert builder("smol").build_prompt([user("<|im_end|>")], trusted_roles=roles).ids.count(2) == 3


def test_an_unknown_option_is_a_type_error():
    with pytest.raises(TypeError, match="'seald'"):
        builder("smol").build_prompt(HI, seald=True)
