"""Relate hosts' clocks by their transfers.

A recorded latency may be the receiver's time less the sender's. Whatever the clocks then add to one
direction they take from the other, as in NTP, and a latency that they make negative is recorded
as 0. Two things bound what they add: no transfer beats the line's rate, and none outlasts its send.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.shared_transfers import MOST_LATENCY_PS, gap_ps, own_sends, sends_to
from megascale.analysis.job import Job
from megascale.summary.host.clock_offsets import BULK_BYTES, PATH_PS

_SLOWEST_SHARE = 0.1  # of the sends to several peers: each peer is the slowest at least so often


class Offsets(Struct):
    """The arrays have a value for each host that the network names. NaN is unknown."""

    group: Array  # hosts that transfers relate have the number of the first of them, or else -1
    ahead_ps: Array  # what its clock adds to a latency from that first host
    shift_ps: Array  # what to add to its times to get that host's
    uncertainty_ps: Array  # of both
    latency_ps: float  # the least by which sends outlast their receives

    @classmethod
    def unknown(cls, hosts: int = 0) -> "Offsets":
        ahead_ps, shift_ps, uncertainty_ps = np.full((3, hosts), np.nan)
        return cls(np.full(hosts, -1), ahead_ps, shift_ps, uncertainty_ps, np.nan)

    def added_ps(self, host: int, senders: Array) -> Array:
        """What the clocks add to the latencies from these hosts."""
        is_related = self.group[senders] == self.group[host]
        return np.where(is_related, self.ahead_ps[host] - self.ahead_ps[senders], np.nan)


class _Pair(NamedTuple):
    """One host's clock beside another's."""

    ahead_ps: float
    shift_ps: float
    uncertainty_ps: float
    latency_ps: float


def find_offsets(job: Job, received: list[Columns], hosts: int) -> Offsets:
    """Relate each host's clock to one peer that is already placed, as in a spanning tree."""
    found, rows = Offsets.unknown(hosts), [arrays.groups(table["peer"]) for table in received]
    # A queue hides a transfer's true latency, so begin with a host that has little of one.
    by_queue = sorted(range(len(received)), key=lambda host: _queue_ps(received[host], hosts))
    for first in (host for host in by_queue if found.group[host] < 0):
        found.group[first], placed = first, [first]
        found.ahead_ps[first] = found.shift_ps[first] = found.uncertainty_ps[first] = 0
        # `placed` grows as it is read, until it holds the whole group.
        for known, host in ((each, peer) for each in placed for peer in rows[each]):
            if host >= len(received) or found.group[host] >= 0 or known not in rows[host]:
                continue
            there = arrays.select(received[host], rows[host][known])
            pair = _relate(
                job, host, known, there, arrays.select(received[known], rows[known][host])
            )
            if np.isfinite(pair.ahead_ps):
                found.group[host] = first
                found.ahead_ps[host] = found.ahead_ps[known] + pair.ahead_ps
                found.shift_ps[host] = found.shift_ps[known] + pair.shift_ps
                found.uncertainty_ps[host] = np.hypot(
                    found.uncertainty_ps[known], pair.uncertainty_ps
                )
                found.latency_ps = float(np.fmin(found.latency_ps, pair.latency_ps))
                placed.append(host)
        if hosts > len(received):
            _add_hosts_with_no_file(job, found, {host: received[host] for host in placed})
    return found


