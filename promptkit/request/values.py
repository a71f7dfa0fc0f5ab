"""Copying a caller's objects into plain JSON values, within the limits on input."""

import dataclasses
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import Any

from promptkit.errors import MessageError
from promptkit.guard import copy_text
from promptkit.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES
from promptkit.messages import Json
from promptkit.notes import Note
from promptkit.spelling import without_surrogates


class _BadValue(Exception):
    """A fault in a value. It collects its path on the way up, so that good input pays nothing for it."""

    def __init__(self, problem: str, advice: str = "") -> None:
        self.problem, self.advice, self.path = problem, advice, ""


class Copier:
    """Copies values and counts their size. A request has one of its own, since the limits are on the whole."""

    __slots__ = ("_place", "characters", "is_repeatable", "notes", "values")

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.characters = 0
        self.values = 0
        self.is_repeatable = True
        """Whether input that marshals alike is read alike. That holds for JSON's own types, and not for NumPy's."""
        self._place = ""

    def copy(self, value: Any, place: str) -> Any:
        self._place = place
        try:
            return self._plain(value, 1)
        except _BadValue as bad:
            raise MessageError.at(f"{place}{bad.path:.200}", f"{bad.problem}.", bad.advice) from None

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if kind is not dict and kind is not list:
            if value is None or kind is bool or kind is int or kind is float:
                return value
            return self._convert(value, depth)
        self.values += len(value)
        if depth > MAX_DEPTH:
            raise _BadValue(f"is nested more than {MAX_DEPTH} deep, or contains itself")
        if self.values > MAX_VALUES:
            raise _BadValue(f"takes the input past its limit of {MAX_VALUES:,} values")
        return self._dict(value, depth + 1) if kind is dict else self._list(value, depth + 1)

    def _dict(self, given: dict[Any, Any], depth: int) -> Json:
        copy = {}
        try:
            for key, item in given.items():
                if type(key) is type(item) is str and key.isascii() and item.isascii():
                    self.characters += len(key) + len(item)
                    copy[key] = item if self.characters <= MAX_CHARACTERS else self._text(item)
                else:
                    copy[self._text(key) if type(key) is str else self._key(key)] = self._plain(item, depth)
        except _BadValue as bad:
            bad.path = (f".{key:.40}" if isinstance(key, str) else f".<{type(key).__name__}>") + bad.path
            raise
        return copy

    def _list(self, given: list[Any], depth: int) -> list[Any]:
        copy: list[Any] = []
        try:
            for item in given:
                copy.append(self._plain(item, depth))
        except _BadValue as bad:
            bad.path = f"[{len(copy)}]{bad.path}"
            raise
        return copy

    def _key(self, key: Any) -> Any:
        if not isinstance(key, str | int | float | None):
            raise _BadValue(f"is a key of type {type(key).__name__}, and keys must be strings")
        return self._plain(key, 0)

    def _text(self, text: str) -> str:
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise _BadValue(f"takes the input past its limit of {MAX_CHARACTERS:,} characters")
        if text.isascii() or is_sound(text):
            return text
        self.notes.append(
            Note("lone_surrogate", "{place} held a lone surrogate, which became U+FFFD.", place=self._place)
        )
        return without_surrogates(text)

    def _convert(self, value: Any, depth: int) -> Any:
        self.is_repeatable = False
        if isinstance(value, str) and not isinstance(value, Enum):
            self._text(str.__str__(value))  # for the limit and the note
            return copy_text(value)
        if isinstance(value, Enum):
            plain = value.value
        elif isinstance(value, Mapping):
            plain = dict(value)
        elif is_list(value) and len(value) <= MAX_VALUES:
            plain = list(value)
        elif is_lazy(value):
            plain = _drain(value)
        elif hasattr(value, "model_dump") and not isinstance(value, type):
            plain = without_nulls(dict(value))  # not model_dump(), which would shed Trusted
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            plain = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        elif type(value).__module__ == "numpy":
            plain = value.tolist()
        else:
            raise _BadValue(f"is of type {type(value).__name__}, and must be a JSON value")
        return self._plain(plain, depth)


def read_value(value: Any, place: str) -> Any:
    """A checked copy of a single value."""
    return Copier().copy(value, place)


def is_list(value: Any) -> bool:
    return type(value) is list or (isinstance(value, Sequence) and not isinstance(value, str | bytes))


def is_lazy(value: Any) -> bool:
    """Whether this is what pydantic makes of a list for a field typed `Iterable`, as those of `openai` are."""
    return type(value).__name__ == "ValidatorIterator"


def listed(value: Any, place: str) -> Any:
    """`value`, as a list if it is lazy."""
    try:
        return _drain(value) if is_lazy(value) else value
    except _BadValue as bad:
        raise MessageError.at(place, f"{bad.problem}.", bad.advice) from None


def without_nulls(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value is not None}


def is_sound(text: str) -> bool:
    """Whether it holds no lone surrogate."""
    try:
        text.encode("utf-16")  # many times as quick as a search for surrogates
    except UnicodeEncodeError:
        return False
    return True


def _drain(lazy: Any) -> list[Any]:
    if lazy.index:
        raise _BadValue(
            "is an iterator of pydantic's that has been read already", "Make a list of it once, and keep that."
        )
    try:
        return list(islice(lazy, MAX_VALUES + 1))
    except ValueError as error:  # pydantic checks each item only now
        raise _BadValue(f"holds an item that does not fit its declared type: {error!s:.300}") from None
