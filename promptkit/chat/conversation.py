"""A conversation whose ids only ever grow."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from promptkit.chat import replies
from promptkit.errors import MessageError, PromptTooLongError, TemplateError
from promptkit.model.ids import token_id
from promptkit.prompt import pipeline
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.fitting import build_within_budget
from promptkit.prompt.prompt import Prompt
from promptkit.render.turns import Turn, find_blocks
from promptkit.reply.results import Reply
from promptkit.request import probes
from promptkit.request.messages import Request, read_request
from promptkit.request.options import BuildRequest
from promptkit.request.shapes import ASSISTANT_ROLES, TOOL_ROLES, Message
from promptkit.segments import Injection
from promptkit.tokenizer.runs import AFTER_TEXT
from promptkit.trusted import Trusted

_REBUILD = "Build a fresh prompt for each turn with build_prompt."


class Conversation:
    """Sampled ids are kept as they are, never tokenized again, and new messages are appended to them.

    A call that raises changes nothing. One conversation is for one thread at a time.
    """

    def __init__(self, model: ChatModel, request: BuildRequest) -> None:
        if not (request.generate or request.leave_open):
            raise MessageError("A conversation starts where the model is to speak. End with a user or tool message.")
        self._model = model
        self._data = build_within_budget(model, request)
        self._request = _without_trust_in_assistants(request)
        self._kept = list(self._data.rendering.roles)
        self._ids = self._data.ids.copy()
        self._mask = [0] * len(self._ids)
        self._injections = self._data.injections
        self._sampled: list[int] = []
        self._reply: Reply | None = None

    @property
    def ids(self) -> list[int]:
        """Give these to the model."""
        return self._ids.copy()

    @property
    def generated_mask(self) -> list[int]:
        """1 for each id that was sampled."""
        return self._mask.copy()

    @property
    def injections(self) -> tuple[Injection, ...]:
        """The control tokens that the messages have spelled. A generated turn counts as one message."""
        return self._injections

    @property
    def prompt(self) -> Prompt:
        """Stands for the current turn in `detokenizer` and `reply_parser`. Its ids are not the conversation's."""
        return Prompt(self._data)

    def add_generated(self, ids: Iterable[int]) -> Reply:
        """Appends sampled ids, and returns the turn so far. A turn that was cut off may be continued."""
        new = list(map(token_id, ids))
        sampled = self._sampled + new
        if not self._model.end_ids.isdisjoint(sampled[:-1]):
            raise MessageError("These ids go on past an end-of-generation token. Stop sampling at builder.eog_ids.")
        parser = replies.reply_parser(self._model, self._data, ())
        for token in sampled:
            parser.push(token)
        parser.flush()
        self._sampled, self._reply = sampled, parser.reply
        self._ids += new
        self._mask += [1] * len(new)
        return self._reply

    def add_messages(self, messages: Sequence[Any]) -> None:
        """Appends user or tool messages, and the next generation prompt."""
        if self._reply is None:
            raise MessageError("The ids end with a generation prompt. Call add_generated before add_messages.")
        read = read_request(Request, messages, {})
        if any(message["role"] in ASSISTANT_ROLES for message in read.messages):
            raise MessageError("An assistant's turn is added as ids, with add_generated.")
        earlier = self._request.messages[: -1 if self._request.leave_open else None]
        can = self._model.renderer_for(bool(self._request.tools)).capabilities
        history = [*earlier, _stand_in(self._reply, read.messages, bool(can.argument_forms)), *read.messages]
        kept = [*(index for index in self._kept if index < len(earlier)), *range(len(earlier), len(history))]
        request = replace(self._request, messages=history, generate=True, leave_open=False)

        data = pipeline.build(self._model, request, kept)
        new = self._bridge(data, len(earlier))
        if request.max_tokens is not None and len(self._ids) + len(new) > request.max_tokens:
            raise PromptTooLongError(
                f"The conversation needs {len(self._ids) + len(new)} tokens, and max_prompt_tokens is "
                f"{request.max_tokens}. Its ids only grow, so start a new one.",
                needed=len(self._ids) + len(new),
            )
        self._request, self._kept, self._data, self._sampled, self._reply = request, kept, data, [], None
        self._injections = tuple(dict.fromkeys(self._injections + data.injections))
        self._ids += new
        self._mask += [0] * len(new)

    def _bridge(self, data: PromptData, index: int) -> list[int]:
        """The ids that the template puts after the generated turn, which is `index` in the data."""
        turns = [turn for turn in data.turns if turn.message == index]
        if len(turns) != 1:
            raise TemplateError(
                f"The template does not keep this turn in one piece, so nothing can be appended. {_REBUILD}"
            )
        turn, text, codec = turns[0], data.rendering.text, self._model.codec
        _check_appendable(data, turn)
        start, skip = self._resume_point(data, turn)
        marks = [(first - start, end - start, token) for first, end, token in data.marks if first >= start]
        return codec.encode(text[start:], marks, AFTER_TEXT)[skip:]

    def _resume_point(self, data: PromptData, turn: Turn) -> tuple[int, int]:
        """Where in the data's text the sampled ids leave off, and how many ids from there they already hold."""
        model, turn_syntax, text = self._model, data.syntax.turns, data.rendering.text
        at_terminator = turn.end - len(turn.terminator)
        last = (
            model.codec.lexicon.spelling(self._sampled[-1])
            if self._sampled and self._sampled[-1] in model.end_ids
            else ""
        )
        answer, call = turn_syntax.after_answer, turn_syntax.after_call
        if not last:
            spelled = b"".join(model.codec.bytes_of(token, True) for token in self._sampled[-len(turn.terminator) :])
            if turn.terminator and spelled.rstrip().endswith(turn.terminator.encode()):
                return turn.end, 0
            words = text.rfind(probes.ANSWER, turn.start, turn.end)
            return words + len(probes.ANSWER) if words >= 0 else at_terminator, 0
        if answer.is_borrowed and last != turn.terminator and last in (answer.midway, call.midway):
            raise MessageError(
                f"The model ended its turn with {last!r}, which opens another kind of message than this one."
            )
        if last not in (turn.terminator, answer.terminator, call.terminator) or (
            answer.is_borrowed and last != turn.terminator
        ):
            return at_terminator, 0  # an end token that the template does not use, so its own still follows
        # Encoding from the terminator on gives the text after it the right space prefix.
        return (at_terminator, 1) if turn.terminator in model.codec.controls else (turn.end, 0)


