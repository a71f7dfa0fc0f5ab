"""SentencePiece's precompiled normalizer: a trie from texts to their replacements.

The data is a length, that many bytes of a double-array trie over UTF-8, and the replacements, each ended by NUL.
"""

import struct

_VALUE = 1 << 31
_HAS_VALUE = 1 << 8
_LABEL = _VALUE | 0xFF
_MAX_KEY_LENGTH = 32  # real keys have up to 4 characters, but a damaged trie can loop


class CharsMap:
    def __init__(self, data: bytes) -> None:
        """Raises ValueError unless every step through the trie stays within it."""
        size = int.from_bytes(data[:4], "little")
        if not size or size % 4 or len(data) <= 4 + size or data[-1]:
            raise ValueError("its precompiled normalizer is cut short")
        self._units: tuple[int, ...] = struct.unpack_from(f"<{size // 4}I", data, 4)
        self._replacements = data[4 + size :]
        self._replacements.decode()
        if self._units[0] & _VALUE or not all(map(self._is_sound, range(len(self._units)))):
            raise ValueError("its precompiled normalizer points outside itself")

    def _children(self, node: int) -> int:
        unit = self._units[node]
        return node ^ (unit >> 10 << ((unit & 0x200) >> 6))

    def _is_sound(self, node: int) -> bool:
        unit = self._units[node]
        if unit & _VALUE:
            at = unit - _VALUE
            return at < len(self._replacements) and self._replacements[at] & 0xC0 != 0x80
        children = self._children(node)
        return children | 0xFF < len(self._units) and not (unit & _HAS_VALUE and self._units[children] < _VALUE)

    def _follow(self, node: int, char: str) -> int | None:
        for byte in char.encode():
            node = self._children(node) ^ byte
            if not byte or self._units[node] & _LABEL != byte:
                return None
        return node

    def starts_a_key(self, text: str) -> bool:
        return self._follow(0, text) is not None

    def matches(self, text: str, start: int = 0) -> list[tuple[int, str]]:
        """The end and the replacement of each key that stands at `start`, shortest first."""
        found = []
        node = 0
        for end, char in enumerate(text[start : start + _MAX_KEY_LENGTH], start + 1):
            if (following := self._follow(node, char)) is None:
                break
            node = following
            if self._units[node] & _HAS_VALUE:
                at = self._units[self._children(node)] - _VALUE
                found.append((end, self._replacements[at : self._replacements.index(0, at)].decode()))
        return found
