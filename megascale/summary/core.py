"""Reduce one core's plane, in one pass over its ops."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._native.scan import BATCH_EVENTS
from megascale.model import intervals
from megascale.model.collective import Program
from megascale.model.summary import Between
from megascale.model.tables.summary import STEP_PARTS
from megascale.read.trace import (
    DROPPED_EVENT,
    MODULES_LINE,
    OPS_LINE,
    Events,
    Plane,
    exactly,
    signed,
)
from megascale.summary import op_kinds
from megascale.summary.between import OpSample
from megascale.summary.modules import RUN_NAME, Modules
from megascale.summary.occurrences import STALLED_PS, occurrences, totals


@dataclass
class CoreOps:
    """A core's runs of modules, and those of its ops that may be other than compute."""

    programs: list[Program]
    runs: Events  # `row` indexes `programs`
    events: Events  # `row` indexes `kinds`
    kinds: op_kinds.OpKinds
    kind_programs: list[Program]
    dropped: tuple[Array, Array]
    busy_before_run_ps: Array
    op_count: int


@dataclass
class CoreSummary:
    scanned: CoreOps
    tables: dict[str, Columns]
    unfinished: int
    between: list[Between] = field(default_factory=list)


def scan_core(plane: Plane, modules: Modules, sample: OpSample | None = None) -> CoreOps:
    metadata = plane.metadata
    programs, runs = _runs(plane)
    if sample:
        sample.choose(runs)
    keep = _not_compute(plane, programs, modules)
    busy, kept, op_count = intervals.Coverage(runs.start_ps), [], 0
    for batch in plane.ordered_batches(OPS_LINE):
        busy.add(batch.start_ps, batch.end_ps)
        kept.append(batch.take(np.flatnonzero(keep.take(batch.row))))
        op_count += len(batch)
        if sample:
            sample.add(batch)
    events = Events.concat(kept)
    del kept
    rows, kind_programs, events.row = _distinct_ops(plane, events, programs, runs, modules)
    drops = plane.events(keep=metadata["name"].matching(exactly(DROPPED_EVENT)))
    lost = np.array(plane.lost_spans_ps(), np.int64).reshape(-1, 2)
    return CoreOps(
        programs=programs,
        runs=runs,
        events=events,
        kinds=op_kinds.classify(metadata, rows, kind_programs, modules),
        kind_programs=kind_programs,
        dropped=intervals.merge(
            np.append(drops.start_ps, lost[:, 0]), np.append(drops.end_ps, lost.max(axis=1))
        ),
        busy_before_run_ps=busy.before,
        op_count=op_count,
    )


def _runs(plane: Plane) -> tuple[list[Program], Events]:
    runs = plane.events(MODULES_LINE).in_order()
    rows, place = np.unique(runs.row, return_inverse=True)
    found = []
    for name in plane.metadata["name"].take(rows).strings():
        match = RUN_NAME.fullmatch(name)
        found.append(
            Program(match[1], str(int(match[2]) % 2**64)) if match else Program(name, None)
        )
    codes = {program: code for code, program in enumerate(dict.fromkeys(found))}
    runs.row = np.array([codes[program] for program in found], np.int64)[place]
    return list(codes), runs


def _namer(programs: list[Program], modules: Modules) -> Callable[[int], Program]:
    """From an op's program id, which is signed."""
    by_id = {signed(int(p.program_id)): p for p in programs if p.program_id}

    def named(program_id: int) -> Program:
        if program_id not in by_id:
            unsigned = program_id % 2**64
            by_id[program_id] = Program(modules.names.get(unsigned, "?"), str(unsigned))
        return by_id[program_id]

    return named


def _not_compute(plane: Plane, programs: list[Program], modules: Modules) -> Array:
    """The metadata rows to keep. Where an op's program is known, most can be ruled out early."""
    keep, ids = op_kinds.candidates(plane.metadata), plane.metadata["program_id"].integers()
    rows = np.flatnonzero(keep & (ids != MISSING))
    owners = list(map(_namer(programs, modules), ids[rows].tolist()))
    keep[rows] = (
        op_kinds.classify(plane.metadata, rows, owners, modules, describing=False).part
        != op_kinds.COMPUTE
    )
    return keep


