"""Series for the DCN plots, where no public table holds the numbers."""

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale._common.means import ratio
from megascale.analysis.dcn.detail import detail_span_ps
from megascale.analysis.dcn.network import Network
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.job import Job
from megascale.analysis.replay.sampling import step_occurrences
from megascale.analysis.steps.parts import Core
from megascale.model.tables.summary import OP_TIMES

_STEPS_OF_THROUGHPUT, _BINS = 2, 400


class Series(Struct):
    job: Job
    network: Network
    clocks: Clocks
    lead_core: Core | None

    def stall_by_host_ms(self) -> Array:
        """The mean stall of an occurrence: a row for each host, a column for each collective."""
        totals, shape = self.job.stacked("totals"), (len(self.job.hosts), len(self.job.collectives))
        cell = totals["host"].astype(np.int64) * shape[1] + totals["collective"]
        stall = np.bincount(cell, sum(totals[name] for name in OP_TIMES), shape[0] * shape[1])
        count = np.bincount(cell, totals["occurrences"], len(stall))
        return ratio(stall, count).reshape(shape) / 1e9

    def received_gbps(self) -> dict[str, tuple[Array, Array]]:
        """For the slowest, the middle and the fastest host: times in ms, and its rate at each."""
        network, series = self.network, {}
        rates = network.received_gbps  # NaN for a host none of whose transfers has a time
        ranked = [host for host in np.argsort(rates).tolist() if np.isfinite(rates[host])]
        if ranked and (span := self._middle_steps_ps()):
            edges = np.linspace(*span, _BINS + 1)
            for host in dict.fromkeys([ranked[0], ranked[len(ranked) // 2], ranked[-1]]):
                own, table = edges - self.clocks.shift_ps(host), network.received[host]
                # Outside a host's capture its rate is unknown, not 0.
                seen = (own[1:] > table["start_ps"][0]) & (own[:-1] < table["end_ps"].max())
                gbps = np.where(seen, network.over_time(host, own)["received_gbps"], np.nan)
                series[self.job.names[host]] = ((edges[1:] + edges[:-1]) / 2e9, gbps)
        return series

    def _middle_steps_ps(self) -> tuple[int, int] | None:
        job, host = self.job, self.clocks.reference
        whole = job.detailed_steps(host, job.first_core(host))
        first = max((arrays.rows_of(whole) - _STEPS_OF_THROUGHPUT + 1) // 2, 0)
        whole = arrays.select(whole, slice(first, first + _STEPS_OF_THROUGHPUT))
        if not arrays.rows_of(whole):
            return detail_span_ps(job, self.clocks, host)
        return int(whole["start_ps"][0]), int(whole["start_ps"][-1] + whole["step_ps"][-1])

    def typical_step_ms(self, core: Core) -> tuple[dict[int, Array], float]:
        """Each collective's rows of (send, recv-done's start, its end), and the step's length."""
        steps = self.job.detailed_steps(*core)
        middle = int(np.argsort(steps["step_ps"])[len(steps["step_ps"]) // 2])
        found = step_occurrences(self.job.core_occurrences(*core), steps, middle)
        times = np.stack([found[name] for name in ("start_ps", "wait_ps", "end_ps")], axis=1)
        times = (times - steps["start_ps"][middle]) / 1e9
        by_code = sorted(arrays.groups(found["collective"]).items(), key=lambda item: item[1][0])
        return {code: times[rows] for code, rows in by_code}, steps["step_ps"][middle] / 1e9
