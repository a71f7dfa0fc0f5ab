"""Mending a malformed call.

Each small edit that could undo a slip is tried, and its result is read as strictly as any call. The call is mended
only if all the edits that give a call that fits its tool give the same one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from promptkit.reply.call_patterns import CallPatterns
from promptkit.reply.calls import USUAL_JSON, Call, CallReader, Tools
from promptkit.reply.cursor import END, Choice, Cursor, Malformed, Reading, read_at_once
from promptkit.reply.forms import text_of
from promptkit.reply.literals import dumps
from promptkit.reply.tagged_patterns import TaggedPatterns
from promptkit.request import probes

Edit = tuple[str, str]
"""The edited text, and what was done."""

_MAX_EDITS = 200


def mend(raw: str, problem_at: int, calls: CallPatterns, tools: Tools) -> Call | None:
    """`problem_at` is how far `raw` could be read. The slip is no later than the next marker."""
    edits = _tagged_edits(raw, problem_at, calls, calls.tagged, tools) if calls.tagged else _json_edits(raw)
    candidates = list(islice(edits, _MAX_EDITS + 1))
    if len(candidates) > _MAX_EDITS:  # then nothing could show that only one reading fits
        return None
    readings: dict[str, Call] = {}
    reader = CallReader(calls, tools, repair=True)
    for text, mended in [*_doubled(raw, calls), *candidates, (raw, "read JSON in place of the model's own notation")]:
        with suppress(Malformed):
            call = read_at_once(_read_whole(Cursor(text + END), calls, reader))
            if call.name in tools and tools[call.name].fits(call.arguments):
                readings.setdefault(dumps(call[1:3]), call._replace(mends=(mended, *call.mends)))
    return next(iter(readings.values())) if len(readings) == 1 else None


def _read_whole(cursor: Cursor, calls: CallPatterns, reader: CallReader) -> Reading[Call]:
    if head := (yield from cursor.accept(Choice([*calls.heads.options, *calls.next_head.options]))):
        call = yield from reader.read(cursor, head[1], calls.lenient_json)
    else:
        yield from cursor.accept(Choice(calls.openers))
        call = yield from reader.read_object(cursor, USUAL_JSON, calls.lenient_json)
    yield from cursor.accept(Choice(calls.ends))
    if (yield from cursor.after_space()) != END:
        raise Malformed
    return call


def _doubled(raw: str, calls: CallPatterns) -> Iterator[Edit]:
    tagged, compiler = calls.tagged, calls.compiler
    texts = [
        text_of(calls.syntax.head),
        text_of(tagged.body.end) if tagged else "",
        *(tagged.markers if tagged else ()),
    ]
    markers = [compiler.mark(marker) for marker in compiler.atoms.markers(" ".join(texts))]
    for marker in dict.fromkeys(markers):
        single = re.sub(rf"({re.escape(marker)})\s{{0,64}}\1", r"\1", raw)
        if single != raw:
            yield single, f"dropped a second {compiler.spell(marker)}"


def _json_edits(raw: str) -> Iterator[Edit]:
    yield raw, "read JSON that has Python's notation, a trailing comma or a stray backslash"
    if (end := max(raw.rfind("}"), raw.rfind('"')) + 1) > 0:
        yield f"{raw[:end]}}}{raw[end:]}", "added a missing closing brace"
    if raw[:end].endswith("}"):
        yield raw[: end - 1] + raw[end:], "dropped an extra closing brace"


def _tagged_edits(
    raw: str, problem_at: int, calls: CallPatterns, tagged: TaggedPatterns, tools: Tools
) -> Iterator[Edit]:
    compiler = calls.compiler
    names = [name for name in tools if name in raw]
    keys = "|".join(re.escape(key) for name in names for key in sorted(tools[name].keys)) or "(?!)"
    if tagged.is_bare:
        pieces = [compiler.mark(marker) for marker in tagged.markers]
        if not tagged.names_its_key:
            pieces.append(compiler.mark(text_of(tagged.body.value_end).strip()))
        places = {found.start() for option in tagged.next_key_or_end.options for found in option.pattern.finditer(raw)}
        for marker in re.finditer("|".join([*map(re.escape, pieces), rf"(?:{keys})(?=[<\ud800-\udfff])"]), raw):
            places |= set(marker.span())
        # A closing tag belongs after the white space that ends a value.
        places = {len(raw) - len(raw[place:].lstrip()) for place in places}
    else:
        sign = text_of(tagged.body.next_key).rpartition(probes.KEY)[2].strip()
        pieces, quote = [tagged.quote], tagged.quote
        places = {found.end() for found in re.finditer(rf"(?:{keys}){re.escape(sign)}", raw)}
        places |= {found.start() for option in tagged.next_key_or_end.options for found in option.pattern.finditer(raw)}
        wrong_sign = re.compile(rf"([{{(,]\s?(?:{keys}))\s?[:=]")
        yield wrong_sign.sub(lambda key: key[1] + sign, raw), f"read the sign after a key as {sign!r}"
        bare_word = re.compile(
            rf"((?:{keys}){re.escape(sign)})(?!true\b|false\b|null\b|True\b|False\b|None\b)([^\W\d][\w ./-]*+)"
        )
        yield bare_word.sub(lambda pair: pair[1] + quote + pair[2] + quote, raw), "put quotes around a bare string"
    for place in sorted(places):
        if place <= problem_at + 256:
            for piece in dict.fromkeys(pieces):
                yield raw[:place] + piece + raw[place:], f"added a missing {compiler.spell(piece)}"
