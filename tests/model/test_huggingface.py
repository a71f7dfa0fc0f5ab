import json
import socket

import pytest

import promptkit
from tests import material
from tests.chats import HI, TOOLS
from tests.models import builder, edited_folder

ONE, TWO = "one {{ messages[0].content }}", "two {{ messages[0].content }} {{ tools }}"


def without_template(folder):
    return edited_folder(folder, "smol", config=lambda config: config.pop("chat_template"))


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": ONE, "additional_chat_templates/tool_use.jinja": TWO},
        {"chat_template.json": json.dumps({"chat_template": ONE}), "additional_chat_templates/tool_use.jinja": TWO},
        {
            "tokenizer_config.json": json.dumps(
                {"chat_template": [{"name": "default", "template": ONE}, {"name": "tool_use", "template": TWO}]}
            )
        },
        {"tokenizer_config.json": json.dumps({"chat_template": {"default": ONE, "tool_use": TWO}})},
    ],
)
def test_each_way_of_storing_templates_is_read(tmp_path, files):
    (without_template(tmp_path) / "additional_chat_templates").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    model = promptkit.load(tmp_path)
    assert model.build_prompt(HI).text == "one Hi"
    assert model.build_prompt(HI, tools=TOOLS).text.startswith("two Hi")


def test_special_tokens_come_from_every_file(tmp_path):
    edited_folder(tmp_path, "smol", config=lambda config: config.pop("added_tokens_decoder"))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"bos_token": {"content": "<repo_name>"}}))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 5]}))
    model = promptkit.load(tmp_path)
    assert (model.tokenizer.bos_id, model.eog_ids) == (3, {0, 2, 5})


def test_files_saved_on_windows_read_the_same(tmp_path):
    for file in edited_folder(tmp_path, "smol").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert promptkit.load(tmp_path).build_prompt(HI) == builder("smol").build_prompt(HI)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda content: content["model"].update(type="Unigram"), "Unigram"),
        (lambda content: content["model"].update(dropout=0.1), "dropout"),
        (lambda content: content["model"].update(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda content: content.update(normalizer={"type": "Precompiled"}), "Precompiled"),
        (lambda content: content.update(pre_tokenizer={"type": "Whitespace"}), "Whitespace"),
        (lambda content: content.update(decoder={"type": "WordPiece"}), "WordPiece"),
        (lambda content: content["model"].update(vocab=[]), "malformed"),
        (lambda content: content["model"]["vocab"].update(a="b"), "malformed"),
        (lambda content: content["model"].update(merges=[7]), "malformed"),
        (lambda content: content.pop("model"), "not a tokenizer.json"),
    ],
)
def test_an_unsupported_or_malformed_setting_is_named(tmp_path, edit, cause):
    with pytest.raises(promptkit.ModelError, match=cause):
        promptkit.load(edited_folder(tmp_path, "smol", edit))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model": {"vo', "not valid JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[]", "JSON object"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, content, cause):
    (tmp_path / "tokenizer.json").write_bytes(content)
    with pytest.raises(promptkit.ModelError, match=f"tokenizer.json.*{cause}"):
        promptkit.load(tmp_path)


@pytest.mark.parametrize(
    "path", ["model.gguf", "models/llama.gguf", "./llama", "/no/such", "here/llama", "~/nonesuch", "llama", ""]
)
def test_a_mistyped_path_never_reaches_the_network(tmp_path, monkeypatch, path):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("it opened a socket"))
    with pytest.raises(promptkit.ModelError, match="no such file"):
        promptkit.load(path)


def test_a_folder_without_a_tokenizer_and_a_stray_revision_are_refused(tmp_path):
    with pytest.raises(promptkit.ModelError, match=r"no tokenizer\.json"):
        promptkit.load(tmp_path)
    with pytest.raises(promptkit.ModelError, match="revision"):
        promptkit.load(material.folder("smol"), revision="main")
