"""A transformers tokenizer whose `apply_chat_template` is promptkit's."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import cache, lru_cache, wraps
from typing import Any, Literal, Unpack
from weakref import WeakKeyDictionary

import jinja2
from transformers import PreTrainedTokenizerBase
from transformers.utils import get_json_schema

from promptkit.chat.builder import PromptBuilder
from promptkit.chat.loading import load
from promptkit.errors import MessageError, ModelError, PromptkitError
from promptkit.integrations.transformers.encoding import encoding_of
from promptkit.integrations.transformers.tagging import tagged, untagged
from promptkit.model.huggingface.configs import named_templates
from promptkit.prompt.chat_model import Source, TemplateChoice, template_source
from promptkit.request.options import Options, check_names

_OWN_METHOD = PreTrainedTokenizerBase.apply_chat_template
_SIGNATURE = inspect.signature(_OWN_METHOD)
_ALSO_OPTIONS = ("tools", "documents", "add_generation_prompt", "continue_final_message")

# Kept apart from the tokenizers, so that use changes neither their pickles nor the hashes that `datasets` takes.
_BUILDERS: WeakKeyDictionary[Any, tuple[int, object, Callable[[str], PromptBuilder]]] = WeakKeyDictionary()


def protect(
    tokenizer: Any,
    *,
    template: TemplateChoice | None = None,
    engine: Literal["python", "native", "auto"] = "python",
    **options: Unpack[Options],
) -> Any:
    """A copy of `tokenizer`, in whose chats no data can become a control token.

    `template` and `engine` are as for `promptkit.load`, and the options are those of `build_prompt`.
    """
    check_names(options)
    plain = getattr(tokenizer, "unprotected", tokenizer)
    name = type(plain).__name__
    if not (isinstance(plain, PreTrainedTokenizerBase) and hasattr(plain, "backend_tokenizer")):
        raise ModelError(f"protect takes a tokenizer that the tokenizers library backs, not {name}.", "Use load.")
    if template is None and getattr(plain.apply_chat_template, "__func__", None) is not _OWN_METHOD:
        raise ModelError(f"{name} builds its chats in Python, which promptkit never runs.", "Pass template=.")
    protected = _blank(type(plain))
    vars(protected).update(deepcopy(_own_state(plain)), _options=deepcopy(options), _engine=engine)
    protected.chat_template = plain.chat_template
    if template not in (None, "own"):
        protected._template = tagged(template_source(template, named_templates(plain.chat_template)))
    return protected


class _Protected:
    """What `protect` puts in front of a tokenizer's own class."""

    _options: Options = {}  # noqa: RUF012
    _engine: Literal["python", "native", "auto"] = "python"
    _template: str | None = None

    @property
    def chat_template(self) -> Any:
        """The template in use. TRL swaps in its own copy of one that it knows, which must not undo `template=`."""
        return self._template or vars(self)["chat_template"]

    @chat_template.setter
    def chat_template(self, template: Any) -> None:
        vars(self).update(chat_template=tagged(template), _template=None)

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> Any:
        return untagged(self.unprotected.get_chat_template(chat_template or self._template, tools))

    @wraps(_OWN_METHOD)
    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        call = _SIGNATURE.bind(self, *args, **kwargs)
        given = {name: value for name in _ALSO_OPTIONS if (value := call.arguments.get(name)) is not None}
        call.apply_defaults()
        try:
            return self._apply(call.arguments, {"add_generation_prompt": False, **self._options, **given})
        except PromptkitError as error:
            raise _refusal(type(error), vars(error)).with_traceback(error.__traceback__) from None

    def _apply(self, arguments: dict[str, Any], options: dict[str, Any]) -> Any:
        if arguments["return_assistant_tokens_mask"] and not (arguments["tokenize"] and arguments["return_dict"]):
            raise MessageError("return_assistant_tokens_mask needs tokenize=True and return_dict=True.")
        if isinstance(tools := options.get("tools"), list | tuple):
            options["tools"] = [get_json_schema(tool) if inspect.isroutine(tool) else tool for tool in tools]
        options["chat_template_kwargs"] = {**(options.get("chat_template_kwargs") or {}), **arguments["kwargs"]}
        builder = self._builder(self.get_chat_template(arguments["chat_template"], tools))
        given = arguments["conversation"]
        first = given[0] if isinstance(given, list | tuple) and given else None
        is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
        chats = given if is_batch else [given]
        prompts = [builder.build_prompt(getattr(chat, "messages", chat), **options) for chat in chats]
        if not arguments["tokenize"]:
            return [prompt.escaped_text for prompt in prompts] if is_batch else prompts[0].escaped_text
        encoding = encoding_of(self, prompts, is_batch, arguments)
        return encoding if arguments["return_dict"] else encoding["input_ids"]

    def _builder(self, source: str) -> PromptBuilder:
        """The template is always named, so that a maker's format never takes the place of the tokenizer's own."""
        plain = self.unprotected
        if self not in _BUILDERS or _BUILDERS[self][1] != _state(plain, _BUILDERS[self][0]):
            next_id = max([plain.vocab_size, *(token + 1 for token in plain.added_tokens_decoder)])
            builder = load(plain, engine=self._engine)
            _BUILDERS[self] = next_id, _state(plain, next_id), lru_cache(8)(builder.with_template)
        return _BUILDERS[self][2](Source(source))

    def _add_tokens(self, *args: Any, **kwargs: Any) -> Any:
        _BUILDERS.pop(self, None)  # a token that the vocabulary already has leaves its length as it was
        return self.unprotected._add_tokens(*args, **kwargs)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        return self.unprotected.save_pretrained(*args, **kwargs)

    @property
    def unprotected(self) -> Any:
        """A tokenizer of the model's own class and template, which shares this one's vocabulary."""
        plain: Any = object.__new__(type(self).__bases__[1])
        vars(plain).update(_own_state(self), chat_template=untagged(vars(self)["chat_template"]))
        return plain

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), vars(self)


def _state(tokenizer: Any, next_id: int) -> object:
    """What a builder depends on. A new token shows at `next_id`, which spares counting thousands of added ones."""
    controls = tokenizer.all_special_tokens, tokenizer.special_tokens_map, getattr(tokenizer, "chat_control_tokens", ())
    return (
        tokenizer.vocab_size,
        tokenizer.backend_tokenizer.id_to_token(next_id),
        repr(controls),
        tokenizer.chat_template,
    )


def _own_state(tokenizer: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(tokenizer).items() if name not in vars(_Protected)}


def _blank(kind: type) -> Any:
    return object.__new__(_joined(_Protected, kind))


class _Refusal(jinja2.TemplateError, ValueError):
    """What callers of transformers catch. Each error keeps its own class beside it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _refusal, (type(self).__bases__[1], vars(self))


def _refusal(kind: type, fields: dict[str, Any]) -> BaseException:
    error: BaseException = _joined(_Refusal, kind)(fields["problem"])
    vars(error).update(fields)
    return error


@cache
def _joined(ours: type, kind: type) -> type:
    """A subclass of `kind` that goes by its name."""
    return type(kind.__name__, (ours, kind), {"__module__": kind.__module__})
