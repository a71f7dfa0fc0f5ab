"""A Hugging Face model: a `tokenizer.json` with the files beside it, or a loaded transformers tokenizer."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from promptkit.errors import ModelError
from promptkit.model import configured_tokens
from promptkit.model.configs import CONFIG_FILES, Configs, around_tokenizer_json, named_model, named_templates
from promptkit.model.description import Model, Vocabulary
from promptkit.model.files import read_json, understanding
from promptkit.model.tokenizer_json import Json, Unsupported, read_vocabulary


def read_folder(tokenizer_file: Path, name: str) -> Model:
    """The model that `tokenizer_file` and the files beside it describe."""
    content = read_json(tokenizer_file)
    if "model" not in content:
        raise ModelError(f"{tokenizer_file} is not a tokenizer.json: it has no 'model'. Name the model's folder.")
    return around_tokenizer_json(name, vocabulary_in(content, tokenizer_file), Configs(tokenizer_file.parent))


def vocabulary_in(content: Json, name: Path | str) -> Vocabulary:
    try:
        with understanding(name):
            return read_vocabulary(content)
    except Unsupported as setting:
        raise ModelError(f"{name} uses {setting}, which is not supported.") from None


def read_hub(repository: str, revision: str | None) -> Model:
    from huggingface_hub import snapshot_download
    from tqdm.auto import tqdm

    class NoProgress(tqdm):  # type: ignore[type-arg]
        """The client would draw a bar at every load, even from its cache."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs["disable"] = True
            super().__init__(*args, **kwargs)

    try:
        folder = Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=["tokenizer.json", *CONFIG_FILES], tqdm_class=NoProgress
            )
        )
    except Exception as error:  # the client lets the errors of its HTTP library through
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{repository}: no such file or folder, and it could not be fetched from the Hugging Face Hub "
            f"({cause}). Check the name; for a gated model, run `hf auth login`."
        ) from error
    if not (folder / "tokenizer.json").exists():
        raise ModelError(f"{repository} has no tokenizer.json. If it holds GGUF files, download one and name that.")
    return read_folder(folder / "tokenizer.json", repository)


def read_transformers(tokenizer: Any) -> Model:
    """The tokenizer as it is now, with any tokens and template that were set after loading."""
    name = tokenizer.name_or_path or type(tokenizer).__name__
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(
            f"{type(tokenizer).__name__} is not backed by the tokenizers library. Name its folder or Hub id instead."
        )
    vocabulary = vocabulary_in(json.loads(tokenizer.backend_tokenizer.to_str()), name)
    with understanding(name):
        lists = {
            "extra_special_tokens": tokenizer.all_special_tokens,
            "chat_control_tokens": getattr(tokenizer, "chat_control_tokens", None),
        }
        tokens = configured_tokens.read_tokens(tokenizer.special_tokens_map | lists, {}, {})
        vocabulary = configured_tokens.with_special(vocabulary, tokens, may_grow=False)
        model = named_model(name, vocabulary, tokens, named_templates(tokenizer.chat_template))
    if (folder := _local_folder(name)) is None:
        return model
    configs = Configs(folder)
    return replace(model, end_ids=model.end_ids | configs.end_ids(vocabulary), image_files=configs.image_files())


def _local_folder(name: str) -> Path | None:
    """A tokenizer does not hold the model's end tokens, but they are usually on disk beside it."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    try:
        found = [try_to_load_from_cache(name, file) for file in ("generation_config.json", "config.json")]
    except ValueError:  # not a repository's name
        return None
    return next((Path(file).parent for file in found if isinstance(file, str)), None)
