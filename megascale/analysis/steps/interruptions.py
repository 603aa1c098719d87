"""Gather the one-off delays of all cores into interruptions, and say what each one was."""

from collections.abc import Iterator, Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.gaps.culprits import doing_in_steps
from megascale.analysis.steps.parts import Core
from megascale.analysis.steps.rare_delays import Delays, Rows
from megascale.model.results.steps import Interruption
from megascale.model.summary import HostSummary

WALL_CLOCK_ERROR_PS = 50 * 10**9  # how far hosts' wall clocks may differ


def find_interruptions(
    hosts: Sequence[HostSummary], steps: dict[Core, Columns]
) -> tuple[dict[Core, Array], list[Interruption]]:
    """Which of each core's steps, cut from start to start, are interrupted; and by what."""
    interrupted = {core: np.zeros(arrays.rows_of(own), bool) for core, own in steps.items()}
    if not steps:
        return interrupted, []
    delays = Delays(steps)
    if not (rare := delays.rare()):
        return interrupted, []
    moments, found = _Moments(hosts, steps, rare, delays), []
    for rows in moments.by_moment():
        between, waiting = moments.split(rows)
        for core, row in moments.places(np.append(between, waiting)):
            interrupted[core][row] = True
        if len(between) or len(waiting):
            found.append(moments.describe(between, waiting))
    return interrupted, found


class _Moments:
    """One table of all cores' delayed steps, each with the step after it. `rows` are its rows."""

    def __init__(
        self, hosts: Sequence[HostSummary], steps: dict[Core, Columns], rare: Rows, delays: Delays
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
        self.usual_ps, self.least_ps = delays.usual_ps, delays.least_ps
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
        reach_ps = np.maximum.accumulate(ended_ps) + max(self.usual_ps, WALL_CLOCK_ERROR_PS)
        return np.split(rows, np.flatnonzero(began_ps[1:] > reach_ps[:-1]) + 1)

    def split(self, rows: Array) -> tuple[Array, Array]:
        """The steps delayed between two runs, and those whose own run waited for such a delay."""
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
        touched = arrays.distinct(np.append(between, waiting))
        longest = int(rows[delay_ps[rows].argmax()])
        host, step = (
            self._hosts[steps["host"][longest]],
            arrays.select(steps, slice(longest, longest + 1)),
        )
        return Interruption(
            kind=kind,
            start_ms=float(began_ps.min()) / 1e9,
            duration_ms=float(np.bincount(self._core[rows], delay_ps[rows]).max()) / 1e9,
            hosts=[self._hosts[host].host for host in arrays.distinct(steps["host"][rows])],
            modules=self._modules(kind, longest),
            activity=doing_in_steps(host, step) if kind == "pause" else None,
            steps=int(np.bincount(self._core[touched[steps["step"][touched] >= 0]]).max(initial=0)),
        )

    def _modules(self, kind: str, row: int) -> list[str]:
        """The modules to blame: the step's own if it ran long, or else rare ones in that step."""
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
