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
        self.totals = np.zeros((0, 2), np.int64)
        self.open = np.zeros((_FIRST_DEPTH, 3), np.int64)  # op, start and end; outermost first
        self.depth = 0
        self._c = c_extension()

    def sums(self, op_count: int) -> Array:
        """A row of (occurrences, self time in ps) for each op so far."""
        self.make_room(op_count)
        return np.maximum(self.totals, 0)  # a clock that went back can take the same time twice

    def add(self, op: Array, start_ps: Array, duration_ps: Array) -> None:
        """`op` numbers the ops from 0 up."""
        self.make_room(int(op.max(initial=-1)) + 1)
        if not self._c:
            self._add_in_python(op, start_ps, duration_ps)
            return
        columns = [np.ascontiguousarray(op, np.int32)]
        columns += [np.ascontiguousarray(times, np.int64) for times in (start_ps, duration_ps)]
        while len(columns[0]):
            self.make_depth()
            taken, self.depth = self._c.self_times(*columns, self.open, self.depth, self.totals)
            if not taken:
                raise ValueError("an op's number is negative")
            columns = [column[taken:] for column in columns]

    def make_room(self, op_count: int) -> None:
        if op_count > len(self.totals):
            self.totals = np.pad(self.totals, ((0, op_count - len(self.totals)), (0, 0)))

    def make_depth(self) -> None:
        if self.depth == len(self.open):
            self.open = np.concatenate([self.open, self.open])

    def _add_in_python(self, op: Array, start_ps: Array, duration_ps: Array) -> None:
        """The twin of self_time.c, for where that could not be compiled."""
        self.totals[:, 0] += np.bincount(op, minlength=len(self.totals))
        added = [0] * len(self.totals)
        stack = self.open[: self.depth].tolist()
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
        self.totals[:, 1] += np.array([time % 2**64 for time in added], np.uint64).view(np.int64)
        self.open, self.depth = np.array(stack, np.int64).reshape(-1, 3), len(stack)
