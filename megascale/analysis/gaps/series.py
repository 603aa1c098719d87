"""Each step of one core in turn, for a plot. The `steps` table has only the regular ones."""

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import NO_STEPS
from megascale.model.results.steps import Interruption


class StepSeries(Struct, frozen=True):
    host: str
    number: Array
    step_ms: Array
    gap_ms: Array  # the part that lies between runs
    is_interrupted: Array
    interruptions: dict[int, Interruption]  # by a place in the arrays


def step_series(job: Job) -> StepSeries:
    """The steps of the most idle core. Hosts wait for each other, so it shows each interruption."""
    every = job.regular.all_gaps
    index, core = max(every, key=lambda each: every[each]["launch_gap_ps"].sum(), default=(0, 0))
    steps = every.get((index, core), NO_STEPS)
    # The first is left out unless it is interrupted, as the capture may have cut its run.
    steps = steps.only((steps["step"] >= 0) | steps["is_interrupted"])
    is_interrupted = steps["is_interrupted"]
    host, marked = job.hosts[index], {}
    first_ns = min((each.start_ns for each in job.hosts if each.start_ns), default=0)
    later_ms = ((host.start_ns or first_ns) - first_ns) / 1e6
    places = np.flatnonzero(is_interrupted)
    ended_ms = steps["run_end_ps"][places] / 1e9 + later_ms
    for found in job.interruptions if len(places) else ():
        marked[int(places[np.abs(ended_ms - found.start_ms).argmin()])] = found
    step_ms, gap_ms = (steps[name] / 1e9 for name in ("step_ps", "launch_gap_ps"))
    return StepSeries(host.host, steps["step"], step_ms, gap_ms, is_interrupted, marked)