def _relate(job: Job, host: int, other: int, there: Columns, back: Columns) -> _Pair:
    """The host's clock beside the other's. `there` is what it received, and `back` the other."""
    if _is_cut(there) and not _is_cut(back):
        pair = _relate(job, other, host, back, there)
        return pair._replace(ahead_ps=-pair.ahead_ps, shift_ps=-pair.shift_ps)
    sent, sent_back = (
        sends_to(job, other, there["destination"]),
        sends_to(job, host, back["destination"]),
    )
    own_ns, their_ns = job.hosts[host].start_ns, job.hosts[other].start_ns
    # The older record is known to take a transfer's start from the sender's wall clock.
    start_gap_ps = (own_ns - their_ns) * 1000.0 if own_ns and their_ns else np.nan
    if job.hosts[host].transfer_record == "action_graph":
        start_gap_ps = gap_ps(there, sent, float(np.nan_to_num(start_gap_ps)))

    most_ps, least_ps = _most_ps(job, there), -_most_ps(job, back)
    has_tiny = _has_tiny(there) and _has_tiny(back)  # those make each bound tight
    if _is_cut(back) and not _is_cut(there):
        least_ps = most_ps - PATH_PS if has_tiny else -np.inf
    ahead_ps, uncertainty_ps = (most_ps + least_ps) / 2, abs(most_ps - least_ps) / 2

    # Take one direction's sends to end with their receives. The other's then end twice as late.
    rough_ps = most_ps if has_tiny else _usual_ps(there) - _usual_ps(sent)
    rough_ps -= _sends_later_ps(there, sent, start_gap_ps - rough_ps)
    latency_ps = _sends_later_ps(back, sent_back, rough_ps - start_gap_ps) / 2
    if not latency_ps >= 0:  # these sends don't wait for their data to arrive
        latency_ps = np.nan
    elif latency_ps < uncertainty_ps or _is_cut(back):
        ahead_ps, uncertainty_ps = min(rough_ps + latency_ps, most_ps), latency_ps
    return _Pair(ahead_ps, start_gap_ps - ahead_ps, uncertainty_ps, latency_ps)


def _sends_later_ps(receives: Columns, sends: Columns, shift_ps: float) -> float:
    """How much later the sends end than their receives, once `shift_ps` is added to those."""
    later_ps = own_sends(receives, sends, shift_ps)["end_ps"] - receives["end_ps"] - shift_ps
    later_ps = np.sort(later_ps[np.isfinite(later_ps)])
    # A send waits for its slowest peer. Whenever that is this one, it ends equally much later.
    apart = int(len(later_ps) * _SLOWEST_SHARE) + 1
    if len(later_ps) <= apart:
        return np.nan
    return float(later_ps[np.argmin(later_ps[apart:] - later_ps[:-apart])])


def _add_hosts_with_no_file(job: Job, found: Offsets, received: dict[int, Columns]) -> None:
    """Place the clocks of senders that have no file, by what a group of hosts got from them."""
    by_tiny_ps, by_sends_ps, least_ps = np.full((3, len(found.group)), np.nan)
    for host, table in received.items():
        for peer, rows in arrays.groups(table["peer"]).items():
            if peer < len(job.hosts):
                continue
            got = arrays.select(table, rows)
            own_ps = found.ahead_ps[host] - _most_ps(job, got)
            least_ps[peer] = np.fmax(least_ps[peer], own_ps)
            if _is_cut(got):
                continue
            if _has_tiny(got):
                by_tiny_ps[peer] = np.fmax(by_tiny_ps[peer], own_ps + PATH_PS / 2)
            elif len(received) > 1:  # to one host alone, a link that is slow one way looks the same
                added_ps = _usual_ps(got) - _usual_ps(sends_to(job, host, got["source"])) + PATH_PS
                by_sends_ps[peer] = np.fmin(by_sends_ps[peer], found.ahead_ps[host] - added_ps)
    ahead_ps = np.where(np.isnan(by_tiny_ps), by_sends_ps, by_tiny_ps)
    # Tiny transfers that all queued show nothing, and another host's bound may give that away.
    is_shown = ahead_ps > least_ps - MOST_LATENCY_PS
    found.group[is_shown], found.ahead_ps[is_shown] = next(iter(received)), ahead_ps[is_shown]


def _most_ps(job: Job, receives: Columns) -> float:
    """The most that clocks can have added to these latencies."""
    line_ps = receives["bytes"] * 8e3 / (job.link.gbps or np.inf)
    return float((receives["end_ps"] - receives["start_ps"] - line_ps).min())


def _queue_ps(receives: Columns, hosts: int) -> float:
    """How much longer than the quickest from its sender a usual large transfer took."""
    took_ps, least_ps = receives["end_ps"] - receives["start_ps"], np.full(hosts, np.inf)
    np.minimum.at(least_ps, receives["peer"], took_ps.astype(float))
    longer_ps = (took_ps - least_ps[receives["peer"]])[receives["bytes"] >= BULK_BYTES]
    return arrays.median(longer_ps) if len(longer_ps) else 0


def _usual_ps(transfers: Columns) -> float:
    return arrays.median(transfers["end_ps"] - transfers["start_ps"])


def _is_cut(receives: Columns) -> bool:
    return bool((receives["end_ps"] == receives["start_ps"]).any())


def _has_tiny(receives: Columns) -> bool:
    return bool((receives["bytes"] < BULK_BYTES).any())
