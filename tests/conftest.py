import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests import material

os.environ.pop("PROMPTKIT_MODEL", None)
os.environ["TOKENIZERS_PARALLELISM"] = "false"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("PROMPTKIT_TEST_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def smol_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(
        material.SMOL, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"]
    )


@pytest.fixture(scope="session")
def smol_gguf(smol_folder):
    target = material.CACHE / "smol-f32.gguf"
    if not target.exists():
        partial = target.with_suffix(".partial")
        converter = material.llama_cpp_source() / "convert_hf_to_gguf.py"
        subprocess.run([sys.executable, converter, smol_folder, "--outtype", "f32", "--outfile", partial], check=True)
        partial.rename(target)
    return target


@pytest.fixture(scope="session")
def torch_model(smol_folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(smol_folder, dtype="float32")


@pytest.fixture(scope="session")
def greedy(torch_model):
    """The oracle: what transformers alone answers, as the prompt's ids, the reply's ids and its text."""
    from tests.models import auto_tokenizer

    def answer(messages):
        tokenizer = auto_tokenizer("smol")
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = torch_model.generate(**inputs, do_sample=False, max_new_tokens=60)[0].tolist()
        prompt, reply = ids[: inputs["input_ids"].shape[1]], ids[inputs["input_ids"].shape[1] :]
        assert reply[-1] == tokenizer.eos_token_id
        return prompt, reply, tokenizer.decode(reply, skip_special_tokens=True)

    return answer
