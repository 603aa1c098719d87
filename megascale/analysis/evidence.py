"""Every measurement that tables, findings and the verdict draw on, each made once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.clocks import Clocks, align
from megascale.analysis.dcn.late_peers import peer_late_ps
from megascale.analysis.dcn.network import Network, typical
from megascale.analysis.dcn.slow_hosts import SlowLink, find_slow_links
from megascale.analysis.job import Job, step_of
from megascale.analysis.replay.sampling import step_occurrences
from megascale.analysis.replay.whatif import Change, Replayer
from megascale.analysis.steps import MATERIAL
from megascale.analysis.stragglers import Lateness, find_lateness
from megascale.model import intervals
from megascale.model.hardware import NO_SLACK_MS
from megascale.model.tables.summary import OP_TIMES


@dataclass
class Evidence:
    job: Job

    @cached_property
    def network(self) -> Network:
        return Network.of(self.job)

    @cached_property
    def clocks(self) -> Clocks:
        return align(self.job, self.network)

    @cached_property
    def lateness(self) -> Lateness:
        return find_lateness(self.job)

    @cached_property
    def _links(self) -> tuple[list[SlowLink], bool]:
        step, late = self.job.step, self.lateness.stragglers
        return find_slow_links(
            self.network, bool(step and late and late[0].excess_ms > MATERIAL * step.step_ms)
        )

    @property
    def slow_links(self) -> list[SlowLink]:
        return self._links[0]

    @property
    def links_compared(self) -> bool:
        return self._links[1]

    @cached_property
    def replayer(self) -> Replayer:
        return Replayer(
            self.job, self.network, self.clocks, self.slow_links, self.lateness.stragglers
        )

    @cached_property
    def straggler_cost_ms(self) -> float:
        found = self.lateness.stragglers
        return (found and self.replayer.gain_ms(Change(stragglers=found))) or 0.0

    @cached_property
    def slow_link_cost_ms(self) -> float:
        found = self.slow_links
        return (found and self.replayer.gain_ms(Change(slow_links=found))) or 0.0

    @cached_property
    def occurrences(self) -> Columns:
        """Of all hosts, with the little that every table needs."""
        found = self.job.stacked("occurrences", ("core", "collective", "stall_ps"))
        late = peer_late_ps(self.job, self.network, self.clocks)
        return found | {"peer_late_ps": np.concatenate(late)}

    @cached_property
    def means_ms(self) -> Columns:
        """Each collective's mean times over all of its occurrences; NaN if it has none."""
        totals, size = self.job.stacked("totals"), len(self.job.collectives)
        count = np.bincount(totals["collective"], totals["occurrences"], size)
        means = {
            name[:-3]: ratio(np.bincount(totals["collective"], totals[name], size), count) / 1e9
            for name in ("slack_ps", "observed_ps", *OP_TIMES)
        }
        return means | {"stall": sum((means[name[:-3]] for name in OP_TIMES), np.zeros(size))}

    @cached_property
    def per_step(self) -> Array:
        """How often each collective runs in a step of a core that runs it. NaN with no step."""
        job, size = self.job, len(self.job.collectives)
        counts, steps_seen = np.zeros(size), np.zeros(size)
        for host, core in job.stepping_cores:
            found, steps = job.core_occurrences(host, core), job.detailed_steps(host, core)
            inside = step_of(found["start_ps"], steps) >= 0
            counts += np.bincount(found["collective"][inside], minlength=size)
            steps_seen[job.codes[host]] += arrays.rows_of(steps)
        return ratio(counts, steps_seen)

    @cached_property
    def share_of_cores(self) -> Array:
        """The share of cores that run each collective, which turns its time into the job's mean."""
        cores = np.zeros(len(self.job.collectives))
        for host, codes in zip(self.job.hosts, self.job.codes, strict=True):
            cores[codes] += len(host.cores)
        return cores / sum(len(host.cores) for host in self.job.hosts)

    def step_ms(self, each_ms: Array) -> Array:
        """From each collective's time in an occurrence to its time in the mean step."""
        return np.nan_to_num(each_ms * self.per_step * self.share_of_cores)

    @cached_property
    def peer_late_ms(self) -> Array:
        found, size = self.occurrences, len(self.job.collectives)
        return known_mean(found["collective"], found["peer_late_ps"], size) / 1e9

    @cached_property
    def concurrent_gbps(self) -> Array:
        """Demand summed over what is in flight, on the replayed core. "No slack" adds nothing."""
        model, size = self.replayer.model, len(self.job.collectives)
        if not model:
            return np.full(size, np.nan)
        core = model.recording.cores[0]
        steps, slack = self.job.detailed_steps(*core), self.means_ms["slack"]
        found = step_occurrences(
            self.job.core_occurrences(*core), steps, arrays.rows_of(steps) // 2
        )
        need = (
            self.job.sizes
            * self.job.link.cores
            * 8e-6
            / np.where(slack < NO_SLACK_MS, np.nan, slack)
        )
        peaks = intervals.peak_level(
            found["start_ps"], found["wait_ps"], np.nan_to_num(need)[found["collective"]]
        )
        return np.where(np.isnan(need), np.nan, known_mean(found["collective"], peaks, size))

    @cached_property
    def achieved_gbps(self) -> float | None:
        """What hosts reach while transfers are in flight: by their own record, else by stalls."""
        model = self.replayer.model
        return typical(self.network.received_gbps) or (
            model.gbps if model and model.record.link_bytes.any() else None
        )

    @cached_property
    def in_flight_ms(self) -> float | None:
        step, rate = self.job.step, self.achieved_gbps
        each = self.network.in_flight_ms
        # A mean, as the step's parts are, since the verdict holds it against them.
        recorded = float(np.nanmean(each)) if np.isfinite(each).any() else None
        if recorded is None and step and step.dcn_bytes is not None and rate:
            return step.dcn_bytes * self.job.link.cores * 8e-6 / rate
        return recorded

    @cached_property
    def line_gbps(self) -> float | None:
        """The link's rate, unless hosts were seen to beat it, which shows that figure is wrong."""
        gbps = self.job.link.gbps
        return gbps and max(gbps, typical(self.network.received_gbps) or 0)

    @cached_property
    def wire_ms(self) -> float | None:
        """What a step's bytes need at the link's full rate."""
        step = self.job.step
        if not step or step.dcn_bytes is None or not self.line_gbps:
            return None
        return step.dcn_bytes * self.job.link.cores * 8e-6 / self.line_gbps


def ratio(total: Array, count: Array) -> Array:
    return total / np.where(count > 0, count, np.nan)


def known_mean(codes: Array, values: Array, size: int) -> Array:
    known = np.flatnonzero(np.isfinite(values))
    codes = codes[known]
    return ratio(np.bincount(codes, values[known], size), np.bincount(codes, minlength=size))
