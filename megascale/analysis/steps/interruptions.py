"""Find the steps that a one-off pause or a rare module interrupts.

Hosts wait for each other, so whatever holds one up shows on every core as a long time from the end
of one run to the end of the next. Such delays of a like length form a group. A group that comes
back every few steps is part of how the job runs, and stays in the regular step.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.gaps.culprits import doing_in_steps
from megascale.analysis.hosts import model
from megascale.analysis.steps.cycles import LONGEST_CYCLE, some_cores
from megascale.analysis.steps.parts import Core
from megascale.model.results.steps import Interruption
from megascale.model.summary import HostSummary

_LEAST_DELAY = 0.1  # of a step. In a capture of ten steps, less moves their mean by under 1%
_CLOCK_ERROR_PS = 50 * 10**9  # how far hosts' wall clocks may differ


_Rows = dict[Core, Array]  # some rows of each core's steps


def find_interruptions(
    hosts: Sequence[HostSummary], steps: dict[Core, Columns]
) -> tuple[dict[Core, Array], list[Interruption]]:
    """Which of each core's steps, cut from start to start, are interrupted; and by what."""
    interrupted = {core: np.zeros(arrays.rows_of(own), bool) for core, own in steps.items()}
    if not steps:
        return interrupted, []
    delays = _Delays(steps)
    rare: _Rows = {}
    for group in (*delays.like_lengths("module_ps"), *delays.like_lengths("host_ps")):
        if not delays.recurs(group) and delays.has_a_cause(group):
            for core, rows in group.items():
                rare[core] = arrays.distinct(np.append(rare.get(core, rows), rows))
    if not rare:
        return interrupted, []
    moments, found = _Moments(hosts, steps, rare, delays.usual_ps), []
    for rows in moments.by_moment():
        between, waiting = moments.split(rows)
        for core, row in moments.places(np.append(between, waiting)):
            interrupted[core][row] = True
        if len(between) or len(waiting):
            found.append(moments.describe(between, waiting))
    return interrupted, found


class _Delays:
    """Tells one-off delays from those that belong to the job's usual running."""

    def __init__(self, steps: dict[Core, Columns]):
        self._steps = steps
        # A core's first step may be cut, so it counts only if there is no other.
        every = [own["undelayed_ps"] for own in steps.values()]
        whole = [own["undelayed_ps"][int(own["step"][0] < 0) :] for own in steps.values()]
        undelayed_ps = np.concatenate(whole if any(map(len, whole)) else every)
        self.usual_ps = float(np.median(undelayed_ps, overwrite_input=True))
        self._least_ps = _LEAST_DELAY * self.usual_ps

    def like_lengths(self, name: str) -> Iterator[_Rows]:
        """Group the long delays in a column: a group ends wherever their sorted lengths jump."""
        long = {}
        for core, own in self._steps.items():
            if len(rows := np.flatnonzero(own[name] > self._least_ps)):
                long[core] = rows, own[name][rows]
        if not long:
            return
        lengths_ps = np.sort(np.concatenate([delay_ps for _, delay_ps in long.values()]))
        jumps = np.flatnonzero(lengths_ps[1:] > model.ALIKE * lengths_ps[:-1]) + 1
        for group in np.split(lengths_ps, jumps):
            yield {
                core: own
                for core, (rows, delay_ps) in long.items()
                if len(own := rows[(delay_ps >= group[0]) & (delay_ps <= group[-1])])
            }

    def has_a_cause(self, group: _Rows) -> bool:
        """Whether a pause or another module explains these delays, or they are a whole step long.

        Waits vary for many reasons, so a shorter one with no such cause is taken for noise.
        """
        for core, rows in group.items():
            own = self._steps[core]
            between_ps = max(own["pause_ps"][rows].max(), own["module_ps"][rows].max())
            if between_ps > max(self._least_ps, self._jitter_ps):
                return True
            if own["host_ps"][rows].max() > self.usual_ps:
                return True
        return False

    @cached_property
    def _jitter_ps(self) -> float:
        """The longest delay that the usual noise of launches gives, as from an uneven loader."""
        pauses_ps = [own["pause_ps"] for own in some_cores(self._steps.values())]
        times = np.full((len(pauses_ps), max(map(len, pauses_ps))), np.nan)
        for row, own in enumerate(pauses_ps):
            times[row, : len(own)] = own
        return model.least_pause(times)

    def recurs(self, group: _Rows) -> bool:
        """Whether, on some core, these delays come back every few steps."""
        for core, rows in group.items():
            numbers = self._steps[core]["step"]
            long = numbers[rows]
            # Delays in a row are one event, such as a checkpoint that is saved in stages, unless
            # they are much of the capture.
            if len(long) > 2 and 3 * len(long) >= len(numbers):
                return True
            starts = long[np.diff(long, prepend=-3) > 1]
            if len(starts) > 1 and (period := arrays.median(np.diff(starts))) <= LONGEST_CYCLE:
                # Two events recur if the capture is too short to hold a third.
                outside = max(starts[0], numbers[-1] - starts[-1])
                if len(starts) > 2 or outside < period:
                    return True
        return False


