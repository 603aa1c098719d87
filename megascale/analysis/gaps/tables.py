"""The tables `gaps` and `compiles`."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict

from megascale._common import arrays
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import NO_STEPS
from megascale.model.tables.gaps import COMPILES, GAPS
from megascale.model.tables.schema import from_rows


def gaps_table(job: Job) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for index, host in enumerate(job.hosts):
        idle, activities, steps = host.tables["idle"], host.code.activities, step_count(job, index)
        counts = np.bincount(idle["activity"], minlength=len(activities)).tolist()
        totals_ms = (arrays.sums_by(idle["activity"], idle["idle_ps"], len(counts)) / 1e9).tolist()
        rows += [
            asdict(activity)
            | {"host": host.host, "count": count, "total_ms": total_ms}
            | {"per_step_ms": total_ms / steps if steps else None}
            for activity, count, total_ms in zip(activities, counts, totals_ms, strict=True)
            if total_ms
        ]
    return from_rows(GAPS, sorted(rows, key=lambda row: -row["total_ms"]))


def step_count(job: Job, host: int) -> int:
    """How many steps the host took, counting its first and those that were interrupted."""
    every = job.regular.all_gaps
    return max(
        (every.get((host, core), NO_STEPS).count for core in job.hosts[host].cores), default=0
    )


def compiles_table(job: Job) -> pa.Table:
    counts: Counter[tuple[str, str | None]] = Counter()
    totals_ps = counts.copy()
    for host in job.hosts:
        for compilation in host.code.compilations:
            counts[host.host, compilation.function] += 1
            totals_ps[host.host, compilation.function] += compilation.duration_ps
    rows = [
        {"host": key[0], "function": key[1], "count": counts[key], "total_ms": total_ps / 1e9}
        for key, total_ps in totals_ps.most_common()
    ]
    return from_rows(COMPILES, rows)


def shows_compiles(job: Job) -> bool:
    """Whether `compiles` can be trusted: it has a row, or every host would have recorded one."""
    hosts = [host.code for host in job.hosts]
    return any(h.compilations for h in hosts) or all(h.shows_all_compilations for h in hosts)
