"""Match one host's receives with the sends that another host recorded."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job

_MOST_TRIED = 300  # receives, in the search for a gap
_REACH = 24  # like sends on each side of the nearest, since the wall clocks are a little off
_SAME_PS = 5 * 10**6  # latencies are whole microseconds
MOST_LATENCY_PS = 5 * 10**8  # of a path within a data centre. A longer time includes a queue
FEWEST_MATCHES = 3  # moments that agree on an offset. Two may do so by chance
# What a transfer has in common with the same one in its collective's other occurrences.
_KIND = ("collective", "source", "destination", "number")


def with_collectives(job: Job, host: int, transfers: Columns) -> Columns:
    """Add a number for each transfer's collective that all hosts share, or -1."""
    own = job.hosts[host].tables["occurrences"]["collective"]
    codes = np.append(job.matching_codes[job.codes[host][own]], -1)
    return transfers | {"collective": codes[transfers["occurrence"]]}


def sends_to(job: Job, host: int, devices: Array) -> Columns:
    table = job.hosts[host].tables["transfers"]
    rows = np.flatnonzero(table["outgoing"])
    rows = rows[arrays.among(table["destination"][rows], arrays.distinct(devices))]
    return with_collectives(job, host, arrays.select(table, rows))


def gap_ps(receives: Columns, sends: Columns, guess_ps: float) -> float:
    """What to add to a receive's recorded start to get its send's start. NaN if no one gap fits.

    For true matches it is constant, whether or not latencies hold the clocks' offset. A match with
    another step's send gives a new gap each time, as steps differ in length.
    """
    rows = np.flatnonzero(receives["end_ps"] > receives["start_ps"])
    receives = arrays.select(receives, rows[:: len(rows) // _MOST_TRIED + 1])
    if not len(rows) or not arrays.rows_of(sends):
        return np.nan
    times_ps = np.append(receives["start_ps"] + guess_ps, sends["start_ps"])
    got, sent = _apart_by_kind(receives, sends, times_ps, _KIND[:-1])
    sent = np.sort(sent)
    near = np.searchsorted(sent, got)[:, None] + np.arange(-_REACH, _REACH)
    gaps_ps = (sent[near % len(sent)] - got[:, None])[(near >= 0) & (near < len(sent))]
    gaps_ps = np.sort(gaps_ps[np.abs(gaps_ps) <= np.ptp(times_ps)])
    agreeing = np.searchsorted(gaps_ps, gaps_ps + _SAME_PS) - np.arange(len(gaps_ps))
    if agreeing.max(initial=0) < FEWEST_MATCHES:
        return np.nan
    # If steps are all alike, several gaps fit about as well, and the wall clocks choose.
    likely_ps = gaps_ps[agreeing >= 0.8 * agreeing.max()]
    return guess_ps + float(likely_ps[np.abs(likely_ps).argmin()])


def own_sends(receives: Columns, sends: Columns, shift_ps: float) -> Columns:
    """The start and the end of each receive's send, or NaN. It is the like one that ends nearest.

    `shift_ps` puts the receives on the sends' clock, to within a send's length.
    """
    names, count = ("start_ps", "end_ps"), arrays.rows_of(receives)
    if not count or not arrays.rows_of(sends) or np.isnan(shift_ps):
        return dict.fromkeys(names, np.full(count, np.nan))
    times_ps = np.append(receives["end_ps"] + shift_ps, sends["end_ps"])
    got, sent = _apart_by_kind(receives, sends, times_ps, _KIND)
    order = np.argsort(sent)
    send = order[arrays.nearest(sent[order], got)]
    # The sender's capture may not hold the true one.
    most_ps = (sends["end_ps"] - sends["start_ps"])[send] + MOST_LATENCY_PS
    is_own = np.abs(sent[send] - got) < most_ps
    return {name: np.where(is_own, sends[name][send], np.nan) for name in names}


def _apart_by_kind(
    receives: Columns, sends: Columns, times_ps: Array, names: tuple[str, ...]
) -> list[Array]:
    """Move both tables' times so that each kind of transfer lies far from every other."""
    kind = np.zeros(len(times_ps), np.int64)
    for name in names:
        values, code = arrays.numbered(np.append(receives[name], sends[name]))
        kind = arrays.numbered(kind * len(values) + code)[1]
    moved_ps = times_ps - times_ps.min() + kind * 3.0 * (np.ptp(times_ps) + MOST_LATENCY_PS)
    return np.split(moved_ps, [arrays.rows_of(receives)])
