"""Time one core's collectives and split its runs into parts, as docs/metrics.md defines them."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native import pairing
from megascale._native.collective_pass import COVERED, Request, time_collectives
from megascale.model import intervals
from megascale.model.summary import Between
from megascale.model.tables.summary import STEP_PARTS
from megascale.read.trace import ALL_TIME
from megascale.summary.device.core import CoreOps
from megascale.summary.device.op_kinds import OpKinds
from megascale.summary.window import Window, inside

_ICI_ROLES = {
    "": pairing.SYNCHRONOUS,
    "start": pairing.START,
    "update": pairing.UPDATE,
    "done": pairing.DONE,
}


class CoreSummary(Struct):
    scanned: CoreOps
    tables: dict[str, Columns]
    unfinished: int
    ici_totals: Columns  # a row for each of the core's ICI ops
    ici_occurrences: Columns  # `op` is the place of the op that starts it
    between: list[Between]


def expected_occurrences(core: CoreOps) -> tuple[int, int]:
    """About how many times the core ran a DCN collective, and an ICI one."""
    kind = _kind_columns(core.kinds)
    is_dcn_end = (kind["role"] == pairing.RECV_DONE) & (kind["collective"] >= 0)
    is_ici_end = (kind["ici_role"] == pairing.SYNCHRONOUS) | (kind["ici_role"] == pairing.DONE)
    own, ran = core.kind_of[core.times.numbers], core.times.sums["occurrences"]
    return int(ran[is_dcn_end[own]].sum()), int(ran[is_ici_end[own]].sum())


def time_core(core: CoreOps, window: Window | None, stretches: int) -> CoreSummary:
    """Pair each collective's ops, and sum their times over the whole capture.

    Single DCN occurrences are listed only inside `window`, if there is one. Single ICI occurrences
    are listed only in `stretches`, which is from `ici_times.sampled_stretches`.
    """
    marks, place = np.unique(core.marks_ps, return_inverse=True)
    listed = [window or ALL_TIME, *(core.sample.windows if core.sample else ())]
    request = Request(
        kinds=arrays.select(_kind_columns(core.kinds), core.kind_of),
        collective_count=len(core.kinds.collectives),
        ici_op_count=len(core.kinds.ici_ops),
        marks_ps=marks,
        dropped_ps=np.stack(core.dropped, axis=1),
        listed_ps=np.array(listed, np.int64),
        stretches=stretches,
    )
    timed = time_collectives(core.kept, request)
    at_marks = arrays.select(timed.at_marks, place)
    runs = _runs(core, at_marks)
    found = inside(timed.dcn, window)
    # A run's ICI total leaves out time that a DCN or host op also covers. Shift the ICI totals
    # of each occurrence by the same amount as its run's, so that the two can be subtracted.
    drift = np.append(0, runs["ici_ps"] - at_marks["ici_ps"][: len(core.runs)])
    drift = drift[np.searchsorted(runs["start_ps"], found["start_ps"], side="right")]
    found = found | {name: found[name] + drift for name in ("ici_at_start_ps", "ici_at_wait_ps")}
    ran = np.flatnonzero(timed.dcn_totals["occurrences"])
    totals = {"collective": ran, **arrays.select(timed.dcn_totals, ran)}
    return CoreSummary(
        scanned=core,
        tables={"occurrences": found, "totals": totals, "runs": runs},
        unfinished=timed.unfinished,
        ici_totals=timed.ici_totals,
        ici_occurrences=timed.ici,
        between=core.sample.between(timed.dcn) if core.sample else [],
    )


def _kind_columns(kinds: OpKinds) -> Columns:
    """`kinds` as the columns that the collective pass reads. Row -1 stands for compute."""

    def of_each(values: list[int], place: Array) -> Array:
        return np.array([*values, -1], np.int64)[np.append(place, -1)]

    ici_ops = kinds.ici_ops
    place = {op.key: index for index, op in enumerate(ici_ops)}
    starts = [place[op.module, op.program_id, op.start_op] for op in ici_ops]
    return {
        "part": np.append(kinds.part, len(COVERED)),
        "role": np.append(kinds.role, -1),
        "collective": np.append(kinds.collective, -1),
        "sent_bytes": of_each([c.bytes or 0 for c in kinds.collectives], kinds.collective),
        "ici_op": np.append(kinds.ici, -1),
        "ici_role": of_each([_ICI_ROLES[op.phase] for op in ici_ops], kinds.ici),
        "ici_start_op": of_each(starts, kinds.ici),
    }


def _runs(core: CoreOps, at_marks: Columns) -> Columns:
    """The summary's `runs` table. `at_marks` has running totals at each run's start and end."""
    marks, starts = core.marks_ps, core.runs.start_ps
    # Where ops of two parts overlap, the time goes to the part that is first in STEP_PARTS.
    covered = [np.zeros(len(marks), np.int64), *(at_marks[name] for name in COVERED), core.busy_ps]
    running = {
        f"{part}_ps": with_it - without
        for part, (without, with_it) in zip(STEP_PARTS[:-1], pairwise(covered), strict=True)
    }
    running |= {
        "barrier_ps": core.barrier_ps,
        "sent_bytes": at_marks["sent_bytes"],
        # Time whose events were dropped, plus 1 ps a drop, so that one of no length still shows.
        "unknown": intervals.covered_before(*core.dropped, marks)
        + np.searchsorted(core.dropped[0], marks),
    }
    last_wait = at_marks["ici_wait_end_ps"][len(starts) :]
    runs = {
        "program": core.runs.row,
        "start_ps": starts,
        "duration_ps": core.runs.duration_ps,
        "synced_ps": np.where(last_wait > starts, last_wait, -1),
        "run_ops": core.run_ops,
    }
    for name, total in running.items():
        at_start, at_end = total.reshape(2, -1)
        runs[name], runs[f"run_{name}"] = at_start, at_end - at_start
    return runs
