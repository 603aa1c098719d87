"""Put hosts on one clock, using moments that two of them both saw.

Three kinds of moment are tried in turn: a transfer that both hosts recorded, the end of an in-slice
collective, and the end of a recv-done that stalled on both. If a moment is really shared, the two
clocks differ by the same amount each time, so a kind whose differences scatter is not used.

Steps look alike, so an offset that is wrong by whole steps fits nearly as well. The hosts' wall
clocks choose among such offsets, unless small differences in the steps' lengths clearly pick one.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale._native.pairing import STALLED_PS
from megascale.analysis.dcn.network import Network
from megascale.analysis.dcn.offsets import Offsets
from megascale.analysis.dcn.shared_transfers import FEWEST_MATCHES
from megascale.analysis.job import Job
from megascale.analysis.steps.interruptions import WALL_CLOCK_ERROR_PS
from megascale.model.topology import slice_of

_MOST_ANCHORS = 500  # moments that are matched. More would only take longer
_KEY_NS = 2**52  # longer than any capture, so that key and time sort as one number
_KEYS = 1021  # a prime. Two ops that get the same key only add outliers
_MOST_SCATTER_PS = 3 * 10**8  # two hosts' stalls for one collective end about this close together
_EXACT_PS = 2 * 10**7  # as close as the ends of an ICI collective are
_GUESSES_WITH_WALL_CLOCK, _GUESSES_WITHOUT = 5, 32  # offsets of whole steps that are tried


class Clocks(Struct):
    reference: int
    offset_ps: Array  # add to a host's times; NaN where nothing relates it to the reference
    uncertainty_ps: Array  # NaN where only the wall clock gives the offset

    def aligned(self, host: int) -> bool:
        return bool(np.isfinite(self.uncertainty_ps[host]))

    def shift_ps(self, host: int) -> int:
        """For drawing: a host that can't be placed starts where the reference does."""
        return int(np.nan_to_num(self.offset_ps[host]))


class _Fit(NamedTuple):
    offset_ps: float
    scatter_ps: float
    matches: int

    @property
    def is_exact(self) -> bool:
        return self.scatter_ps < _EXACT_PS and self.matches >= 2 * FEWEST_MATCHES


class _Anchors:
    """Lists a host's moments of each kind. Each is one number: which op it was, and when, in ns."""

    def __init__(self, job: Job, network: Network):
        self._job = job
        self._slices = [int(slice_of(ids[0])) if len(ids) else None for ids in network.devices]

    def in_slice(self, host: int, _: int) -> Array:
        runs = self._job.hosts[host].tables["runs"]
        ends = runs["synced_ps"][
            (runs["core"] == self._job.first_core(host)) & (runs["synced_ps"] >= 0)
        ]
        return _keyed(ends * 0, ends)

    def stalls(self, host: int, _: int) -> Array:
        found = self._job.core_occurrences(host, self._job.first_core(host))
        rows = np.flatnonzero(found["end_ps"] - found["wait_ps"] > STALLED_PS)
        return _keyed(self._job.matching_codes[found["collective"][rows]], found["end_ps"][rows])

    def routes(
        self, host: int, placed: list[int]
    ) -> Iterator[tuple[int, Callable[[int, int], Array], float]]:
        """Ways to align `host`: one of the `placed` hosts, a kind of moment, and a tolerance.

        The tolerance is how far apart two hosts may see one such moment.
        """
        if (own_slice := self._slices[host]) is not None:
            mates = (h for h in placed if self._slices[h] == own_slice)
        else:  # names usually sort by slice, and a wrong guess shows as scatter
            mates = (h for h in placed if abs(h - host) == 1)
        yield from ((h, self.in_slice, STALLED_PS) for h in islice(mates, 2))
        yield placed[0], self.stalls, _MOST_SCATTER_PS


