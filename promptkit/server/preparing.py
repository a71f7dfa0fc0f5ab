"""From the bytes of a request to what the engine is asked. All of it is computation, and runs beside the event loop."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from promptkit.bounded import SALT
from promptkit.chat.builder import PromptBuilder
from promptkit.chat.grammar import grammar
from promptkit.errors import MessageError
from promptkit.grammar.request import needs_grammar
from promptkit.messages import Json
from promptkit.notes import Note
from promptkit.prompt.prompt import Prompt, data_of
from promptkit.prompt.replies import last_ids, syntax_for
from promptkit.protocols.body import parse_body
from promptkit.protocols.errors import too_long
from promptkit.protocols.request import ChatRequest, Protocol, errors_in_terms_of_body, notes_on, without_history
from promptkit.protocols.routes import prompt_for
from promptkit.reply.parser import ReplyParser
from promptkit.server.engines.adapter import Served, Task
from promptkit.server.engines.keys import engine_keys, limits_of
from promptkit.server.engines.kinds import ADAPTERS
from promptkit.server.images import Images
from promptkit.server.reasoning import reasoning_ahead
from promptkit.server.settings import Settings
from promptkit.stopping import room_for
from promptkit.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class Job:
    """A request that is ready for the engine."""

    request: ChatRequest
    prompt_tokens: int
    injections: int
    notes: list[Note]
    tasks: list[Task]
    parsers: list[ReplyParser]
    """One of each for each choice. The prompt is many times the size of its ids, and is not kept."""


@dataclass(frozen=True, slots=True)
class Preparer:
    """Makes a job of each body."""

    builder: PromptBuilder
    settings: Settings

    def prepare(self, served: Served, protocol: Protocol, body: bytes | bytearray, only_count: bool = False) -> Job:
        """It sets the caches' salt, so each call needs a context of its own."""
        images, adapter = Images(), ADAPTERS[served.kind]
        request = images.read(served, protocol, given := parse_body(body))
        request.sampling |= engine_keys(given, adapter.name, adapter.keys)
        keep_caches_apart(request.sampling)
        with room_for(None if only_count else served.context):
            prompt = prompt_for(request, self.builder.build_prompt, self.settings.options)
        with errors_in_terms_of_body(request):
            tasks = [] if only_count else self._tasks(served, request, prompt, *limits_of(given))
        parsers = [self._parser(request, prompt) for _ in tasks]
        if illustrated := images.placed(prompt):  # only the engine can count it, and only as it starts on a reply
            tasks = tasks or [Task(prompt.ids, 1, 1, [], request.sampling, "", None)]
            tasks = [replace(task, illustrated=illustrated) for task in tasks]
        notes = notes_on(request, prompt)
        return Job(without_history(request, prompt), len(prompt), len(prompt.injections), notes, tasks, parsers)

    def _parser(self, request: ChatRequest, prompt: Prompt) -> ReplyParser:
        repair = self.settings.repair
        is_streamed = request.stream and not repair  # what has been sent cannot be mended
        return self.builder.reply_parser(
            prompt, stop=request.stop, stop_in_answer_only=True, repair=repair, stream_arguments=is_streamed
        )

    def _tasks(
        self, served: Served, request: ChatRequest, prompt: Prompt, limit: int | None, budget: int | None
    ) -> list[Task]:
        builder, adapter, room = self.builder, ADAPTERS[served.kind], room_after(len(prompt), served)
        for key in ("logit_bias", "stop_token_ids", "allowed_token_ids"):
            check_ids(builder.tokenizer, key, request.sampling.get(key, ()))
        data, tools = data_of(prompt), request.options.get("tools")
        assert data.model
        choice, parallel, form = map(request.forcing.get, ("tool_choice", "parallel_tool_calls", "response_format"))
        has_grammar = needs_grammar(tools, choice, parallel, form)
        has_grammar |= bool(tools) and adapter.holds_calls and not request.sampling.get("ignore_eos")
        grammar_after = partial(grammar, data.model, data, choice, parallel, form, adapter.dialect, loosens=True)
        text, reasoning = grammar_after() if has_grammar else "", None
        if budget is not None or (text and adapter.may_hold_grammars):
            syntax = syntax_for(data.model, data).reply
            reasoning = reasoning_ahead(builder, prompt, syntax, budget, grammar_after if text else lambda _: "")
        # Agents ask for far more than a small model's context holds, which vLLM and SGLang would refuse.
        limit = request.max_tokens or limit or served.defaults.get("max_new_tokens")
        ends = [] if request.sampling.get("ignore_eos") else last_ids(data.model, data)
        ends += request.sampling.get("stop_token_ids", ())
        limit, sampling = limit and min(limit, room), request.sampling
        task = Task(prompt.ids, room, limit, ends, sampling, text, request.top_logprobs, request.model, reasoning)
        return [_varied(task, index) for index in range(request.n)]


def keep_caches_apart(sampling: Json) -> None:
    if any(salts := (sampling.get("cache_salt"), sampling.get("extra_key"))):
        SALT.set(hash(salts))


def room_after(prompt_tokens: int, served: Served) -> int:
    if prompt_tokens >= served.context:
        raise too_long(f"{prompt_tokens} tokens > {served.context - 1} maximum")
    return served.context - prompt_tokens


def check_ids(tokenizer: Tokenizer, place: str, ids: Iterable[object]) -> None:
    """Refuses an id that the model does not have, since some engines die of one."""
    size = tokenizer.vocab_size
    for token in ids:
        if type(token) is not int or not 0 <= token < size:
            raise MessageError.at(place, f"names the id {token!r:.40}, which the model does not have.")


def _varied(task: Task, index: int) -> Task:
    """The task of the choice at `index`, with a seed of its own, since one seed would make all choices the same."""
    seed = task.sampling.get("seed", -1)
    return replace(task, sampling=task.sampling | {"seed": (seed + index) % 2**63}) if index and seed != -1 else task
