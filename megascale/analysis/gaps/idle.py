"""A host's idle time by what it was doing, over any part of a capture."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.steps.parts import Steps
from megascale.model import intervals
from megascale.model.host_code import Activity
from megascale.model.summary import HostSummary

Times = dict[Activity, float]  # in ms


class StepIdle(Struct, frozen=True):
    """The time between runs in a mean step of some hosts."""

    times: Times
    waited_share: float  # the share of it in gaps that began with the host waiting for a result
    usual_gap_ms: float  # half of that time is in gaps no longer than this
    gaps: float  # how many there are

    @property
    def total_ms(self) -> float:
        return sum(self.times.values())


def idle_within(host: HostSummary, start_ps: Array, end_ps: Array) -> Times:
    """The host's idle time inside these spans, which are on its own clock."""
    return _by_activity(host, _rows_within(host, start_ps, end_ps))


def step_idle(hosts: Sequence[HostSummary], steps: Steps) -> StepIdle:
    """The mean over the hosts that are in `steps`, each measured on its first core."""
    times: Counter[Activity] = Counter()
    first_cores = {host: own for (host, _), own in reversed(steps.items())}
    parts, gaps = [], 0.0
    for index, own in reversed(first_cores.items()):
        found = _rows_within(hosts[index], own["start_ps"], own["start_ps"] + own["step_ps"])
        weight = 1 / (own.count * len(first_cores))
        found["idle_ps"] *= weight
        gaps += len(arrays.distinct(found["start_ps"])) * weight
        times.update(_by_activity(hosts[index], found))
        parts.append(found)
    every = arrays.concat(parts, ("idle_ps",))
    if not (total_ps := every["idle_ps"].sum()):
        return StepIdle({}, 0, 0, 0)
    length_ps = every["end_ps"] - every["start_ps"]
    order = np.argsort(length_ps)
    middle = order[np.searchsorted(np.cumsum(every["idle_ps"][order]), total_ps / 2)]
    waited_ps = every["idle_ps"][every["after_wait"]].sum()
    return StepIdle(dict(times), float(waited_ps / total_ps), float(length_ps[middle]) / 1e9, gaps)


def _rows_within(host: HostSummary, start_ps: Array, end_ps: Array) -> Columns:
    """The rows of the host's `idle` table in the spans. One partly inside counts for that part."""
    idle = host.tables["idle"]
    inside_ps = intervals.covered_within(start_ps, end_ps, idle["start_ps"], idle["end_ps"])
    share = inside_ps / np.maximum(idle["end_ps"] - idle["start_ps"], 1)
    return arrays.select(idle | {"idle_ps": idle["idle_ps"] * share}, inside_ps > 0)


def _by_activity(host: HostSummary, rows: Columns) -> Times:
    sums_ps = np.bincount(rows["activity"], rows["idle_ps"]).tolist()
    return {host.code.activities[code]: ps / 1e9 for code, ps in enumerate(sums_ps) if ps}
