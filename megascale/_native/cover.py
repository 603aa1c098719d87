"""Covered time: how much of the time before each of some marks lies inside any event."""

import numpy as np

from megascale._common.arrays import MISSING, Array
from megascale._native import c_extension


class Coverage:
    """Sums events that arrive in batches, in order of start."""

    def __init__(self, marks: Array):
        self._order = np.argsort(marks, kind="stable")
        self.marks = marks[self._order]
        self.reached = int(MISSING)
        self.added = np.zeros(len(marks) + 1, np.int64)  # between each mark and the one before
        self._c = c_extension()

    def add(self, start: Array, duration: Array) -> None:
        if self._c and start.dtype == duration.dtype == self.marks.dtype == np.int64:
            self._add_in_c(None, start, duration, None)
        elif len(start):
            self._add_with_numpy(start, start + duration)

    def add_ops(self, op: Array, start: Array, duration: Array, wanted: Array) -> None:
        """Add only the events whose op is wanted. `wanted` has a bool for each op."""
        if self._c:
            self._add_in_c(np.ascontiguousarray(op, np.int32), start, duration, wanted)
        else:
            self.add(start[wanted[op]], duration[wanted[op]])

    def _add_in_c(
        self, op: Array | None, start: Array, duration: Array, wanted: Array | None
    ) -> None:
        assert self._c
        times = np.ascontiguousarray(start), np.ascontiguousarray(duration)
        self.reached = self._c.cover(op, *times, wanted, self.marks, self.added, self.reached)

    def _add_with_numpy(self, start: Array, end: Array) -> None:
        # Each interval adds the part that lies past everything before it.
        reach = np.maximum(end, self.reached)
        if (reach[1:] < reach[:-1]).any():
            np.maximum.accumulate(reach, out=reach)
        fresh = np.empty_like(reach)
        fresh[0] = max(start[0], self.reached)
        np.maximum(start[1:], reach[:-1], out=fresh[1:])
        first, last = np.searchsorted(self.marks, [fresh[0], reach[-1]])
        marks = self.marks[first:last]
        begun = np.searchsorted(fresh, marks, side="right")
        lengths = np.append(reach - fresh, 0)
        cuts = np.append(0, begun)
        sums = np.add.reduceat(lengths, cuts) * np.append(cuts[1:] > cuts[:-1], True)
        beyond = np.maximum(reach[begun - 1] - marks, 0)
        self.added[first : last + 1] += sums - np.append(beyond, 0) + np.append(0, beyond)
        self.reached = int(reach[-1])

    @property
    def before(self) -> Array:
        before = np.empty(len(self.marks), np.int64)
        before[self._order] = np.cumsum(self.added[:-1])
        return before
