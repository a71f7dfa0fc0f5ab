"""Looking for a few ids among very many."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any


def any_among_many(wanted: frozenset[int], ids: Sequence[int]) -> bool:
    """`not wanted.isdisjoint(ids)`, which takes as long as the native engine does to make the ids."""
    import numpy

    packed = array("I")
    packed.fromlist(ids if isinstance(ids, list) else list(ids))
    values, (lowest, mask) = numpy.asarray(packed), _as_mask(wanted)
    # Control ids usually lie above all others, and a maximum is found ten times as quickly.
    return bool(values.max(initial=0) >= lowest and mask.take(values, mode="clip").any())


@lru_cache(maxsize=8)
def _as_mask(wanted: frozenset[int]) -> tuple[int, Any]:
    """The lowest, and a mask. Its last entry is false, and stands for every higher id."""
    import numpy

    mask = numpy.zeros(max(wanted, default=-1) + 2, bool)
    mask[list(wanted)] = True
    return min(wanted, default=0), mask
