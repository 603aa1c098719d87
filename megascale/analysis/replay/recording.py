"""Read the times of a sample's steps into a record."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.network import BULK_BYTES, Network
from megascale.analysis.dcn.slow_hosts import SlowLinks
from megascale.analysis.replay import run, stages
from megascale.analysis.replay.exchanges import read_exchanges
from megascale.analysis.replay.pieces import list_pieces
from megascale.analysis.replay.record import Record, Transfers
from megascale.analysis.replay.sampling import Sample
from megascale.analysis.replay.shares import shares_and_delays
from megascale.analysis.replay.stretches import join_stretches, read_device
from megascale.model import topology

_CLOSE = 0.002  # of the step: a fitted rate needs to play it no more exactly
_MOST_TRIES = 8  # of a rate. Each one is nearer, and about three are enough


class Recording(Struct):
    record: Record
    step_ps: float  # the mean of the sample's steps, as they were captured
    gbps: float | None  # what a usual link gives large transfers. None if there are none


def record_sample(network: Network, links: SlowLinks, sample: Sample) -> Recording:
    job = network.job
    read = [read_device(job, *each) for each in zip(sample.cores, sample.steps, strict=True)]
    alike = [place for place, own in enumerate(read) if _is_like(own, read[0])]
    times = {name: np.stack([read[place][name] for place in alike]) for name in read[0]}
    (hosts, cores), ids = np.array(sample.cores)[alike].T, np.array(sample.ids)[alike]
    stretches = join_stretches(job, times, hosts, topology.slice_of(ids), sample.weights)

    pieces = list_pieces(network, hosts, ids, times)
    found, is_captured = stages.find_stages(times, pieces), pieces["host"] < len(job.hosts)
    is_sure = is_captured & times["is_copied_sure"][pieces["receiver"], pieces["occurrence"]]
    together = stages.begin_together(found, pieces, is_sure, hosts, ids)

    ratios = np.ones(len(network.names))  # of each link's rate to the usual one
    for slow in links.suspects:
        ratios[slow.hosts] = slow.ratio
    gbps = ratios * (links.usual_gbps or np.nan)
    fared = shares_and_delays(network, gbps, hosts[pieces["receiver"]], pieces["row"])
    transfers = Transfers(
        **{name: pieces[name] for name in ("sender", "receiver", "occurrence", "host")},
        stage=found.stage,
        bytes=pieces["bytes"] * fared["effort"],
        share=fared["share"],
        late_ps=stages.late_ps(found, pieces, is_captured),
        delay_ps=fared["delay_ps"] + network.likely_latency_ps,
    )
    exchanges = read_exchanges(job, times, stretches, found, together)
    record = Record(hosts, cores, stretches, exchanges, transfers, gbps)
    step_ps = float(times["step_ps"].mean(axis=0) @ sample.weights)
    if not (usual_gbps := links.usual_gbps):
        usual_gbps = _fitted_gbps(record, ratios, step_ps, job.link.gbps or np.inf)
        record.gbps = ratios * usual_gbps
    has_bulk = (job.sizes[exchanges.collective] >= BULK_BYTES).any() and np.isfinite(usual_gbps)
    return Recording(record, step_ps, usual_gbps if has_bulk else None)


def _is_like(one: Columns, other: Columns) -> bool:
    return all(np.array_equal(one[name], other[name]) for name in ("match", "send", "recv_done"))


def _fitted_gbps(record: Record, ratios: Array, step_ps: float, line_gbps: float) -> float:
    """With no record of it, the lowest usual rate at which steps take no longer than they did."""

    def excess_ps(ps_per_byte: float) -> float:
        return run.step_ps(replace(record, gbps=ratios * 8e3 / ps_per_byte)) - step_ps

    size_bytes = run.busiest_link_bytes(record)
    if not size_bytes:
        return line_gbps
    # Begin with links that are full for the whole step. The step grows ever faster with a byte's
    # time, so a line through two tries that are too slow leads to a third that is nearer.
    slower, pace = 2 * step_ps / size_bytes, step_ps / size_bytes
    slower_ps = excess_ps(slower)
    for _ in range(_MOST_TRIES):
        own_ps = excess_ps(pace)
        if own_ps < _CLOSE * step_ps or slower_ps - own_ps < _CLOSE * step_ps:
            break
        nearer = pace - own_ps * (slower - pace) / (slower_ps - own_ps)
        slower, slower_ps, pace = pace, own_ps, max(nearer, pace / 10)
    return min(8e3 / pace, line_gbps)
