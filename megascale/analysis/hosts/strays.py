"""Find files that don't belong to the capture: those of another run, and copies of a host's file.

Either kind would be compared with the real hosts, and could be blamed or hide a missing one.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.steps.step_module import step_module, step_rows
from megascale.model.groups import parse_groups
from megascale.model.summary import HostSummary
from megascale.model.topology import slice_of

_APART_NS = 10**9  # a smaller gap between two captures may be an error of their clocks
_FAR_APART_NS = 60 * 10**9  # hosts of one capture have been seen to start half of this apart
# Hosts that wait for each other can't differ in step time by this factor. The second, stricter one
# is for a host captured at another time, as a small difference would make it look like a straggler.
_OTHER_PACE, _OTHER_PACE_IF_APART = 1.1, 1.04


class Stray(Struct, frozen=True):
    host: str
    file: str
    copy_of: str | None = None  # the host that was kept, if this is the same one under a new name
    # How a file of another run differs: in "time", "programs", "devices" or "pace".
    differences: tuple[str, ...] = ()
    later_s: float | None = None  # how long after the others it was captured; negative if before


def split_strays(hosts: Sequence[HostSummary]) -> tuple[list[HostSummary], list[Stray]]:
    """The hosts of one capture of one job, and the files that are left out."""
    if len(hosts) < 2:
        return list(hosts), []
    strays = _of_other_runs(hosts)
    strays |= _copies({index: host for index, host in enumerate(hosts) if index not in strays})
    kept = [host for index, host in enumerate(hosts) if index not in strays]
    return kept, [strays[index] for index in sorted(strays)]


def own_devices(host: HostSummary) -> Array:
    """The host's device ids, from its record of transfers. Empty if it has no record."""
    transfers = host.tables["transfers"]
    return arrays.distinct(transfers["destination"][transfers["outgoing"] == 0])


def _copies(hosts: dict[int, HostSummary]) -> dict[int, Stray]:
    """Of two files of one host, keep the one that is named as it names itself inside."""

    def rank(index: int) -> tuple[bool, int]:
        return hosts[index].host != hosts[index].recorded_host, len(hosts[index].host)

    owners: dict[Hashable, str] = {}
    found = {}
    for index in sorted(hosts, key=rank):
        host, marks = hosts[index], _fingerprints(hosts[index])
        if original := next((owners[mark] for mark in marks if mark in owners), None):
            found[index] = Stray(host.host, host.file, copy_of=original)
        else:
            owners |= dict.fromkeys(marks, host.host)
    return found


def _fingerprints(host: HostSummary) -> list[Hashable]:
    """What no two hosts share: their device ids, and their runs' times to the picosecond."""
    runs, marks = host.tables["runs"], list[Hashable]()
    if len(devices := own_devices(host)):
        marks.append(devices.tobytes())
    # Without a start time, runs that all last equally long are too regular to identify a host.
    durations_ps = runs["duration_ps"]
    if host.start_ns or 2 * len(arrays.distinct(durations_ps)) > len(durations_ps) > 2:
        compute = host.tables["ops"]["self_ps"].tobytes()
        marks.append((host.start_ns, hash(runs["start_ps"].tobytes()), compute))
    return marks


