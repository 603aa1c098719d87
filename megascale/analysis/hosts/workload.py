"""Find uneven work: devices that compute for longer than others, though none of them is slow."""

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array
from megascale.analysis.hosts import model
from megascale.analysis.hosts.op_matrix import op_times
from megascale.analysis.hosts.side_by_side import SideBySide, host_slices
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import Core


class UnevenWork(Struct, frozen=True):
    excess_ms: float  # in a mean step, the busiest device's compute over that of the mean device
    usual_ms: float
    busiest_ms: float
    # If the same devices are the busiest in every step: how many, their slices, and the ops that
    # they spend longer in. All are empty if the load moves between devices.
    devices: int
    slices: list[int]
    ops: list[str]


def find_uneven_work(
    job: Job, grid: SideBySide, slow: set[Core], least_ms: float, false_alarms: float
) -> UnevenWork | None:
    """None unless the busiest device computes for `least_ms` a step longer than the mean device.

    Devices that are known to be `slow` are left out.
    """
    compute_ms = grid.table(job.steps, lambda own: own["compute_ps"] / 1e9)
    compute_ms[[device in slow for device in grid.devices]] = np.nan
    seen = np.isfinite(compute_ms).sum(axis=0)
    most_have = 2 * seen > max(seen.max(initial=0), 2)
    compute_ms = compute_ms[:, most_have]
    if not compute_ms.size:
        return None
    busiest_ms, mean_ms = np.nanmax(compute_ms, axis=0).mean(), model.row_means(compute_ms.T).mean()
    if busiest_ms - mean_ms < least_ms:
        return None
    levels = model.fit(compute_ms - np.nanmin(compute_ms, axis=0))
    # Compare with the least busy device, since most may be busy, as in a pipeline's middle stages.
    lightest = int(np.nanargmin(levels.level))
    margin = model.beyond_chance(levels.freedom, false_alarms / len(compute_ms) ** 2) * 2**0.5
    over_ms = levels.level - levels.level[lightest]
    busy = np.flatnonzero((over_ms > margin * levels.error) & (over_ms > busiest_ms - mean_ms))
    times = float(busiest_ms - mean_ms), float(mean_ms), float(busiest_ms)
    if not len(busy):
        return UnevenWork(*times, 0, [], [])
    rows = [int(busy[over_ms[busy].argmax()]), lightest]
    own_ms = model.row_means(compute_ms[rows])
    slices = sorted(set(host_slices(job)[grid.hosts[busy]].tolist()) - {-1})
    ops = _longer_ops(job, [grid.devices[row] for row in rows], own_ms)
    return UnevenWork(times[0], float(own_ms[1]), float(own_ms[0]), len(busy), slices, ops)


def _longer_ops(job: Job, devices: list[Core], compute_ms: Array) -> list[str]:
    """The fewest ops that hold half of the first device's extra time over the second's."""
    times = op_times(job, devices)
    shares = times.total_ps / np.maximum(times.total_ps.sum(axis=1, keepdims=True), 1)
    extra_ms = shares[0] * compute_ms[0] - shares[1] * compute_ms[1]
    top = np.argsort(-extra_ms)
    count = int((extra_ms[top].cumsum() < extra_ms.sum() / 2).sum()) + 1
    return list(dict.fromkeys(times.names[op] for op in top[:count]))
