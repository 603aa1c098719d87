"""Measure how fast each pair of hosts exchanges data, however many transfers share their links."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.means import ratio
from megascale.analysis.dcn.link_use import busy_periods
from megascale.analysis.dcn.network import BULK_BYTES, Network
from megascale.analysis.hosts.model import OWN_QUANTILE, row_means

_STRETCHES = 8  # that the capture is cut into, to see how much a pair's rate varies
# Beside transfers that another link holds up, some networks leave a link partly idle. Equal shares
# correct for that, but flatter a link that does fill up. So they may add only this much.
_MOST_IDLE = 0.25
MOST_NOISE = 1.15  # a link's rate varies by this factor. More has a cause, such as a lost packet


class Pairs(Struct, frozen=True):
    """A row for each two hosts that exchange large transfers. Hosts are places in its names."""

    ends: Array  # [pair, 2], the lower number first
    # [pair, 2, stretch]: the link time that a byte needs, from the first end and then to it.
    ps_per_byte: Array
    least_ps_per_byte: Array  # for each host, the best that its own link did. NaN if it has no file
    # False if one end has no file, and nothing shows the offset between their clocks.
    are_comparable: bool
    is_timed: bool  # whether enough of each host's receives have a time. If not, rates are too low
    error: float  # as a share of those times, that no number of transfers would lower


def measure_pairs(network: Network) -> Pairs:
    """Measure each pair at both of its links, and keep the rate of the one that was busier.

    That keeps a late host, which sends to all its peers at once, from looking like a slow link.
    """
    received = [_all_timed(network, host) for host in range(len(network.received))]
    found: dict[tuple[int, int], Array] = {}
    least = np.full(len(network.names), np.nan)
    for host, is_outward, transfers, assumed in _directions(network, received):
        # A host that was not captured is traced no more fully than those that heard from it.
        scale = network.scale(host if host < len(received) else 0)
        peers, times = _by_peer(transfers, network.likely_latency_ps, scale)
        peers, times = peers[~arrays.among(peers, assumed)], times[~arrays.among(peers, assumed)]
        if host < len(received):
            least[host] = np.fmin.reduce(row_means(times), initial=least[host])
        for peer, own in zip(peers.tolist(), times, strict=True):
            ends = min(host, peer), max(host, peer)
            both_ways = found.setdefault(ends, np.full((2, _STRETCHES), np.nan))
            known = both_ways[int(is_outward == (host > peer))]
            if not _known_median(known) <= _known_median(own):
                known[:] = own
    sure = {ends: times for ends, times in found.items() if _shows_offset(network, *ends)}
    found = sure or found
    ps_per_byte = np.array(list(found.values())).reshape(-1, 2, _STRETCHES)
    return Pairs(
        ends=np.array(list(found), int).reshape(-1, 2),
        ps_per_byte=ps_per_byte,
        least_ps_per_byte=least,
        are_comparable=bool(sure),
        is_timed=not any(_lacks_times(network, host, own) for host, own in enumerate(received)),
        error=max(_latency_error(network, received), _clock_error(network, ps_per_byte)),
    )


def _lacks_times(network: Network, host: int, timed: Columns) -> bool:
    has_record = len(network.devices[host]) > 0
    return has_record and arrays.rows_of(timed) <= len(network.untimed_ps[host])


def _latency_error(network: Network, received: list[Columns]) -> float:
    """The relative error from assuming the path's latency, which matters if transfers are brief."""
    took_ps = np.concatenate([table["end_ps"] - table["start_ps"] for table in received])
    if np.isfinite(network.latency_ps) or not len(took_ps):
        return 0
    # The true one is from 0 to twice the assumed one, which is about 4 standard errors each way.
    return network.likely_latency_ps / 4 / arrays.median(took_ps)


