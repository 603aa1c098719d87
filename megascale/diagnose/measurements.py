"""Run the analyses of a capture, each once and only when it is needed.

This is the one place that knows which analysis feeds which. No analysis sees this object.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from megascale._common.arrays import Array, Columns
from megascale.analysis import steps_tables
from megascale.analysis.clocks import Clocks, align
from megascale.analysis.dcn import collectives, detail
from megascale.analysis.dcn.late_peers import occurrence_stalls
from megascale.analysis.dcn.network import Network
from megascale.analysis.dcn.rates import Rates, link_rates
from megascale.analysis.dcn.slow_hosts import SlowLink, find_slow_links
from megascale.analysis.dcn.usage import Usage, collective_usage, concurrent_gbps
from megascale.analysis.ici.collectives import ici_table
from megascale.analysis.job import Job
from megascale.analysis.means import known_mean
from megascale.analysis.replay.sampling import Core
from megascale.analysis.replay.whatif import Change, Replayer
from megascale.analysis.steps import MATERIAL
from megascale.analysis.stragglers import Lateness, find_lateness


@dataclass
class Measurements:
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

    @property
    def lead_core(self) -> Core | None:
        """The core that the others wait for. None if no step holds a DCN collective."""
        model = self.replayer.model
        return model.recording.cores[0] if model else None

    @cached_property
    def straggler_cost_ms(self) -> float:
        found = self.lateness.stragglers
        return (found and self.replayer.gain_ms(Change(stragglers=found))) or 0.0

    @cached_property
    def slow_link_cost_ms(self) -> float:
        found = self.slow_links
        return (found and self.replayer.gain_ms(Change(slow_links=found))) or 0.0

    @cached_property
    def stalls(self) -> Columns:
        return occurrence_stalls(self.job, self.network, self.clocks)

    @cached_property
    def usage(self) -> Usage:
        return collective_usage(self.job)

    @cached_property
    def peer_late_ms(self) -> Array:
        """Each collective's mean wait for a peer that had not sent yet."""
        found, size = self.stalls, len(self.job.collectives)
        return known_mean(found["collective"], found["peer_late_ps"], size) / 1e9

    @cached_property
    def concurrent_gbps(self) -> Array:
        return concurrent_gbps(self.job, self.lead_core, self.usage.means_ms["slack"])

    @cached_property
    def rates(self) -> Rates:
        model = self.replayer.model
        fitted_gbps = model.gbps if model and model.record.link_bytes.any() else None
        return link_rates(self.network, self.job.step, self.job.link, fitted_gbps)

    def table_makers(self, by: str) -> dict[str, Callable[[], pa.Table]]:
        """The tables that users get, by name. `by` is "collective", "host" or "core"."""
        job = self.job
        return {
            "collectives": lambda: collectives.collectives_table(
                job, self.stalls, self.usage, self.concurrent_gbps, self._send_order(), by
            ),
            "ici": lambda: ici_table(job, by),
            "groups": lambda: collectives.groups_table(job, self.usage),
            "hosts": lambda: steps_tables.hosts_table(job, self.network, self.clocks),
            "steps": lambda: steps_tables.steps_table(job),
            "occurrences": lambda: detail.occurrences_table(job, self.stalls),
            "transfers": lambda: detail.transfers_table(job, self.network),
            "pairs": lambda: detail.pairs_table(self.network),
            "throughput": lambda: detail.throughput_table(job, self.network, self.clocks),
        }

    def _send_order(self) -> list[int]:
        model = self.replayer.model
        return list(dict.fromkeys(model.record.collective.tolist())) if model else []
