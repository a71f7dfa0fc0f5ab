"""What a route does with a body, in any of the protocols: read it, build its prompt, and write the response."""

from collections.abc import Callable, Sequence
from typing import Any

from promptkit.errors import MessageError
from promptkit.grammar.request import needs_grammar
from promptkit.messages import Json, function_of
from promptkit.prompt.prompt import Prompt
from promptkit.protocols.chat import ChatWriter, read_chat_request
from promptkit.protocols.messages import MessagesWriter, read_messages_request
from promptkit.protocols.request import ChatRequest, Protocol, errors_in_terms_of_body
from promptkit.protocols.responses import ResponsesWriter, read_responses_request
from promptkit.protocols.writer import Ending, Writer
from promptkit.render.defaults import with_settings
from promptkit.reply.results import Delta, Reply
from promptkit.request.options import Options

_READERS = {"chat": read_chat_request, "messages": read_messages_request, "responses": read_responses_request}
_WRITERS: dict[str, type[Writer]] = {"chat": ChatWriter, "messages": MessagesWriter, "responses": ResponsesWriter}


def read_body(protocol: Protocol, body: Any) -> ChatRequest:
    """The request in a body's parsed JSON. A demand that cannot be met is refused here, before any work on a prompt."""
    request = _READERS[protocol](body)
    with errors_in_terms_of_body(request):
        needs_grammar(request.options.get("tools"), **request.forcing)
    return request


def prompt_for(request: ChatRequest, build_prompt: Callable[..., Prompt], settings: Options) -> Prompt:
    """The prompt that a route sends. `settings` are the operator's options, which hold for every request."""
    options = with_settings(request.options, settings)
    with errors_in_terms_of_body(request):
        try:
            return build_prompt(request.messages, **options)
        except MessageError as error:
            if not (error.place or "").endswith(".function.arguments"):
                raise
        # A stream that was cut off leaves its client with half a call, which must not fail every later turn.
        # Nothing else is excused, so the chat must first pass without its arguments.
        build_prompt(list(map(_without_arguments, request.messages)), **options)
        options["strict"] = False
        return build_prompt(request.messages, **options)


def _without_arguments(message: Json) -> Json:
    if not message.get("tool_calls"):
        return message
    calls = [{**call, "function": {**function_of(call), "arguments": "{}"}} for call in message["tool_calls"]]
    return {**message, "tool_calls": calls}


def writer_for(request: ChatRequest, model: str, prompt_tokens: int) -> Writer:
    """The writer of the response to `request`. `model` is for a request that names none."""
    return _WRITERS[request.protocol](request, request.model or model, prompt_tokens)


def write_response(
    request: ChatRequest, reply: Reply | Sequence[Reply], *, prompt_tokens: int, completion_tokens: int
) -> Json:
    """The JSON body that answers `request` with `reply`, in the request's own protocol. For `n`, give a list."""
    replies = [reply] if isinstance(reply, Reply) else reply
    if len(replies) != request.n:
        raise MessageError.at("reply", f"must be a list of {request.n}, as the request's n asks, not {len(replies)}.")
    writer = writer_for(request, "", prompt_tokens)
    for index, each in enumerate(replies):
        deltas = [Delta(reasoning=each.reasoning)] if each.reasoning else []
        deltas += [Delta(content=each.content)] if each.content else []
        deltas += [Delta(error=error) for error in each.errors] + [Delta(tool_call=call) for call in each.tool_calls]
        writer.add(index, deltas)
        writer.end(index, Ending(each.finish_reason, each.stop_sequence, 0 if index else completion_tokens))
    return writer.whole()
