"""A compiled chat template."""

import traceback
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError

from promptkit.errors import TemplateError
from promptkit.limits import MAX_TEMPLATE_BYTES
from promptkit.segments import Span
from promptkit.spelling import LONE_SURROGATE
from promptkit.template import budget
from promptkit.template.compiler import FILE_NAME, compile_template
from promptkit.template.sandbox import Generated
from promptkit.template.traced import OverBudget, Traced, concat, grant

_compile = lru_cache(maxsize=16)(compile_template)


class ChatTemplate:
    def __init__(self, source: str, token_variables: dict[str, str]) -> None:
        if len(source) > MAX_TEMPLATE_BYTES or len(source.encode(errors="replace")) > MAX_TEMPLATE_BYTES:
            raise TemplateError(f"The template is larger than the limit of {MAX_TEMPLATE_BYTES:,} bytes.")
        self.source = source.removeprefix("\ufeff")
        try:
            self._template, self.constants, self.names = _compile(self.source)
        except TemplateSyntaxError as error:
            raise TemplateError(f"The template does not compile: {error.message} (line {error.lineno}).") from error
        except (RecursionError, MemoryError, SyntaxError, ValueError) as error:
            raise TemplateError(f"The template does not compile: it is too complex or malformed ({error}).") from None
        if any(map(LONE_SURROGATE.search, self.constants)):
            raise TemplateError("The template holds a lone surrogate, so it is not valid text. Save it as UTF-8.")
        self._globals = {**self._template.globals, **{name: grant(text) for name, text in token_variables.items()}}

    def run(self, variables: dict[str, Any], allowance: budget.Budget) -> tuple[Traced, list[Span]]:
        """The rendered text, and the spans of its `{% generation %}` blocks."""
        reset = budget.current.set(allowance)
        try:
            context = self._template.new_context(self._globals | variables, shared=True)
            pieces = list(self._template.root_render_func(context))
            return concat(pieces), _generated_spans(pieces) if "endgeneration" in self.source else []
        except TemplateError as error:
            raise TemplateError(f"{error} ({self._where(error)}).") from error
        except (RecursionError, MemoryError) as error:
            cause = "recurses without end" if isinstance(error, RecursionError) else "runs out of memory"
            raise TemplateError(f"The template exceeds its budget: it {cause}.") from OverBudget(cause)
        except Exception as error:  # a template can make any operation fail
            raise TemplateError(
                f"The template fails on this conversation: {type(error).__name__}: {error!s:.500} "
                f"({self._where(error)}). Check that the messages have the form that this model expects."
            ) from error
        finally:
            budget.current.reset(reset)

    def _where(self, error: Exception) -> str:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE_NAME
        ]
        return f"template line {self._template.get_corresponding_lineno(lines[-1])}" if lines else "in its output"


def _generated_spans(pieces: list[str]) -> list[Span]:
    spans, position = [], 0
    for piece in pieces:
        if type(piece) is Generated:
            spans.append((position, position + len(piece)))
        position += len(piece)
    return spans
