"""The table of the shapes that rows come in, and the chat that each holds."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from promptkit.batch import dialects
from promptkit.batch.columns import Columns
from promptkit.batch.inline import call_of
from promptkit.batch.row_messages import MessageReader
from promptkit.batch.row_values import as_passage, listed
from promptkit.errors import MessageError
from promptkit.messages import Json
from promptkit.training.choices import RowShape

CONVERSATIONS = ("conversations", "conversation")
PROMPTS, COMPLETIONS = ("prompt", "question", "query"), ("completion", "response", "answer")
CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
REJECTED = ("rejected", "rejected_messages", "rejected_response", "non_preferred_output")
QUESTIONS = (*PROMPTS, "instruction", "input")
REASONING = ("reasoning", "reasoning_content", "thinking")
_ANSWERS = (*COMPLETIONS, "output")


class Row:
    """The parts from which a row's chat is put together."""

    def __init__(self, columns: Columns, reader: MessageReader) -> None:
        self.columns, self.reader = columns, reader

    def messages(self, *names: str) -> list[Json]:
        return self.reader.messages(self.columns.take(name := self.columns.name(*names)), name)

    def turns(self, role: str, *names: str) -> list[Json]:
        """A column that holds either messages, or the text of one."""
        if isinstance(self.columns.peek(*names), list | dict):
            return self.messages(*names)
        return self.reader.says(role, self.columns.take(*names), self.columns.name(*names))

    def question(self, *names: str) -> list[Json]:
        """The history, and then the question, which its input follows after a line break."""
        columns, history = self.columns, []
        for at, exchange in enumerate(listed(columns.take("history") or [], "history")):
            if not isinstance(exchange, list) or len(exchange) != 2:
                raise MessageError.at(f"history[{at}]", "must be a list of two texts: an instruction and its answer.")
            for role, text in zip(("user", "assistant"), exchange, strict=True):
                history += self.reader.says(role, text, f"history[{at}]")
        name = columns.name(*names, *PROMPTS, "instruction") or "input"
        # Beside an instruction, "context" is Dolly's name for the input. Elsewhere only the caller knows its place.
        has_context = name == "instruction" or columns.is_mapped("context")
        *earlier, last = self.turns("user", name) or [{}]
        if last.get("role") == "user" and isinstance(last.get("content"), str):
            more = [part for part in ("input", "context" if has_context else "") if part != name and columns.name(part)]
            texts = [last["content"], *(as_passage(columns.take(part)) for part in more)]
            last = {**last, "content": "\n".join(filter(None, texts))} if more else last
        return [*history, *earlier, *filter(None, [last])]

    def answer(self, *names: str) -> list[Json]:
        return self._with_reasoning(self.turns("assistant", *names, *_ANSWERS))

    def completion(self) -> list[Json]:
        return as_context(self.question()) + self.answer()

    def calls(self, name: str) -> list[Json]:
        given = listed(self.columns.take(name), name)
        calls = [call_of(call, f"{name}[{at}]") for at, call in enumerate(given)]
        return self._with_reasoning([{"role": "assistant", "content": "", "tool_calls": calls}])

    def _with_reasoning(self, answer: list[Json]) -> list[Json]:
        name = self.columns.name(*REASONING)
        if len(answer) == 1 and not any(map(answer[0].get, REASONING)) and self.columns.peek(name):
            return [{**answer[0], "reasoning_content": as_passage(self.columns.take(name))}]
        return answer


def as_context(messages: list[Json]) -> list[Json]:
    return [{**message, "weight": 0} if message["role"] == "assistant" else message for message in messages]


class Shape(NamedTuple):
    needs: tuple[tuple[str, ...], ...]
    """Its columns, each under any of its names."""
    chat: Callable[[Row], list[Json]]
    is_loose: bool = False
    """The chat is put together from several columns, so that any other may belong to it too."""
    is_last_resort: bool = False
    """Its columns have common names, and count only where no other shape fits."""
    function: Callable[[Json], Json] = dict
    """Gives one of its functions in OpenAI's form."""


SHAPES: dict[RowShape, Shape] = {
    "openai": Shape((("messages",),), lambda row: row.messages("messages")),
    "sharegpt": Shape((CONVERSATIONS,), lambda row: row.messages(*CONVERSATIONS)),
    "alpaca": Shape(
        (("instruction",), ("output", "response")),
        lambda row: row.question("instruction") + row.answer("output", "response"),
        is_loose=True,
    ),
    "prompt-completion": Shape((PROMPTS, COMPLETIONS), Row.completion, is_loose=True),
    "preference": Shape((CHOSEN, REJECTED), Row.question, is_loose=True),
    "input-output": Shape((QUESTIONS, _ANSWERS), Row.completion, is_loose=True, is_last_resort=True),
    "xlam": Shape(
        (("query",), ("answers",)),
        lambda row: row.question("query") + row.calls("answers"),
        is_loose=True,
        is_last_resort=True,
        function=dialects.xlam_function,
    ),
    "gemini": Shape((("contents",),), lambda row: row.messages("contents"), is_last_resort=True),
    "glaive": Shape(
        (("chat",),),
        lambda row: row.reader.messages(dialects.glaive_turns(row.columns.take("chat")), "chat"),
        is_last_resort=True,
    ),
}
SHAPE_COLUMNS = frozenset(name for shape in SHAPES.values() for names in shape.needs for name in names)


def shapes_of(columns: Collection[str]) -> Sequence[RowShape]:
    return _shapes_of(SHAPE_COLUMNS.intersection(columns))


@lru_cache(64)
def _shapes_of(columns: frozenset[str]) -> Sequence[RowShape]:
    fitting = [name for name, shape in SHAPES.items() if not any(map(columns.isdisjoint, shape.needs))]
    return [name for name in fitting if not SHAPES[name].is_last_resort] or fitting[:1]


def no_shape(columns: Collection[str], lead: str = "") -> MessageError:
    return MessageError(
        f"{lead}Its columns, {', '.join(map(repr, columns)) or 'none':.200}, hold no chat. A chat needs 'messages', "
        "'conversations', 'instruction' and 'output', 'prompt' and 'completion', or 'chosen' and 'rejected'.",
        "If yours have other names, map them, as in columns={'prompt': 'problem', 'completion': 'solution'}.",
        code="no_shape",
    )