def _keyed(keys: Array, times_ps: Array) -> Array:
    return np.sort(keys % _KEYS * _KEY_NS + times_ps // 1000 + _KEY_NS // 2)


def align(job: Job, network: Network) -> Clocks:
    hosts = range(len(job.hosts))
    steps = cache(lambda host: job.detailed_steps(host, job.first_core(host))["run_end_ps"])
    reference = max(hosts, key=lambda host: len(steps(host)))
    starts = [host.start_ns for host in job.hosts]
    wall = [
        (own - first) * 1000 if own and (first := starts[reference]) else np.nan for own in starts
    ]
    clocks = Clocks(reference, np.array(wall, float), np.full(len(hosts), np.nan))
    clocks.offset_ps[reference] = clocks.uncertainty_ps[reference] = 0
    anchors, placed = _Anchors(job, network), _place_group(clocks, network.offsets, reference)
    tried: set[tuple] = set()
    step_ps = job.step.step_ms * 1e9 if job.step else WALL_CLOCK_ERROR_PS
    # Going out from the reference and back again reaches hosts that know only their neighbours.
    outward = sorted(hosts, key=lambda host: abs(host - reference))
    for host in (*outward, *outward[::-1], *outward):
        for other, kind, floor_ps in () if clocks.aligned(host) else anchors.routes(host, placed):
            if (host, other, kind) in tried:
                continue
            tried.add((host, other, kind))
            guesses = (steps(other)[:, None] - steps(host)[:2][-1:]).ravel().astype(float)
            known = wall[host] - clocks.offset_ps[other]
            if fit := _best_fit(
                kind(host, other), kind(other, host), guesses, known, step_ps, floor_ps
            ):
                clocks.offset_ps[host] = clocks.offset_ps[other] + fit.offset_ps
                clocks.uncertainty_ps[host] = np.hypot(
                    clocks.uncertainty_ps[other], fit.scatter_ps + floor_ps
                )
                placed += _place_group(clocks, network.offsets, host)
                break
    return clocks


def _place_group(clocks: Clocks, offsets: Offsets, host: int) -> list[int]:
    """Place the hosts that transfers relate to this one, which is placed. Returns them all."""
    count = len(clocks.offset_ps)
    shift_ps = offsets.shift_ps[:count] - offsets.shift_ps[host]
    others = (
        (offsets.group[:count] == offsets.group[host])
        & np.isfinite(shift_ps)
        & np.isnan(clocks.uncertainty_ps)
    )
    clocks.offset_ps[others] = clocks.offset_ps[host] + shift_ps[others]
    own_ps = np.hypot(clocks.uncertainty_ps[host], offsets.uncertainty_ps[host])
    clocks.uncertainty_ps[others] = np.hypot(own_ps, offsets.uncertainty_ps[:count][others])
    return [host, *np.flatnonzero(others).tolist()]


def _best_fit(
    own: Array, theirs: Array, guesses: Array, wall: float, step_ps: float, floor_ps: float
) -> _Fit | None:
    """The offset that best lays one host's moments on another's, or None if that is in doubt.

    `guesses` are the offsets that pair one step of the host with each step of the other. `wall` is
    the offset by their wall clocks, or NaN.
    """
    if min(len(own), len(theirs)) < FEWEST_MATCHES:
        return None
    timed = bool(np.isfinite(wall))
    if timed:
        guesses = np.append(wall, guesses[np.abs(guesses - wall) < WALL_CLOCK_ERROR_PS + step_ps])
    most = _GUESSES_WITH_WALL_CLOCK if timed else _GUESSES_WITHOUT
    guesses = guesses[np.argsort(np.abs(guesses - np.nan_to_num(wall)))[:most]]
    fits = [fit for guess in guesses.tolist() if (fit := _fit(own, theirs, guess, step_ps))]
    fits = [fit for fit in fits if fit.scatter_ps < min(floor_ps, _MOST_SCATTER_PS)]
    if timed:  # only an exact fit may move the wall clock by a step
        fits = [f for f in fits if abs(f.offset_ps - wall) < WALL_CLOCK_ERROR_PS]
        fits = [f for f in fits if f.is_exact or abs(f.offset_ps - wall) < step_ps / 2]
    # Any guess fits well where the captures barely overlap, so drop those that match few moments.
    rivals = [fit for fit in fits if 2 * fit.matches >= max(f.matches for f in fits)]
    if not rivals:
        return None
    best = min(rivals, key=lambda fit: fit.scatter_ps)
    others = [fit for fit in rivals if abs(fit.offset_ps - best.offset_ps) > 2 * _MOST_SCATTER_PS]
    if all(best.scatter_ps < fit.scatter_ps / 4 for fit in others):
        return best
    return min(rivals, key=lambda fit: abs(fit.offset_ps - wall)) if timed else None


def _fit(own: Array, theirs: Array, offset_ps: float, step_ps: float) -> _Fit | None:
    mine = own[:: len(own) // _MOST_ANCHORS + 1]
    if abs(offset_ps) > _KEY_NS * 250:
        return None
    times = theirs % _KEY_NS
    first_ns, last_ns = times.min() - step_ps / 2000, times.max() + step_ps / 2000
    for _ in range(2):  # the second pass matches from a better start
        moved = mine + int(offset_ps / 1000)
        gap = (theirs[arrays.nearest(theirs, moved)] - moved) * 1000.0
        # Only the time in which both hosts were capturing can have matches.
        shared = (moved % _KEY_NS >= first_ns) & (moved % _KEY_NS <= last_ns)
        gap = np.sort(gap[shared & (np.abs(gap) < step_ps / 2)])
        if len(gap) < FEWEST_MATCHES:
            return None
        # Use the three fifths that agree best. An op that stalled on only one host is an outlier.
        most = max(len(gap) * 3 // 5, FEWEST_MATCHES) - 1
        first = int(np.argmin(gap[most:] - gap[: len(gap) - most]))
        offset_ps += float(gap[first + most // 2])
    return _Fit(offset_ps, float(gap[first + most] - gap[first]), len(gap))
