"""The model of who is slow, on tables of made-up times."""

import numpy as np
import pytest
from pytest import approx

from megascale.analysis.hosts import model
from megascale.diagnose.thresholds import FALSE_ALARMS


def scores(times):
    levels = model.fit(times)
    return model.compare(levels.level, levels.error, levels.freedom, FALSE_ALARMS)


NOISES = {
    "normal": lambda chance, shape: chance.normal(0, 1, shape),
    "skewed": lambda chance, shape: chance.lognormal(0, 0.5, shape),
    "with_pauses": lambda chance, shape: (
        chance.normal(0, 1, shape) + 50 * (chance.random(shape) < 0.1)
    ),
    "shared": lambda chance, shape: chance.normal(0, 1, shape) + chance.normal(0, 9, shape[1]),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", [(2, 4), (4, 3), (8, 5), (16, 3), (32, 12)])
def test_noise_alone_stays_within_the_stated_false_alarms(noise, shape):
    chance = np.random.default_rng(0)
    alarms = 0
    for times in (NOISES[noise](chance, shape) for _ in range(300)):
        found = scores(times)
        alarms += (
            found.is_slow > model.could_be_pauses(model.fit(times), found, FALSE_ALARMS)
        ).any()
    # The rate is stated for normal noise. docs/diagnosis.md gives that of skewed noise too.
    assert alarms <= (3 if noise in ("skewed", "with_pauses") else 1) * FALSE_ALARMS * 300


def test_the_three_effects_are_told_apart():
    times = np.random.default_rng(0).normal(100, 0.1, (6, 10))
    times[2] += 5
    times[:, 4] += 300
    times[5, 7] += 40
    times[0, :3] = np.nan
    levels, found = model.fit(times), scores(times)
    assert np.flatnonzero(found.is_slow).tolist() == [2] and found.excess[2] == approx(5, abs=0.2)
    step_pauses = model.step_pauses(levels, np.isfinite(times))
    assert step_pauses == approx(300 * (np.arange(10) == 4), abs=0.5)
    assert levels.pauses[5, 7] == approx(40, abs=0.5) and np.count_nonzero(levels.pauses) == 7
    assert levels.noise == approx(0.1, rel=0.3)


def test_the_error_is_that_of_the_excess():
    chance = np.random.default_rng(1)
    found = [scores(chance.normal(0, 1, (8, 9)) + 10 * np.eye(8)[:, :1]) for _ in range(200)]
    stated = np.mean([each.error[0] for each in found])
    assert np.std([each.excess[0] for each in found]) == approx(stated, rel=0.2)


def test_what_moves_every_unit_does_not_hide_a_slow_one():
    chance = np.random.default_rng(2)
    times = chance.normal(0, 0.1, (8, 8)) + chance.normal(100, 10, 8)
    times[3] += 2
    assert np.flatnonzero(scores(times).is_slow).tolist() == [3]


@pytest.mark.parametrize(("units", "slow"), [(2, [0]), (3, [0, 1]), (4, [1, 3]), (8, [0, 1, 2, 3])])
def test_slow_units_do_not_hide_each_other(units, slow):
    times = np.random.default_rng(3).normal(0, 0.1, (units, 6))
    times[slow] += 5
    assert np.flatnonzero(scores(times).is_slow).tolist() == slow


@pytest.mark.parametrize("times", [np.ones((1, 5)), np.ones((3, 0)), np.full((3, 4), np.nan)])
def test_with_no_peer_or_no_times_nothing_is_slow(times):
    assert np.isnan(scores(times).excess).all()
