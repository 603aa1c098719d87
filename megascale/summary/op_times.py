"""Sum the self time of every op on one core, as its events go by."""

from dataclasses import dataclass

import numpy as np

from megascale._common.arrays import MISSING, Array, Columns
from megascale._native.choose import choose
from megascale._native.op_pass import OpPass
from megascale.model.collective import Program
from megascale.read.trace import COST_STATS, DEVICE_TIME_STATS, Events, Plane, exactly
from megascale.summary.runs import OpNumbers


@dataclass
class OpTimes:
    """A row for each op that the core ran."""

    numbers: Array  # from OpNumbers
    rows: Array  # into the plane's metadata
    programs: list[Program]
    program: Array  # into `programs`
    sums: Columns  # the columns of the summary's `ops` and `kernel_costs` tables


class OpTimer:
    def __init__(
        self,
        plane: Plane,
        programs: list[Program],
        runs: Events,
        numbers: OpNumbers,
        op_pass: OpPass,
    ):
        self._programs, self._runs, self._numbers = programs, runs, numbers
        self._pass, self._times = op_pass, op_pass.self_times
        # The capture's ends may cut its first and its last run, so sums are noted between them.
        self._marks = runs.start_ps[[1, -1]].tolist() if len(runs) > 1 else []
        self._at_marks: list[Array] = []
        self._is_kernel = plane.metadata["hlo_category"].matching(exactly("custom-call"))
        self._kernel_costs = np.zeros((0, 2))
        # The stats that `add` needs with each event.
        self.stats = (*DEVICE_TIME_STATS, *(COST_STATS if self._is_kernel.any() else ()))

    def add(self, batch: Events, op: Array, flags: Array) -> None:
        """`op` is from OpNumbers, and `flags` is as OpPass takes it."""
        device = (batch.stats[name].integers() for name in DEVICE_TIME_STATS)
        events = [op, batch.start_ps, batch.duration_ps, *device]
        first = 0
        while self._marks and self._marks[0] <= batch.start_ps[-1]:
            last = int(np.searchsorted(batch.start_ps, self._marks.pop(0)))
            self._pass.add([column[first:last] for column in events], flags)
            self._at_marks.append(self._times.sums(len(self._numbers)))
            first = last
        self._pass.add([column[first:] for column in events], flags)
        if "flops" in batch.stats and not all(batch.stats[name].is_absent for name in COST_STATS):
            self._add_kernel_costs(batch, op)

    def _add_kernel_costs(self, batch: Events, op: Array) -> None:
        """In newer captures each of a kernel's events states what that call cost."""
        kernels = choose(batch.row, self._is_kernel)
        flops, model_flops, size = (batch.stats[name].integers()[kernels] for name in COST_STATS)
        costs = np.stack([np.where(flops == MISSING, model_flops, flops), size], axis=1)
        if (costs > 0).any():
            self._kernel_costs = _padded(self._kernel_costs, len(self._numbers))
            np.add.at(self._kernel_costs, op[kernels], np.maximum(costs, 0))

    def result(self) -> OpTimes:
        count = len(self._numbers)
        total = self._times.sums(count)
        ran = np.flatnonzero(total[:, 0])
        rows, programs, program = self._numbers.describe(ran)
        # A mark that no op came after has seen every op.
        first, but_last = (_padded(s, count)[ran] for s in [*self._at_marks, total, total][:2])
        in_run = self._in_a_whole_run(programs, program, first, but_last, total[ran])
        costs = _padded(self._kernel_costs, count)[ran]
        sums = {
            "occurrences": total[ran, 0],
            "self_ps": total[ran, 1],
            "run_occurrences": in_run[:, 0],
            "run_ps": in_run[:, 1],
            "flops": costs[:, 0],
            "bytes_accessed": costs[:, 1],
        }
        return OpTimes(ran, rows, programs, program, sums)

    def _in_a_whole_run(
        self, programs: list[Program], program: Array, first: Array, but_last: Array, total: Array
    ) -> Array:
        """Each op's sums in a mean run of its program.

        The core's first and last runs count only for a program that has no other run.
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


def _padded(sums: Array, rows: int) -> Array:
    return sums if len(sums) == rows else np.pad(sums, ((0, rows - len(sums)), (0, 0)))
