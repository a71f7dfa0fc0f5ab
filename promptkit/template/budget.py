"""What one render may spend. Templates come from strangers."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from time import monotonic, thread_time
from typing import Any, TypeVar

from promptkit.guard import CONTAINERS, Traced, lift, strings_in
from promptkit.limits import OverBudget
from promptkit.stopping import CHECKPOINT

T = TypeVar("T")

_BASE_STEPS, _STEPS_PER_VALUE = 1_000_000, 1_000
_BASE_MEMORY, _MEMORY_PER_CHARACTER, _MEMORY_PER_VALUE = 100_000_000, 4, 2_000
# A step can scan millions of characters, so the count of steps alone does not bound the time.
BASE_SECONDS, _SECONDS_PER_VALUE, _SECONDS_PER_CHARACTER = 1.6, 5e-4, 1e-7
# Some real templates go through all messages again for each one. Such loops earn more, up to the square of the chat.
_SHORT_CHAT, _MAX_RESCANNED = 64, 5_000**2
_STEPS_PER_RESCANNED, _SECONDS_PER_RESCANNED = 2, 2e-6

_SECONDS_BETWEEN_CHECKS = 0.01
_SCALARS = frozenset({int, Traced})
_STRING_OVERHEAD = 100
_LEASED_LENGTH = 1_000
_ITEMS_PER_STEP = 16
_MAX_INTEGER_BITS = 20_000


class Budget:
    __slots__ = ("_check_clock_at", "_grace", "_messages", "_rescans", "_seconds", "_start", "memory", "steps")

    def __init__(self, values: int, characters: int, base_seconds: float = BASE_SECONDS, messages: int = 0) -> None:
        self._messages, self._rescans = messages, min(messages**2, _MAX_RESCANNED)
        self.steps = _BASE_STEPS + _STEPS_PER_VALUE * values
        self.memory = _BASE_MEMORY + _MEMORY_PER_CHARACTER * characters + _MEMORY_PER_VALUE * values
        self._seconds = base_seconds + _SECONDS_PER_VALUE * values + _SECONDS_PER_CHARACTER * characters
        self._grace = self._seconds / 4
        self._start: float | None = None
        """The thread's time at the first check. Most renders end before that, and so never read the slow clock."""
        self._check_clock_at = monotonic() + _SECONDS_BETWEEN_CHECKS

    def check(self) -> None:
        CHECKPOINT.get()()
        if self.steps < 0:
            raise OverBudget("The template exceeds its budget of steps. It may loop without end")
        now = thread_time()  # only this thread's own time counts, so a busy machine fails no render
        self._start = now if self._start is None else self._start
        if now - self._start >= self._seconds:
            if not self._grace:
                raise OverBudget("The template exceeds its budget of time. It may loop without end")
            # One long pause, as when a large process collects its garbage, is not the template's doing.
            self._seconds, self._grace = now - self._start + self._grace, 0.0
        self._check_clock_at = monotonic() + _SECONDS_BETWEEN_CHECKS


class _Lease:
    __slots__ = ("_budget", "_size")

    def __init__(self, budget: Budget, size: int) -> None:
        self._budget, self._size = budget, size

    def __del__(self) -> None:
        self._budget.memory += self._size


current: ContextVar[Budget] = ContextVar("budget")


def spend(steps: int = 1) -> None:
    budget = current.get()
    budget.steps -= steps
    if budget.steps < 0 or monotonic() > budget._check_clock_at:
        budget.check()


def scan(items: Any) -> Any:
    """For what a loop is about to go through."""
    if (type(items) is list or type(items) is range) and len(items) > _SHORT_CHAT:
        budget = current.get()
        earned = min(len(items), budget._rescans) if len(items) <= budget._messages else 0
        budget._rescans -= earned
        budget.steps += earned * _STEPS_PER_RESCANNED
        budget._seconds += earned * _SECONDS_PER_RESCANNED
    return items


def keep_text(text: Traced) -> Traced:
    """Charges for a new string. A long one is refunded when freed, as templates that accumulate text need."""
    budget, size = current.get(), len(text)
    if size >= _LEASED_LENGTH:
        if hasattr(text, "lease"):
            return text
        text.lease = _Lease(budget, size)
        spend()
    budget.memory -= size + _STRING_OVERHEAD
    if budget.memory < 0:
        raise OverBudget("The template exceeds its budget of memory")
    return text


def keep(value: Any) -> Any:
    """Charges for the result of an operation."""
    if isinstance(value, str):
        return keep_text(lift(value))
    if isinstance(value, (list, tuple, dict)):
        spend_on_items(len(value))
    elif isinstance(value, int):
        check_bits(value.bit_length())
    elif isinstance(value, Iterator) and not hasattr(value, "index0"):  # the loop variable is an iterator too
        return metered(value)
    return value


def spend_on_items(count: int) -> None:
    spend(1 + max(count, 0) // _ITEMS_PER_STEP)


def check_bits(bits: int) -> None:
    if bits > _MAX_INTEGER_BITS:
        raise OverBudget("The template computes a number too large for its budget")


def metered(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        spend()
        yield item


def leaves(value: Any) -> tuple[list[str], int]:
    """The strings in `value` and the count of all its values, paid for."""
    return strings_in(value, spend)


def weigh(value: T) -> T:
    """Charges for an operation that goes through all of `value`, such as a comparison."""
    if type(value) not in _SCALARS and isinstance(value, CONTAINERS):
        spend(sum(map(len, leaves(value)[0])) // 10_000)
    return value
