"""Reduce one core's plane, in one pass over its ops."""

from dataclasses import dataclass, field

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._native.choose import choose
from megascale._native.cover import Coverage
from megascale._native.op_pass import DROP, KEEP, KEEP_AS_ICI, OpPass
from megascale._native.pairing import SEND, STALLED_PS, pair_transfers
from megascale.model import intervals
from megascale.model.collective import Program
from megascale.model.summary import Between
from megascale.model.tables.summary import STEP_PARTS
from megascale.read.trace import (
    BARRIER_EVENT,
    DROPPED_EVENT,
    OPS_LINE,
    SHRUNK_RUN_STAT,
    TRACEME_LINE,
    Events,
    Plane,
    exactly,
)
from megascale.summary import op_kinds
from megascale.summary.between import OpSample
from megascale.summary.ici_times import ici_occurrences, ici_totals
from megascale.summary.known_ops import classified
from megascale.summary.modules import Modules
from megascale.summary.occurrences import outside, totals
from megascale.summary.op_times import OpTimer, OpTimes
from megascale.summary.runs import OpNumbers, count_ops, read_runs

_BYTES_A_KEPT_EVENT = 128  # of the plane: a guess that spares most growing of the lists


@dataclass
class CoreOps:
    """What one pass over a core's ops leaves: sums for all, and events for all but compute."""

    programs: list[Program]
    runs: Events  # `row` indexes `programs`
    run_ops: Array  # how many ops started in each run
    events: Events  # `row` indexes `kinds`
    kinds: op_kinds.OpKinds
    kind_programs: list[Program]
    dropped: tuple[Array, Array]
    barriers: tuple[Array, Array]
    # The runs' starts and then their ends; and the time before each in ops, and idle in barriers.
    marks_ps: Array
    busy_ps: Array
    barrier_ps: Array
    times: OpTimes
    work: Array  # for each row of `times`, a place in NOT_COMPUTE, or -1
    ici_events: Events
    ici_totals: Columns
    ici_occurrences: Columns


@dataclass
class CoreSummary:
    scanned: CoreOps
    tables: dict[str, Columns]
    unfinished: int
    between: list[Between] = field(default_factory=list)


