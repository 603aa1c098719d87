"""What the DCN stall was waiting for: in a step, on each host and in each collective.

Each host has split its own occurrences. A long capture keeps only some of those, so they give the
shares, and the stall that was measured over the whole capture gives the total.
"""

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job, step_of
from megascale.analysis.steps.parts import host_counts, host_means
from megascale.model.collective import Collective
from megascale.model.tables.summary import WAIT_PARTS


class StallParts(Struct, frozen=True):
    """Milliseconds in a regular step, under each name of WAIT_PARTS."""

    step: dict[str, float] | None  # None if the capture has no step
    by_host: Columns  # NaN for a host that has no step
    by_collective: Columns


def stall_parts(job: Job) -> StallParts:
    hosts, size = len(job.hosts), len(job.collectives)
    steps = host_counts(job.steps, hosts)
    stall_ms = host_means(job.steps, "dcn_stall_ps", hosts) / 1e9
    by_host, by_collective = np.zeros((len(WAIT_PARTS), hosts)), np.zeros((len(WAIT_PARTS), size))
    for host in np.flatnonzero(steps).tolist():
        sums_ps = _regular_sums_ps(job, host)
        by_host[:, host] = sums_ps.sum(axis=1)
        weight = stall_ms[host] * steps[host] / steps.sum() / max(sums_ps.sum(), 1)
        by_collective[:, job.codes[host]] += sums_ps * weight
    host_ms = divided(stall_ms, by_host)
    step = None
    if job.step:
        sums = np.array([np.nan_to_num(ms) @ steps for ms in host_ms.values()])
        step_ms = divided(np.array([job.step.dcn_stall_ms]), sums[:, None])
        step = {part: float(ms[0]) for part, ms in step_ms.items()}
    return StallParts(step, host_ms, dict(zip(WAIT_PARTS, by_collective, strict=True)))


def divided(total: Array, weights: Array) -> Columns:
    """Share out each total by its column of `weights`, which has a row for each part.

    The parts are whole multiples of the total's last binary digit, so they sum to it exactly, in
    any order. A total with no weights is all unknown.
    """
    weights = np.vstack([weights[:-1], weights[-1] + (weights.sum(axis=0) <= 0)])
    running, digit = np.cumsum(weights, axis=0), np.spacing(total)
    edges = np.rint(running / running[-1] * (total / digit)) * digit
    return dict(zip(WAIT_PARTS, np.diff(edges, axis=0, prepend=0), strict=True))


def row_parts_ms(job: Job, row: Array, stall_ms: Array) -> Columns:
    """Divide each row's stall. `row` gives the row of every host's occurrences in turn."""
    sums_ps, first = np.zeros((len(WAIT_PARTS), len(stall_ms))), 0
    for host in job.hosts if any(host.transfer_record for host in job.hosts) else ():
        found, waits = host.tables["occurrences"], host.tables["waits"]
        own = row[first : first + arrays.rows_of(found)]
        first += len(own)
        for sums, part_ps in zip(sums_ps, occurrence_parts_ps(found, waits), strict=True):
            np.add.at(sums, own, part_ps.astype(float))
    return {f"{part}_ms": ms for part, ms in divided(stall_ms, sums_ps).items()}


def occurrence_parts_ps(occurrences: Columns, waits: Columns) -> Array:
    """A row for each part, and a column for each occurrence. These are a summary's tables."""
    stall_ps = occurrences["stall_ps"]
    parts_ps = np.zeros((len(WAIT_PARTS), len(stall_ps)), np.int64)
    if arrays.rows_of(waits):
        parts_ps[:-1] = [waits[f"{part}_ps"] for part in WAIT_PARTS[:-1]]
    parts_ps[-1] = stall_ps - parts_ps.sum(axis=0)
    return parts_ps


def _regular_sums_ps(job: Job, host: int) -> Array:
    """A row for each part, and a column for each of the host's collectives."""
    summary = job.hosts[host]
    found, size = summary.tables["occurrences"], len(summary.collectives)
    regular = np.zeros(arrays.rows_of(found), bool)
    for rows in arrays.slices(found["core"]):
        steps = job.detailed_steps(host, int(found["core"][rows.start]))
        regular[rows] = step_of(found["wait_ps"][rows], steps) >= 0
    code = np.where(regular, found["collective"], size)
    if not arrays.rows_of(summary.tables["waits"]):
        sums_ps = np.zeros((len(WAIT_PARTS), size))
        sums_ps[-1] = np.bincount(code, found["stall_ps"], size + 1)[:-1]
        return sums_ps
    parts_ps = occurrence_parts_ps(found, summary.tables["waits"])
    return np.array([np.bincount(code, ps, size + 1)[:-1] for ps in parts_ps])


def copies(job: Job) -> Columns:
    """A row for each occurrence that has a timed copy between chip and host. NaN is unknown."""
    sizes = np.array([copied_bytes(c) for c in job.collectives]).reshape(-1, 2)
    names = ("host", "core", "collective", "start_ps")
    parts = []
    for host, summary in enumerate(job.hosts):
        found, waits = summary.tables["occurrences"], summary.tables["waits"]
        rows = np.flatnonzero((waits["copy_out_ps"] >= 0) | (waits["copy_back_ps"] >= 0))
        code = job.codes[host][found["collective"][rows]]
        columns = (np.full(len(rows), host), found["core"][rows], code, found["start_ps"][rows])
        out_ps, back_ps = waits["copy_out_ps"][rows], waits["copy_back_ps"][rows]
        parts.append(
            dict(zip(names, columns, strict=True))
            | {
                "to_host_bytes": sizes[code, 0],
                "to_device_bytes": sizes[code, 1],
                "to_host_ps": np.where(out_ps < 0, np.nan, out_ps),
                "to_device_ps": np.where(back_ps < 0, np.nan, back_ps),
            }
        )
    return arrays.concat(parts)


def copied_bytes(collective: Collective) -> tuple[float, float]:
    """What one device copies off the chip and back. This undoes XProf's formula for `bytes`."""
    members = collective.groups.size or 0
    if collective.bytes is None:
        return np.nan, np.nan
    others = max(members - 1, 1)
    off_chip, back = {
        "ALL_REDUCE": (members / others / 2, members / others / 2),
        "ALL_GATHER": (1 / others, members / others),
        "ALL_TO_ALL": (members / others, members / others),
        "REDUCE_SCATTER": (members / others, 1 / others),
    }.get(collective.kind or "", (1, 1))
    return collective.bytes * off_chip, collective.bytes * back
