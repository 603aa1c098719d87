"""A core's regular steps are a choice of rows, and no copy of them."""

import numpy as np
import pytest

import megascale
from tests.summary.test_cut_ahead import long_capture


def test_regular_steps_are_read_from_their_hosts_table(tmp_path):
    job = megascale.analyze(long_capture(tmp_path))._job
    table, steps = job.hosts[0].tables["steps"], job.steps[0, 0]
    assert set(range(128)) - set(steps["step"].tolist()) == {59}  # which has the long pause
    assert np.shares_memory(steps.only(slice(59))["start_ps"], table["start_ps"])
    assert steps.only(steps["step"] > 57).only(slice(2))["step"].tolist() == [58, 60]
    assert steps.mean("step_ps") == steps["step_ps"].mean()
    assert steps.variance("step_ps") == pytest.approx(steps["step_ps"].var(ddof=1))
