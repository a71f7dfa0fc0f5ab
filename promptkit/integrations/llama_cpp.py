"""A chat handler for llama-cpp-python: `llama.chat_handler = ChatHandler()`."""

import random
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import llama_cpp

from promptkit.chat.builder import PromptBuilder
from promptkit.chat.loading import load
from promptkit.errors import MessageError, PromptTooLongError
from promptkit.grammar.request import needs_grammar
from promptkit.guard import read_flag
from promptkit.prompt.prompt import data_of
from promptkit.protocols.chat import ChatWriter, read_chat
from promptkit.protocols.events import data_in
from promptkit.protocols.writer import Ending
from promptkit.reply.parser import ReplyParser
from promptkit.request.options import Options, check_names

__all__ = ["ChatHandler"]

_CHAT_FIELDS = ("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort")
_SAMPLING = (
    "top_k top_p min_p typical_p repeat_penalty frequency_penalty presence_penalty mirostat_mode mirostat_tau "
    "mirostat_eta grammar"
).split()
_HANDLED = ("temperature", "logits_processor", "logit_bias")
# llama-cpp-python takes tfs_z and does nothing with it.
_NEUTRAL = {"tfs_z": 1.0, "logprobs": False, "top_logprobs": 0, "functions": [], "n": 1}


class ChatHandler:
    """Makes `create_chat_completion` use promptkit's ids, EOG set and reply parser.

    `options` are those of `build_prompt`. By default, the builder is loaded from the model's own file.
    `repair` is the reply parser's. `parallel_tool_calls` is here because `create_chat_completion` does not take it.
    """

    def __init__(
        self,
        builder: PromptBuilder | None = None,
        *,
        repair: bool = False,
        parallel_tool_calls: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_names(options)
        self._repair = read_flag("repair", repair)
        self._parallel_tool_calls = parallel_tool_calls
        self._builder = builder
        self._options = options
        self._loaded: WeakKeyDictionary[Any, PromptBuilder] = WeakKeyDictionary()

    def __call__(
        self,
        *,
        llama: Any,
        stream: bool = False,
        stop: str | list[str] | None = None,
        max_tokens: int | None = None,
        seed: int | None = None,
        model: str | None = None,
        **arguments: Any,
    ) -> Any:
        body = {name: arguments.pop(name, None) for name in _CHAT_FIELDS}
        if body["parallel_tool_calls"] is None:
            body["parallel_tool_calls"] = self._parallel_tool_calls
        sampling = _sampling(arguments, llama.n_vocab())
        if self._builder is None and llama not in self._loaded:
            self._loaded[llama] = load(llama)
        builder = self._builder or self._loaded[llama]
        request = read_chat(body, prefill=False, idle_tools=False)
        fields = {**(self._options.get("request_fields") or {}), **(request.options.get("request_fields") or {})}
        request.options = self._options | request.options | {"request_fields": fields}
        prompt = builder.build_prompt(request.messages, **request.options)
        if needs_grammar(data_of(prompt).tools, **request.forcing):
            if "grammar" in sampling:
                problem = "cannot be honoured together with response_format, tool_choice or strict tools."
                raise MessageError.at("grammar", problem, "Pass one.")
            grammar = builder.grammar(prompt, **request.forcing)
            sampling["grammar"] = llama_cpp.LlamaGrammar.from_string(grammar, verbose=False)
        parser = builder.reply_parser(prompt, stop=stop, repair=self._repair)
        tokens = _generate(llama, prompt.ids, _limit(llama, len(prompt), max_tokens), seed, sampling)
        request.stream = bool(stream)
        writer = ChatWriter(request, model or llama.model_path, len(prompt))
        chunks = _chunks(tokens, parser, writer)
        if stream:
            return chunks
        deque(chunks, maxlen=0)
        return writer.whole()


def _limit(llama: Any, prompt_tokens: int, max_tokens: int | None) -> int:
    """How many tokens the reply may have."""
    room: int = llama.n_ctx() - prompt_tokens
    if room < 1:
        raise PromptTooLongError(
            f"The prompt needs {prompt_tokens} tokens, and the context holds {llama.n_ctx()} with the reply.",
            "Raise n_ctx, or pass max_prompt_tokens to the handler.",
            code="context_full",
            needed=prompt_tokens,
        )
    return min(max_tokens, room) if max_tokens and max_tokens > 0 else room


def _generate(
    llama: Any, ids: list[int], limit: int, seed: int | None, sampling: dict[str, Any]
) -> Generator[int, None, None]:
    # As create_completion does: otherwise every reply to a prompt would be the same.
    llama.set_seed(random.Random(llama._seed).randrange(2**32) if seed is None else seed)
    # Not create_completion, which hides the ids and stops on llama.cpp's own EOG set.
    with closing(llama.generate(ids, **sampling)) as tokens:
        yield from islice(tokens, limit)


def _chunks(tokens: Generator[int, None, None], parser: ReplyParser, writer: ChatWriter) -> Iterator[dict[str, Any]]:
    yield from data_in(writer.start())
    sampled = 0
    with closing(tokens):
        for token in tokens:
            sampled += 1
            yield from data_in(writer.add(0, parser.push(token)))
            if parser.done:
                break
    yield from data_in(writer.add(0, parser.flush()))
    ending = writer.end(0, Ending(parser.reply.finish_reason, parser.reply.stop_sequence, sampled))
    # Not in a chunk of its own, since llama-cpp-python's users expect a choice in every chunk.
    yield from (last | {"usage": writer.whole()["usage"]} for last in data_in(ending))


def _sampling(arguments: dict[str, Any], vocabulary_size: int) -> dict[str, Any]:
    """The arguments of `Llama.generate`."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        if name not in (*_SAMPLING, *_HANDLED) and value != _NEUTRAL.get(name):
            raise MessageError.at(name, "cannot be honoured by promptkit's chat handler.", "Leave it out.")
    sampling = {name: given[name] for name in _SAMPLING if name in given}
    if "temperature" in given:
        sampling["temp"] = given["temperature"]
    processors = list(given.get("logits_processor", ()))
    if bias := {int(token): float(value) for token, value in given.get("logit_bias", {}).items()}:
        if not 0 <= min(bias) <= max(bias) < vocabulary_size:
            raise MessageError.at("logit_bias", f"names an id outside the vocabulary of {vocabulary_size} tokens.")
        processors.append(partial(_biased, bias))
    return sampling | ({"logits_processor": llama_cpp.LogitsProcessorList(processors)} if processors else {})


def _biased(bias: dict[int, float], ids: Any, scores: Any) -> Any:
    scores = scores.copy()
    scores[list(bias)] += list(bias.values())
    return scores
