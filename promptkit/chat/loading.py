"""The two ways in: `load`, and `build_prompt` for a single call."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Unpack

from promptkit.chat.builder import PromptBuilder
from promptkit.errors import ModelError
from promptkit.guard import read_flag
from promptkit.model.sources import read_model
from promptkit.prompt.chat_model import Source, TemplateChoice, modelless, open_model, template_source
from promptkit.prompt.prompt import Prompt
from promptkit.request.options import Options

MODEL_VARIABLE = "PROMPTKIT_MODEL"

_MODEL_FILES = ("*.json", "*.jinja", "*templates/*.jinja", "*.model*", "*.tiktoken")


def load(
    model: Any,
    *,
    template: TemplateChoice | None = None,
    revision: str | None = None,
    engine: Literal["python", "native", "auto"] = "python",
    plans: bool = True,
    pattern: str | None = None,
) -> PromptBuilder:
    """A builder for a model.

    Args:
        model: a GGUF file, a model's folder, a `tokenizer.json`, `tekken.json`, SentencePiece or tiktoken file,
            a Hub id (`owner/name`, or `owner/name:Q4_K_M` for a GGUF), a transformers tokenizer or a
            `llama_cpp.Llama`. Weights are never read.
        template: overrides the model's own: a `Path`, Jinja source, or the name of one of the model's
            templates or of a bundled one. `"own"` is the one in its files, where its maker's format is the default.
        revision: the branch, tag or commit of a Hub id.
        engine: `"native"` gives the same ids from a compiled library, which is the `fast` extra.
            Loading then takes a second or two longer. `"auto"` takes it if it is installed and fits the model.
        plans: whether to remember the work on messages and tools that come again. Prompts are the same either way.
        pattern: how a rank file or an old GGUF splits text, if that cannot be told: a regular expression or a name.
    """
    if engine not in ("python", "native", "auto"):
        raise ModelError(f"engine must be 'python', 'native' or 'auto', not {engine!r:.40}.")
    description = read_model(model, revision, pattern)
    source = None if template is None else template_source(template, description.named_templates)
    remembers = read_flag("plans", plans)
    try:
        return PromptBuilder(open_model(description, engine != "python", remembers, source))
    except ModelError as error:
        if engine != "auto" or error.code not in ("native_missing", "native_unsupported"):
            raise
    return PromptBuilder(open_model(description, False, remembers, source))


def build_prompt(
    messages: Sequence[Any], *, model: Any = None, template: TemplateChoice | None = None, **options: Unpack[Options]
) -> Prompt:
    """`load` and `PromptBuilder.build_prompt` in one step. Recently loaded models are kept.

    `model` defaults to the `PROMPTKIT_MODEL` variable. With neither, the prompt has text but no ids.
    """
    return builder_for(model, template).build_prompt(messages, **options)


def builder_for(model: Any, template: TemplateChoice | None) -> PromptBuilder:
    model = (os.environ.get(MODEL_VARIABLE) or None) if model is None else model
    if template is not None and not isinstance(template, str):
        template = Source(template_source(template, {}))  # read each time, since the file may have changed
    if model is None:
        return _recent_modelless(template or "chatml")
    if not isinstance(model, str | os.PathLike):
        return load(model, template=template)  # a live tokenizer may have changed since the last call
    builder = _recent_model(
        model if isinstance(model, str) else Path(model), _version_of(Path(os.path.expanduser(model)))
    )
    return builder if template is None else _recent_template(builder, template)


def _version_of(path: Path) -> tuple[Any, ...]:
    """A value that changes when a local model's files do, or when a relative path comes to mean another place."""
    try:
        folder = path if path.is_dir() or path.suffix == ".gguf" else path.parent
        files = [path, *(file for pattern in _MODEL_FILES for file in folder.glob(pattern))]
        return tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files))
    except (OSError, ValueError):
        return ()


@lru_cache(maxsize=4)
def _recent_model(model: str | Path, version: tuple[Any, ...]) -> PromptBuilder:
    return load(model)


@lru_cache(maxsize=4)
def _recent_template(builder: PromptBuilder, template: str) -> PromptBuilder:
    return builder.with_template(template)


@lru_cache(maxsize=16)
def _recent_modelless(template: str) -> PromptBuilder:
    return PromptBuilder(modelless(template))
