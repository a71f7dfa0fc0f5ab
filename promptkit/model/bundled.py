"""The templates that ship with promptkit, for models that have none."""

from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folder inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"


@dataclass(frozen=True)
class Bundled:
    name: str
    models: str
    needs: tuple[str, ...]
    """The control tokens that a vocabulary must have for the template to fit it."""
    bos_token: str = ""
    eos_token: str = ""
    """With `bos_token`, what stands in for the model's own when there is no model."""

    @property
    def source(self) -> str:
        return (_FOLDER / f"{self.name}.jinja").read_text(encoding="utf-8")


_ROWS = (
    Bundled("chatml", "Qwen, SmolLM, Hermes and many fine-tunes", ("<|im_start|>", "<|im_end|>")),
    Bundled(
        "llama3", "Llama 3 Instruct", ("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"), "<|begin_of_text|>"
    ),
    Bundled("llama2", "Llama 2 Chat, Code Llama Instruct", ("<s>", "</s>"), "<s>", "</s>"),
    Bundled("mistral", "Mistral 7B Instruct v0.1 and v0.2, Mixtral 8x7B", ("<s>", "</s>"), "<s>", "</s>"),
    Bundled("gemma", "Gemma 1, 2 and 3", ("<start_of_turn>", "<end_of_turn>"), "<bos>"),
    Bundled("phi3", "Phi-3 and Phi-3.5", ("<|user|>", "<|assistant|>", "<|end|>"), "<s>", "<|endoftext|>"),
    Bundled(
        "deepseek",
        "DeepSeek V2.5 and V3",
        ("<｜User｜>", "<｜Assistant｜>"),
        "<｜begin▁of▁sentence｜>",
        "<｜end▁of▁sentence｜>",
    ),
    Bundled("zephyr", "Zephyr, TinyLlama Chat", ("</s>",), "<s>", "</s>"),
)
BUNDLED = {row.name: row for row in _ROWS}
