"""Steps that repeat in a pattern, such as a pause in every third step, and the step's uncertainty.

A capture seldom holds a whole number of such cycles, so its mean would depend on where it began.
The mean is therefore taken over whole cycles, and the pattern is not counted as noise.
"""

from collections.abc import Collection
from typing import TypeVar

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.steps.parts import CoreSteps, Steps

T = TypeVar("T")
LONGEST_CYCLE = 12  # in steps. What recurs less often than this counts as rare
_LEAST_SWING = 0.03  # of the step: a smaller pattern moves the mean too little to matter
_BY_CHANCE = 0.01  # how often noise may pass for a cycle of a given length
_MOST_CORES = 32  # cores step together, so a sample of them shows the pattern


def period_of(numbers: Array, values: Array) -> int:
    """The length of the shortest cycle that the values of these steps repeat in, or 1."""
    # The capture must hold the cycle one and a half times, and two steps more than its length.
    for length in range(2, min(LONGEST_CYCLE, len(values) - 2, 2 * len(values) // 3) + 1):
        place = numbers % length
        counts = np.bincount(place, minlength=length)
        # The largest value has to be seen again, or any single long step would make a cycle.
        if not counts.all() or counts[place[values.argmax()]] < 2:
            continue
        # A real cycle leaves little variance unexplained. Noise leaves as little as a share s with
        # a chance of about s ** (n / 2), for n steps past the first cycle. In a long capture even
        # a faint pattern would pass that test, so it must also explain half of the variance.
        most_left = min(_BY_CHANCE ** (2 / (len(values) - length)), 0.5)
        if _variance(values, place) < most_left * values.var(ddof=1):
            return length
    return 1


def cycle_length(steps: Steps) -> int:
    """The number of steps after which most cores' step times repeat, or 1."""
    found = [_core_cycle(own) for own in some_cores(steps.values())]
    votes = np.bincount(np.array(found, int), minlength=2)
    length = int(votes.argmax())
    return length if 2 * votes[length] > len(found) else 1


def some_cores(cores: Collection[T]) -> list[T]:
    return list(cores)[:: len(cores) // _MOST_CORES + 1]


def _core_cycle(steps: CoreSteps) -> int:
    numbers, step_ps = steps["step"], steps["step_ps"]
    if len(step_ps) < 3 or step_ps.std() < _LEAST_SWING * step_ps.mean():
        return 1
    # Two compilations that take turns are a cycle even if noise hides it in the times.
    turns = [arrays.distinct(steps["compilation"][numbers % 2 == turn]) for turn in (0, 1)]
    take_turns = len(turns[0]) == len(turns[1]) == 1 and turns[0] != turns[1]
    return max(period_of(numbers, step_ps), 2 if take_turns else 1)


def _variance(values: Array, place: Array) -> float:
    """The variance that is left once each place in the cycle is given its own mean."""
    counts = np.bincount(place)
    means = np.bincount(place, values) / np.maximum(counts, 1)
    return float(((values - means[place]) ** 2).sum() / (len(values) - np.count_nonzero(counts)))


def in_whole_cycles(steps: CoreSteps, length: int) -> Array:
    """Which steps to keep, so that each place in the cycle has as many. The last ones go."""
    place, kept = steps["step"] % length, np.ones(steps.count, bool)
    counts = np.bincount(place, minlength=length)
    for own in np.flatnonzero(counts > (cycles := counts.min())):
        kept[np.flatnonzero(place == own)[cycles:]] = False
    return kept


def uncertainty_ms(steps: Steps, length: int) -> float | None:
    """The standard error of the mean step. Cores step together, so more of them don't lower it."""
    hosts, errors = len({host for host, _ in steps}), []
    for own in some_cores(steps.values()):
        step_ps, numbers = own["step_ps"], own["step"]
        # Until a cycle has been seen twice over, it may be chance, and so counts as noise.
        place = numbers % (length if len(step_ps) >= 2 * length else 1)
        if len(step_ps) <= len(arrays.distinct(place)):
            continue
        variance = _variance(step_ps, place)
        # When hosts take turns to pause, a long step is followed by a short one, and the runs
        # still end at an even pace. Only the pauses at the capture's edges then move the mean.
        follows = np.diff(numbers) == 1
        paces = np.diff(own["run_end_ps"])[follows]
        if len(paces) >= 2 and 3 * paces.var() < step_ps[1:][follows].var():
            variance = min(variance, paces.var(ddof=1) + variance / len(step_ps) / hosts)
        errors.append(variance / len(step_ps))
    # The mean and not the median: a few noisy cores among steady ones still move the mean step.
    return float(np.sqrt(errors).mean()) / 1e9 if errors else None
