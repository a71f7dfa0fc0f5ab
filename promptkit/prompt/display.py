"""A prompt token by token, for people. Data stays text in every form."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from promptkit.errors import TemplateError
from promptkit.prompt.prompt import PromptData
from promptkit.spelling import printable

_VISIBLE = str.maketrans({" ": "·", "\n": "↵", "\t": "→"})
_LEGEND = {
    "control": "control token",
    "template": "template text",
    "data": "data",
    "injection": "injection, kept as text",
}
# Each kind has two shades, which alternate to show where tokens meet.
_TERMINAL_COLOURS = {"control": (141, 177), "template": (250, 253), "data": (117, 153), "injection": (203, 210)}
_STYLE = """
.promptkit { font: 14px/1.9 ui-monospace, Menlo, Consolas, monospace; color: #1f2328; background: #fff; padding: 12px }
.promptkit table { border-collapse: collapse; width: 100%; margin-top: 10px }
.promptkit tr { background: #fff !important; border-top: 1px solid #d8dee4 }
.promptkit th, .promptkit td { padding: 6px 10px; text-align: left; vertical-align: top; overflow-wrap: anywhere }
.promptkit th { white-space: nowrap; width: 1%; font-weight: 600 }
.promptkit th small { display: block; font-weight: 400; color: #59636e; line-height: 1 }
.promptkit span { padding: 2px 1px; margin-right: 2px; border-radius: 3px; unicode-bidi: isolate }
.promptkit .control { background: #6639ba; color: #fff }
.promptkit .template { background: #e6eaef }
.promptkit .data { background: #c9e6ff }
.promptkit .injection { background: #ffd1cc; outline: 1px dashed #cf222e }
.promptkit .trained { border-bottom: 3px solid #1a9c4a }
"""


@dataclass(frozen=True, slots=True)
class _Token:
    id: int
    text: str
    kind: str
    is_trained: bool
    message: int


def to_terminal(data: PromptData, colour: bool) -> str:
    """In colour, each turn flows as text. Without, each token has a line that says what it is."""
    tokens, notes = _tokens(data)
    lines = [
        " ".join([*(_paint(label, kind, False, 0) for kind, label in _LEGEND.items()), "\x1b[4mtrained\x1b[0m"])
    ] * colour
    for title, count, turn in _turns(data, tokens):
        lines.append(f"── {title}: {count}")
        if colour:
            painted = (
                _paint(t.text, t.kind, t.is_trained, at) + "\n" * t.text.endswith("↵") for at, t in enumerate(turn)
            )
            lines.append("".join(painted).rstrip("\n"))
        else:
            lines += [f"{t.id:>7}  {t.kind:<9}  {'trained' * t.is_trained:<7}  {t.text}" for t in turn]
    return "\n".join([*lines, _summary(tokens), *notes])


def to_html(data: PromptData) -> str:
    if data.encoded is None:
        return f"<pre>{html.escape(printable(data.rendering.text))}</pre>"
    tokens, notes = _tokens(data)
    legend = " ".join(
        f'<span class="{kind}">{label}</span>' for kind, label in {**_LEGEND, "trained": "trained"}.items()
    )
    rows = "".join(
        f"<tr><th>{html.escape(title)}<small>{count}</small></th><td>{''.join(map(_span, turn))}</td></tr>"
        for title, count, turn in _turns(data, tokens)
    )
    footer = "".join(f"<div>{html.escape(line)}</div>" for line in (_summary(tokens), *notes))
    return f'<style>{_STYLE}</style><div class="promptkit"><div>{legend}</div><table>{rows}</table>{footer}</div>'


def to_page(data: PromptData) -> str:
    return f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Prompt</title>{to_html(data)}</html>\n'


def _span(token: _Token) -> str:
    classes = token.kind + " trained" * token.is_trained
    return (
        f'<span class="{classes}" title="{token.id}">{html.escape(token.text)}</span>'
        + "<br>" * token.text.endswith("↵")
    )


def _paint(text: str, kind: str, is_trained: bool, at: int) -> str:
    return f"\x1b[30;48;5;{_TERMINAL_COLOURS[kind][at % 2]}{';1;4' * is_trained}m{text}\x1b[0m"


def _summary(tokens: list[_Token]) -> str:
    return f"{_count(len(tokens))}, {sum(token.is_trained for token in tokens):,} trained"


def _count(tokens: int) -> str:
    return f"{tokens:,} token{'s' * (tokens != 1)}"


def _turns(data: PromptData, tokens: list[_Token]) -> Iterator[tuple[str, str, list[_Token]]]:
    totals = Counter(token.message for token in tokens)
    for message, group in groupby(tokens, lambda token: token.message):
        turn = list(group)
        title = "template" if message < 0 else f"[{message}] {data.rendering.roles[message]}"
        is_part = message >= 0 and len(turn) < totals[message]
        yield title, f"{len(turn):,} of {_count(totals[message])}" if is_part else _count(len(turn)), turn


def _tokens(data: PromptData) -> tuple[list[_Token], list[str]]:
    codec, notes = data.model.codec, list(data.notes)
    try:
        mask, owners = data.assistant_mask, data.message_indices
    except TemplateError as error:
        mask, owners = [0] * len(data.ids), [-1] * len(data.ids)
        notes.append(f"Turns are not shown. {error}")
    injected = bytearray(len(data.rendering.text))
    for start, injection in data.kept_as_text:
        injected[start : start + len(injection.token)] = b"\1" * len(injection.token)
    tokens = []
    for token, (start, end), trained, owner in zip(data.ids, data.offsets, mask, owners, strict=True):
        if token in codec.control_ids:
            kind = "control"
        else:
            kind = (
                "injection"
                if any(injected[start:end])
                else "data"
                if data.rendering.has_data(start, end)
                else "template"
            )
        text = codec.bytes_of(token, special=True).decode(errors="backslashreplace").translate(_VISIBLE)
        tokens.append(_Token(token, printable(text, strictly=True), kind, bool(trained), owner))
    return tokens, [printable(note) for note in notes]
