"""A Hugging Face model: a folder, a Hub repository, or a loaded transformers tokenizer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from promptkit.errors import ModelError
from promptkit.model.description import Model, Vocabulary
from promptkit.model.files import read_json, read_text
from promptkit.model.tokenizer_json import Json, Unsupported, added_token, read_vocabulary

_NAMED_TEMPLATES = "additional_chat_templates"
_SMALL_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    f"{_NAMED_TEMPLATES}/*.jinja",
]


def read_folder(tokenizer_file: Path, name: str) -> Model:
    """The model that `tokenizer_file` and the files beside it describe."""
    folder = tokenizer_file.parent

    def optional(file: str) -> Json:
        return read_json(folder / file) if (folder / file).exists() else {}

    content, config = read_json(tokenizer_file), optional("tokenizer_config.json")
    if "model" not in content:
        raise ModelError(f"{tokenizer_file} is not a tokenizer.json: it has no 'model'. Name the model's folder.")
    with _understanding(name):
        # As in transformers, the older file wins unless the config is of the newer kind.
        older = optional("special_tokens_map.json")
        config = older | config if "added_tokens_decoder" in config else config | older
        templates = _templates(config.get("chat_template") or optional("chat_template.json").get("chat_template"))
        if (folder / "chat_template.jinja").exists():
            templates["default"] = read_text(folder / "chat_template.jinja")
        templates |= {file.stem: read_text(file) for file in sorted(folder.glob(f"{_NAMED_TEMPLATES}/*.jinja"))}
        return _model(name, content, config, templates, optional("generation_config.json"))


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
            snapshot_download(repository, revision=revision, allow_patterns=_SMALL_FILES, tqdm_class=NoProgress)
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
        raise ModelError(f"{type(tokenizer).__name__} is not backed by the tokenizers library. Name a file instead.")
    with _understanding(name):
        content = json.loads(tokenizer.backend_tokenizer.to_str())
        templates = _templates(tokenizer.chat_template)
        return _model(name, content, tokenizer.special_tokens_map, templates, _local_generation_config(name))


def _local_generation_config(name: str) -> Json:
    """A tokenizer does not hold the model's end tokens, but they are usually on disk beside it."""
    from huggingface_hub import try_to_load_from_cache

    file: object = Path(name, "generation_config.json")
    if not Path(name).is_dir():
        try:
            file = try_to_load_from_cache(name, "generation_config.json")
        except ValueError:  # not a repository's name
            return {}
    return read_json(Path(file)) if isinstance(file, str | Path) and Path(file).exists() else {}


@contextmanager
def _understanding(name: str) -> Iterator[None]:
    try:
        yield
    except Unsupported as setting:
        raise ModelError(f"{name} uses {setting}, which is not supported.") from None
    except (KeyError, IndexError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise ModelError(f"The tokenizer files of {name} are malformed ({error!r:.200}). Fetch them again.") from error


def _templates(setting: Any) -> dict[str, str]:
    if isinstance(setting, list):
        setting = {entry["name"]: entry["template"] for entry in setting}
    templates = dict(setting) if isinstance(setting, dict) else {"default": setting} if setting else {}
    if not all(isinstance(source, str) for source in templates.values()):
        raise TypeError("chat_template must be a string, or a list of named ones")
    return templates


def _model(name: str, content: Json, config: Json, templates: dict[str, str], generation: Json) -> Model:
    vocabulary = _with_configured_tokens(read_vocabulary(content), config)
    extra = config.get("extra_special_tokens")
    settings = config | (extra if isinstance(extra, dict) else {})
    texts = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in settings.items()
        if key.endswith("_token")
    }
    variables = {key: text for key, text in texts.items() if isinstance(text, str)}

    ids = {token.text: token.id for token in vocabulary.added}
    bos_id, eos_id = (
        ids.get(text, vocabulary.pieces.get(text)) if (text := variables.get(key)) else None
        for key in ("bos_token", "eos_token")
    )
    declared = generation.get("eos_token_id")
    end_ids = {eos_id, *(declared if isinstance(declared, list) else [declared])}
    known = {*ids.values(), *vocabulary.pieces.values()}
    return Model(
        name, replace(vocabulary, bos_id=bos_id, eos_id=eos_id), templates, variables, frozenset(known & end_ids)
    )


def _with_configured_tokens(vocabulary: Vocabulary, config: Json) -> Vocabulary:
    """Adds the tokens that only `tokenizer_config.json` lists, as transformers does."""
    taken = {key for token in vocabulary.added for key in (token.id, token.text)}
    entries = (config.get("added_tokens_decoder") or {}).items()
    more = [
        added_token(entry, int(token)) for token, entry in entries if taken.isdisjoint((int(token), entry["content"]))
    ]
    return replace(vocabulary, added=tuple(token for token in (*vocabulary.added, *more) if token.text))
