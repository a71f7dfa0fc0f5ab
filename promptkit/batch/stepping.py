"""Taking a few rows through each step of their work before any goes on to the next.

The code and the tables of one step fit in the processor's caches, and those of all steps do not. It saves a fifth.
"""

import gc
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from promptkit.errors import ModelError, PromptkitError

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
"""The work on one row, which yields between its steps."""

_ROWS_AT_A_TIME = 64
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def in_step(works: Iterable[Steps[Result]]) -> Iterator[Result | PromptkitError]:
    """The result of each work, or the error that ended it. An error of the model is no row's, and is raised."""
    waiting = iter(works)
    while running := dict(enumerate(islice(waiting, _ROWS_AT_A_TIME))):
        outcomes: dict[int, Result | PromptkitError] = {}
        while running:
            for at, work in list(running.items()):
                try:
                    next(work)
                    continue
                except StopIteration as end:
                    outcomes[at] = end.value
                except ModelError:
                    raise
                except PromptkitError as error:
                    outcomes[at] = error
                del running[at]
        yield from map(outcomes.__getitem__, sorted(outcomes))


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Within it, Python looks for garbage less often. It would go through each id of the rows that are under way."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_BETWEEN_COLLECTIONS))
    try:
        yield
    finally:
        gc.set_threshold(*before)
