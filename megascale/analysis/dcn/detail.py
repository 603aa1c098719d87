"""The tables behind the answer: steps, hosts, occurrences, transfers and throughput."""

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale.analysis.dcn.collectives import describe
from megascale.analysis.evidence import Evidence, ratio
from megascale.analysis.job import Job
from megascale.analysis.steps import PART_COLUMNS
from megascale.model.tables import dcn
from megascale.model.tables.schema import from_rows
from megascale.model.tables.summary import OP_TIMES

_STEP_TIMES = ("step_ps", *PART_COLUMNS, "launch_gap_ps")
_MOST_BINS, _MOST_BIN_ROWS = 600, 100_000


def steps_table(job: Job) -> pa.Table:
    """In picoseconds, so that the parts sum exactly."""
    columns = {name: job.steps[name] for name in ("core", "step", "start_ps", *_STEP_TIMES)}
    return arrays.table({"host": arrays.labels(job.names, job.steps["host"]), **columns})


def hosts_table(evidence: Evidence) -> pa.Table:
    job, network, size = evidence.job, evidence.network, len(evidence.job.hosts)
    host = job.steps["host"]
    count = np.bincount(host, minlength=size)
    cores = np.bincount([h for h, _ in job.stepping_cores], minlength=size)
    means = {
        f"{n[:-3]}_ms": ratio(np.bincount(host, job.steps[n], size), count) / 1e9
        for n in _STEP_TIMES
    }
    return arrays.table(
        {
            "host": arrays.strings(job.names),
            "steps": np.rint(count / np.maximum(cores, 1)).astype(np.int64),
            **means,
            "received_gbps": network.received_gbps,
            "sent_gbps": network.sent_gbps,
            "in_flight_ms": network.in_flight_ms,
            "clock_offset_ms": evidence.clocks.offset_ps / 1e9,
            "clock_uncertainty_ms": evidence.clocks.uncertainty_ps / 1e9,
        }
    )


def occurrences_table(evidence: Evidence) -> pa.Table:
    """Times are on each host's own clock."""
    job = evidence.job
    found, late = job.stacked("occurrences"), evidence.occurrences["peer_late_ps"]
    code = arrays.to_arrow(found["collective"])
    identity = describe(job.collectives).select(["module", "program_id", "name"])
    return arrays.table(
        {
            "host": arrays.labels(job.names, found["host"]),
            "core": found["core"].astype(np.int64),
            **{name: identity[name].take(code) for name in identity.column_names},
            "start_ps": found["start_ps"],
            "recv_done_start_ps": found["wait_ps"],
            **{name: found[name] for name in ("end_ps", "stall_ps", "slack_ps")},
            "peer_late_ps": arrays.to_arrow(
                np.nan_to_num(late).astype(np.int64), np.isfinite(late)
            ),
        }
    )


def transfers_table(evidence: Evidence) -> pa.Table:
    job, network = evidence.job, evidence.network
    found = job.stacked("transfers")
    outgoing = found["outgoing"].astype(bool)
    peers = network.owners(np.where(outgoing, found["destination"], found["source"]))
    first_label = arrays.running_total(np.array([len(host.labels) for host in job.hosts]))
    labels = [label for host in job.hosts for label in host.labels]
    latency = found["end_ps"] - found["start_ps"]
    return arrays.table(
        {
            "host": arrays.labels(job.names, found["host"]),
            "direction": arrays.labels(["receive", "send"], outgoing.astype(int)),
            "peer": arrays.labels(network.names, peers),
            "label": arrays.labels(labels, first_label[found["host"]] + found["label"]),
            "source_device": found["source"],
            "destination_device": found["destination"],
            "bytes": found["bytes"],
            "end_ps": found["end_ps"],
            "latency_ps": np.where(latency > 0, latency, MISSING),
        }
    )


def pairs_table(evidence: Evidence) -> pa.Table:
    return from_rows(dcn.PAIRS, evidence.network.pairs())


def detail_span_ps(evidence: Evidence, host: int) -> tuple[int, int] | None:
    """On the common clock."""
    found = evidence.job.hosts[host].tables["occurrences"]
    if not arrays.rows_of(found):
        return None
    shift = evidence.clocks.shift_ps(host)
    return int(found["start_ps"].min()) + shift, int(found["end_ps"].max()) + shift


def shared_span_ps(evidence: Evidence, steps: int) -> tuple[int, int] | None:
    """Some steps from the middle of the reference host's capture, on the common clock."""
    job, host = evidence.job, evidence.clocks.reference
    whole = job.detailed_steps(host, job.first_core(host))
    first = max((arrays.rows_of(whole) - steps + 1) // 2, 0)
    whole = arrays.select(whole, slice(first, first + steps))
    if not arrays.rows_of(whole):
        return detail_span_ps(evidence, host)
    return int(whole["start_ps"][0]), int(whole["start_ps"][-1] + whole["step_ps"][-1])


def stall_by_host_ms(job: Job) -> Array:
    """The mean stall of an occurrence: a row for each host, a column for each collective."""
    totals, shape = job.stacked("totals"), (len(job.hosts), len(job.collectives))
    cell = totals["host"].astype(np.int64) * shape[1] + totals["collective"]
    stall = np.bincount(cell, sum(totals[name] for name in OP_TIMES), shape[0] * shape[1])
    return ratio(stall, np.bincount(cell, totals["occurrences"], len(stall))).reshape(shape) / 1e9


def throughput_table(evidence: Evidence) -> pa.Table:
    """Means over the same bins of time for every host."""
    job = evidence.job
    spans = {h: span for h in range(len(job.hosts)) if (span := detail_span_ps(evidence, h))}
    first = min((span[0] for span in spans.values()), default=0)
    last = max((span[1] for span in spans.values()), default=0)
    bins = max(min(_MOST_BINS, _MOST_BIN_ROWS // len(job.hosts)), 1)
    edges = np.linspace(first, max(last, first + bins), bins + 1)
    middle = (edges[:-1] + edges[1:]) / 2
    parts = []
    for host, (start, end) in spans.items():
        series = evidence.network.over_time(host, edges - evidence.clocks.shift_ps(host))
        columns: dict[str, Array] = {"host": np.full(bins, host), "time_ms": middle / 1e9, **series}
        parts.append(arrays.select(columns, (middle >= start) & (middle <= end)))
    names = ("received_gbps", "sent_gbps", "bytes_in_flight", "collectives_in_flight")
    found = arrays.concat(parts, ("host", "time_ms", *names))
    return arrays.table(found | {"host": arrays.labels(job.names, found["host"])})
