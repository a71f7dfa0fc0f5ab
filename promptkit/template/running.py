"""Running a compiled template once, with its budget, its seal and its memory of printed tools."""

import re
from bisect import bisect_left
from contextvars import copy_context
from itertools import pairwise
from typing import Any, NamedTuple

from jinja2 import Template, Undefined
from jinja2.runtime import Context

from promptkit.guard import TEMPLATE, Ledger, Printed, Traced, concat, origin_runs
from promptkit.request.messages import Request
from promptkit.segments import Span
from promptkit.template import budget, printing, sealing
from promptkit.template.faults import failure
from promptkit.template.sandbox import BORDER, Generated

_BORDER = re.compile(BORDER)


class Output(NamedTuple):
    text: Traced
    generated: list[Span]
    """The spans of the `{% generation %}` blocks."""
    borders: list[int]
    """The position of each `{% border %}`."""


class _MissingToken(Undefined):
    """Undefined, as in transformers. But it adds as nothing, so that another model's template can be used."""

    __slots__ = ()

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


MISSING_TOKENS = {name: _MissingToken(name=name) for name in ("bos_token", "eos_token")}


def run(template: Template, variables: dict[str, Any], ledger: Ledger, request: Request, seconds: float) -> Output:
    allowance = budget.Budget(ledger.values, sum(map(len, ledger.strings)), seconds, len(request.messages))
    return copy_context().run(_output, template, variables, allowance, sealing.Seal(ledger, request), ledger.printed)


def _output(
    template: Template, variables: dict[str, Any], allowance: budget.Budget, seal: sealing.Seal, printed: Printed | None
) -> Output:
    budget.current.set(allowance)
    sealing.current.set(seal)
    printing.remembered.set(printed)
    try:
        pieces = list(template.root_render_func(Context(template.environment, variables, None, template.blocks)))
        text = budget.keep_text(concat(pieces))
    except Exception as error:  # a template can make any operation fail
        raise failure(template, error) from error
    generated = _generated_spans(pieces) if Generated in map(type, pieces) else []
    return _with_borders(text, generated) if BORDER in text else Output(text, generated, [])


def _with_borders(text: Traced, generated: list[Span]) -> Output:
    """Takes out the stand-ins that the template wrote. In a request, trusted or not, that character is text."""
    own = ((start, end) for start, end, origin, _ in origin_runs(text) if origin == TEMPLATE)
    found = [match.start() for span in own for match in _BORDER.finditer(text, *span)]
    kept = concat([text[after + 1 : before] for after, before in pairwise([-1, *found, len(text)])])
    moved = [(start - bisect_left(found, start), end - bisect_left(found, end)) for start, end in generated]
    return Output(kept, moved, [at - earlier for earlier, at in enumerate(found)])


def _generated_spans(pieces: list[str]) -> list[Span]:
    spans, position = [], 0
    for piece in pieces:
        if type(piece) is Generated:
            spans.append((position, position + len(piece)))
        position += len(piece)
    return spans
