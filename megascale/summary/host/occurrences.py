"""Find the occurrence of a DCN collective that each action in the host's record belongs to."""

import re
from collections.abc import Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.model import topology
from megascale.model.summary import HostSummary

_MOST_AHEAD = 8  # occurrences by which a peer may be early: about the stages of a pipeline
_NEVER = np.iinfo(np.int64).max


class Occurrences:
    def __init__(
        self, summary: HostSummary, planes: Sequence[int], devices: Array, labels: Sequence[str]
    ):
        self._found = found = summary.tables["occurrences"]
        self._runs = summary.tables["runs"]
        # Two modules may share a rendezvous name. Their runs never overlap.
        names = {name: i for i, name in enumerate({c.name: 0 for c in summary.collectives})}
        name = np.array([names[c.name] for c in summary.collectives])[found["collective"]]
        self._name_of = np.array([_name_in(label, names) for label in labels] or [-1])
        self._devices, self._names = devices, len(names)
        self._core_of = np.array(cores_of_devices(summary, planes, len(devices)))
        # One sorted number holds the core, the name and the rank of the end among all ends.
        self._ends_ps = np.sort(found["end_ps"])
        keys = self._keys(found["core"], name, found["end_ps"])
        self._order = np.argsort(keys, kind="stable")
        self._sorted = np.append(keys[self._order], _NEVER)

    def _keys(self, core: Array, name: Array, time_ps: Array) -> Array:
        stream = core.astype(np.int64) * self._names + name
        return stream * (len(self._ends_ps) + 1) + np.searchsorted(self._ends_ps, time_ps)

    def rows(self, device: Array, rendezvous: Array, time_ps: Array) -> Array:
        """The first occurrence of that device and rendezvous to end after each time, or -1."""
        core, name = (
            self._core_of[np.searchsorted(self._devices, device)],
            self._name_of[rendezvous],
        )
        keys, span = self._keys(core, name, time_ps), len(self._ends_ps) + 1
        place = np.searchsorted(self._sorted, keys)
        matches = (self._sorted[place] // span == keys // span) & (core >= 0) & (name >= 0)
        return np.where(matches, np.append(self._order, -1)[place], -1)

    def of_transfers(self, device: Array, transfers: Columns) -> Array:
        """Each transfer's occurrence, or -1. `device` is this host's end of it."""
        found, outgoing = self._found, transfers["outgoing"]
        # A send may outlast the recv-done, and a peer may send before this core does.
        moment_ps = np.where(outgoing, transfers["start_ps"], transfers["end_ps"])
        row = self.rows(device, transfers["rendezvous"], moment_ps)
        # An occurrence that was cut short or dropped has no row, but has left transfers. They come
        # before the next one's run. Within a series, so may a receive from an early peer.
        series = self._series()
        is_first = np.diff(series, prepend=-1) > 0
        row[(moment_ps < self._of_their_runs("start_ps")[row]) & (outgoing | is_first[row])] = -1
        is_settled = outgoing
        if "execution" in transfers:
            row, is_settled = _as_their_sends(row, outgoing, transfers["execution"])
        heard = np.flatnonzero(~is_settled & (row >= 0))
        if len(heard):
            source = transfers["source"][heard]
            row[heard] = _in_turn(found, series, row[heard], source, moment_ps[heard])
        return row

    def _of_their_runs(self, name: str) -> Array:
        """For each occurrence, that column of the run that holds it. Very low if none does."""
        found, values = self._found, np.zeros(arrays.rows_of(self._found), np.int64)
        for own in arrays.slices(found["core"]):
            rows = np.flatnonzero(self._runs["core"] == found["core"][own.start])
            place = np.searchsorted(self._runs["start_ps"][rows], found["start_ps"][own], "right")
            values[own] = np.append(-_NEVER, self._runs[name][rows])[place]
        return values

    def _series(self) -> Array:
        """Number the unbroken series of one core's occurrences of one collective."""
        drops = np.maximum(self._of_their_runs("unknown"), 0)
        keys = np.stack([self._found["core"], self._found["collective"], drops])
        return np.cumsum(np.diff(keys, prepend=-1).any(axis=0)) - 1


def _as_their_sends(row: Array, outgoing: Array, execution: Array) -> tuple[Array, Array]:
    """Give each receive the row of its own execution's sends. Also returns which rows are sure."""
    first = arrays.run_starts(execution)  # an execution's actions mostly lie together
    executions, place = arrays.numbered(execution[first])
    place = np.repeat(place, np.diff(first, append=len(row)))
    least, most = np.full(len(executions), _NEVER), np.full(len(executions), -1)
    np.minimum.at(least, place[outgoing], row[outgoing])
    np.maximum.at(most, place[outgoing], row[outgoing])
    is_sure = (least == most)[place]  # a key that comes again in another step says nothing
    # An occurrence whose own execution is known has no receive of any other.
    is_taken = np.zeros(row.max() + 2, bool)
    is_taken[most[least == most]] = True
    return np.where(
        is_sure, most[place], np.where(is_taken[row] & ~outgoing, -1, row)
    ), is_sure | outgoing


def _in_turn(found: Columns, series: Array, row: Array, source: Array, end_ps: Array) -> Array:
    """Correct each receive's `row`, which is the first occurrence to end after it.

    A peer that is ahead sends for a later occurrence before this one has ended. But a collective's
    occurrences all get the same number of receives from a slice, and that tells them apart.
    """
    slices, peer = arrays.numbered(topology.slice_of(source))
    size = arrays.rows_of(found)
    counts = np.bincount(peer * size + row, minlength=len(slices) * size).reshape(-1, size)
    first = arrays.run_starts(series)
    usual = np.add.reduceat(counts, first, axis=1) / np.bincount(series)
    each = np.rint(usual).astype(int)[:, series]
    if (counts == each).all():
        return row
    # A series that lacks receives, other than at its start, can't be counted off.
    spare = counts - each
    spare[:, first] = np.maximum(spare[:, first], 0)
    each *= (np.add.reduceat(spare, first, axis=1) >= 0)[:, series]

    # How many belong to each occurrence or an earlier one, if the next ones are to get theirs.
    arrived = np.cumsum(counts).reshape(counts.shape)
    so_far = arrived.copy()
    for ahead in range(1, _MOST_AHEAD + 1):
        left, is_same = (
            arrived[:, ahead:] - ahead * each[:, ahead:],
            series[ahead:] == series[:-ahead],
        )
        np.minimum(so_far[:, :-ahead], left, out=so_far[:, :-ahead], where=is_same)
    place = np.empty_like(row)
    place[np.lexsort((end_ps, peer * size + row))] = np.arange(len(row))
    cell = np.searchsorted(np.maximum.accumulate(so_far.ravel()), place, "right")
    # Too many that came before the `send` are of an occurrence that the capture lacks.
    is_extra = (each.ravel()[cell] > 0) & (place < (so_far - each).ravel()[cell])
    return np.where(is_extra & (end_ps < found["start_ps"][cell % size]), -1, cell % size)


def cores_of_devices(summary: HostSummary, planes: Sequence[int], count: int) -> list[int]:
    """The core of each of `count` sorted device ids, or -1. As in XProf, they pair in order."""
    cores = arrays.distinct(summary.tables["totals"]["core"]).tolist()
    if len(cores) != count:
        is_two_a_chip = summary.has_megacore and len(planes) == 2 * count
        cores = list(planes[::2] if is_two_a_chip else planes)
    return (cores + [-1] * count)[:count]


def _name_in(label: str, names: dict[str, int]) -> int:
    """A label is a rendezvous name, and perhaps a suffix such as `_ag_0_sr_0_1`."""
    ends = [len(label), *(mark.start() for mark in re.finditer(r"[\W_]", label[:1000]))]
    return next((names[label[:end]] for end in sorted(ends)[::-1] if label[:end] in names), -1)
