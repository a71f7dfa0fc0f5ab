"""Cutting plain ASCII at most of the places where GPT-4's pattern does, in half the time that `re` takes.

    "if (a == 10) {"  ->  "if", " (", "a", " ==", " 10", ")", " {"

Each piece is one word or a few, and the pattern splits it alone just as it does within the text.
"""

import re
from itertools import product
from string import ascii_letters, digits, punctuation

from promptkit.model import patterns

PATTERNS = frozenset({patterns.LLAMA3, patterns.QWEN2})

_KINDS = {"a": ascii_letters, " ": " ", ".": punctuation, "0": digits + "\r\n"}
_IS_CUT = re.compile(
    r""" .a[^a].     # after letters
       | ..[ ][a.]   # before the space that leads a word
       | .\.[ ].     # between a symbol and a space
       | .0[a.].     # after a digit or a line break
       | [ .]\.a.    # before letters, where the symbol that could lead them is taken
    """,
    re.VERBOSE,
).match
"""For the kinds of two characters before a place and two after it."""

_CUT, _NO_CUT, _OTHER = b"\0", b"\1", 4
_NUMBER_OF = {ord(char): number for number, chars in enumerate(_KINDS.values()) for char in chars}
_NUMBERS = bytes(_NUMBER_OF.get(byte, _OTHER) for byte in range(256))
_MARKS = b"".join(_CUT if _IS_CUT("".join(window)) else _NO_CUT for window in product(_KINDS, repeat=4))
_GATHER = int.from_bytes(bytes([1, 4, 16, 64]))
"""Multiplying by this puts the numbers of four neighbours, two bits each, into one byte."""


def pieces(text: str) -> list[str] | None:
    """None if `text`, which is not empty, holds a character of another kind."""
    data = text.encode()
    numbers = f"0{text}0".encode().translate(_NUMBERS)  # no rule looks for a digit that far out
    if _OTHER in numbers:
        return None
    windows = (int.from_bytes(numbers) * _GATHER).to_bytes(len(numbers) + 3)[3:-3]
    marked = bytearray(2 * len(data) - 1)
    marked[::2], marked[1::2] = data, windows.translate(_MARKS)
    return marked.translate(None, _NO_CUT).decode().split(_CUT.decode())


def may_be_several(piece: str) -> bool:
    """Most new pieces are letters and what leads them, which is one word unless it starts as a contraction does."""
    return piece.isascii() and (not piece[1:].isalpha() or piece[0] in "'\r\n0123456789")
