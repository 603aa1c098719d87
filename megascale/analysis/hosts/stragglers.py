"""Find hosts that compute, launch or copy more slowly than their peers.

The others wait for such a host, so waits say little about who is late. Each device's own times are
compared instead, by the model in model.py.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.copy_rate import timed_copies
from megascale.analysis.hosts import model
from megascale.analysis.hosts.op_matrix import op_times
from megascale.analysis.hosts.pauses import Pauses, PausingHost, split_pauses
from megascale.analysis.hosts.side_by_side import SideBySide, host_slices
from megascale.analysis.job import Job, step_of
from megascale.analysis.steps.parts import (
    CoreSteps,
    Steps,
    own_gaps_ps,
    steps_where,
    usual_by_compilation,
)


class Straggler(Struct, frozen=True):
    host: int
    cause: str  # "slow_chip", "late_launch", "slow_copies" or "untraced_chip"
    cores: list[int]  # the slow ones, or those that wait for the untraced one
    own_ms: float  # in a step: its compute, its gap before launching, its copies, or that waiting
    peers_ms: float
    pauses: tuple[int, int] | None = None  # if late only now and then: in how many of its steps

    @property
    def excess_ms(self) -> float:
        return self.own_ms - self.peers_ms

    @property
    def is_steady(self) -> bool:
        return self.pauses is None


class Comparison(Struct, frozen=True):
    """One of each unit's own times against its peers', in ms a step."""

    hosts: Array
    cores: Array | None  # None if the units are whole hosts
    own_ms: Array
    scores: model.Scores

    @property
    def least_seen_ms(self) -> float | None:
        """The least excess that would show. None if no two units could be compared."""
        errors = self.scores.error[np.isfinite(self.scores.excess)] * self.scores.needed
        return arrays.median(errors) if np.isfinite(errors).any() else None


class Lateness(Struct, frozen=True):
    stragglers: list[Straggler]  # the latest first
    comparisons: dict[str, Comparison]  # by cause
    pausing: list[PausingHost]  # the hosts that pause most
    pauses: Pauses | None  # those that are no one host's


def find_lateness(
    job: Job, grid: SideBySide, copies: Columns, least_ms: float, spread: float, false_alarms: float
) -> Lateness:
    """A host that is late by under `least_ms` a step is left alone, however clearly that shows.

    `spread` is how much sound devices differ in the rate of their copies.
    """
    gaps_ms = grid.host_table(job.regular.all_gaps, lambda own: own_gaps_ps(own) / 1e9)
    launches = model.fit(gaps_ms)
    comparisons = {"late_launch": _of_hosts(launches, false_alarms)}
    if job.platform == "tpu":  # CPU devices share their cores with whatever else runs
        comparisons["slow_chip"] = _compute(job, grid, false_alarms)
    if arrays.rows_of(copies):
        comparisons["slow_copies"] = _copies(job, grid, copies, spread, false_alarms)
    if job.hosts_with_untraced_cores and job.is_whole:
        ici_ms = grid.host_table(job.regular.whole_runs, lambda own: own["ici_ps"] / 1e9)
        comparisons["untraced_chip"] = _of_hosts(model.fit(ici_ms), false_alarms)
    found = [s for cause, each in comparisons.items() for s in _slow(job, cause, each, least_ms)]
    pausing, pauses = split_pauses(job, grid, launches, least_ms, false_alarms)
    for each in (each for each in pausing if each.stands_out):
        usual_ms, cores = float(launches.level[each.host]), job.hosts[each.host].cores
        late = Straggler(each.host, "late_launch", cores, usual_ms, usual_ms, each.late)
        # One that is also late in every step has one fault, of both lengths.
        late = next((s for s in found if (s.host, s.cause) == (late.host, late.cause)), late)
        found = [straggler for straggler in found if straggler is not late]
        found.append(replace(late, own_ms=late.own_ms + each.excess_ms))
    found = sorted(_without_neighbours(job, found), key=lambda straggler: -straggler.excess_ms)
    return Lateness(found, comparisons, pausing, pauses)


def _slow(job: Job, cause: str, compared: Comparison, least_ms: float) -> list[Straggler]:
    excess_ms = compared.scores.excess
    slow, found = np.flatnonzero(compared.scores.is_slow & (excess_ms >= least_ms)), []
    for host, places in arrays.groups(compared.hosts[slow]).items():
        rows = slow[places]
        worst = rows[excess_ms[rows].argmax()]
        cores = job.hosts[host].cores if compared.cores is None else compared.cores[rows].tolist()
        own_ms = float(compared.own_ms[worst])
        found.append(Straggler(host, cause, cores, own_ms, own_ms - float(excess_ms[worst])))
    return found


def _of_hosts(levels: model.Levels, false_alarms: float) -> Comparison:
    level = levels.level
    scores = model.compare(level, levels.error, levels.freedom, false_alarms)
    in_doubt = model.could_be_pauses(levels, scores, false_alarms)
    scores = replace(scores, error=np.where(in_doubt, scores.excess, scores.error))
    return Comparison(np.arange(len(level)), None, level, scores)


def _of_devices(grid: SideBySide, logs: model.Scores, own_ms: Array) -> Comparison:
    cores = np.array([core for _, core in grid.devices], int)
    return Comparison(grid.hosts, cores, own_ms, logs.from_logs(own_ms))


def _compute(job: Job, grid: SideBySide, false_alarms: float) -> Comparison:
    """A slow chip takes longer over the same ops. One that only has more work does not."""
    runs = steps_where(job.regular.whole_runs, lambda own: own["compute_ps"] > 0)
    usual = np.log(usual_by_compilation(runs, "compute_ps"))
    times = grid.table(runs, lambda own: np.log(own["compute_ps"]) - usual[own["compilation"]])
    levels = model.fit(times)
    level = levels.level
    if not any(host.compute_is_merged for host in job.hosts):  # such a fixture keeps no single ops
        # Ops are summed over the whole capture, so take out what a few long runs added to them.
        by_chance = levels.pauses.sum(axis=1) / np.maximum(np.isfinite(times).sum(axis=1), 1)
        level = op_times(job, grid.devices).slowness() - by_chance
    level = level - _slower_slices(job, grid, level)
    scores = model.compare(level, levels.error, levels.freedom, false_alarms)
    own_ms = model.row_means(grid.table(runs, lambda own: own["compute_ps"] / 1e9))
    return _of_devices(grid, scores, own_ms)


def _slower_slices(job: Job, grid: SideBySide, level: Array) -> Array:
    """What a whole slice has in common is more work: machines don't slow down alike at once."""
    common, slices = np.zeros(len(level)), host_slices(job)[grid.hosts]
    known = np.isfinite(level)
    for number in arrays.distinct(slices[known & (slices >= 0)]).tolist():
        rows = np.flatnonzero(known & (slices == number))
        if len(arrays.distinct(grid.hosts[rows])) > 1:
            least, usual = level[rows].min(), np.quantile(level[known], 0.5, method="lower")
            common[rows] = max(least - usual, 0)
    return common


