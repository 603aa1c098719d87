"""Arithmetic on sets of time intervals."""

import numpy as np

from megascale._common.arrays import Array, running_total
from megascale._native import covered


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
    """The total length of their union."""
    start, end = merge(start, end)
    return int((end - start).sum())


def covered_before(start: Array, end: Array, marks: Array) -> Array:
    """How much of the time before each mark lies in the union."""
    return covered.covered_before(*merge(start, end), marks)


def covered_within(start: Array, end: Array, span_start: Array, span_end: Array) -> Array:
    """How much of each span lies in the union."""
    first, last = covered_before(start, end, np.append(span_start, span_end)).reshape(2, -1)
    return last - first


def overlaps(start: Array, end: Array, other_start: Array, other_end: Array) -> Array:
    """Which intervals meet one of the others. An instant inside one counts."""
    other_start, other_end = merge(other_start, other_end)
    return np.searchsorted(other_start, end) > np.searchsorted(other_end, start, side="right")


def covering(start: Array, duration: Array, times: Array) -> Array:
    """The place of the interval that each time falls in, or -1. The intervals are in order."""
    if not len(start):
        return np.full(len(times), -1)
    row = np.searchsorted(start, times, side="right") - 1
    return np.where(times < start[row] + duration[row], row, -1)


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