def scan_core(
    plane: Plane,
    modules: Modules,
    sample: OpSample | None = None,
    window_ps: tuple[int, int] | None = None,
) -> CoreOps:
    """With `window_ps`, only the ops that start in it are summed and kept."""
    programs, runs = read_runs(plane)
    if sample:
        sample.choose(runs)
    numbers = OpNumbers(plane, programs, runs, modules)
    flags = op_flags = _what_to_keep(plane, numbers, modules)
    barriers = _barriers(plane)
    marks = np.append(runs.start_ps, runs.end_ps)
    edges = np.unique(np.concatenate([marks, *barriers]))
    op_pass = OpPass(edges, room=plane.size_bytes // _BYTES_A_KEPT_EVENT)
    timer = OpTimer(plane, programs, runs.within(window_ps), numbers, op_pass)
    run_ops = np.zeros(len(runs), np.int64)
    for whole_batch in plane.ordered_batches(OPS_LINE, timer.stats):
        if not len(batch := whole_batch.within(window_ps)):
            continue
        op = numbers.of(batch)
        if len(op_flags) < len(numbers):
            op_flags = flags[numbers.rows()]
        timer.add(batch, op, op_flags)
        count_ops(runs, batch.start_ps, run_ops)
        if sample:
            sample.add(Events(batch.row, batch.start_ps, batch.duration_ps))
    kept, ici = op_pass.kept.columns(), op_pass.ici.columns()
    events = Events(kept["op"], kept["start_ps"], kept["duration_ps"])
    busy_ps = op_pass.busy.before
    times, stored_ops = timer.result(), runs.stats[SHRUNK_RUN_STAT].integers()
    used = np.flatnonzero(flags[times.rows] != DROP)
    owners = [times.programs[code] for code in times.program[used].tolist()]
    order, kinds = classified(plane.metadata, times.rows[used], owners, modules, describing=True)
    kind_of = np.full(len(numbers), -1, np.int32)
    kind_of[times.numbers[used[order]]] = np.arange(len(used))
    events.row = kind_of.take(events.row)
    ici["op"] = np.append(kinds.ici, -1).astype(np.int32)[kind_of].take(ici["op"])
    if ici["op"].min(initial=0) < 0:  # with no program ids, an op's module was not known before
        ici = arrays.select(ici, ici["op"] >= 0)
    whole_ici = ici_occurrences(kinds.ici_ops, ici)
    at_marks = np.searchsorted(edges, marks)
    return CoreOps(
        programs=programs,
        runs=runs,
        run_ops=np.where(stored_ops == MISSING, run_ops, stored_ops),
        events=events,
        kinds=kinds,
        kind_programs=[owners[index] for index in order.tolist()],
        dropped=_dropped(plane),
        barriers=barriers,
        marks_ps=marks,
        busy_ps=busy_ps[at_marks],
        barrier_ps=_idle_in_barriers(edges, busy_ps, barriers)[at_marks],
        times=times,
        work=np.append(kinds.work, -1)[kind_of[times.numbers]],
        ici_events=Events(ici["op"], ici["start_ps"], ici["duration_ps"]),
        ici_totals=ici_totals(kinds.ici_ops, ici, whole_ici),
        ici_occurrences=whole_ici,
    )


def _what_to_keep(plane: Plane, numbers: OpNumbers, modules: Modules) -> Array:
    """For each metadata row, whether the op may be ICI, is some other transfer, or is compute.

    Where an op's program is known its module can be asked now, which rules most ops out.
    """
    maybe = op_kinds.candidates(plane.metadata)
    flags = np.where(maybe, KEEP_AS_ICI, DROP).astype(np.uint8)
    rows, programs, codes = numbers.describe(np.flatnonzero(maybe & numbers.has_program))
    owners = [programs[code] for code in codes.tolist()]
    order, kinds = classified(plane.metadata, rows, owners, modules, describing=False)
    flags[rows[order[kinds.part != op_kinds.ICI]]] = KEEP
    flags[rows[order[kinds.part == op_kinds.COMPUTE]]] = DROP
    return flags


def _barriers(plane: Plane) -> tuple[Array, Array]:
    """When the core waited for the others at the start of a run."""
    found = plane.events(TRACEME_LINE, plane.metadata["name"].matching(exactly(BARRIER_EVENT)))
    return intervals.merge(found.start_ps, found.end_ps)


def _dropped(plane: Plane) -> tuple[Array, Array]:
    """When events are missing: the profiler dropped them, or their record is damaged."""
    drops = plane.events(keep=plane.metadata["name"].matching(exactly(DROPPED_EVENT)))
    lost = np.array(plane.lost_spans_ps(), np.int64).reshape(-1, 2)
    return intervals.merge(
        np.append(drops.start_ps, lost[:, 0]), np.append(drops.end_ps, lost.max(axis=1))
    )


def _idle_in_barriers(edges: Array, busy_ps: Array, barriers: tuple[Array, Array]) -> Array:
    """Time before each edge that is in a barrier and in no op. Barriers start and end on edges."""
    in_barrier = np.diff(intervals.covered_before(*barriers, edges)) > 0
    return arrays.running_total(np.where(in_barrier, np.diff(edges) - np.diff(busy_ps), 0))


def reduce_core(plane: Plane, modules: Modules, with_between: bool) -> CoreSummary:
    sample = OpSample() if with_between else None
    core = scan_core(plane, modules, sample)
    events, ici, kinds = core.events, core.ici_events, core.kinds
    found, unfinished = pair_transfers(
        events.row, events.start_ps, events.duration_ps, kinds.role, kinds.collective
    )
    found = outside(found, core.dropped)
    marks = core.marks_ps
    running = _parts(core) | {
        "barrier_ps": core.barrier_ps,
        "sent_bytes": _sent_bytes(core),
        # One more for each drop that has begun, so that a drop with no length still shows.
        "unknown": intervals.covered_before(*core.dropped, marks)
        + np.searchsorted(core.dropped[0], marks),
    }
    runs = {
        "program": core.runs.row,
        "start_ps": core.runs.start_ps,
        "duration_ps": core.runs.duration_ps,
        "synced_ps": _last_ici_wait(ici, core.runs),
        "run_ops": core.run_ops,
    }
    for name, total in running.items():
        at_start, at_end = total.reshape(2, -1)
        runs[name], runs[f"run_{name}"] = at_start, at_end - at_start
    found |= _ici_before(ici, core.runs, found, runs["ici_ps"])
    tables = {"occurrences": found, "totals": totals(found), "runs": runs}
    between = sample.between(plane, found) if sample else []
    core.events = core.ici_events = Events.concat([])
    return CoreSummary(core, tables, unfinished, between)


def _sent_bytes(core: CoreOps) -> Array:
    """What the core had sent to other slices before each mark."""
    events, kinds = core.events, core.kinds
    sends = choose(events.row, (kinds.role == SEND) & (kinds.collective >= 0))
    sizes = np.array([c.bytes or 0 for c in kinds.collectives], np.int64)
    total = arrays.running_total(sizes[kinds.collective[events.row[sends]]])
    return total[np.searchsorted(events.start_ps[sends], core.marks_ps)]


def _parts(core: CoreOps) -> Columns:
    """Each part's time before each mark. Where ops overlap, the earlier part in the list has it."""
    events, covered = core.events, [np.zeros(len(core.marks_ps), np.int64)]
    for last in (op_kinds.DCN, op_kinds.HOST_TRANSFER, op_kinds.ICI):
        if not (core.kinds.part == last).any():
            covered.append(covered[-1])
            continue
        coverage, wanted = Coverage(core.marks_ps), core.kinds.part <= last
        coverage.add_ops(events.row, events.start_ps, events.duration_ps, wanted)
        covered.append(coverage.before)
    covered.append(core.busy_ps)
    return {f"{name}_ps": covered[i + 1] - covered[i] for i, name in enumerate(STEP_PARTS[:-1])}


def _ici_before(ici: Events, runs: Events, found: Columns, at_runs: Array) -> Columns:
    """The core's ICI time before each send and recv-done, which the replay needs."""
    start, total = ici.start_ps, arrays.running_total(ici.duration_ps)
    # Count from each run's own total, which has any overlap of ops taken out.
    drift = np.append(0, at_runs - total[np.searchsorted(start, runs.start_ps)])
    drift = drift[np.searchsorted(runs.start_ps, found["start_ps"], side="right")]
    return {
        f"ici_at_{n}": total[np.searchsorted(start, found[n])] + drift
        for n in ("start_ps", "wait_ps")
    }


def _last_ici_wait(ici: Events, runs: Events) -> Array:
    waits = ici.take(np.flatnonzero(ici.duration_ps > STALLED_PS))
    last = np.append(-1, waits.end_ps)[np.searchsorted(waits.start_ps, runs.end_ps)]
    return np.where(last > runs.start_ps, last, -1)
