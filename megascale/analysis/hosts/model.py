"""The one model of who is slow. It is fitted to compute, launches, copies and links in turn.

    time[unit, step] = the unit's level + the step's effect + a pause, now and then + noise

A unit is a device, a host or a pair of hosts. One whose level is clearly above its peers' is slow.
A pause that most units share belongs to the step, and any other is that unit's own.
"""

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array

ALIKE = 1.5  # delays within this factor of each other may have one cause
_PAUSE_BY_CHANCE = 1e-4  # a time that noise would give less often than this is a pause
OWN_QUANTILE = 0.25  # trouble only adds time, so this is a unit's level even if it often pauses
_QUARTILE_OF_NOISE = 0.319  # a quarter of normal noise lies within this many standard deviations


class Levels(Struct, frozen=True):
    """Arrays have a row for each unit. NaN is unknown."""

    level: Array  # its mean time, without pauses
    steps: Array  # how many that mean is over
    noise: float  # the standard deviation of one step's time
    freedom: int  # the degrees of freedom of `noise`
    pauses: Array  # [unit, step]: the pause's length, or 0

    @property
    def error(self) -> Array:
        error: Array = self.noise / np.sqrt(np.maximum(self.steps, 1))
        return error


class Scores(Struct, frozen=True):
    """Arrays have a value for each unit, and NaN for one that has no peer to compare with."""

    usual: float  # the peers' level
    excess: Array  # its level over that
    error: Array  # the standard error of `excess`
    needed: float  # how many errors chance alone could give to some unit

    @property
    def is_slow(self) -> Array:
        is_slow: Array = self.excess > self.needed * self.error
        return is_slow

    def from_logs(self, own: Array) -> "Scores":
        """Scores of logs, in the units of `own`, which is what each unit took."""
        excess = -own * np.expm1(-self.excess)
        scale = np.divide(excess, self.excess, out=own.copy(), where=self.excess != 0)
        return Scores(np.nan, excess, self.error * scale, self.needed)


def fit(times: Array) -> Levels:
    """`times` is [unit, step], with NaN where a unit lacks the step."""
    start = times - low_quantile(times, OWN_QUANTILE)[:, None]
    is_usual, noise, freedom = _without_pauses(start)
    level, is_pause = _mean(times, is_usual), ~is_usual & (start > 0)
    residuals = np.subtract(times, level[:, None], out=start)  # a large job's table is 100 MB
    pauses = np.where(is_pause, residuals, 0)
    # What moves all units together, such as the data of a step, is no noise between them.
    step_effect = _mean(residuals.T, is_usual.T)
    left = freedom - int(is_usual.any(axis=0).sum()) + 1
    if left >= times.shape[1]:
        residuals -= step_effect
        between = _deviation(residuals[is_usual], left)
        if between < noise:
            noise, freedom = between, left
    return Levels(level, is_usual.sum(axis=1), noise, freedom, pauses)


def step_pauses(levels: Levels, seen: Array) -> Array:
    """For each step, the pause that most units had in it. `seen` says which units have the step."""
    most_had = low_quantile(np.where(seen, levels.pauses, np.nan).T, 0.5)
    alike = (levels.pauses > most_had / ALIKE) & (levels.pauses < most_had * ALIKE)
    is_shared = (seen.sum(axis=0) > 1) & (2 * alike.sum(axis=0) >= seen.sum(axis=0))
    return np.where(is_shared, most_had, 0)


def least_pause(times: Array) -> float:
    """The shortest delay that the noise of these times does not explain."""
    _, noise, freedom = _without_pauses(times - low_quantile(times, OWN_QUANTILE)[:, None])
    return beyond_chance(freedom, _PAUSE_BY_CHANCE) * noise if freedom else 0


def _without_pauses(start: Array) -> tuple[Array, float, int]:
    """Which times are usual, and their noise: it is widened until it takes in no more of them."""
    is_usual = _near_the_start(np.abs(start))
    while True:
        residuals = start - _mean(start, is_usual)[:, None]
        freedom = int(np.count_nonzero(is_usual) - is_usual.any(axis=1).sum())
        noise = _deviation(residuals[is_usual], freedom)
        most = beyond_chance(freedom, _PAUSE_BY_CHANCE) * noise
        wider = is_usual | (np.abs(residuals, out=residuals) <= most)
        if np.array_equal(wider, is_usual):
            return is_usual, noise, freedom
        is_usual = wider


def _near_the_start(distance: Array) -> Array:
    is_known = np.isfinite(distance)
    # Each row's own low quantile is at a distance of 0, which says nothing of the noise.
    known, zeros = distance[is_known], int(is_known.any(axis=1).sum())
    count, noise = len(known) - zeros, 0
    if count:
        known.partition(quartile := zeros + count // 4)
        noise = known[quartile] / _QUARTILE_OF_NOISE
    return distance <= beyond_chance(max(count, 1), _PAUSE_BY_CHANCE) * noise


def compare(
    level: Array, error: Array, freedom: int, false_alarms: float, spread: float | None = None
) -> Scores:
    """`false_alarms` bounds the chance that noise alone makes any unit slow.

    Sound units differ too, by `spread`. By default the faster half shows how much.
    """
    ranked = np.sort(level[np.isfinite(level)])
    if len(ranked) < 2:
        return Scores(np.nan, level * np.nan, level * np.nan, np.nan)
    middle = (len(ranked) - 2) // 2  # the lower median of a slow unit's peers
    if spread is None:
        spread = _deviation(ranked[:middle] - ranked[middle], middle)
    error = np.fmax(error, spread) * np.sqrt(1 + 1 / (len(ranked) - 1))
    needed = beyond_chance(freedom + middle, false_alarms / len(ranked))
    return Scores(float(ranked[middle]), level - ranked[middle], error, needed)


def could_be_pauses(levels: Levels, scores: Scores, false_alarms: float) -> Array:
    """Which slow units may only have paused in each of their few steps, as others do in some."""
    lengths = np.sort(levels.pauses[levels.pauses > 0])
    low, high = np.searchsorted(lengths, [scores.excess / ALIKE, scores.excess * ALIKE])
    rate = (high - low) / max(len(lengths) + levels.steps.sum(), 1)
    steps = levels.steps + np.count_nonzero(levels.pauses, axis=1)
    could: Array = (len(rate) * rate**steps > false_alarms) | (steps < 2)
    return could & scores.is_slow


def beyond_chance(freedom: int, chance: float) -> float:
    """A value that Student's t passes with less than this chance."""
    return float(np.sqrt(freedom * (chance ** (-2 / freedom) - 1))) if freedom > 0 else np.nan


def low_quantile(times: Array, share: float) -> Array:
    """Of each row's known times, rounded down to one of them."""
    if not times.shape[1]:
        return np.full(len(times), np.nan)
    place = (share * np.maximum(np.isfinite(times).sum(axis=1) - 1, 0)).astype(int)
    return np.sort(times, axis=1)[np.arange(len(times)), place]


def row_means(times: Array) -> Array:
    """Of each row's known times. Unlike `np.nanmean`, it doesn't warn of a row that has none."""
    return _mean(times, np.isfinite(times))


def _mean(times: Array, counted: Array) -> Array:
    count = counted.sum(axis=1)
    mean: Array = np.where(counted, times, 0).sum(axis=1) / np.where(count, count, np.nan)
    return mean


def _deviation(residuals: Array, freedom: int) -> float:
    return float(np.sqrt((residuals**2).sum() / freedom)) if freedom > 0 else np.nan
