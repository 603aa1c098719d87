"""Pick events by their op."""

import numpy as np

from megascale._common.arrays import Array
from megascale._native import c_extension


def choose(op: Array, wanted: Array) -> Array:
    """The places of the events whose op is wanted. `wanted` has a bool for each op."""
    extension = c_extension()
    if not extension:
        return np.flatnonzero(wanted[op])
    chosen = np.empty(len(op), np.int64)
    return chosen[: extension.choose(np.ascontiguousarray(op, np.int32), wanted, chosen)]
