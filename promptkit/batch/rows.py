"""A data set's row, in any of the usual shapes, as a chat or a preference pair."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from promptkit.batch.columns import Columns, Reading, RowSource, column_name
from promptkit.batch.dialects import glaive_system
from promptkit.batch.row_messages import MessageReader, nested_tools
from promptkit.batch.row_values import as_flag, as_passage, as_text, parsed
from promptkit.batch.shapes import (
    CHOSEN,
    CONVERSATIONS,
    PROMPTS,
    REASONING,
    REJECTED,
    SHAPE_COLUMNS,
    SHAPES,
    Row,
    as_context,
    no_shape,
    shapes_of,
)
from promptkit.errors import MessageError
from promptkit.guard import read_flag
from promptkit.messages import SYSTEM_ROLES, Json
from promptkit.notes import Note
from promptkit.training.choices import RowShape, check_choice

_SYSTEM = ("system", "system_prompt", "systeminstruction", "system_instruction")
_TOOLS, _SETTINGS, _LABELS = ("tools", "functions"), ("documents", "chat_template_kwargs"), ("kto_tag", "label")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
_FLAGS = ("add_generation_prompt", "continue_final_message")
_TARGETS = {*SHAPE_COLUMNS, "context", "history", *REASONING, *_SYSTEM, *_TOOLS, *_SETTINGS, *_LABELS, *_FLAGS}
_SAME_TARGET = {"user": "prompt", "assistant": "completion"}
_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")


@dataclass
class Example:
    """What a row says."""

    request: Json
    """The arguments of `build_prompt`. For a pair, the messages are its prompt."""
    pair: tuple[list[Json], list[Json]] | None = None
    """The chosen messages, and the rejected."""
    is_undesirable: bool = False
    """It has KTO's `"label": false`."""
    notes: list[Note] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The columns that play no part."""


def read_row(
    row: Any,
    *,
    shape: RowShape | None = None,
    parse_inline: bool | None = None,
    drop_nulls: bool = False,
    columns: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    system: str | None = None,
    tools: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """A row of any shape as arguments for `build_prompt` or `training_samples`: `messages`, and perhaps `tools`.

    A turn that is only context has `"weight": 0`. A preference pair has `chosen` and `rejected` too, which are the
    messages that follow `messages`. `RowOptions` says what the options mean.
    """
    reading = Reading(shape, parse_inline, drop_nulls, columns or {}, ignore, system=system, tools=tools)
    example = read_example(row, checked(reading))
    if example.pair:
        return {**example.request, "chosen": example.pair[0], "rejected": example.pair[1]}
    if example.is_undesirable:
        return {**example.request, "messages": as_context(example.request["messages"])}
    return example.request


def checked(given: Reading) -> Reading:
    """A caller's options, with columns named as `Columns` names them."""
    if given.shape is not None:
        check_choice("shape", given.shape, RowShape)
    if not isinstance(given.columns or {}, Mapping):
        raise MessageError.at("columns", "must be a mapping, such as {'reasoning': 'cot'}.")
    named = {column_name(target): column_name(source) for target, source in (given.columns or {}).items()}
    columns = {_SAME_TARGET.get(target, target): source for target, source in named.items()}
    if unknown := columns.keys() - _TARGETS:
        problem = f"has the target {min(unknown)!r}, and the target, which comes first, must be one of: "
        raise MessageError.at("columns", f"{problem}{', '.join(sorted(_TARGETS))}.")
    ignore, keep = ([names] if isinstance(names, str) else list(names or ()) for names in (given.ignore, given.keep))
    return replace(
        given,
        parse_inline=None if given.parse_inline is None else read_flag("parse_inline", given.parse_inline),
        drop_nulls=read_flag("drop_nulls", given.drop_nulls),
        columns=columns,
        ignore=list(map(column_name, ignore)),
        keep=keep,
        system=as_text(given.system or "", "system"),
    )


def read_example(row: Any, reading: Reading, source: RowSource = "python") -> Example:
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, (dict, Mapping)):
        raise MessageError(f'A row must be an object, such as {{"messages": [...]}}, not {type(row).__name__}.')
    return _RowReader(Columns(row, reading, source), reading).read()


