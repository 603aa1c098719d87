"""Self time: how long each op ran, less the ops that ran inside it. The twin of self_time.c."""

import numpy as np

from megascale._common.arrays import Array


def self_times(
    op: Array, start_ps: Array, duration_ps: Array, stack: list[list[int]], op_count: int
) -> Array:
    """What these events add to each op's self time.

    Each instant goes to the innermost event that covers it, which is the one that started last.
    So a loop keeps only the time between its body's ops, and overlapping ops never count twice.
    `stack` holds the op, start and end of the events that are still open, and is updated.
    """
    added = [0] * op_count
    ends = start_ps + duration_ps
    for own, start, end in zip(op.tolist(), start_ps.tolist(), ends.tolist(), strict=True):
        if end <= start:
            continue
        while stack and stack[-1][1] > start:
            stack.pop()
        inner, since = [], start
        while stack and stack[-1][1] == start and stack[-1][2] < end:
            inner.append(stack.pop())
            since = inner[-1][2]
        added[own] += end - since
        while stack and stack[-1][2] <= end:
            other, _, other_end = stack.pop()
            if other_end > since:
                added[other] -= other_end - since
                since = other_end
        if stack:
            added[stack[-1][0]] -= end - since
        stack += [[own, start, end], *reversed(inner)]
    return np.array([time % 2**64 for time in added], np.uint64).view(np.int64)