def _without_trust_in_assistants(request: BuildRequest) -> BuildRequest:
    """Moves that trust from the role into the messages that the application gave.

    Later turns hold names and ids that were sampled, or copied from a tool's message, and these must not share it.
    """
    roles = request.trusted_roles & ASSISTANT_ROLES
    messages = [
        {**_trusted(each), "role": each["role"]} if each["role"] in roles else each for each in request.messages
    ]
    return replace(request, messages=cast(list[Message], messages), trusted_roles=request.trusted_roles - roles)


def _trusted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _trusted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_trusted, value))
    return Trusted(value) if isinstance(value, str) else value


def _stand_in(reply: Reply, following: list[Message], renders_calls: bool) -> Message:
    """A turn that is framed like the generated one. Its own text is never used, only what follows it."""
    calls = [probes.call({probes.KEY: probes.VALUE}, call.name, call.id) for call in reply.tool_calls]
    results = [message for message in following if message["role"] in TOOL_ROLES]
    if results and renders_calls and not calls:  # the application may answer a call that could not be parsed
        calls = [
            probes.call(
                {probes.KEY: probes.VALUE},
                results[0].get("name", "tool"),
                results[0].get("tool_call_id", probes.CALL_ID),
            )
        ]
    for call, result in zip(calls, results, strict=False):
        if not any(each["id"] == result.get("tool_call_id") for each in calls):
            call["id"] = result.get("tool_call_id", call["id"])
    turn = probes.says("assistant", "", tool_calls=calls) if calls else probes.ANSWERS
    return {**turn, "reasoning_content": ""} if reply.reasoning else turn


def _check_appendable(data: PromptData, turn: Turn) -> None:
    for block in find_blocks(data.rendering):
        is_new = block.message is not None and block.message > turn.message
        is_old = block.message is None or (block.message < turn.message and block.first_word is not None)
        if block.start >= turn.end and is_old:
            moved = "the tools or documents" if block.message is None else f"messages[{block.message}]"
            raise TemplateError(
                f"The template moves {moved} to the latest turn, so its ids cannot just grow. {_REBUILD}"
            )
        if block.start < turn.end and is_new:
            raise TemplateError(f"The template puts messages[{block.message}] before earlier turns. {_REBUILD}")
