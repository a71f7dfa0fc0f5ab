"""How a fact is declared, so that it is probed once and can be listed."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from inspect import getmembers
from itertools import product
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])
EITHER = (False, True)


def fact_for(**cases: Iterable[Any]) -> Callable[[Method], Method]:
    """`cached_property` for a fact whose arguments come from a small set. `cases` has the values to list for each."""

    def declare(probe: Method) -> Method:
        name = f"_{probe.__name__}_answers"

        @wraps(probe)
        def answer(self: Any, *arguments: Any) -> Any:
            try:
                return self.__dict__[name][arguments]
            except KeyError:
                pass
            known = vars(self).setdefault(name, {})[arguments] = probe(self, *arguments)
            return known

        vars(answer)["cases"] = cases
        return cast(Method, answer)

    return declare


def list_facts(group: object) -> dict[str, Any]:
    """Probes all the facts of a group: its public cached properties, and each case of each `fact_for`."""
    facts = {}
    for name, member in getmembers(type(group)):
        if isinstance(member, cached_property) and not name.startswith("_"):
            facts[name] = getattr(group, name)
        elif cases := getattr(member, "cases", None):
            facts[name] = {
                ", ".join(map("{}={!r}".format, cases, values)): member(group, *values)
                for values in product(*cases.values())
            }
    return facts
