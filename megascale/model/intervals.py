"""Arithmetic on sets of time intervals."""

import numpy as np

from megascale._common.arrays import MISSING, Array, running_total
from megascale._native import c_extension


def merge(start: Array, end: Array) -> tuple[Array, Array]:
    """The union, as sorted intervals that don't touch."""
    if not len(start):
        return start, end
    if (start[1:] < start[:-1]).any():
        start, end = np.sort(start), np.sort(end)  # a union doesn't care which end is whose
    else:
        end = np.maximum.accumulate(end)
    gap = start[1:] > end[:-1]
    return start[np.append(True, gap)], end[np.append(gap, True)]


def length(start: Array, end: Array) -> int:
    """Of the union."""
    start, end = merge(start, end)
    return int((end - start).sum())


def covered_before(start: Array, end: Array, marks: Array) -> Array:
    """How much of the time before each mark lies in the union."""
    coverage = Coverage(marks)
    coverage.add(*merge(start, end))
    return coverage.before


def covered_within(start: Array, end: Array, span_start: Array, span_end: Array) -> Array:
    """How much of each span lies in the union."""
    first, last = covered_before(start, end, np.append(span_start, span_end)).reshape(2, -1)
    return last - first


class Coverage:
    """`covered_before`, for intervals that arrive in batches in order of start."""

    def __init__(self, marks: Array):
        self._order = np.argsort(marks, kind="stable")
        self._marks = marks[self._order]
        self._reached = int(MISSING)
        self._added = np.zeros(len(marks) + 1, np.int64)  # between each mark and the one before
        self._c = c_extension()

    def add(self, start: Array, end: Array) -> None:
        if self._c and start.dtype == end.dtype == self._marks.dtype == np.int64:
            start, end = np.ascontiguousarray(start), np.ascontiguousarray(end)
            self._reached = self._c.cover(start, end, self._marks, self._added, self._reached)
        elif len(start):
            self._add_with_numpy(start, end)

    def _add_with_numpy(self, start: Array, end: Array) -> None:
        # Each interval adds the part that lies past everything before it.
        reach = np.maximum(end, self._reached)
        if (reach[1:] < reach[:-1]).any():
            np.maximum.accumulate(reach, out=reach)
        fresh = np.empty_like(reach)
        fresh[0] = max(start[0], self._reached)
        np.maximum(start[1:], reach[:-1], out=fresh[1:])
        first, last = np.searchsorted(self._marks, [fresh[0], reach[-1]])
        marks = self._marks[first:last]
        begun = np.searchsorted(fresh, marks, side="right")
        lengths = np.append(reach - fresh, 0)
        cuts = np.append(0, begun)
        sums = np.add.reduceat(lengths, cuts) * np.append(cuts[1:] > cuts[:-1], True)
        beyond = np.maximum(reach[begun - 1] - marks, 0)
        self._added[first : last + 1] += sums - np.append(beyond, 0) + np.append(0, beyond)
        self._reached = int(reach[-1])

    @property
    def before(self) -> Array:
        before = np.empty(len(self._marks), np.int64)
        before[self._order] = np.cumsum(self._added[:-1])
        return before


def overlaps(start: Array, end: Array, other_start: Array, other_end: Array) -> Array:
    """Which intervals meet one of the others. An instant inside one counts."""
    other_start, other_end = merge(other_start, other_end)
    return np.searchsorted(other_start, end) > np.searchsorted(other_end, start, side="right")


def level(start: Array, end: Array, weight: Array) -> tuple[Array, Array]:
    """The sum of the open intervals' weights: the times when it changes, and its value after."""
    times = np.concatenate([start, end])
    order = np.argsort(times, kind="stable")
    times, value = times[order], np.cumsum(np.concatenate([weight, -weight])[order])
    last = np.append(times[1:] != times[:-1], len(times) > 0)[: len(times)]
    return times[last], np.maximum(value[last], 0)


def mean_level(start: Array, end: Array, weight: Array, edges: Array) -> Array:
    """The mean of `level` between each pair of edges."""
    times, value = level(start, end, weight.astype(float))
    if not len(times):
        return np.zeros(len(edges) - 1)
    area = running_total(value[:-1] * np.diff(times))
    return np.diff(np.interp(edges, times, area)) / np.diff(edges)


def peak_level(start: Array, end: Array, weight: Array) -> Array:
    """For each interval, the highest `level` while it is open."""
    times, value = level(start, end, weight)
    bounds = np.searchsorted(times, np.stack([start, end], axis=1).ravel())
    return np.maximum.reduceat(value, bounds)[::2] if len(times) else weight
