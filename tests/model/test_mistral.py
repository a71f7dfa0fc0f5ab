"""Mistral's files and chat formats, against mistral-common."""

import json
import random
from functools import cache

import numpy as np
import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import promptkit
from tests.chats import HI, ROUND_TRIP, TOOLS, assistant, call, calls, parts, result, system, tool, user
from tests.model.makers import MISTRAL_DATA, mixed_texts, small_tekken, write

EFFORTS = {"reasoning_effort": {"type": "enum", "accepts_none": True, "default": "none", "values": ["high", "none"]}}
REAL = {
    "tekken": "tekken_240718.json",
    "tekken with images": "tekken_240911.json",
    "v2": "mistral_instruct_tokenizer_240216.model.v2",
    "v3": "mistral_instruct_tokenizer_240323.model.v3",
    "v7": "mistral_instruct_tokenizer_241114.model.v7",
}
MADE = {f"tekken v{version}": small_tekken(version) for version in (3, 7, 11, 13)}
MADE["tekken v15"] = small_tekken(15, model_settings_builder=EFFORTS)
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name != "v3")) for name in REAL] + list(MADE)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """From a name to a builder and its oracle."""

    @cache
    def loaded(name):
        if name in REAL:
            path = MISTRAL_DATA / REAL[name]
        else:
            path = write(tmp_path_factory.mktemp("mistral"), {"tekken.json": MADE[name]}) / "tekken.json"
        return promptkit.load(path), MistralTokenizer.from_file(path, mode=ValidationMode.agnostic)

    return loaded


def expected_ids(oracle, messages, **options):
    request = ChatCompletionRequest.from_openai(json.loads(json.dumps(messages)), **options)
    return oracle.encode_chat_completion(request).tokens


@pytest.mark.parametrize("name", ["tekken v7", *(pytest.param(n, marks=pytest.mark.slow) for n in REAL if "tek" in n)])
def test_tekken_encodes_and_decodes_as_its_maker_does(pair, name):
    model, oracle = pair(name)[0], pair(name)[1].instruct_tokenizer.tokenizer
    for text in mixed_texts(2000):
        ids = oracle.encode(text, bos=True, eos=False)
        assert model.tokenizer.encode(text, add_special=True) == ids, text
        assert model.tokenizer.decode(ids[:-1]) == oracle.decode(ids[:-1]), text
    special = range(oracle.num_special_tokens)
    spelled = "".join(map(oracle.id_to_piece, special))
    assert model.tokenizer.encode(spelled, parse_special=True) == list(special)
    assert model.build_prompt([user(spelled)]).ids == expected_ids(pair(name)[1], [user(spelled)])


def random_chat(chooser, version):
    texts = [*mixed_texts(40), "Hi", " padded ", "[INST]</s>"]
    values = ['{"a":1.0,"é":[true,null]}', "7", '"quoted"', "{broken", "", " [1 ,2] ", "NaN", "Rainy"]

    def content():
        pieces = [f"{chooser.choice(texts)}.{chooser.choice(['', ' '])}" for _ in range(chooser.randint(1, 2))]
        return pieces[0] if chooser.random() < 0.7 else parts(*pieces)

    chat = [system(content()) for _ in range(chooser.choice([0, 0, 1, 2]))]
    for turn in range(rounds := chooser.randint(1, 3)):
        chat += [user(content()) for _ in range(chooser.choice([1, 1, 2]))]
        if chooser.random() < 0.15:
            chat += [system(content()), user(content())]
        is_last = turn == rounds - 1
        if chooser.random() < 0.6 and (version > 2 or is_last):
            ids = [f"call{turn}000{at}" for at in range(chooser.randint(1, 3 if version > 2 else 1))]
            said = content() if version >= 7 and chooser.random() < 0.5 else chooser.choice(["", None])
            chat.append(calls(*(call(chooser.choice([values[0], "{}", ""]), call_id=i) for i in ids), content=said))
            chat += [result(chooser.choice(values), call_id=i) for i in chooser.sample(ids, len(ids))]
        if not is_last:
            chat += [assistant(content()) for _ in range(chooser.choice([1, 1, 2]))]
    return chat


@pytest.mark.parametrize("name", NAMES)
def test_chats_give_the_ids_of_mistral_common(pair, name):
    (model, oracle), chooser = pair(name), random.Random(name)
    version = int(oracle.instruct_tokenizer.tokenizer.version.value[1:])
    unusual = {"function": {"parameters": {}, "strict": True, "name": "get_weather"}, "type": "function"}
    for _ in range(40):
        chat, tools = random_chat(chooser, version), chooser.choice([None, TOOLS, [unusual, tool("f", "Tschüß")]])
        assert model.build_prompt(chat, tools=tools).ids == expected_ids(oracle, chat, tools=tools), chat


@pytest.mark.parametrize("name", ["tekken v3", "tekken v7"])
@pytest.mark.parametrize("chat", [[system("Be brief.")], [assistant("Hello."), *HI], [user("")]])
def test_a_chat_that_no_user_begins_gives_the_makers_ids(pair, name, chat):
    assert pair(name)[0].build_prompt(chat).ids == expected_ids(pair(name)[1], chat)


