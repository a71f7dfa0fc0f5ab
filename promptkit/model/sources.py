"""Telling what kind of thing names a model."""

import os
import re
from pathlib import Path
from typing import Any

from promptkit.errors import ModelError
from promptkit.model import huggingface
from promptkit.model.description import Model
from promptkit.model.files import first_bytes

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".gguf", ".json", ".bin", ".safetensors", ".model", ".jinja")


def read_model(source: Any, revision: str | None = None) -> Model:
    if isinstance(source, str) and _is_hub_id(source):
        return huggingface.read_hub(source, revision)
    if revision is not None:
        raise ModelError(f"revision applies only to a Hub id such as 'owner/name', and {source!s:.200} is not one.")
    if isinstance(source, str | os.PathLike):
        if not str(source) or "\0" in str(source):
            raise ModelError(f"{source!r}: no such file or folder. Name a GGUF file, a folder or a Hub id.")
        return _read_path(Path(os.path.expanduser(source)))
    # Known by their attributes, so that neither package need be imported.
    if hasattr(source, "model_path") and hasattr(source, "create_chat_completion"):
        return _read_path(Path(source.model_path))
    if hasattr(source, "special_tokens_map"):
        return huggingface.read_transformers(source)
    raise ModelError(f"A model is a path, a Hub id, a transformers tokenizer or a Llama, not {type(source).__name__}.")


def _is_hub_id(source: str) -> bool:
    """Anything that could be a mistyped path is taken for one, so that it never reaches the network."""
    owner = source.partition("/")[0]
    if not _HUB_ID.fullmatch(source) or source.lower().endswith(_FILE_SUFFIXES):
        return False
    return not os.path.exists(owner)


def _read_path(path: Path) -> Model:
    if os.path.isdir(path):
        if not (path / "tokenizer.json").exists():
            hint = "Name one of its GGUF files." if any(path.glob("*.gguf")) else "Save one with transformers."
            raise ModelError(f"{path} has no tokenizer.json. {hint}")
        return huggingface.read_folder(path / "tokenizer.json", str(path))
    if first_bytes(path).startswith(b"GGUF") or path.suffix.lower() == ".gguf":
        from promptkit.model.gguf_model import read_gguf

        return read_gguf(path)
    if path.suffix.lower() == ".json":
        return huggingface.read_folder(path, str(path))
    raise ModelError(f"{path} is neither a GGUF file nor a tokenizer.json. Name one of those, or the model's folder.")
