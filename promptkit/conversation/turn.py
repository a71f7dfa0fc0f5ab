"""The turn that is being sampled, and the ids in it that the model did not sample: a caller's text, and block ends."""

from dataclasses import replace
from typing import cast

from promptkit.conversation.transcript import text_of
from promptkit.errors import MessageError
from promptkit.guard import Ledger, Rendering, concat, origin_runs
from promptkit.messages import Message
from promptkit.prompt import pipeline, replies
from promptkit.prompt.chat_model import ChatModel
from promptkit.prompt.data import PromptData
from promptkit.prompt.record import PromptRecord
from promptkit.reply.parser import ReplyParser, is_in_reasoning
from promptkit.reply.results import Reply
from promptkit.reply.syntax import ReplyForm, Text, TokenNode
from promptkit.request.options import BuildRequest
from promptkit.request.values import read_value
from promptkit.tokenizer.codec import flatten
from promptkit.tokenizer.runs import AFTER_TEXT


class OpenTurn:
    """Parses a turn as it grows, each id once. What it refuses leaves it as it was."""

    def __init__(self, model: ChatModel, prompt: PromptRecord, ids: list[int], repair: bool) -> None:
        self._model, self._prompt, self.ids, self.repair = model, prompt, ids, repair
        self._parser = self._parser_after(ids)
        self._shadow: ReplyParser | None = None
        """It has read the turn with a mere letter in place of the latest data."""
        self._ended: Message | None = None

    @property
    def message(self) -> Message:
        if self._ended:
            return self._ended
        message = self._parser.preview().to_message()
        return cast(Message, message | {"content": message["content"] or ""})

    def add(self, new: list[int], neutral: list[int]) -> Reply:
        """The turn so far. `neutral` is what `new` would be without its data."""
        try:
            self._read(new)
            self._refuse_steering(new, neutral)
        except MessageError:
            self._parser, self._shadow = self._parser_after(self.ids), None  # a parser cannot take ids back
            raise
        self.ids += new
        if self._parser.done:  # now, since the caller may change the reply's arguments
            self._ended = self.message
        return self._parser.preview()

    def _read(self, new: list[int]) -> None:
        """Refuses ids after an end token, but for a call, which some models write after their answer's."""
        end_ids, before_last = self._model.end_ids, (self.ids[-1:] + new)[:-1]
        last = [token for token in new[-1:] if token in end_ids]
        _push(self._parser, new[: len(new) - len(last)])
        if not end_ids.isdisjoint(before_last) and (self._parser.done or (last and before_last[-1] in end_ids)):
            raise MessageError(
                "These ids go on past an end-of-generation token.",
                "Stop sampling at builder.eog_ids.",
                code="ids_past_end",
            )
        _push(self._parser, last)

    def _refuse_steering(self, new: list[int], neutral: list[int]) -> None:
        """Some models write calls and reasoning in plain letters, which data could spell for the reply's parser."""
        if self._shadow:
            _push(self._shadow, neutral)
        if neutral == new or (self._shadow and _structure(self._shadow) == _structure(self._parser)):
            return
        self._shadow = self._parser_after(self.ids + neutral)  # earlier data may have made the difference
        if _structure(self._shadow) != _structure(self._parser):
            raise MessageError.at(
                "text",
                "would be read as the model's own call, or as a border of its reasoning.",
                "Give it as a tool's result, or wrap text of your own in promptkit.Trusted.",
                code="text_steers",
            )

    def closing_ids(self) -> list[int]:
        """The markers that end the reasoning or the calls within which the turn was cut off."""
        if self._parser.done:
            return []
        syntax, reply = replies.syntax_for(self._model, self._prompt).reply, self._parser.preview()
        calls, forms, gate = syntax.calls, [], self._model.codec.gate
        if is_in_reasoning(self._parser):
            forms = [syntax.reasoning_close, *syntax.content_opens[:1], syntax.content_close]
        elif calls and any(error.code == "cut_off" for error in reply.errors):
            forms = [calls.tail, calls.closer]
        elif calls and reply.tool_calls:
            since_call = text_of(self._model, self.ids).rpartition(calls.tail.strip().text or "\0")[2]
            forms = [] if calls.closer.strip().text in since_call else [calls.closer]
        nodes = [node for node in ReplyForm.join(forms).strip() if isinstance(node, TokenNode | Text)]
        return _ids_of(self._model, [gate.token(n.text) if isinstance(n, TokenNode) else n.text for n in nodes])

    def _parser_after(self, ids: list[int]) -> ReplyParser:
        parser = replies.reply_parser(self._model, self._prompt, (), repair=self.repair)
        _push(parser, ids)
        return parser


def encode_text(model: ChatModel, request: BuildRequest, text: str, index: int) -> PromptData:
    """Text for the turn at `index`, protected as a tool's result is."""
    if not isinstance(text, str):
        raise MessageError.at("text", f"must be a str, not {type(text).__name__}.")
    ledger = Ledger()
    written = ledger.value(read_value(text, "text"), index, "content")
    as_result = replace(request, add_bos=False, messages=[*request.messages[:index], {"role": "tool", "content": text}])
    return pipeline.encode(model, as_result, Rendering(written, ledger, {index: "tool"}))


def neutral_ids(added: PromptData) -> list[int]:
    """The ids of a text with a mere letter in place of each stretch of data."""
    text = added.rendering[:]
    return _ids_of(added.model, [text[start:end] if trusted else "x" for start, end, _, trusted in origin_runs(text)])


def _ids_of(model: ChatModel, texts: list[str]) -> list[int]:
    return flatten(model.codec.encode(model.codec.cut(concat(texts)), AFTER_TEXT))


def _push(parser: ReplyParser, ids: list[int]) -> None:
    for token in ids:
        parser.push(token)


def _structure(parser: ReplyParser) -> tuple[int, int, bool]:
    reply = parser.preview()
    return len(reply.tool_calls), len(reply.errors), is_in_reasoning(parser)
