"""Worker processes, which never outlive the process that started them."""

import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from multiprocessing import get_context, parent_process
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from promptkit.errors import PromptkitError

Work = TypeVar("Work")
Result = TypeVar("Result")

_TASKS_AHEAD = 4
"""For each worker, how many tasks may be under way. It bounds the memory."""


def map_in_order(
    work: Callable[[Work], Result], tasks: Iterable[Work], count: int
) -> Generator[tuple[Work, Result], None, None]:
    """Each task with its result, from `count` processes. Those take seconds to start, and until then this one works."""
    if count == 1:
        yield from ((task, work(task)) for task in tasks)
        return
    pending: deque[tuple[Work, Future[bytes]]] = deque()
    pickled = pickle.dumps(work)
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(pickled))) for _ in range(count)]
        for number, task in enumerate(tasks):
            if ready := [each for each in workers if each.started.done() and _result_of(each.started)]:
                pending.append((task, ready[number % len(ready)].submit(pickle.dumps(task))))
            else:
                yield task, work(task)
            if len(pending) == _TASKS_AHEAD * count:
                oldest, future = pending.popleft()
                yield oldest, _result_of(future)
        yield from ((task, _result_of(future)) for task, future in pending)


class _Worker:
    """A process that is sent `work` once, and then tasks. It has a pipe of its own, which its death closes."""

    def __init__(self, work: bytes) -> None:
        context = get_context("spawn")  # forking is unsafe once Arrow or a native engine has started threads
        self._pipe, theirs = context.Pipe()
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._process = context.Process(target=_serve, args=(theirs,))
        with theirs:
            self._process.start()
        self.started = self.submit(work)

    def submit(self, message: bytes) -> Future[bytes]:
        self._sender.submit(self._pipe.send_bytes, message)
        return self._receiver.submit(self._pipe.recv_bytes)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._sender.shutdown()
        self._receiver.shutdown()
        self._pipe.close()


def _result_of(answer: Future[bytes]) -> Any:
    if answer.exception():
        problem = "A worker process was killed or failed, so nothing was written."
        raise PromptkitError(problem, "If memory ran out, use fewer workers.", code="worker_lost")
    if isinstance(result := pickle.loads(answer.result()), PromptkitError):
        raise result
    return result


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to handle
    if parent := parent_process():
        end_with(parent.sentinel)
    with suppress(EOFError, OSError):  # the parent has gone
        work = pipe.recv()
        pipe.send(True)
        while True:
            try:
                pipe.send(work(pipe.recv()))
            except PromptkitError as error:
                pipe.send(error)


def end_with(lifeline: int) -> None:
    """Ends this process once `lifeline`, its parent's sentinel, says that the parent has died."""

    def watch() -> None:
        wait([lifeline])
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
