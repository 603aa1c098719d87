"""The `steps` and `hosts` tables that users get."""

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale.analysis.dcn.network import Network
from megascale.analysis.dcn.stall_parts import StallParts
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import host_counts, host_means, joined
from megascale.model.tables.schema import from_columns
from megascale.model.tables.steps import HOSTS, STEPS, TIMES


def steps_table(job: Job) -> pa.Table:
    counts = [own.count for own in job.steps.values()]
    hosts = np.repeat(np.array([host for host, _ in job.steps], int), counts)
    steps = {name: joined(job.steps, name).astype(np.int64, copy=False) for name in STEPS.names[1:]}
    steps["barrier_ps"][_lacks_barriers(job)[hosts]] = arrays.MISSING
    return from_columns(STEPS, steps | {"host": arrays.labels(job.names, hosts)})


def _lacks_barriers(job: Job) -> arrays.Array:
    """For each host, whether its file is a fixture of format 1, which keeps no barrier-cores."""
    return np.array([host.compute_is_merged for host in job.hosts])


def hosts_table(job: Job, network: Network, clocks: Clocks, waits: StallParts) -> pa.Table:
    size = len(job.hosts)
    count = host_counts(job.steps, size)
    cores = np.bincount([h for h, _ in job.stepping_cores], minlength=size)
    columns = {
        "host": arrays.strings(job.names),
        "steps": np.rint(count / np.maximum(cores, 1)).astype(np.int64),
        "received_gbps": network.received_gbps,
        "sent_gbps": network.sent_gbps,
        "in_flight_ms": network.in_flight_ms,
        "clock_offset_ms": clocks.offset_ps / 1e9,
        "clock_uncertainty_ms": clocks.uncertainty_ps / 1e9,
        **{f"{part}_ms": times_ms for part, times_ms in waits.by_host.items()},
    }
    for name in TIMES:
        columns[f"{name}_ms"] = host_means(job.steps, f"{name}_ps", size) / 1e9
    columns["barrier_ms"] = np.where(_lacks_barriers(job), np.nan, columns["barrier_ms"])
    return from_columns(HOSTS, columns)
