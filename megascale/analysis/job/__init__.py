"""A job: all its hosts' summaries, and what all analyses share, such as its steps and its link."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.traffic import Traffic, dcn_traffic
from megascale.analysis.hosts.strays import Stray, split_strays
from megascale.analysis.steps.interruptions import Interruption
from megascale.analysis.steps.parts import NO_STEPS, Core, Step, Steps
from megascale.analysis.steps.regular import RegularSteps, regular_steps
from megascale.model import intervals
from megascale.model.collective import Collective
from megascale.model.groups import parse_groups
from megascale.model.hardware import Link, LinkOptions, find_link
from megascale.model.summary import HostSummary
from megascale.model.topology import Topology


class Job(Struct, dict=True):
    hosts: Sequence[HostSummary]
    strays: list[Stray]  # files that were given, but are not of this capture
    device_type: str | None
    link: Link
    collectives: list[Collective]
    codes: list[Array]  # `codes[host][n]` is the place in `collectives` of that host's nth
    regular: RegularSteps

    @classmethod
    def of(
        cls, given: Sequence[HostSummary], options: LinkOptions, step_module: str | None = None
    ) -> "Job":
        hosts, strays = split_strays(given)
        types = Counter(host.device_type for host in hosts if host.device_type)
        device_type = types.most_common(1)[0][0] if types else None
        megacore = next((h.has_megacore for h in hosts if h.has_megacore is not None), None)
        traced = max(host.device_count for host in hosts)
        if hosts[0].platform == "cpu":
            link = Link(None, None, None, traced, traced, "No TPU ran, so no link applies.")
        else:
            link = find_link(device_type, traced, megacore, options)
        best: dict[tuple, Collective] = {}
        for collective in (c for host in hosts for c in host.collectives):
            known = best.setdefault(collective.key, collective)
            if known is not collective and _detail(collective) > _detail(known):
                best[collective.key] = collective
        number = {key: code for code, key in enumerate(best)}
        return cls(
            hosts=hosts,
            strays=strays,
            device_type=device_type,
            link=link,
            collectives=list(best.values()),
            codes=[np.array([number[c.key] for c in h.collectives], np.int32) for h in hosts],
            regular=regular_steps(hosts, step_module),
        )

    @property
    def platform(self) -> str:
        """Where the ops ran: "tpu" or "cpu"."""
        return self.hosts[0].platform

    @property
    def steps(self) -> Steps:
        """Each core's regular steps."""
        return self.regular.steps

    @property
    def interruptions(self) -> list[Interruption]:
        return self.regular.interruptions

    @cached_property
    def step(self) -> Step | None:
        step = self.regular.mean
        if not step or step.dcn_bytes is None:
            return step
        if np.isnan(self.sizes).any():
            return replace(step, dcn_bytes=None)
        return replace(
            step,
            dcn_bytes=step.dcn_bytes * self.traffic.device_share,
            host_dcn_bytes=step.dcn_bytes * self.traffic.host_share,
        )

    @cached_property
    def traffic(self) -> Traffic:
        totals = self.stacked("totals", ["collective", "occurrences"])
        runs = np.bincount(totals["collective"], totals["occurrences"], len(self.collectives))
        return dcn_traffic(self.collectives, runs, self.topology)

    @cached_property
    def names(self) -> Sequence[str]:
        return [host.host for host in self.hosts]

    @cached_property
    def sizes(self) -> Array:
        """Each collective's bytes; NaN where unknown."""
        return np.array([np.nan if c.bytes is None else c.bytes for c in self.collectives], float)

    @cached_property
    def matching_codes(self) -> Array:
        """A number for each collective that all slices share, even if each compiled for itself."""
        seen: dict[tuple, int] = {}
        keys = ((c.module, c.name, c.shape) for c in self.collectives)
        return np.array([seen.setdefault(key, len(seen)) for key in keys], np.int64)

    @cached_property
    def topology(self) -> Topology:
        spellings = {collective.groups_text for collective in self.collectives}
        devices = frozenset().union(*(parse_groups(text).devices for text in spellings))
        return Topology(devices, self.link.cores)

    @property
    def is_whole(self) -> bool:
        """Whether every host of the job is in the capture, as far as can be told."""
        if self.topology.host_count:
            return len(self.hosts) >= self.topology.host_count
        return len(self.hosts) > 1 and not self.strays

    @cached_property
    def hosts_with_untraced_cores(self) -> list[HostSummary]:
        expected = min(self.link.cores, self.link.machine_cores)
        if len(self.hosts) == 1 and not self.collectives:
            # A VM on its own may have a single chip. Only its collectives show that it has more.
            expected = min(
                expected, max((op.group_size or 0 for op in self.hosts[0].ici_ops), default=0)
            )
        return [host for host in self.hosts if host.device_count < expected]

    def stacked(self, table: str, names: Sequence[str] | None = None) -> Columns:
        """One table of all hosts, with `host` added and collectives numbered as the job's."""
        parts = []
        for index, host in enumerate(self.hosts):
            own = host.tables[table]
            part = {name: own[name] for name in names or own}
            if "collective" in part:
                part["collective"] = self.codes[index][part["collective"]]
            parts.append(part | {"host": np.full(arrays.rows_of(own), index, np.int32)})
        return arrays.concat(parts)

    @property
    def stepping_cores(self) -> list[Core]:
        """The (host, core) pairs that have a regular step."""
        return list(self.steps)

    def core_steps(self, host: int, core: int) -> Columns:
        return dict(self.steps.get((host, core), NO_STEPS))

    def detailed_steps(self, host: int, core: int) -> Columns:
        """The core's regular steps in the part of a long capture that is kept in full detail."""
        return self._detailed_steps.get((host, core)) or dict(NO_STEPS)

    @cached_property
    def _detailed_steps(self) -> dict[Core, Columns]:
        found = {}
        for (host, core), steps in self.steps.items():
            rows = slice(None)
            if window := self.hosts[host].detail_window_ps:
                start_ps = steps["start_ps"]
                stop = np.searchsorted(start_ps + steps["step_ps"], window[1], "right")
                rows = slice(np.searchsorted(start_ps, window[0]), stop)
            found[host, core] = dict(steps.only(rows))
        return found

    def first_core(self, host: int) -> int:
        cores = self.hosts[host].cores
        return next((core for core in cores if (host, core) in self.steps), cores[0])

    def core_occurrences(self, host: int, core: int) -> Columns:
        """Each time that the core ran a DCN collective, sorted by collective and then by time."""
        table = self.hosts[host].tables["occurrences"]
        found = arrays.select(table, slice(*np.searchsorted(table["core"], [core, core + 1])))
        return found | {"collective": self.codes[host][found["collective"]]}


def _detail(collective: Collective) -> tuple[bool, bool, bool]:
    return collective.bytes is not None, collective.recv_op is not None, bool(collective.scope)


def step_of(times: Array, steps: Mapping[str, Array]) -> Array:
    """The row of `steps`, which are one core's, that each time falls in; or -1."""
    return intervals.covering(steps["start_ps"], steps["step_ps"], times)
