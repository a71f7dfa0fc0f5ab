"""Telling a marker that steers a reply from one that the reply only talks about."""

import re

from promptkit.reply.cursor import END, Cursor, Reading, following

_OPENING_QUOTE = re.compile(r"""(?:\A|[\s(\[*])[`"']\Z""")
_WITHIN_A_LINE = re.compile(r"\S \Z")
_QUOTE = following(r"""[`"']""")
_CLOSING_QUOTE = following(rf"`[\s.,;:!?){END}]")
_PROSE = following(rf"[.,;:!?)][\s{END}]| [^\W\d]")


def starts_code(before: str) -> bool:
    """Whether these last characters open a span of code, in which even a whole call is only an example."""
    return before.endswith("`") and _OPENING_QUOTE.search(before) is not None


def is_quoted(cursor: Cursor, length: int, before: str) -> Reading[bool]:
    """Whether the next `length` characters are in quotes, or end a span of code."""
    return bool((yield from cursor.peek(_QUOTE if _OPENING_QUOTE.search(before) else _CLOSING_QUOTE, length)))


def is_mentioned(cursor: Cursor, length: int, before: str, may_start_a_line: bool = False) -> Reading[bool]:
    """Whether the next `length` characters are in quotes, or stand in a sentence as a word does."""
    if starts_code(before) or (yield from is_quoted(cursor, length, before)):
        return True
    return bool((may_start_a_line or _WITHIN_A_LINE.search(before)) and (yield from cursor.peek(_PROSE, length)))
