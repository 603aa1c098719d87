"""Covered time: how much of the time before each of some marks lies inside any event."""

import numpy as np

from megascale._common.arrays import Array, running_total


def covered_before(start: Array, end: Array, marks: Array) -> Array:
    """For events in order of start, which may overlap. None may end before it starts."""
    if not len(start):
        return np.zeros(len(marks), np.int64)
    reach = np.maximum.accumulate(end)
    # Each event adds the part that lies past everything before it.
    total = running_total(reach - np.maximum(start, np.append(start[0], reach[:-1])))
    begun = np.searchsorted(start, marks)
    return np.where(begun > 0, total[begun] - np.maximum(reach[begun - 1] - marks, 0), 0)
