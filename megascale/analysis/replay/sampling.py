"""Choose which hosts and steps to replay: few enough to be quick."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.hosts.strays import own_devices
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import Core, own_gaps_ps
from megascale.model import topology

_MOST_TRANSFERS = 20_000  # over all hosts and steps: about 5 ms for each play
_MOST_HOSTS, _MOST_STEPS = 16, 24
_ENOUGH = 4  # slices, and steps, before more hosts of each slice are worth as much


class Sample(Struct):
    cores: list[Core]  # one for each device. The first is the lead
    ids: list[int]  # of those devices
    steps: list[Array]  # for each, rows of its `detailed_steps`
    weights: Array


def step_occurrences(found: Columns, steps: Columns, step: int) -> Columns:
    """Of one core's occurrences, those wholly inside a step, in the order of their sends."""
    start = steps["start_ps"][step]
    rows = np.flatnonzero(
        (found["start_ps"] >= start) & (found["end_ps"] <= start + steps["step_ps"][step])
    )
    return arrays.select(found, rows[np.argsort(found["start_ps"][rows], kind="stable")])


def choose(job: Job, clocks: Clocks, suspects: Collection[int]) -> Sample | None:
    """Sample the suspect hosts, and then those with the most work, which the others wait for."""
    steps = {core: job.detailed_steps(*core) for core in job.stepping_cores}
    own_ps = {
        (host, core): _own_ps(table)
        for (host, core), table in steps.items()
        if arrays.rows_of(table) and core not in job.hosts[host].second_cores
    }
    if not own_ps:
        return None
    ranked = sorted(own_ps, key=lambda core: (core[0] not in suspects, -own_ps[core].mean()))
    lead = ranked[0]
    ids = {host: _device_ids(job, host) for host, _ in ranked}
    a_step = _transfers_a_step(job, lead)
    room = _MOST_TRANSFERS // (a_step * min(len(own_ps[lead]) + 1, _ENOUGH))
    hosts = _as_a_grid(ids, suspects)[: np.clip(room, len(suspects) + 2, _MOST_HOSTS)]

    cores = [lead, *(core for core in own_ps if core[0] in hosts and core != lead)]
    shifts_ps = {host: clocks.shift_ps(host) - clocks.shift_ps(lead[0]) for host in hosts}
    rows = [_same_steps(steps[core], steps[lead], shifts_ps[core[0]]) for core in cores]
    busiest_ps = np.max([own_ps[core][own] for core, own in zip(cores, rows, strict=True)], axis=0)
    count = int(np.clip(_MOST_TRANSFERS // (a_step * len(hosts)) - 1, 2, _MOST_STEPS))
    chosen, weights = _stand_ins(busiest_ps, count)
    return Sample(
        cores, [ids[host][core] for host, core in cores], [own[chosen] for own in rows], weights
    )


def _own_ps(steps: Columns) -> Array:
    """The time in each step that is no wait for another core."""
    own_ps: Array = steps["step_ps"] - steps["dcn_stall_ps"] - steps["ici_ps"] - steps["barrier_ps"]
    # A step is played after the gap that came before it.
    own_ps += np.roll(own_gaps_ps(steps), 1) - own_gaps_ps(steps)
    return own_ps


def _device_ids(job: Job, host: int) -> dict[int, int]:
    """By core. With no record, hosts are taken to be in order, or else each in its own slice."""
    summary = job.hosts[host]
    cores = [core for core in summary.cores if core not in summary.second_cores]
    ids = own_devices(summary).tolist()
    if not ids and len(job.hosts) == job.topology.host_count:
        ids = job.topology.devices_of(host)
    if not ids and not job.collectives:
        ids = [topology.device_id(0, host * len(cores) + place) for place in range(len(cores))]
    if len(ids) < len(cores):
        ids = [topology.device_id(host, place) for place in range(len(cores))]
    return dict(zip(cores, ids, strict=False))


def _transfers_a_step(job: Job, core: Core) -> int:
    """About how many a host receives, and one for the step itself."""
    summary, steps = job.hosts[core[0]], job.detailed_steps(*core)
    found = step_occurrences(job.core_occurrences(*core), steps, arrays.rows_of(steps) // 2)
    received = np.count_nonzero(~summary.tables["transfers"]["outgoing"])
    each = received / max(arrays.rows_of(summary.tables["occurrences"]), 1) or _ENOUGH
    return int((arrays.rows_of(found) * max(each, 1) + 1) * len(summary.cores))


def _as_a_grid(ids: dict[int, dict[int, int]], suspects: Collection[int]) -> list[int]:
    """Order the hosts so that any first few exchange data mostly with each other.

    A host's peers have its place in the other slices. `ids` has the hosts in order of interest.
    """
    slices: dict[int, int] = {}
    places: dict[int, int] = {}
    keys = {}
    for host, own in ids.items():
        first = min(own.values())
        row = slices.setdefault(topology.slice_of(first), len(slices))
        column = places.setdefault(topology.index_in_slice(first), len(places))
        keys[host] = host not in suspects, row >= _ENOUGH, column, row
    return sorted(keys, key=keys.__getitem__)


def _same_steps(own: Columns, lead: Columns, shift_ps: int) -> Array:
    """For each of the lead's steps, the core's row that ran with it.

    Hosts capture at different times. For a step that this core lacks, a like one stands in.
    """
    ends_ps = own["run_end_ps"] + shift_ps
    rows = arrays.nearest(ends_ps, lead["run_end_ps"])
    lacks = np.abs(ends_ps[rows] - lead["run_end_ps"]) > lead["step_ps"] / 2
    for compilation in arrays.distinct(lead["compilation"][lacks]).tolist():
        wanted = np.flatnonzero(lacks & (lead["compilation"] == compilation))
        like = np.flatnonzero(own["compilation"] == compilation)
        spare = like[np.argsort(arrays.among(like, rows[~lacks]), kind="stable")]
        rows[wanted] = np.resize(spare, len(wanted)) if len(like) else rows[wanted]
    return rows


def _stand_ins(own_ps: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` steps, from the quickest to the slowest, so that even a rare pause is there.

    Each weighs as much as the steps that are most like it. The last is played first as well, with
    no weight, so that the devices begin as far out of step as they end.
    """
    chosen, weights = np.arange(len(own_ps)), np.ones(len(own_ps))
    if len(own_ps) > count:
        ranks = np.linspace(0, len(own_ps) - 1, count).round().astype(int)
        chosen = np.argsort(own_ps, kind="stable")[ranks]
        weights = np.bincount(arrays.nearest(own_ps[chosen], own_ps), minlength=count).astype(float)
    order = np.argsort(chosen)
    return np.append(chosen.max(), chosen[order]), np.append(0, weights[order] / weights.sum())