def _of_other_runs(hosts: Sequence[HostSummary]) -> dict[int, Stray]:
    """The files of other runs: those far off in time, or unlike most hosts in two ways.

    One difference has innocent causes: hosts start capturing at different times, and each slice
    may compile for itself.
    """
    later_ns, gap_ns = _time_from_the_rest(hosts)
    programs, pace_ps = zip(*_step_facts(hosts), strict=True)
    devices = [_listed_devices(host) for host in hosts]
    usual_programs, usual_devices = _shared_by_most(programs), _shared_by_most(devices)
    paces = [pace for pace in pace_ps if pace]
    usual_pace = arrays.median(paces) if len(paces) > 2 else np.nan
    # The hosts of a slice run one program together, so a lone other program can't be this job's.
    slices = len({slice_of(device) for device in usual_devices})
    lone = sum(own.isdisjoint(usual_programs) for own in programs) == 1 and 0 < 2 * slices <= len(
        hosts
    )
    unusual = {own for own in set(devices) if own and usual_devices and own != usual_devices}
    found = {}
    for index, host in enumerate(hosts):
        pace = (pace_ps[index] or np.nan) / usual_pace
        apart = gap_ns[index] > _APART_NS
        most = _OTHER_PACE_IF_APART if apart else _OTHER_PACE
        differs = {
            "time": apart,
            "programs": _is_apart(programs[index], usual_programs),
            "devices": devices[index] in unusual,
            "pace": pace > most or pace < 1 / most,
        }
        ways = tuple(way for way, holds in differs.items() if holds)
        if gap_ns[index] > _FAR_APART_NS or len(ways) > 1 or (lone and differs["programs"]):
            later_s = later_ns[index] / 1e9 if differs["time"] else None
            found[index] = Stray(host.host, host.file, differences=ways, later_s=later_s)
    return found if len(found) < len(hosts) else {}


def _is_apart(own: frozenset, usual: frozenset) -> bool:
    return bool(own and usual) and own.isdisjoint(usual)


def _shared_by_most(sets: Sequence[frozenset]) -> frozenset:
    """The members that more than half of the sets have."""
    counts = Counter(sets)
    members: Counter[Hashable] = Counter()
    for each, count in counts.items():
        members.update(dict.fromkeys(each, count))
    return frozenset(member for member, count in members.items() if 2 * count > len(sets))


def _time_from_the_rest(hosts: Sequence[HostSummary]) -> tuple[Array, Array]:
    """For each host: how much later than most it began, and how long from their capture to its own.

    Both are 0 for a file with no time. Of two equally large groups, the newer one is the capture.
    """
    later_ns, gap_ns = np.zeros((2, len(hosts)))
    timed = [index for index, host in enumerate(hosts) if host.start_ns]
    if not timed:
        return later_ns, gap_ns
    start = np.array([hosts[index].start_ns for index in timed])
    stop = np.array([_stop_ns(hosts[index]) for index in timed])
    order = np.argsort(start)
    apart = start[order[1:]] - np.maximum.accumulate(stop[order])[:-1] > _FAR_APART_NS
    main = max(reversed(np.split(order, np.flatnonzero(apart) + 1)), key=len)
    first, last = np.median(start[main]), np.median(stop[main])
    later_ns[timed] = start - first
    gap_ns[timed] = np.maximum(np.maximum(start - last, first - stop), 0)
    return later_ns, gap_ns


def _stop_ns(host: HostSummary) -> int:
    """Where the file doesn't say when its capture stopped, the end of its last run stands in."""
    if host.stop_ns:
        return host.stop_ns
    runs = host.tables["runs"]
    last_ps = int((runs["start_ps"] + runs["duration_ps"]).max(initial=0))
    return (host.start_ns or 0) + last_ps // 1000


def _step_facts(hosts: Sequence[HostSummary]) -> list[tuple[frozenset, float | None]]:
    """For each host on its own: the program ids of its step's module, and its median step."""
    facts: list[tuple[frozenset, float | None]] = []
    for host in hosts:
        runs, module = host.tables["runs"], step_module([host], None)
        if not module:
            facts.append((frozenset(), None))
            continue
        rows = step_rows(host, runs, module)
        starts = runs["start_ps"][rows[runs["core"][rows] == runs["core"][rows[0]]]][1:]
        ids = frozenset(p.program_id for p in host.programs if p.module == module.module) - {None}
        facts.append((ids, float(np.median(np.diff(starts))) if len(starts) > 2 else None))
    return facts


def _listed_devices(host: HostSummary) -> frozenset[int]:
    """The job's devices, as this host's collectives list them. A one-to-one lists only some."""
    return _devices_in(frozenset(c.groups_text for c in host.collectives if not c.is_one_to_one))


@lru_cache(maxsize=16)
def _devices_in(texts: frozenset[str]) -> frozenset[int]:
    return frozenset().union(*(parse_groups(text).devices for text in texts))
