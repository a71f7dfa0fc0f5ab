"""Work shared among processes that never outlive the run.

Each has a pipe of its own, so either side learns at once that the other is gone. The standard library's pools share
one queue, on which a killed process can leave the rest waiting for ever.
"""

import signal
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from promptkit.errors import PromptkitError

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_AHEAD = 4
"""For each worker, how far the quick ones may get ahead of a slow one. It bounds the memory."""


def map_in_order(
    work: Callable[[Task], Result], tasks: Iterable[Task], workers: int
) -> Generator[tuple[Task, Result], None, None]:
    if workers == 1:
        yield from ((task, work(task)) for task in tasks)
        return
    pool = _Pool(work, workers)
    try:
        yield from pool.map(tasks)
    finally:
        pool.stop()


class _Pool:
    def __init__(self, work: Callable[[Any], Any], size: int) -> None:
        self._work, self._size = work, size
        self._processes: dict[Any, Any] = {}
        """By the pipe to each."""
        self._busy: dict[Any, tuple[int, Any]] = {}
        self._done: dict[int, tuple[Any, Any]] = {}
        self._given = 0

    def map(self, tasks: Iterable[Any]) -> Generator[tuple[Any, Any], None, None]:
        for _ in range(self._size):
            self._start()
        for pipe in self._processes:
            self._talk(pipe, pipe.send, self._work)
        for number, task in enumerate(tasks):
            while len(self._busy) == self._size or number - self._given >= _TASKS_AHEAD * self._size:
                yield from self._collect()
            pipe = next(pipe for pipe in self._processes if pipe not in self._busy)
            self._talk(pipe, pipe.send, task)
            self._busy[pipe] = number, task
        while self._busy:
            yield from self._collect()

    def _start(self) -> None:
        context = get_context("spawn")  # forking is unsafe once Arrow or a native engine has started threads
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        self._processes[ours] = process
        theirs.close()

    def _collect(self) -> Generator[tuple[Any, Any], None, None]:
        ready: list[Any] = wait(list(self._busy))
        for pipe in ready:
            number, task = self._busy.pop(pipe)
            result = self._talk(pipe, pipe.recv)
            if isinstance(result, Exception):
                raise result
            self._done[number] = task, result
        while self._given in self._done:
            yield self._done.pop(self._given)
            self._given += 1

    def _talk(self, pipe: Any, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except (EOFError, OSError):
            process = self._processes[pipe]
            process.join(5)
            code = process.exitcode or 0
            fate = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            raise PromptkitError(
                f"A worker process {fate}, so nothing was written. If memory ran out, use fewer workers."
            ) from None

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
        for pipe, process in self._processes.items():
            process.join()
            pipe.close()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to handle
    with suppress(EOFError, OSError):  # the parent is gone
        work = pipe.recv()
        while True:
            task = pipe.recv()
            try:
                result = work(task)
            except PromptkitError as error:
                result = error
            pipe.send(result)