class _RowReader:
    def __init__(self, columns: Columns, reading: Reading) -> None:
        self._columns, self._reading = columns, reading
        self._name, self._peek, self._take = columns.name, columns.peek, columns.take
        self._reader = MessageReader(reading.parse_inline)
        self._row, self._notes = Row(columns, self._reader), self._reader.notes

    def read(self) -> Example:
        if isinstance(body := self._peek("input"), dict) and "messages" in body:  # OpenAI's pairs
            self._columns.spread("input")
        shape = self._check(self._reading.shape) if self._reading.shape else self._shape()
        if self._name(*_MEDIA) and (media := next(filter(self._take, _MEDIA), None)):
            raise MessageError.at(
                media, "holds media, and only the ids of text are written.", "Leave such rows out.", code="media_in_row"
            )
        messages, pair = self._chat(shape)
        if not (self._columns.unread or self._reading.system or self._reading.tools):
            return Example({"messages": messages}, pair, False, self._notes, [])
        system, functions = self._system(), list[Any]()
        if shape == "glaive" and isinstance(system, str):
            system, functions = glaive_system(system)
        tools = self._tools(shape, functions)
        request = {"messages": self._with_system(system, messages), **tools, **self._settings()}
        is_undesirable = pair is None and self._is_undesirable()
        is_loose = SHAPES[shape].is_loose and not self._name("messages", *CONVERSATIONS)
        self._columns.check_unread([request, pair], is_loose)
        return Example(request, pair, is_undesirable, self._notes, list(self._columns.unread.values()))

    def _check(self, shape: RowShape) -> RowShape:
        if shape == "preference" and self._has_one_side():
            return self._shape()
        for names in SHAPES[shape].needs:
            if not self._name(*names):
                raise MessageError(
                    f"A row of the shape {shape} needs {names[0]!r}. It has {list(self._columns.unread)!r:.200}.",
                    "If it has another name, map it, as in columns={'prompt': 'problem'}.",
                    code="no_shape",
                )
        return shape

    def _shape(self) -> RowShape:
        names = self._columns.unread
        fitting = shapes_of(names)
        if not fitting:
            raise no_shape(names.values())
        if len(fitting) > 1:  # a table of mixed rows leaves the cells of other shapes empty
            fitting = shapes_of(list(filter(self._peek, names))) or fitting
        if "preference" in fitting:  # a chat that awaits its answer is a pair's prompt
            chats = {"openai": ("messages",), "sharegpt": CONVERSATIONS}
            fitting = [shape for shape in fitting if shape not in chats or self._is_answered(*chats[shape])]
        if len(fitting) > 1:
            fit = f"Its columns fit the shapes {' and '.join(fitting)}."
            if fitting[0] != "openai":
                raise MessageError(fit, "Choose one with shape=.", code="several_shapes")
            pattern = "'messages' was read. {fit} The {place} option chooses one."
            self._notes.append(Note("several_shapes", pattern, fit=fit, place="shape"))
        return fitting[0]

    def _has_one_side(self) -> bool:
        """Whether it is one of ms-swift's pairs, whose chat is the chosen side. A bare "rejected" may be a label."""
        name = self._name(*REJECTED)
        return (
            bool(self._peek(name)) and not self._name(*CHOSEN) and (name != "rejected" or self._columns.is_mapped(name))
        )

    def _is_answered(self, *names: str) -> bool:
        messages = MessageReader(False).messages(self._peek(*names), self._name(*names))
        return bool(messages) and messages[-1]["role"] == "assistant"

    def _chat(self, shape: RowShape) -> tuple[list[Json], tuple[list[Json], list[Json]] | None]:
        """The messages, and the two answers that follow them if the row is a pair."""
        if shape == "preference":
            prompt = self._prompt_of_pair()
            chosen = self._side(prompt, self._name(*CHOSEN))
        else:
            chosen = SHAPES[shape].chat(self._row)
            if not self._has_one_side():
                return chosen, None
            # The rejected side starts after the last question.
            prompt = chosen[: max((at for at, each in enumerate(chosen, 1) if each["role"] == "user"), default=0)]
        rejected = self._side(prompt, self._name(*REJECTED))
        both = zip(as_context(chosen[:-1]), as_context(rejected[:-1]), strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], both))
        for name, side in (("chosen", chosen), ("rejected", rejected)):
            if not shared or side[shared]["role"] != "assistant" or side[-1]["role"] != "assistant":
                raise MessageError.at(
                    name,
                    "must be the assistant's answer to a prompt that both sides share.",
                    "Give that as 'prompt'.",
                    code="bad_pair",
                )
        return chosen[:shared], (chosen[shared:], rejected[shared:])

    def _prompt_of_pair(self) -> list[Json]:
        chat = self._name("messages", *CONVERSATIONS)
        if not self._peek(*PROMPTS) and self._peek(chat) and not self._is_answered(chat):
            return self._row.messages(chat)
        asked = list(filter(self._peek, (*PROMPTS, "instruction")))
        return self._row.question(*asked) if asked or self._peek("input") else []

    def _side(self, prompt: list[Json], name: str) -> list[Json]:
        """The whole chat of one side, which may or may not repeat the prompt."""
        text = self._peek(name)
        if not prompt and isinstance(text, str) and text.lstrip().startswith("Human:"):  # as in Anthropic's HH-RLHF
            _, *parts = _SPEAKER.split(self._take(name).lstrip())
            turns = [{"from": role, "value": value} for role, value in zip(parts[::2], parts[1::2], strict=True)]
            return self._reader.messages(turns, name)
        side = self._row.turns("assistant", name)
        if not side:
            raise MessageError.at(name, "has no messages.")
        said = (message.get("content") for message in side)  # each search goes on where the last one ended
        if side[0]["role"] != "assistant" and all(message.get("content") in said for message in prompt):
            return side
        if side[0]["role"] != "assistant" and prompt and prompt[-1]["role"] == "user":
            raise MessageError.at(
                name, "starts with a prompt of its own, which differs from the row's.", "Remove one.", code="bad_pair"
            )
        return [*prompt, *side]

    def _system(self) -> Any:
        """The content of the system column: text, Anthropic's list of blocks, or Gemini's message."""
        name, given = self._name(*_SYSTEM), self._take(*_SYSTEM) or ""
        if isinstance(given, dict) and given.keys() & {"parts", "content"}:
            return self._reader.messages({**given, "role": "system"}, name)[0].get("content")
        is_blocks = isinstance(given, list) and all(isinstance(block, dict) and "type" in block for block in given)
        return given if is_blocks else as_passage(given)

    def _with_system(self, content: Any, messages: list[Json]) -> list[Json]:
        first = messages[0].get("content") if messages and messages[0]["role"] in SYSTEM_ROLES else None
        if not (content or first):
            content, messages = self._reading.system, messages[bool(self._reading.system and first == "") :]
        elif self._reading.system not in ("", None, content, first):
            self._notes.append(Note("own_system", "It has a system prompt of its own, which it kept."))
        if not content or content == first:
            return messages
        if first:
            pattern = "The column {place!r} was put before a system message that differs from it."
            self._notes.append(Note("two_system_prompts", pattern, place=self._name(*_SYSTEM)))
        return [{"role": "system", "content": content}, *messages]

    def _tools(self, shape: RowShape, more: list[Any]) -> Json:
        given = {name: self._take(name) for name in _TOOLS} | {"system": more}
        # A request body's tools are rendered as a server would render them.
        is_body = shape == "openai" and isinstance(given["tools"], list) and not given["functions"]
        keeps_bare = is_body and not any(isinstance(tool, str) for tool in given["tools"])
        tools = [
            tool
            for name, value in given.items()
            for tool in nested_tools(parsed(value or None, name) or [], name, SHAPES[shape].function, keeps_bare)
        ]
        tools = tools or self._reading.tools
        return {"tools": tools or []} if tools or is_body else {}

    def _settings(self) -> Json:
        settings = {}
        for name in _SETTINGS:
            if (value := self._take(name)) not in (None, ""):
                settings[name] = parsed(value, name)
        for name in _FLAGS:
            if (value := self._take(name)) not in (None, ""):
                if as_flag(value) is None:
                    raise MessageError.at(name, "must be true or false.")
                settings[name] = as_flag(value)
        return settings

    def _is_undesirable(self) -> bool:
        name = self._name(*_LABELS)
        label = self._peek(name)
        if as_flag(label) is not None:
            return not as_flag(self._take(name))
        if label in (0, "0"):
            pattern = "{place!r} is 0, and the row was trained: only false marks an answer as undesirable."
            self._notes.append(Note("label_is_zero", pattern, place=name))
        return False