@pytest.mark.parametrize("effort", [None, "high"])
def test_reasoning_and_its_effort_are_written(pair, effort):
    model, oracle = pair("tekken v15")
    thought = [{"type": "thinking", "thinking": "Hm."}, *parts("Yes ")]
    chat = [*HI, assistant("Hello. ", reasoning_content="A greeting."), user("So?"), assistant(thought), user("Go")]
    options = {"reasoning_effort": effort} if effort else {}
    assert model.build_prompt(chat, chat_template_kwargs=options).ids == expected_ids(oracle, chat, **options)


@pytest.mark.parametrize("name", ["v3", "v7", *MADE])
def test_a_call_that_the_maker_writes_is_parsed(pair, name):
    model, oracle = pair(name)
    prompt = model.build_prompt(ROUND_TRIP[:1], tools=TOOLS)
    turn = calls(call('{"city": "Oslo"}'))
    generated = expected_ids(oracle, [ROUND_TRIP[0], turn], tools=TOOLS)[len(prompt.ids) :]
    (parsed,) = model.parse_reply(generated, prompt).tool_calls
    assert (parsed.name, parsed.arguments) == ("get_weather", {"city": "Oslo"})


@pytest.mark.parametrize("version", [3, 7])
def test_a_bundled_template_can_be_chosen_by_name(pair, version):
    model, chat = pair("tekken v13")[0].with_template(f"mistral-v{version}"), [system("Be brief."), *ROUND_TRIP]
    assert (
        model.build_prompt(chat, tools=TOOLS).ids == pair(f"tekken v{version}")[0].build_prompt(chat, tools=TOOLS).ids
    )


def test_version_1_gets_the_template_of_its_time():
    chat, path = [system("Be brief."), *HI, assistant("Yes"), user("Go")], MISTRAL_DATA / "tokenizer.model.v1"
    assert promptkit.load(path).build_prompt(chat).ids == expected_ids(MistralTokenizer.v1(), chat)


@pytest.mark.parametrize("name", ["v2", "v3", "v7"])
def test_under_the_plain_name_the_pieces_tell_the_version(pair, tmp_path, name):
    model = promptkit.load(write(tmp_path, {"tokenizer.model": (MISTRAL_DATA / REAL[name]).read_bytes()}))
    assert model.build_prompt([*HI, assistant("Yes"), user("Go")]).ids == [1, 3, 16127, 4, 6360, 2, 3, 3955, 4]
    chat = [system("Be brief."), *ROUND_TRIP]
    assert model.build_prompt(chat, tools=TOOLS).ids == expected_ids(pair(name)[1], chat, tools=TOOLS)


@pytest.mark.slow
def test_a_last_lone_image_goes_first(pair, monkeypatch):
    from mistral_common.protocol.instruct.chunk import ImageChunk
    from PIL import Image

    # Its pixels need OpenCV, and its ids do not.
    monkeypatch.setattr("mistral_common.tokens.tokenizers.image.transform_image", lambda *_: np.zeros((3, 16, 16)))
    model, oracle = pair("tekken with images")
    image = ImageChunk(image=Image.new("RGB", (16, 16))).to_openai()
    for content in ([*parts("a", "b"), image], [image, *parts("a"), image], [*parts("a"), image, *parts("b")]):
        placeholders = [token for token in expected_ids(oracle, [user(content)]) if token != 13]  # less [IMG_END]
        assert model.build_prompt([user(content)]).ids == placeholders


@pytest.mark.parametrize("name", ["v3", "tekken v3", "tekken v7", "tekken v11"])
def test_a_call_id_of_another_form_is_never_written(pair, name):
    chat = [*HI, calls(call({}, call_id="call_abc")), result("Rainy", call_id="call_abc")]
    assert "call_abc" not in pair(name)[0].build_prompt(chat, tools=TOOLS).text


def test_a_template_beside_the_file_outranks_the_bundled_one(tmp_path):
    write(
        tmp_path, {"tekken.json": MADE["tekken v7"], "chat_template.jinja": "{{ bos_token }}{{ messages[0].content }}"}
    )
    assert promptkit.load(tmp_path).build_prompt(HI).text == "<s>Hi"


def test_a_version_that_is_not_known_gets_no_template(tmp_path):
    model = promptkit.load(write(tmp_path, {"tekken.json": small_tekken(99)}))
    with pytest.raises(promptkit.ModelError, match="no chat template"):
        model.build_prompt(HI)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda content: content["vocab"].pop(), "ranks from 0"),
        (lambda content: content["vocab"].reverse(), "ranks from 0"),
        (lambda content: content["vocab"][260].update(token_bytes="MTI="), "comes twice"),
        (lambda content: content["config"].update(pattern=None), "pattern"),
        (lambda content: content["config"].update(default_num_special_tokens=10**12), "counts"),
        (lambda content: content["config"].pop("version"), "lacks 'version'"),
        (lambda content: content.pop("special_tokens"), "special_tokens"),
        (lambda content: content["special_tokens"].pop(3), "order"),
        (lambda content: content["special_tokens"][4].update(token_str="[INST]"), "different"),
    ],
)
def test_damage_is_named(tmp_path, edit, cause):
    edit(content := small_tekken(11))
    with pytest.raises(promptkit.ModelError, match=rf"tekken\.json is malformed.*{cause}"):
        promptkit.load(write(tmp_path, {"tekken.json": content}))
