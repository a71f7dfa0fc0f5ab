"""Looking for a few ids among many. Asking a set about each takes half as long as the native engine does to make it."""

import re
from array import array
from collections.abc import Sequence

_WORTH_NUMPY = 2500


class IdSet:
    """Control ids usually lie together, above all others. Two quick tests use that to clear most runs."""

    def __init__(self, ids: frozenset[int], has_numpy: bool) -> None:
        self._ids, self._has_numpy = ids, has_numpy
        self._lowest = min(ids, default=0)
        high_bytes = {re.escape(array("I", [each]).tobytes()[1:]) for each in ids}
        self._find_high_bytes = re.compile(b"|".join(high_bytes)).search

    def among(self, ids: Sequence[int]) -> frozenset[int] | None:
        """Those of `ids` that are in this set. None if a quick test shows that there are none."""
        if type(ids) is array and len(ids) > _WORTH_NUMPY and self._has_numpy:
            import numpy

            packed = numpy.asarray(ids)
            may_hold = ids[packed.argmax()] >= self._lowest and numpy.isin(packed, array("I", self._ids)).any()
        else:
            may_hold = self._find_high_bytes(array("I", ids))
        return self._ids.intersection(ids) if may_hold else None
