"""The fullest device's peak, and the tables `memory` and `buffers`."""

import math

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job
from megascale.model.results.memory import Memory
from megascale.model.tables.memory import MEMORY, PEAK_BUFFERS
from megascale.model.tables.schema import from_columns, from_rows


def used_bytes(samples: Columns) -> Array:
    return samples["allocated_bytes"] + samples["reserved_bytes"]


def peak_memory(job: Job) -> Memory | None:
    """The peak of the fullest device. None if no host recorded an allocation."""
    host = max(job.hosts, key=lambda host: used_bytes(host.tables["memory"]).max(initial=-1))
    samples = host.tables["memory"]
    if not arrays.rows_of(samples):
        return None
    peak = int(np.argmax(used_bytes(samples)))
    row = {name: column[peak].item() for name, column in samples.items()}
    return Memory(
        peak_bytes=row["allocated_bytes"] + row["reserved_bytes"],
        capacity_bytes=row["capacity_bytes"],
        fragmentation=None if math.isnan(row["fragmentation"]) else row["fragmentation"],
        host=host.host,
        device=row["device"],
        at_ms=row["time_ps"] / 1e9,
        reserved_bytes=row["reserved_bytes"],
        module=host.at_peak.module,
    )


def memory_table(job: Job) -> pa.Table:
    samples = job.stacked("memory")
    fragmentation = samples["fragmentation"]
    columns = {
        "host": arrays.labels(job.names, samples["host"]),
        "at_ms": samples["time_ps"] / 1e9,
        "fragmentation": arrays.to_arrow(fragmentation, ~np.isnan(fragmentation)),
    }
    return from_columns(MEMORY, samples | columns)


def buffers_table(job: Job, peak: Memory | None) -> pa.Table:
    holders = job.hosts[job.names.index(peak.host)].at_peak.holders if peak else []
    return from_rows(PEAK_BUFFERS, [asdict(holder) for holder in holders])
