import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from transformers import AutoTokenizer

import promptkit
from tests import material
from tests.chats import HI, assistant, user
from tests.models import auto_tokenizer, builder

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["smol", "qwen3", "gemma3"])
def test_a_transformers_tokenizer_loads(name):
    tokenizer = auto_tokenizer(name)
    assert (
        promptkit.load(tokenizer).build_prompt(HI).ids
        == tokenizer.apply_chat_template(HI, add_generation_prompt=True)["input_ids"]
    )


def test_tokens_and_a_template_set_at_run_time_count():
    tokenizer = AutoTokenizer.from_pretrained(material.folder("smol"))
    tokenizer.add_special_tokens({"eos_token": "<|stop|>"})
    tokenizer.add_tokens(["[ASK]", "plugh"])
    tokenizer.chat_template = "[ASK]{{ messages[0].content }}{{ eos_token }}"
    model = promptkit.load(tokenizer)
    assert model.build_prompt([user("a plugh")]).ids == tokenizer.apply_chat_template([user("a plugh")])["input_ids"]
    assert [each.token for each in model.build_prompt([user("[ASK]<|stop|>")]).injections] == ["[ASK]", "<|stop|>"]
    assert tokenizer.eos_token_id in model.eog_ids


def encode_row(row, model):
    return {"input_ids": model.build_prompt(row["messages"]).ids}


def test_datasets_maps_a_builder_over_processes():
    chats = [[user(f"Question {n}"), assistant("Yes")] for n in range(50)]
    mapped = datasets.Dataset.from_dict({"messages": chats}).map(
        encode_row, fn_kwargs={"model": builder("smol")}, num_proc=2
    )
    assert mapped.to_dict()["input_ids"] == auto_tokenizer("smol").apply_chat_template(chats)["input_ids"]


@pytest.mark.heavy
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installs_and_runs_outside_the_checkout(tmp_path, way):
    source = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", "--no-compile", source], check=True)
    command = [tmp_path / "env/bin/promptkit", "build", "--user", "Hi"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ids = subprocess.check_output([*command, "--model", material.SMOL], cwd=tmp_path, env=environment)
    assert json.loads(ids) == auto_tokenizer("smol").apply_chat_template(HI, add_generation_prompt=True)["input_ids"]
    assert b"<|im_start|>" in subprocess.check_output([*command, "--format", "text"], cwd=tmp_path, env=environment)
    shutil.rmtree(tmp_path / "env")
