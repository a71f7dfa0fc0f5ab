"""Comparing pieces of template text without cutting a marker or a word in two."""

import re
from itertools import takewhile

from promptkit.spelling import MARKER

_ATOM = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


class Atoms:
    """An atom is a control token, something shaped like a marker, a word, or any other single character."""

    def __init__(self, controls: re.Pattern[str]) -> None:
        self._controls = controls

    def split(self, text: str) -> list[str]:
        atoms, position = [], 0
        for match in self._controls.finditer(text):
            atoms += [*_ATOM.findall(text, position, match.start()), match[0]]
            position = match.end()
        return atoms + _ATOM.findall(text, position)

    def is_token(self, atom: str) -> bool:
        return self._controls.fullmatch(atom) is not None

    def is_marker(self, atom: str) -> bool:
        return self.is_token(atom) or MARKER.fullmatch(atom) is not None

    def markers(self, text: str) -> list[str]:
        return list(filter(self.is_marker, self.split(text)))

    def common_prefix(self, one: str, other: str) -> str:
        # Only so much of a long text can matter, with room for the atom that straddles the end.
        reach = min(len(one), len(other)) + 128
        return "".join(_shared(self.split(one[:reach]), self.split(other[:reach])))

    def common_suffix(self, one: str, other: str) -> str:
        return "".join(_shared(self.split(one)[::-1], self.split(other)[::-1])[::-1])

    def after_common_prefix(self, text: str, other: str) -> str:
        return text[len(self.common_prefix(text, other)) :]


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [atom for atom, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
