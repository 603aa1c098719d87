"""The table of in-slice (ICI) collectives."""

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.means import ratio
from megascale.analysis.compute.roofline import job_chip
from megascale.analysis.compute.sums import op_keys
from megascale.analysis.job import Job
from megascale.analysis.job.grouping import place_columns, row_keys
from megascale.model.hardware import Chip
from megascale.model.summary import IciOp
from megascale.model.tables.identity import grouped
from megascale.model.tables.ops import ICI
from megascale.model.tables.schema import from_columns

_SUMMED = ("occurrences", "total_ps", "whole", "exposed_ps", "in_flight_ps")


def ici_table(job: Job, all_ops: Columns, by: str = "collective") -> pa.Table:
    """The table `ici`. `all_ops` is the table of every op, which has each one's time in a step."""
    ops, totals = _job_totals(job)
    start = _start_ops(ops)
    keys, row = np.unique(row_keys(totals, "op", len(ops), by), return_inverse=True)
    places, code = np.divmod(keys, max(len(ops), 1))
    cores = np.bincount(row, minlength=len(keys))
    sums = {name: np.bincount(row, totals[name], len(keys)) for name in _SUMMED}
    # The figures of a whole collective are in the row of its start op, at the same place.
    whole = np.minimum(np.searchsorted(keys, keys - code + start[code]), len(keys) - 1)
    timed = (code[whole] == start[code]) & (places[whole] == places)
    timed &= np.array([bool(op.form) for op in ops], bool)[code]
    count = np.where(timed, sums["whole"][whole], 0)
    exposed_ms = ratio(sums["exposed_ps"][whole], count) / 1e9
    in_flight_ms = ratio(sums["in_flight_ps"][whole], count) / 1e9
    late_ms = np.maximum(exposed_ms - _least_exposed_ms(totals, len(ops))[start[code]], 0)
    is_async = np.array([bool(op.phase) for op in ops], bool)[code]
    # A ragged all-to-all's shape is only the most that it may send.
    sent = np.array([None if "ragged" in str(op.kind) else op.bytes for op in ops], float)[code]
    achieved = ratio(sent, in_flight_ms - np.nan_to_num(late_ms)) / 1e6
    chip = job_chip(job)
    link = np.array([_link_gb_per_s(op, chip) for op in ops], float)[code]
    described = arrays.select(_described(ops), code)
    total_ms = sums["total_ps"] / cores / 1e9
    columns = {
        **place_columns(job.names, places),
        **described,
        **_in_a_step(ops, all_ops, code, row, ratio(sums["total_ps"], sums["occurrences"])),
        "occurrences": sums["occurrences"].astype(np.int64)
        if by == "core"
        else sums["occurrences"] / cores,
        "total_ms": total_ms,
        "exposed_ms": exposed_ms,
        "in_flight_ms": in_flight_ms,
        "peer_late_ms": late_ms,
        "achieved_gb_per_s": achieved,
        "rate_is_lower_bound": arrays.to_arrow(is_async | np.isnan(late_ms), np.isfinite(achieved)),
        "link_gb_per_s": link,
        "link_utilization": achieved / link,
    }
    return arrays.sorted_by(from_columns(grouped(ICI, by), columns), total_ms)


def _job_totals(job: Job) -> tuple[list[IciOp], Columns]:
    """Every ICI op of the job, and all hosts' `ici` tables with `op` a place among them."""
    ops = {op.key: op for host in job.hosts for op in host.ici_ops}
    number = {key: code for code, key in enumerate(ops)}
    totals = job.stacked("ici")
    own = [np.array([number[op.key] for op in host.ici_ops], int) for host in job.hosts]
    totals["op"] = np.concatenate(
        [codes[host.tables["ici"]["op"]] for codes, host in zip(own, job.hosts, strict=True)]
    )
    return list(ops.values()), totals


def _start_ops(ops: list[IciOp]) -> Array:
    number = {op.key: code for code, op in enumerate(ops)}
    return np.array([number[op.module, op.program_id, op.start_op] for op in ops], np.int64)


def _least_exposed_ms(totals: Columns, size: int) -> Array:
    """How long each collective holds a core that waits for no other; NaN if no two were traced.

    A host's cores were compared occurrence by occurrence. Hosts share no clock, so between them
    only the means are compared.
    """
    keys, row = np.unique(row_keys(totals, "op", size, "host"), return_inverse=True)
    op = keys % max(size, 1)
    whole, exposed, matched, late = (
        np.bincount(row, totals[name], len(keys))
        for name in ("whole", "exposed_ps", "matched", "late_ps")
    )
    least = np.full(size, np.nan)
    np.fmin.at(least, op, ratio(exposed, whole) - np.nan_to_num(ratio(late, matched)))
    compared = (np.bincount(op, matched, size) > 0) | (np.bincount(op, whole > 0, size) > 1)
    return np.where(compared, np.maximum(least, 0) / 1e9, np.nan)


def _in_a_step(
    ops: list[IciOp], all_ops: Columns, code: Array, row: Array, mean_ps: Array
) -> Columns:
    """Each row's count and time in a step. A host's or core's time follows its own mean."""
    number = {key: place for place, key in enumerate(op_keys(all_ops))}
    place = np.array([number.get(op.key, -1) for op in ops], np.int64)[code]
    per_step, per_step_ms = (
        np.append(all_ops[name], np.nan)[place] for name in ("per_step", "per_step_ms")
    )
    cores = np.bincount(row, minlength=len(code))
    overall_ps = ratio(np.bincount(code, mean_ps * cores), np.bincount(code, cores))[code]
    return {
        "per_step": per_step,
        "per_step_ms": per_step_ms * np.nan_to_num(ratio(mean_ps, overall_ps), nan=1),
    }


def _link_gb_per_s(op: IciOp, chip: Chip | None) -> float | None:
    """The most that a chip can send in this collective.

    It reaches each other member over at most one link, and has two links an axis.
    """
    peers = 1 if op.is_one_to_one else (op.group_size or 1) - 1
    if not chip or not peers:
        return None
    return min(peers, 2 * chip.torus_axes) * chip.ici_link_bytes_per_s / 1e9


def _described(ops: list[IciOp]) -> Columns:
    def column(field: str) -> Array:
        return arrays.objects(getattr(op, field) or None for op in ops)

    names = (
        *("module", "program_id", "name", "kind", "phase", "form"),
        *("group_size", "shape", "scope", "source"),
    )
    return {name: column(name) for name in names} | {
        "collective": column("start_op"),
        "bytes": arrays.objects(op.array_bytes for op in ops),
        "wire_bytes": arrays.objects(op.bytes for op in ops),
    }