def _clock_error(network: Network, ps_per_byte: Array) -> float:
    """The relative error of a pair with one direction assumed, where the clocks' error remains.

    The other pairs show how large that can be: it makes their two directions differ.
    """
    if not any(network.assumed):
        return 0
    there, back = row_means(ps_per_byte[:, 0]), row_means(ps_per_byte[:, 1])
    return float(np.fmax.reduce(np.abs(there - back) / (there + back), initial=0)) / 2


def _shows_offset(network: Network, host: int, peer: int) -> bool:
    group = network.offsets.group
    return peer < len(network.received) or (peer < len(group) and group[host] == group[peer])


def _all_timed(network: Network, host: int) -> Columns:
    """The host's large receives, in the longest stretch in which each of them has a time.

    One with no time still shared the link, so without it the others would look slow.
    """
    table = _bulk(network.received[host])
    stretch = np.searchsorted(network.untimed_ps[host], table["end_ps"])
    return arrays.select(table, stretch == np.bincount(stretch, minlength=1).argmax())


class _Direction(NamedTuple):
    """One direction of one host's link."""

    host: int
    is_outward: bool
    transfers: Columns  # the large ones
    assumed: list[int]  # peers whose times are assumed: they load the link, but don't show its rate


def _directions(network: Network, received: list[Columns]) -> Iterator[_Direction]:
    for host, table in enumerate(received):
        yield _Direction(host, False, table, network.assumed[host])
        if host not in network.outward or not network.job.is_whole:
            # A send to several peers lasts as long as the slowest, so it is no one pair's time.
            sent = network.sent(host)
            sent = arrays.select(sent, (sent["fanout"] == 1) | network.job.is_whole)
            yield _Direction(host, True, _bulk(sent), [])
    for host, table in network.outward.items():
        assumed = [p for p in arrays.distinct(table["peer"]).tolist() if host in network.assumed[p]]
        yield _Direction(host, True, _bulk(table), assumed)


def _bulk(transfers: Columns) -> Columns:
    needed = {name: transfers[name] for name in ("peer", "start_ps", "end_ps", "bytes")}
    return arrays.select(needed, transfers["bytes"] >= BULK_BYTES)


def _by_peer(transfers: Columns, latency_ps: float, scale: float) -> tuple[Array, Array]:
    """The peers of one direction of a link, and for each the time of a byte in each stretch."""
    if not arrays.rows_of(transfers):
        return np.zeros(0, int), np.zeros((0, _STRETCHES))
    peers, peer = arrays.numbered(transfers["peer"])
    start_ps = np.minimum(transfers["start_ps"] + latency_ps, transfers["end_ps"] - 1000)
    periods = busy_periods(peer, start_ps, transfers["end_ps"], transfers["bytes"] * scale)
    peer, size = periods["peer"], periods["bytes"]
    total = np.bincount(peer, size)
    before = np.cumsum(total) - total

    def quantile(values: Array, share: float) -> Array:
        """Of each peer's periods, weighed by their bytes."""
        order = np.lexsort((values, peer))
        of_peers: Array = values[order][
            np.searchsorted(np.cumsum(size[order]), before + share * total)
        ]
        return of_peers

    pace = periods["length_ps"] / size
    usual = quantile(pace, 1 / 2)[peer]
    pace = np.clip(pace, usual / MOST_NOISE, usual * MOST_NOISE)
    more = np.clip(quantile(periods["equal_bytes"] / size, OWN_QUANTILE), 1, 1 + _MOST_IDLE)
    passed = (np.cumsum(size) - size / 2 - before[peer]) / total[peer]
    cell = peer * _STRETCHES + (passed * _STRETCHES).astype(int).clip(0, _STRETCHES - 1)
    sums = (np.bincount(cell, each, len(peers) * _STRETCHES) for each in (pace * size, size))
    return peers, ratio(*sums).reshape(-1, _STRETCHES) / more[:, None]


def _known_median(values: Array) -> float:
    return arrays.median(values[~np.isnan(values)])
