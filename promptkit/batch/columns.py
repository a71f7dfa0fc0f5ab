"""A row's columns, under the names that the caller gave them, and which of them are still unread."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from promptkit.batch.row_values import is_padded, plain
from promptkit.errors import MessageError
from promptkit.training.choices import RowShape

# Three words, or two that end a sentence, or a run of a script that has no spaces. Ids and labels are shorter.
_PROSE = re.compile(r"\S\s+\S+\s+\S|\s\S+[.!?]\s*\Z|[\u0e00-\u0eff\u3001-\u9fff]{6}")

RowSource = Literal["python", "json", "arrow"]
"""A caller's objects may hold arrays, and Arrow pads with nulls. What was just parsed from JSON is read as it is."""


@dataclass(frozen=True)
class Reading:
    """How rows are read. `RowOptions` says what each field means."""

    shape: RowShape | None = None
    parse_inline: bool | None = None
    drop_nulls: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    ignore: Collection[str] = ()
    keep: Collection[str] = ()
    system: str | None = None
    tools: Any = None


def column_name(given: Any) -> str:
    return str(given).strip().lower()


class Columns:
    def __init__(self, row: Mapping[Any, Any], reading: Reading, source: RowSource) -> None:
        self._reading, self._is_plain = reading, source == "json"
        self._drop_nulls = source == "arrow" or reading.drop_nulls or is_padded(row.get("tools"))
        self._values: dict[str, Any] = {}
        self.unread: dict[str, str] = {}
        """From the name of each column that nothing has taken to its name in the row."""
        present = list(map(column_name, row))
        for name, (key, value) in zip(present, row.items(), strict=True):
            if name in reading.columns.values():
                for target in [target for target, mapped in reading.columns.items() if mapped == name]:
                    self._add(target, key, value)
            elif name not in reading.ignore:
                is_mapped_over = name in reading.columns and reading.columns[name] in present
                is_displaced = is_mapped_over or (key != name and row.get(name) is not None)
                self._add(f" {key}" if is_displaced else name, key, value)  # no name that is read has a space

    def _add(self, name: str, key: Any, value: Any) -> None:
        is_empty = value is None or (isinstance(value, float) and value != value)  # NaN is pandas' empty cell
        if name and not is_empty:
            self._values[name], self.unread[name] = value, str(key)

    def spread(self, name: str) -> None:
        """Puts the keys of the object in a column in its place, but for switches such as `parallel_tool_calls`."""
        for key, value in self.take(name).items():
            self._add(key, name, None if isinstance(value, bool) else value)
        del self._values[name]

    def name(self, *names: str) -> str:
        """The first of `names` that the row has, or else "". One that the caller mapped goes first."""
        present = list(filter(self._values.__contains__, names))
        return next(filter(self.is_mapped, present), present[0]) if present else ""

    def is_mapped(self, name: str) -> bool:
        return name in self._reading.columns

    def peek(self, *names: str) -> Any:
        value = self._values.get(self.name(*names))
        return value if self._is_plain and not self._drop_nulls else plain(value, self._drop_nulls)

    def take(self, *names: str) -> Any:
        if self._values.keys().isdisjoint(names):
            return None
        self.unread.pop(name := self.name(*names), None)
        return self.peek(name)

    def check_unread(self, chat: Any, is_loose: bool) -> None:
        """Refuses a row whose `chat` lacks a column that the caller mapped or, if it `is_loose`, any prose."""
        for name, key in self.unread.items():
            if self.is_mapped(name):
                problem = f"The column {key!r} is mapped to {name!r}, which a row of this shape does not have."
                raise MessageError(problem, "Map it to another name.", code="unread_mapping")
            if not is_loose or key in self._reading.keep:
                continue
            prose = [text for text in _texts(self.peek(name)) if _PROSE.search(text) or name == "context"]
            if lost := prose and set(prose).difference(_texts(chat), [""]):
                raise MessageError.at(
                    key,
                    f"is a column of text that the chat would lack: {min(lost)[:60]!r}.",
                    f"Say what it is with columns={{'context': {key!r}}}, or with 'system' or, unless it is a pair, "
                    f"'reasoning' for 'context'. To train without it, pass ignore=[{key!r}] or keep=[{key!r}].",
                    code="unread_column",
                )


def _texts(value: Any) -> list[str]:
    found, pending = [], [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            found.append(item.strip())
        elif isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
    return found