def _distinct_ops(
    plane: Plane, events: Events, programs: list[Program], runs: Events, modules: Modules
) -> tuple[Array, list[Program], Array]:
    """The (metadata row, program) pairs that ran, and each event's place among them."""
    ids = plane.metadata["program_id"].integers()
    used = np.flatnonzero(np.bincount(events.row, minlength=len(ids)))
    named = _namer(programs, modules)
    if (ids[used] != MISSING).all():
        places = np.zeros(len(ids), np.int32)
        places[used] = np.arange(len(used))
        return used, [named(i) for i in ids[used].tolist()], places.take(events.row)
    # JSON has no program ids, so an op belongs to the run that it started in.
    run = np.searchsorted(runs.start_ps, events.start_ps, side="right")
    around = np.append(runs.row[:1] if len(runs) else 0, runs.row)[run]
    choices = programs or [Program("?", None)]
    pairs, place = np.unique(
        events.row.astype(np.int64) * len(choices) + around * (ids[events.row] == MISSING),
        return_inverse=True,
    )
    rows, codes = np.divmod(pairs, len(choices))
    owners = zip(ids[rows].tolist(), codes.tolist(), strict=True)
    return rows, [choices[code] if i == MISSING else named(i) for i, code in owners], place


def reduce_core(plane: Plane, modules: Modules, with_between: bool) -> CoreSummary:
    sample = OpSample() if with_between else None
    core = scan_core(plane, modules, sample)
    events, kinds = core.events, core.kinds
    part = kinds.part.astype(np.int8).take(events.row)
    ici = events.take(np.flatnonzero(part == op_kinds.ICI))
    transfers = events.take(np.flatnonzero((kinds.role >= 0).take(events.row)))
    role = kinds.role.astype(np.int8).take(transfers.row)
    collective = kinds.collective.astype(np.int32).take(transfers.row)
    found, unfinished = occurrences(
        transfers.start_ps, transfers.duration_ps, role, collective, core.dropped
    )
    sends = np.flatnonzero((role == op_kinds.SEND) & (collective >= 0))
    sizes = np.array([c.bytes or 0 for c in kinds.collectives], np.int64)[collective[sends]]
    marks = core.runs.start_ps
    parts = _parts(core, part)
    found |= _ici_totals(ici, core.runs, found, parts["ici_ps"])
    runs = {
        "program": core.runs.row,
        "start_ps": marks,
        "duration_ps": core.runs.duration_ps,
        "sent_bytes": arrays.running_total(sizes)[
            np.searchsorted(transfers.start_ps[sends], marks)
        ],
        # One more for each drop that has begun, so that a drop with no length still shows.
        "unknown": intervals.covered_before(*core.dropped, marks)
        + np.searchsorted(core.dropped[0], marks),
        "synced_ps": _last_ici_wait(ici, core.runs),
        **parts,
    }
    tables = {"occurrences": found, "totals": totals(found), "runs": runs, "ici": _ici(ici, kinds)}
    between = sample.between(plane, found) if sample else []
    core.events = Events.concat([])
    return CoreSummary(core, tables, unfinished, between)


def _parts(core: CoreOps, part: Array) -> Columns:
    """Each part has the time that it covers and the parts before it don't."""
    marks = core.runs.start_ps
    covered = [np.zeros(len(marks), np.int64)]
    for last in (op_kinds.DCN, op_kinds.HOST_TRANSFER, op_kinds.ICI):
        if not (core.kinds.part == last).any():
            covered.append(covered[-1])
            continue
        coverage = intervals.Coverage(marks)
        for first in range(0, len(part), BATCH_EVENTS):  # in pieces that stay in cache
            mine = core.events.take(
                first + np.flatnonzero(part[first : first + BATCH_EVENTS] <= last)
            )
            coverage.add(mine.start_ps, mine.end_ps)
        covered.append(coverage.before)
    covered.append(core.busy_before_run_ps)
    return {f"{name}_ps": covered[i + 1] - covered[i] for i, name in enumerate(STEP_PARTS[:-1])}


def _ici_totals(ici: Events, runs: Events, found: Columns, at_runs: Array) -> Columns:
    """The replay needs to know between which sends and recv-dones a core waited for its slice."""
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


def _ici(ici: Events, kinds: op_kinds.OpKinds) -> Columns:
    own, size = np.flatnonzero(kinds.ici >= 0), len(kinds.ici)
    total = np.zeros(size, np.int64)
    np.add.at(total, ici.row, ici.duration_ps)
    return {
        "op": kinds.ici[own],
        "occurrences": np.bincount(ici.row, minlength=size)[own],
        "total_ps": total[own],
    }
