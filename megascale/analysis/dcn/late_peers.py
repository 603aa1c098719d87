"""How much of each recv-done was a wait for a peer that had not sent.

A host's own record says so. Where there is none, the peers' `send` ops do, on a common clock.
"""

from functools import lru_cache

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.network import Network
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.job import Job, step_of
from megascale.model.groups import parse_groups
from megascale.model.tables.dcn import STALLS
from megascale.model.tables.schema import as_views

_MOST_MATCHED = 200_000


def occurrence_stalls(job: Job, network: Network, clocks: Clocks) -> Columns:
    """The stall of every host's occurrences, and the part of it spent waiting for a late peer."""
    late = [np.full(arrays.rows_of(host.tables["occurrences"]), np.nan) for host in job.hosts]
    recorded = [host.transfer_record is not None for host in job.hosts]
    if job.is_whole and len(job.hosts) > 1 and not all(recorded):
        _from_peers_sends(job, network, clocks, late)
    for host, values in zip(job.hosts, late, strict=True):
        found, waits = host.tables["occurrences"], host.tables["waits"]
        if arrays.rows_of(waits):
            peer_ps = np.minimum(waits["peer_ps"], found["end_ps"] - found["wait_ps"])
            values[:] = np.where(waits["arrived_ps"] >= 0, peer_ps, np.nan)
    found = job.stacked("occurrences", ("core", "collective", "stall_ps"))
    return as_views(STALLS, found | {"peer_late_ps": np.concatenate(late)})


def _from_peers_sends(job: Job, network: Network, clocks: Clocks, late: list[Array]) -> None:
    """Occurrences match when they have the same step, collective, and order within the step."""
    grid = job.detailed_steps(clocks.reference, job.first_core(clocks.reference))
    if not arrays.rows_of(grid) or not job.step:
        return
    rows_a_step = sum(map(len, late)) / arrays.rows_of(grid)
    kept = max(2, int(_MOST_MATCHED / max(rows_a_step, 1)))
    skipped = max(0, (arrays.rows_of(grid) - kept) // 2)
    ends = grid["run_end_ps"][skipped : skipped + kept]
    parts = [
        _core_rows(job, network, clocks, host, core, ends)
        for host, core in job.stepping_cores
        if clocks.aligned(host)
    ]
    rows = arrays.concat(parts)
    if not arrays.rows_of(rows):
        return
    _, moment = arrays.numbered(rows["moment"])
    groups, group = arrays.numbered(np.append(rows["gives_to"], rows["takes_from"]))
    gives, takes = moment * len(groups) + group.reshape(2, -1)
    latest = np.full((moment.max() + 1) * len(groups), -np.inf)
    np.maximum.at(latest, gives, rows["start_ps"])
    heard = np.bincount(gives, minlength=len(latest))[takes] >= rows["senders"]
    waited = np.clip(latest[takes] - rows["wait_ps"], 0, rows["end_ps"] - rows["wait_ps"])
    waited[~heard | (rows["takes_from"] < 0)] = np.nan
    for host, own in arrays.groups(rows["host"]).items():
        late[host][rows["row"][own]] = waited[own]


def _core_rows(
    job: Job, network: Network, clocks: Clocks, host: int, core: int, ends: Array
) -> Columns:
    found, steps = job.core_occurrences(host, core), job.detailed_steps(host, core)
    shift, summary = clocks.shift_ps(host), job.hosts[host]
    shared = arrays.nearest(ends, steps["run_end_ps"] + shift)
    shared[np.abs(ends[shared] - steps["run_end_ps"] - shift) > steps["step_ps"] / 2] = -1
    step = np.append(shared, -1)[step_of(found["start_ps"], steps)]
    rows = np.flatnonzero(step >= 0)
    code = found["collective"][rows]
    key = job.matching_codes[code] * len(ends) + step[rows]
    starts = arrays.run_starts(key)
    order = np.arange(len(rows)) - np.repeat(starts, np.diff(np.append(starts, len(rows))))
    ids = network.devices[host]
    device = int(ids[summary.cores.index(core)]) if len(ids) == len(summary.cores) else None
    kinds = [(c.groups_text, c.is_one_to_one) for c in job.collectives]
    if device is None:  # then a core's peers are taken to be the same core of every host
        places = {kind: (core, -1 if kind[1] else core, len(job.hosts)) for kind in set(kinds)}
    else:
        places = {kind: _places(*kind).get(device, (-1, -1, 0)) for kind in set(kinds)}
    roles = np.array([places[kind] for kind in kinds], np.int64).reshape(-1, 3)[code]
    return {
        "host": np.full(len(rows), host),
        "row": rows + np.searchsorted(summary.tables["occurrences"]["core"], core),
        "moment": key * 2**24 + order,
        **dict(zip(("gives_to", "takes_from", "senders"), roles.T, strict=True)),
        **{name: found[name][rows] + float(shift) for name in ("start_ps", "wait_ps", "end_ps")},
    }


@lru_cache(maxsize=64)
def _places(target: str, one_to_one: bool) -> dict[int, tuple[int, int, int]]:
    """Each device's group to send to, its group to receive from, and the senders in that one."""
    groups = parse_groups(target).members
    if not one_to_one:
        return {device: (i, i, len(group)) for i, group in enumerate(groups) for device in group}
    gives, takes = ({group[side]: i for i, group in enumerate(groups)} for side in (0, -1))
    return {device: (gives.get(device, -1), takes.get(device, -1), 1) for device in gives | takes}