class _Moments:
    """Gathers all cores' one-off delays into interruptions.

    It works on one table, of the delayed steps and the step after each.
    """

    def __init__(
        self, hosts: Sequence[HostSummary], steps: dict[Core, Columns], rare: _Rows, usual_ps: float
    ):
        self._hosts, self._cores, parts = hosts, sorted(rare), []
        self._counts = [arrays.rows_of(steps[core]) for core in self._cores]
        for place, core in enumerate(self._cores):
            rows = np.append(rare[core], np.minimum(rare[core] + 1, self._counts[place] - 1))
            rows = arrays.distinct(rows)
            parts.append(
                arrays.select(steps[core], rows)
                | {"host": np.full(len(rows), core[0]), "place": np.full(len(rows), place)}
                | {"row": rows, "is_rare": arrays.among(rows, rare[core])}
            )
        self._steps = table = arrays.concat(parts)
        self._core = table["place"]
        self.pause_ps, self.module_ps = table["pause_ps"], table["module_ps"]
        self.run_ps, self.host_ps = table["run_ps"], table["host_ps"]
        self.usual_ps, self.least_ps = usual_ps, _LEAST_DELAY * usual_ps
        first_ns = min((host.start_ns for host in hosts if host.start_ns), default=0)
        self._offsets_ps = np.array([((h.start_ns or first_ns) - first_ns) * 1000.0 for h in hosts])

    def _began_ps(self, rows: Array) -> Array:
        """When these steps' runs ended, by the hosts' wall clocks."""
        steps = self._steps
        began_ps: Array = steps["run_end_ps"][rows] + self._offsets_ps[steps["host"][rows]]
        return began_ps

    def places(self, rows: Array) -> Iterator[tuple[Core, int]]:
        """Each row's core, and its row among that core's steps."""
        cores = (self._cores[place] for place in self._core[rows].tolist())
        return zip(cores, self._steps["row"][rows].tolist(), strict=True)

    def by_moment(self) -> list[Array]:
        """The rows of the delays that happened together, earliest first."""
        rows = np.flatnonzero(self._steps["is_rare"])
        rows = rows[np.argsort(self._began_ps(rows))]
        began_ps = self._began_ps(rows)
        ended_ps = began_ps + np.maximum(self.host_ps[rows], 0) + self.module_ps[rows]
        reach_ps = np.maximum.accumulate(ended_ps) + max(self.usual_ps, _CLOCK_ERROR_PS)
        return np.split(rows, np.flatnonzero(began_ps[1:] > reach_ps[:-1]) + 1)

    def split(self, rows: Array) -> tuple[Array, Array]:
        """The steps that hold these delays: between their runs, and then in the next run."""
        between = rows[np.maximum(self.pause_ps[rows], self.module_ps[rows]) > self.least_ps]
        after = rows[np.append(self._core[1:] == self._core[:-1], False)[rows]] + 1
        return between, after[self.run_ps[after] > self.least_ps]

    def describe(self, between: Array, waiting: Array) -> Interruption:
        steps, rows = self._steps, between if len(between) else waiting
        delays = {"pause": self.pause_ps, "module": self.module_ps}
        kind = (
            max(delays, key=lambda name: delays[name][rows].max()) if len(between) else "long_run"
        )
        delay_ps = delays.get(kind, self.run_ps)
        rows = rows[delay_ps[rows] > self.least_ps]
        began_ps = self._began_ps(rows)
        if kind == "long_run":
            began_ps = began_ps - (steps["run_end_ps"][rows] - steps["start_ps"][rows])
        touched = np.union1d(between, waiting)
        longest = int(rows[delay_ps[rows].argmax()])
        host, step = (
            self._hosts[steps["host"][longest]],
            arrays.select(steps, slice(longest, longest + 1)),
        )
        return Interruption(
            kind=kind,
            start_ms=float(began_ps.min()) / 1e9,
            duration_ms=float(np.bincount(self._core[rows], delay_ps[rows]).max()) / 1e9,
            hosts=[self._hosts[host].host for host in np.unique(steps["host"][rows])],
            modules=self._modules(kind, longest),
            activity=doing_in_steps(host, step) if kind == "pause" else None,
            steps=int(np.bincount(self._core[touched[steps["step"][touched] >= 0]]).max(initial=0)),
        )

    def _modules(self, kind: str, row: int) -> list[str]:
        """What ran in that step: its own module if that ran long, else those that seldom run."""
        step = {name: values[row] for name, values in self._steps.items()}
        host = self._hosts[step["host"]]
        runs = arrays.select(host.tables["runs"], host.tables["runs"]["core"] == step["core"])
        after_ps = runs["start_ps"] - step["start_ps"]
        if kind == "long_run":
            return [host.programs[runs["program"][after_ps == 0][0]].module]
        inside = (after_ps > 0) & (after_ps < step["step_ps"])
        size = len(host.programs)
        elsewhere = np.bincount(runs["program"][~inside], minlength=size)
        seldom = 2 * elsewhere < self._counts[self._core[row]]
        time_ps = np.bincount(runs["program"][inside], runs["duration_ps"][inside], size) * seldom
        ranked = [code for code in np.argsort(-time_ps).tolist() if time_ps[code]]
        return list(dict.fromkeys(host.programs[code].module for code in ranked))