def _copies(
    job: Job, grid: SideBySide, copies: Columns, spread: float, false_alarms: float
) -> Comparison:
    """By the time that a byte takes, since the stages of a pipeline may copy different amounts."""
    time_ps, out_bytes, back_bytes = timed_copies(copies)
    size = out_bytes + back_bytes
    runs: Steps = {}
    for rows in arrays.slices(copies["host"], copies["core"]):
        core = int(copies["host"][rows.start]), int(copies["core"][rows.start])
        if (own := job.regular.whole_runs.get(core)) is not None:
            place = step_of(copies["start_ps"][rows], own) + 1
            ps, count = (np.bincount(place, v[rows], own.count + 1)[1:] for v in (time_ps, size))
            sums = {"run": own["run"], "ps": ps, "bytes": count}
            runs[core] = CoreSteps(arrays.select(sums, count > 0))
    logs = grid.table(runs, lambda own: np.log(own["ps"] / np.maximum(own["bytes"], 1)))
    times_ms = grid.table(runs, lambda own: own["ps"] / 1e9)
    # The older record doesn't say whose a copy is, so there only whole hosts can be compared.
    by_host = any(host.transfer_record != "action_graph" for host in job.hosts)
    if by_host:
        logs, times_ms = grid.host_means(logs), grid.host_means(times_ms)
    levels, own_ms = model.fit(logs), model.row_means(times_ms)
    scores = model.compare(levels.level, levels.error, levels.freedom, false_alarms, spread)
    if by_host:
        return Comparison(np.arange(len(own_ms)), None, own_ms, scores.from_logs(own_ms))
    return _of_devices(grid, scores, own_ms)


def _without_neighbours(job: Job, found: list[Straggler]) -> list[Straggler]:
    """Long in-slice waits show a chip that was not traced only if its whole slice has them.

    Any other fault holds up its host's neighbours in the same way, but not the host itself.
    """
    held = [straggler.host for straggler in found if straggler.cause == "untraced_chip"]
    if not held:
        return found
    slices = host_slices(job)
    free = np.delete(slices, held)
    return [s for s in found if s.cause != "untraced_chip" or slices[s.host] not in free]
