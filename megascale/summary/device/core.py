"""Sum one core's ops in one pass, and keep the events of those that are not compute."""

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native.op_pass import KEEP, NO_PROGRAM, OpPass
from megascale.model import intervals
from megascale.model.collective import Program
from megascale.read.trace import (
    ALL_TIME,
    BARRIER_EVENT,
    DEVICE_TIME_STATS,
    DROPPED_EVENT,
    OPS_LINE,
    SHRUNK_RUN_STAT,
    TRACEME_LINE,
    Events,
    Plane,
)
from megascale.summary.device import op_kinds
from megascale.summary.device.between import OpSample
from megascale.summary.device.known_ops import classified
from megascale.summary.device.modules import Modules
from megascale.summary.device.runs import OpNumbers, read_runs
from megascale.summary.device.self_times import OpTimer, OpTimes

_BYTES_A_KEPT_EVENT = 128  # guesses from a plane's size how many events will be kept


class CoreOps(Struct):
    """One core's sums for every op, and the single events of the ops that are not compute."""

    programs: list[Program]
    runs: Events  # `row` indexes `programs`
    run_ops: Array  # how many ops started in each run
    kept: Array  # as `OpPass.kept` gives them
    kinds: op_kinds.OpKinds
    kind_of: Array  # for each op's number, a row of `kinds`, or -1
    kind_programs: list[Program]
    dropped: tuple[Array, Array]
    barriers: tuple[Array, Array]
    marks_ps: Array  # every run's start, and then every run's end
    busy_ps: Array  # for each mark, the time in ops before it
    barrier_ps: Array  # for each mark, the idle time in barriers before it
    times: OpTimes
    work: Array  # for each row of `times`, a place in NOT_COMPUTE, or -1
    sample: OpSample | None

    @property
    def span_ps(self) -> int:
        """From the start of the first kept event to that of the last."""
        return int(self.kept[-1, 1] - self.kept[0, 1]) if len(self.kept) else 0

    @property
    def events(self) -> Events:
        """The kept events. Their `row` indexes `kinds`."""
        op, start_ps, duration_ps = self.kept.T[:3]
        return Events(self.kind_of[op], start_ps, duration_ps)


def scan_core(
    plane: Plane, modules: Modules, with_sample: bool = False, window_ps: tuple[int, int] = ALL_TIME
) -> CoreOps:
    """Only the ops that start in `window_ps` are summed and kept."""
    programs, runs = read_runs(plane)
    sample = OpSample(plane, runs) if with_sample else None
    numbers = OpNumbers(plane, programs, runs, modules)
    flags = _flags(plane, numbers, modules)
    barriers = _barriers(plane)
    marks = np.append(runs.start_ps, runs.end_ps)
    edges, edge_of = np.unique(np.concatenate([marks, *barriers]), return_inverse=True)
    op_pass = OpPass(flags, edges, room=plane.size_bytes // _BYTES_A_KEPT_EVENT)
    timer = OpTimer(programs, runs.within(window_ps), numbers, op_pass)

    def leave_to_scanner(after_ps: int) -> None:
        """Let the C scanner feed the pass directly, until an event that Python must see."""
        needed_ps = [timer.next_needed_ps(), *([sample.next_needed_ps(after_ps)] if sample else [])]
        op_pass.direct_ps = window_ps[0], min(window_ps[1], *needed_ps)

    leave_to_scanner(ALL_TIME[0])
    stats = DEVICE_TIME_STATS
    for whole_batch in plane.ordered_batches(OPS_LINE, stats, op_pass):
        if not len(batch := whole_batch.within(window_ps)):
            continue
        op = numbers.of(batch)
        if len(op_pass.flags) < len(numbers):
            op_pass.set_flags(flags[numbers.rows()])
        timer.add(op, batch.start_ps, batch.duration_ps, [batch.stats[n].integers() for n in stats])
        if sample:
            sample.add(Events(batch.row, batch.start_ps, batch.duration_ps))
        leave_to_scanner(int(batch.start_ps[-1]))
    times, stored_ops = timer.result(), runs.stats[SHRUNK_RUN_STAT].integers()
    used = np.flatnonzero(flags[times.rows] & KEEP)
    owners = [times.programs[code] for code in times.program[used].tolist()]
    order, kinds = classified(plane.metadata, times.rows[used], owners, modules, describing=True)
    kind_of = np.full(len(numbers), -1, np.int32)
    kind_of[times.numbers[used[order]]] = np.arange(len(used))
    (busy_ps, started), at_marks = op_pass.before_marks(), edge_of[: len(marks)]
    before_run, before_its_end = started[at_marks].reshape(2, -1)
    return CoreOps(
        programs=programs,
        runs=runs,
        run_ops=np.where(stored_ops == MISSING, before_its_end - before_run, stored_ops),
        kept=op_pass.kept,
        kinds=kinds,
        kind_of=kind_of,
        kind_programs=[owners[index] for index in order.tolist()],
        dropped=_dropped(plane),
        barriers=barriers,
        marks_ps=marks,
        busy_ps=busy_ps[at_marks],
        barrier_ps=_idle_in_barriers(edges, busy_ps, barriers)[at_marks],
        times=times,
        work=np.append(kinds.work, -1)[kind_of[times.numbers]],
        sample=sample,
    )


def _flags(plane: Plane, numbers: OpNumbers, modules: Modules) -> Array:
    """For each metadata row, whether the pass must keep its events, and whether it has no program.

    Events are kept of any op that may be a collective or a host transfer. If the op's program is
    known, its HLO module can rule that out now, before the pass.
    """
    keep = op_kinds.candidates(plane.metadata, modules.has_any)
    rows, programs, codes = numbers.describe(np.flatnonzero(keep & numbers.has_program))
    owners = [programs[code] for code in codes.tolist()]
    order, kinds = classified(plane.metadata, rows, owners, modules, describing=False)
    keep[rows[order[kinds.part == op_kinds.COMPUTE]]] = False
    flags: Array = keep * KEEP | ~numbers.has_program * NO_PROGRAM
    return flags


def _barriers(plane: Plane) -> tuple[Array, Array]:
    """When the core waited for the others at the start of a run."""
    found = plane.events(TRACEME_LINE, plane.metadata["name"].equal_to(BARRIER_EVENT))
    return intervals.merge(found.start_ps, found.end_ps)


def _dropped(plane: Plane) -> tuple[Array, Array]:
    """When events are missing: the profiler dropped them, or their record is damaged."""
    drops = plane.events(keep=plane.metadata["name"].equal_to(DROPPED_EVENT))
    lost = np.array(plane.lost_spans_ps(), np.int64).reshape(-1, 2)
    return intervals.merge(
        np.append(drops.start_ps, lost[:, 0]), np.append(drops.end_ps, lost.max(axis=1))
    )


def _idle_in_barriers(edges: Array, busy_ps: Array, barriers: tuple[Array, Array]) -> Array:
    """For each of `edges`, the time so far that the core spent in barriers and ran no op.

    `busy_ps` is the time in ops before each edge. Every barrier starts and ends on an edge.
    """
    in_barrier = np.diff(intervals.covered_before(*barriers, edges)) > 0
    return arrays.running_total(np.where(in_barrier, np.diff(edges) - np.diff(busy_ps), 0))
