"""Tell a host that launches late now and then from pauses that any host could have had."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array
from megascale.analysis.hosts import model
from megascale.analysis.hosts.model import ALIKE
from megascale.analysis.hosts.side_by_side import SideBySide
from megascale.analysis.job import Job
from megascale.analysis.steps.cycles import period_of


class PausingHost(NamedTuple):
    host: int
    excess_ms: float  # in a mean step
    late: tuple[int, int]  # in how many of its regular steps
    score: float  # normal noise goes so many standard deviations up as seldom as it gets this
    needed: float

    @property
    def stands_out(self) -> bool:
        return self.score > self.needed


class Pauses(Struct, frozen=True):
    """Late launches that can't be put down to one host."""

    count: int
    hosts: int
    mean_ms: float
    per_step_ms: float
    mostly_one_host: bool


def split_pauses(
    job: Job, grid: SideBySide, launches: model.Levels, least_ms: float, false_alarms: float
) -> tuple[list[PausingHost], Pauses | None]:
    """The hosts that pause most, down to the first that chance explains, and the other pauses."""
    every_ms = np.where(launches.pauses >= least_ms, launches.pauses, 0)
    seen, regular = (
        np.isfinite(grid.host_table(rows, lambda own: own["step"]))
        for rows in (job.regular.all_gaps, job.steps)
    )
    step_pauses = model.step_pauses(launches, seen)
    # Interrupted steps are evidence too, as a checkpoint may fall on one of a host's few pauses.
    shared = ALIKE * step_pauses > every_ms
    own_ms, left_ms, found = every_ms * ~shared, every_ms * regular, []
    # Each host that stands out is judged among those left, so work on lists and not on the tables.
    hosts, steps_of = np.nonzero(every_ms)
    lengths_ms = every_ms[hosts, steps_of]
    witnesses, hosts_left = seen.sum(axis=0), int(seen.any(axis=1).sum())
    for host in np.argsort(-(own_ms * regular).sum(axis=1)).tolist():
        lengths = np.sort(own_ms[host] * regular[host])
        if not lengths.any() or hosts_left < 2:
            break
        typical_ms = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)]  # by time lost
        # A pause of the whole job may hide the host's own, unless the host was spared.
        is_spared = seen[host] & (every_ms[host] < typical_ms / ALIKE)
        telling = (ALIKE * step_pauses < typical_ms) | is_spared
        alike = np.flatnonzero(lengths_ms > typical_ms / ALIKE)
        counts = np.bincount(hosts[alike[telling[steps_of[alike]]]], minlength=len(seen))
        numbers = np.flatnonzero(seen[host] & telling)
        paused = own_ms[host, numbers] > typical_ms / ALIKE
        surprise = _surprise(numbers, paused, np.delete(counts, host), witnesses[telling].sum())
        scores = (math.sqrt(2 * each) for each in (surprise, math.log(len(seen) / false_alarms)))
        late, steps = int(np.count_nonzero(lengths)), int(regular[host].sum())
        found.append(PausingHost(host, float(lengths.sum()) / steps, (late, steps), *scores))
        if not found[-1].stands_out:
            break
        lengths_ms[slice(*np.searchsorted(hosts, [host, host + 1]))] = 0
        left_ms[host] *= shared[host]
        witnesses, hosts_left = witnesses - seen[host], hosts_left - 1
    return found, _pauses(left_ms, regular) if left_ms.any() else None


def _surprise(steps: Array, paused: Array, others: Array, all_steps: int) -> float:
    """Minus the log of the chance of a host's pauses, if every host were as likely to pause.

    `paused` says which of its `steps` have one, and `others` counts each other host's.
    """
    own = int(paused.sum())
    total, fair = own + int(others.sum()), len(steps) / all_steps
    if own <= fair * total:
        return 0.0
    # The Chernoff bound on the binomial tail, which is exact if it has all the pauses.
    surprise = own * math.log(own / total / fair)
    if own < total:
        surprise += (total - own) * math.log((1 - own / total) / (1 - fair))
    # Keeping a beat is a second coincidence, unless the other hosts pause about as often.
    period = period_of(steps, paused.astype(float))
    if period > 1 and own > 2 * others.max():
        surprise += math.log(math.comb(len(steps), own)) - math.log(period)
    return surprise


def _pauses(pauses_ms: Array, regular: Array) -> Pauses:
    by_host = pauses_ms.sum(axis=1)
    return Pauses(
        count=int(np.count_nonzero(pauses_ms)),
        hosts=int(np.count_nonzero(by_host)),
        mean_ms=float(pauses_ms[pauses_ms > 0].mean()),
        # Pauses of several hosts in one step overlap, so the step loses only the longest.
        per_step_ms=float(np.average(pauses_ms.max(axis=0), weights=regular.sum(axis=0))),
        mostly_one_host=bool(by_host.max() > 2 * np.sort(by_host)[:-1].max(initial=0)),
    )
