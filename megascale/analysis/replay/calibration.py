"""Fit the replay's links, so that an unchanged replay waits as long as the real cores did."""

import numpy as np
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.pairing import STALLED_PS
from megascale.analysis.replay.cores import Replay, delivered_ps
from megascale.analysis.replay.record import Links, Record

_MOST_BOUNDED = 1000
_MOST_PIECES = 50_000
_ROUNDS = 4
_CLOSE_ENOUGH = 0.002  # of the step
_CLEARLY_BETTER = 0.5


def stalled_gbps(found: Columns, host_bytes: Array) -> float:
    """The rate that one core's step shows, from its recv-dones. It is a lower bound.

    Take any send and any later recv-done. Everything sent after the first and received by the
    second crossed the link in between. If that recv-done stalled, the link was busy until then, so
    the bound is close to the real rate.
    """
    rows = np.argsort(-host_bytes, kind="stable")[:_MOST_BOUNDED]
    rows = rows[np.argsort(found["end_ps"][rows])]
    sent, end, size = found["staged_ps"][rows], found["end_ps"][rows], host_bytes[rows]
    carried = np.cumsum(size * (sent >= sent[:, None]), axis=1)
    bounds = (carried * 8e3 / np.maximum(end - sent[:, None], 10**6)).max(axis=0, initial=0)
    waits = (end - found["wait_ps"][rows]) * (size >= size.max(initial=0) / 8)
    if waits.max(initial=0) <= STALLED_PS:
        return float(bounds.max(initial=0))
    # Transfers that were in flight with a stalled one end just after it, and count with it.
    burst = np.cumsum(
        np.append(0, np.diff(end) > waits[1:] + 0.1 * waits.max()) | (waits > STALLED_PS)
    )
    tightest = np.zeros(burst.max() + 1)
    np.maximum.at(tightest, burst, bounds)
    order = np.argsort(tightest[burst])
    weight = np.cumsum(waits[order])
    return float(tightest[burst][order][np.searchsorted(weight, weight[-1] / 2)])


def calibrate_core(record: Record, gbps: float, staging_ps: Array) -> tuple[Links, Array]:
    """With one core, what the link doesn't explain of each wait is kept as a fixed delay."""
    stalled = record.stalled[0]

    def unexplained(links: Links) -> Array:
        delivered, ended = delivered_ps(record, links)
        return ended - delivered

    def misfit(gap: Array) -> float:
        return float(
            np.abs(gap - staging_ps[0])[stalled].sum() + np.maximum(-gap[~stalled], 0).sum()
        )

    shared, in_turn = Links(np.array([gbps])), Links(np.array([gbps]), in_turn=True)
    links, gap = shared, unexplained(shared)
    if misfit(other := unexplained(in_turn)) < _CLEARLY_BETTER * misfit(gap):
        links, gap = in_turn, other
    # A recv-done that did not stall only bounds its delay.
    return links, np.where(stalled, gap, np.minimum(gap, staging_ps[0]))[None]


def calibrate_job(
    record: Record, gbps: Array, staging_ps: Array, bounds: tuple[float, float], uneven: bool
) -> Links:
    """Choose how transfers wait for each other, and scale the rates within `bounds`.

    `uneven` is for a job with a late or slow host. Only then does it matter whether a group's
    members finish together, and only then is it worth the time to try both ways.
    """
    together, together_misfit = _fit(record, Links(gbps), staging_ps, bounds)
    if not uneven or not 0 < _pieces(record) <= _MOST_PIECES:
        return together
    # Hosts record transfers between pairs, so that way is kept unless the other is clearly better.
    direct, direct_misfit = _fit(record, Links(gbps, direct=True), staging_ps, bounds)
    return together if together_misfit < _CLEARLY_BETTER * direct_misfit else direct


def _fit(
    record: Record, links: Links, staging_ps: Array, bounds: tuple[float, float]
) -> tuple[Links, float]:
    """The fitted links, and how far each host's waits then are from its recorded ones."""
    wanted, ranked = _usual_waits(record, record.wait_ps), np.sort(record.wait_ps, axis=None)
    gbps = links.gbps

    def waits(links: Links) -> Array:
        return Replay(record, links, staging_ps).waits_ps

    def misfit(waits_ps: Array) -> float:
        """Compares the sorted waits, since it is chance which of the drifting cores waits when."""
        own = np.sort(waits_ps, axis=None)
        return float(
            np.abs(own * ranked.sum() / max(own.sum(), 1) - ranked).sum()
            + abs(own.sum() - ranked.sum())
        )

    got = waits(links)
    if (record.sends_to < 0).any():
        tried = {start: waits(replace(links, start=start)) for start in ("pair", "all")}
        start = min(tried, key=lambda start: misfit(tried[start]))
        if misfit(tried[start]) < _CLEARLY_BETTER * misfit(got):
            links, got = replace(links, start=start), tried[start]
    # Waits grow about in line with the time that a byte takes, so a secant finds it quickly.
    tolerance = _CLOSE_ENOUGH * (record.own_ps.sum() + wanted.sum())
    slope = record.link_bytes.sum() * 8e3 / gbps.min() * len(record.link) ** 2 / len(gbps)
    slowness, got = 1.0, _usual_waits(record, got)
    for _ in range(_ROUNDS):
        error = got.sum() - wanted.sum()
        better = float(np.clip(slowness - error / max(slope, 1), 1 / bounds[1], 1 / bounds[0]))
        if abs(error) < tolerance or better == slowness:
            break
        got = _usual_waits(record, waits(replace(links, gbps=gbps / better)))
        slope = max((got.sum() - wanted.sum() - error) / (better - slowness), slope / 8)
        slowness = better
    return replace(links, gbps=gbps / slowness), float(np.abs(got - wanted).sum())


def _pieces(record: Record) -> int:
    """How many transfers a replay would carry if each group's members sent to each other."""
    groups = (np.bincount(column) for column in record.sends_to.T if column[0] >= 0)
    return sum(int((sizes * (sizes - 1)).sum()) for sizes in groups)


def _usual_waits(record: Record, waits_ps: Array) -> Array:
    """Each host's median over the steps, so that a spike in one of them moves nothing."""
    steps = record.steps + record.warm_up
    by_link = np.stack([waits_ps[rows].sum(axis=0) for rows in arrays.groups(record.link).values()])
    if by_link.shape[1] % steps:
        return by_link
    by_step = by_link.reshape(len(by_link), steps, -1)[:, record.warm_up :]
    middle = np.argsort(by_step.sum(axis=2), axis=1)[:, (record.steps - 1) // 2]
    return by_step[np.arange(len(by_link)), middle] * steps
