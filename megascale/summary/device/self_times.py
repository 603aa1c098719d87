"""Sum the self time of every op on one core, as its events go by."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array, Columns
from megascale._native.op_pass import OpPass, padded
from megascale.model.collective import Program
from megascale.read.trace import ALL_TIME, Events
from megascale.summary.device.runs import OpNumbers


class OpTimes(Struct):
    """A row for each op that the core ran."""

    numbers: Array  # from OpNumbers
    rows: Array  # into the plane's metadata
    programs: list[Program]
    program: Array  # into `programs`
    sums: Columns  # the columns of the summary's `ops` table


class OpTimer:
    def __init__(self, programs: list[Program], runs: Events, numbers: OpNumbers, op_pass: OpPass):
        self._programs, self._runs, self._numbers, self._pass = programs, runs, numbers, op_pass
        # The first and last runs may be cut, so note the sums as the second and the last start.
        self._marks: list[int] = runs.start_ps[[1, -1]].tolist() if len(runs) > 1 else []
        self._at_marks: list[Array] = []

    def next_needed_ps(self) -> int:
        """From this time on, events must come through `add`, and not straight from the scanner."""
        return self._marks[0] if self._marks else ALL_TIME[1]

    def add(self, op: Array, start: Array, duration: Array, stats: Sequence[Array]) -> None:
        """As `OpPass.add`. `op` is from OpNumbers."""

        def add_some(own: slice) -> None:
            self._pass.add(op[own], start[own], duration[own], [stat[own] for stat in stats])

        first = 0
        while self._marks and self._marks[0] <= start[-1]:
            last = max(int(np.searchsorted(start, self._marks.pop(0))), first)
            add_some(slice(first, last))
            self._at_marks.append(self._pass.sums())
            first = last
        add_some(slice(first, None))

    def result(self) -> OpTimes:
        total = self._pass.sums()
        ran = np.flatnonzero(total[:, 0])
        rows, programs, program = self._numbers.describe(ran)
        # If no op started after a mark, the sums at that mark are the totals.
        first, but_last = (padded(s, len(total))[ran] for s in [*self._at_marks, total, total][:2])
        in_run = self._in_a_whole_run(programs, program, first, but_last, total[ran])
        sums = {
            "occurrences": total[ran, 0],
            "self_ps": total[ran, 1],
            "run_occurrences": in_run[:, 0],
            "run_ps": in_run[:, 1],
        }
        return OpTimes(ran, rows, programs, program, sums)

    def _in_a_whole_run(
        self, programs: list[Program], program: Array, first: Array, but_last: Array, total: Array
    ) -> Array:
        """Each op's count and time in one run of its program, as a mean.

        `first` has the sums after the core's first run, and `but_last` those before its last. Those
        two runs may be cut, so they count only for a program that has no other run.
        """
        runs = self._runs
        if not len(runs):
            return np.zeros(total.shape)
        codes = {known: code for code, known in enumerate(self._programs)}
        own = np.array([codes.get(each, len(codes)) for each in programs])[program, None]
        inner_runs = np.bincount(runs.row[1:-1], minlength=len(codes) + 1)[own]
        last_is_longer = runs.duration_ps[-1] > runs.duration_ps[0]
        use_last = (own == runs.row[-1]) & ((own != runs.row[0]) | last_is_longer)
        at_an_end = np.where(use_last, total - but_last, first)
        inner = (but_last - first) / np.maximum(inner_runs, 1)
        return np.maximum(np.where(inner_runs > 0, inner, at_an_end), 0)
