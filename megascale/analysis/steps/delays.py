"""How much longer than usual each of a core's steps took, and in which part."""

import numpy as np

from megascale._common.arrays import Array, Columns
from megascale.analysis.steps.parts import lower_median, lower_medians


def core_delays(steps: Columns) -> Columns:
    """A row of DELAYS for each of one core's steps, which are cut from start to start."""
    # The wait in a barrier can fall in a small module that is launched before the step's.
    run_ps = steps["run_end_ps"] - steps["start_ps"]
    waited_ps = run_ps + steps["barrier_ps"] - steps["run_barrier_ps"]
    pause_ps = _over_usual(steps["launch_gap_ps"])
    long_run_ps, whole = np.zeros_like(waited_ps), steps["step"] >= 0
    long_run_ps[whole] = _over_its_compilation(waited_ps[whole], steps["compilation"][whole])
    # The run after the last step may be cut off, so take it to be as quick as any.
    next_run_ps = np.append(long_run_ps[1:], long_run_ps.min())
    module_ps = _over_usual(steps["step_ps"] - steps["launch_gap_ps"] - waited_ps)
    return {
        "pause_ps": pause_ps,
        "module_ps": module_ps,
        "undelayed_ps": steps["step_ps"] - pause_ps - module_ps - long_run_ps,
        "run_ps": long_run_ps,
        "host_ps": _over_usual(pause_ps + next_run_ps),
    }


def _over_usual(times_ps: Array) -> Array:
    return times_ps - lower_median(times_ps) if len(times_ps) else times_ps


def _over_its_compilation(runs_ps: Array, compilation: Array) -> Array:
    """How much longer each run took than is usual for its compilation.

    A compilation that ran only once has no usual time, so it is compared with all the runs.
    """
    if (compilation == compilation[:1]).all():
        return _over_usual(runs_ps)
    repeats = np.bincount(compilation)[compilation] > 1
    return np.where(repeats, runs_ps - lower_medians(compilation, runs_ps), _over_usual(runs_ps))
