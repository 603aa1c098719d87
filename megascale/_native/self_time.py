"""Self time: how long each op ran, less the ops that ran inside it."""

import numpy as np

from megascale._common.arrays import Array
from megascale._native import c_extension

_FIRST_DEPTH = 16


class SelfTimes:
    """Sums events that arrive in batches, in order of start.

    Each instant goes to the innermost event that covers it, which is the one that started last.
    So a loop keeps only the time between its body's ops, and overlapping ops never count twice.
    """

    def __init__(self) -> None:
        self._sums = np.zeros((0, 2), np.int64)
        self._open = np.zeros((_FIRST_DEPTH, 3), np.int64)  # op, start and end; outermost first
        self._depth = 0
        self._c = c_extension()

    def sums(self, op_count: int) -> Array:
        """A row of (occurrences, self time in ps) for each op so far."""
        self._make_room(op_count)
        return np.maximum(self._sums, 0)  # a clock that went back can take the same time twice

    def add(self, op: Array, start_ps: Array, duration_ps: Array) -> None:
        """`op` numbers the ops from 0 up."""
        self._make_room(int(op.max(initial=-1)) + 1)
        if not self._c:
            self._add_in_python(op, start_ps, duration_ps)
            return
        columns = [np.ascontiguousarray(op, np.int32)]
        columns += [np.ascontiguousarray(times, np.int64) for times in (start_ps, duration_ps)]
        while len(columns[0]):
            if self._depth == len(self._open):
                self._open = np.concatenate([self._open, self._open])
            taken, self._depth = self._c.self_times(*columns, self._open, self._depth, self._sums)
            if not taken:
                raise ValueError("an op's number is negative")
            columns = [column[taken:] for column in columns]

    def _make_room(self, op_count: int) -> None:
        if op_count > len(self._sums):
            self._sums = np.pad(self._sums, ((0, op_count - len(self._sums)), (0, 0)))

    def _add_in_python(self, op: Array, start_ps: Array, duration_ps: Array) -> None:
        """The twin of self_time.c, for where that could not be compiled."""
        self._sums[:, 0] += np.bincount(op, minlength=len(self._sums))
        added = [0] * len(self._sums)
        stack = self._open[: self._depth].tolist()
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
        self._sums[:, 1] += np.array([time % 2**64 for time in added], np.uint64).view(np.int64)
        self._open, self._depth = np.array(stack, np.int64).reshape(-1, 3), len(stack)
