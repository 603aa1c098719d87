"""Take the offsets between hosts' clocks out of the latencies that they recorded."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.offsets import Offsets
from megascale.analysis.dcn.shared_transfers import own_sends, sends_to
from megascale.analysis.job import Job
from megascale.summary.host.clock_offsets import BULK_BYTES


def correct_latencies(job: Job, received: list[Columns], offsets: Offsets) -> list[list[int]]:
    """Set `clock_offset_ps` in each host's receives. One whose time is unknown gets no length.

    Returns, for each host, the senders for which some times are only assumed.
    """
    senders = [set(arrays.distinct(table["peer"]).tolist()) for table in received]
    cut, assumed = [], [list[int]() for _ in received]
    for host, table in enumerate(received):
        took_ps, added_ps = _took_ps(table), offsets.added_ps(host, table["peer"])
        is_related = np.isfinite(added_ps)
        # If both directions failed to show an offset, the one that a single file gave is no better.
        mutual = [peer for peer in senders[host] if peer < len(received) and host in senders[peer]]
        alone_ps = np.where(arrays.among(table["peer"], mutual), took_ps, table["clock_offset_ps"])
        added_ps = np.where(is_related, added_ps * (took_ps > 0), alone_ps)
        table["clock_offset_ps"] = added_ps.astype(np.int64)
        cut.append(np.flatnonzero(is_related & (took_ps == 0) & (table["bytes"] >= BULK_BYTES)))
    if any(len(rows) for rows in cut):
        by_sends_ps = _since_their_sends_ps(job, received, offsets, cut)
        pace = _usual_ps_per_byte(received)
        for host, (table, rows) in enumerate(zip(received, cut, strict=True)):
            took_ps = by_sends_ps[host]
            if job.hosts[host].transfer_record != "action_graph":
                # This record has no sends. They went as fast as others, but within the offset.
                most_ps = -offsets.added_ps(host, table["peer"][rows])
                took_ps = np.minimum(pace * table["bytes"][rows], most_ps)
                assumed[host] = arrays.distinct(table["peer"][rows]).tolist()
            table["clock_offset_ps"][rows] = -np.fmax(took_ps, 0)
    return assumed


def _since_their_sends_ps(
    job: Job, received: list[Columns], offsets: Offsets, cut: list[Array]
) -> list[Array]:
    """The time of each receive whose latency was cut off at 0, or NaN if no send shows it."""
    parts = [arrays.select(table, rows) for table, rows in zip(received, cut, strict=True)]
    got = arrays.concat(
        [p | {"end_ps": p["end_ps"] + offsets.shift_ps[h]} for h, p in enumerate(parts)]
    )
    placed = np.flatnonzero(np.isfinite(got["end_ps"]) & (got["peer"] < len(received)))
    took_ps, got = np.full(arrays.rows_of(got), np.nan), arrays.select(got, placed)
    for host, rows in arrays.groups(got["peer"]).items():
        own = arrays.select(got, rows)
        sends = own_sends(own, sends_to(job, host, own["destination"]), -offsets.shift_ps[host])
        took_ps[placed[rows]] = own["end_ps"] - offsets.shift_ps[host] - sends["start_ps"]
    return np.split(took_ps, np.cumsum([len(rows) for rows in cut[:-1]]))


def _usual_ps_per_byte(received: list[Columns]) -> float:
    paces = []
    for table in received:
        rows = np.flatnonzero((_took_ps(table) > 0) & (table["bytes"] >= BULK_BYTES))
        paces.append((_took_ps(table) - table["clock_offset_ps"])[rows] / table["bytes"][rows])
    return arrays.median(np.concatenate(paces))


def _took_ps(transfers: Columns) -> Array:
    took_ps: Array = transfers["end_ps"] - transfers["start_ps"]
    return took_ps
