"""Where prompts are built, so that the event loop goes on streaming, and no cheap request waits for a costly one.

Cost cannot be told from a body, so each starts at once in a thread. One that proves costly gives way to the others
there, and starts again in a slower lane. Large bodies start only two at a time, which bounds their memory.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from time import monotonic, thread_time
from typing import TypeVar

from promptkit.errors import PromptkitError
from promptkit.protocols.errors import fault_of
from promptkit.stopping import CHECKPOINT

Result = TypeVar("Result")

_LARGE_BODY = 2**20
_CHEAP_SECONDS, _CHEAP_SECONDS_PER_BYTE = 0.1, 1e-6


class _Stopped(BaseException):
    """Ends the building of a prompt. No handler on the way may take it for a template's failure."""


class _Lane:
    def __init__(self, threads: int, patience: float) -> None:
        self._threads, self._patience = ThreadPoolExecutor(threads), patience
        self._requests = 0

    async def run(self, work: Callable[[], Result], cheap_seconds: float) -> Result:
        """Raises `_Stopped` if `work` takes `patience` times as long as is cheap, and is not alone in the lane."""
        seconds, is_wanted = cheap_seconds * self._patience, True

        def watched() -> Result:
            earliest, cpu_limit = monotonic() + seconds, thread_time() + seconds

            def checkpoint() -> None:
                if not is_wanted or (self._requests > 1 and monotonic() > earliest and thread_time() > cpu_limit):
                    raise _Stopped

            CHECKPOINT.set(checkpoint)
            try:
                return work()
            except PromptkitError as error:
                raise fault_of(error) from None

        self._requests += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(Context().run, watched))
        finally:
            self._requests -= 1
            is_wanted = False


class PromptWorkers:
    def __init__(self) -> None:
        self._for_small, self._for_large = _Lane(32, 1), _Lane(2, 1)
        self._slower, self._slowest = _Lane(1, 4), _Lane(1, math.inf)

    async def run(self, work: Callable[[], Result], size: int) -> Result:
        """The result of `work` on a body of `size` bytes, in a context of its own. A bad body raises a `Fault`."""
        seconds = _CHEAP_SECONDS + _CHEAP_SECONDS_PER_BYTE * size
        for lane in (self._for_large if size > _LARGE_BODY else self._for_small, self._slower):
            with suppress(_Stopped):
                return await lane.run(work, seconds)
        return await self._slowest.run(work, seconds)
