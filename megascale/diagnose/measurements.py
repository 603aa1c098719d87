"""Run the analyses of a capture, each once and only when it is needed.

This is the one place that knows which analysis feeds which. No analysis sees this object.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct

from megascale._common.arrays import Array, Columns
from megascale.analysis.compute.roofline import job_chip
from megascale.analysis.dcn import collectives, detail
from megascale.analysis.dcn.copy_rate import copy_rate
from megascale.analysis.dcn.late_peers import occurrence_stalls
from megascale.analysis.dcn.network import Network
from megascale.analysis.dcn.rates import Rates, link_rates
from megascale.analysis.dcn.slow_hosts import SlowLink, SlowLinks, find_slow_links
from megascale.analysis.dcn.stall_parts import StallParts, copies, stall_parts
from megascale.analysis.dcn.usage import Usage, collective_usage, concurrent_gbps
from megascale.analysis.gaps.tables import compiles_table, gaps_table
from megascale.analysis.hosts.clocks import Clocks, align
from megascale.analysis.hosts.scores import scores_table
from megascale.analysis.hosts.side_by_side import SideBySide
from megascale.analysis.hosts.stragglers import Lateness, find_lateness
from megascale.analysis.hosts.workload import UnevenWork, find_uneven_work
from megascale.analysis.job import Job
from megascale.analysis.memory.peak import buffers_table, memory_table, peak_memory
from megascale.analysis.replay.whatif import Change, Replayer
from megascale.analysis.steps import tables as steps_tables
from megascale.analysis.steps.modules import modules_table
from megascale.analysis.steps.parts import Core
from megascale.diagnose.faults import Fault, SlowCopies, priced_copies, priced_faults
from megascale.diagnose.in_slice import InSlice
from megascale.diagnose.link_rules import LinkFacts
from megascale.diagnose.thresholds import FALSE_ALARMS, NEARLY_FULL, RATE_SPREAD, WORTH_NAMING
from megascale.model.results.memory import Memory


class Measurements(Struct, dict=True):
    job: Job

    @cached_property
    def in_slice(self) -> InSlice:
        return InSlice(self.job)

    @cached_property
    def memory(self) -> Memory | None:
        return peak_memory(self.job)

    @property
    def near_memory_limit(self) -> bool:
        peak = self.memory
        return peak is not None and 0 < NEARLY_FULL * peak.capacity_bytes <= peak.peak_bytes

    @cached_property
    def buffers(self) -> pa.Table:
        return buffers_table(self.job, self.memory)

    @cached_property
    def network(self) -> Network:
        return Network.of(self.job)

    @cached_property
    def clocks(self) -> Clocks:
        return align(self.job, self.network)

    @cached_property
    def side_by_side(self) -> SideBySide:
        return SideBySide.of(self.job, self.clocks)

    @cached_property
    def stall_parts(self) -> StallParts:
        return stall_parts(self.job)

    @cached_property
    def copies(self) -> Columns:
        return copies(self.job)

    @property
    def worth_naming_ms(self) -> float:
        return WORTH_NAMING * self.job.step.step_ms if self.job.step else np.inf

    @cached_property
    def lateness(self) -> Lateness:
        grid = self.side_by_side
        return find_lateness(
            self.job, grid, self.copies, self.worth_naming_ms, RATE_SPREAD, FALSE_ALARMS
        )

    @cached_property
    def uneven_work(self) -> UnevenWork | None:
        if self.job.platform != "tpu":
            return None
        late = self.lateness.stragglers
        slow = {(s.host, core) for s in late if s.cause == "slow_chip" for core in s.cores}
        grid = self.side_by_side
        return find_uneven_work(self.job, grid, slow, self.worth_naming_ms, FALSE_ALARMS)

    @cached_property
    def outside_barrier_ms(self) -> float:
        """The wait in barrier-cores for a host that was not captured.

        Even the last captured core to arrive has it.
        """
        job = self.job
        waits = (own.mean("barrier_ps") for own in job.steps.values())
        pauses = self.lateness.pauses  # captured hosts that take turns to pause explain as much
        return max(float(min(waits, default=0)) / 1e9 - (pauses.per_step_ms if pauses else 0), 0)

    @cached_property
    def links(self) -> SlowLinks:
        return find_slow_links(self.network, RATE_SPREAD, FALSE_ALARMS)

    @property
    def slow_links(self) -> list[SlowLink]:
        return self.links.suspects

    @cached_property
    def replayer(self) -> Replayer:
        return Replayer(self.job, self.network, self.clocks, self.links, self.lateness.stragglers)

    @property
    def lead_core(self) -> Core | None:
        """The core that the others wait for. None if no step holds a DCN collective."""
        return self.replayer.lead_core

    @cached_property
    def faults(self) -> list[Fault]:
        late, links = self.lateness.stragglers, self.slow_links
        return priced_faults(self.replayer, late, links, len(self.job.hosts))

    @cached_property
    def slow_copies(self) -> SlowCopies | None:
        chip = job_chip(self.job)
        return priced_copies(self.replayer, copy_rate(self.copies, chip) if chip else None)

    @cached_property
    def stalls(self) -> Columns:
        return occurrence_stalls(self.job, self.network, self.clocks)

    @cached_property
    def usage(self) -> Usage:
        return collective_usage(self.job)

    @cached_property
    def concurrent_gbps(self) -> Array:
        return concurrent_gbps(self.job, self.lead_core, self.usage.means_ms["slack"])

    @cached_property
    def rates(self) -> Rates:
        return link_rates(
            self.network, self.job.step, self.job.link, self.links, self.replayer.gbps
        )

    @cached_property
    def link_facts(self) -> LinkFacts | None:
        """None if the capture has no step."""
        step, rates, gain_ms = self.job.step, self.rates, self.replayer.gain_ms
        if not step or not step.step_ms:
            return None
        return LinkFacts(
            step.step_ms,
            gain_ms(Change(no_dcn=True)) or 0,
            rates.wire_ms,
            rates.transfer_ms,
            rates.line_gbps,
            rates.link_gbps,
            "an estimated " if rates.is_estimate else "",
            lambda: gain_ms(Change(perfect_overlap=True)),
            lambda factor: gain_ms(Change(bandwidth=factor)),
        )

    def table_makers(self, by: str) -> dict[str, Callable[[], pa.Table]]:
        """The tables that users get, by name. `by` is "collective", "host" or "core"."""
        job = self.job
        return {
            "collectives": lambda: collectives.collectives_table(
                job, self.stalls, self.usage, self.concurrent_gbps, self.replayer.send_order, by
            ),
            **self.in_slice.table_makers(by),
            "groups": lambda: collectives.groups_table(job, self.usage),
            "hosts": lambda: steps_tables.hosts_table(
                job, self.network, self.clocks, self.stall_parts
            ),
            "host_scores": lambda: scores_table(job, self.lateness, self.links),
            "gaps": lambda: gaps_table(job),
            "compiles": lambda: compiles_table(job),
            "modules": lambda: modules_table(job),
            "memory": lambda: memory_table(job),
            "buffers": lambda: self.buffers,
            "steps": lambda: steps_tables.steps_table(job),
            "occurrences": lambda: detail.occurrences_table(job, self.stalls),
            "transfers": lambda: detail.transfers_table(job, self.network),
            "pairs": lambda: detail.pairs_table(self.network),
            "throughput": lambda: detail.throughput_table(job, self.network, self.clocks),
        }
