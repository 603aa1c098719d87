"""Findings about the network as a whole."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from megascale._common import arrays
from megascale._common.text import count
from megascale._common.units import ms, number, percent
from megascale.analysis.dcn.network import typical
from megascale.analysis.job import step_of
from megascale.analysis.replay.whatif import Change
from megascale.analysis.steps import MATERIAL, Step
from megascale.diagnose.findings.finding import NOTABLE, Finding, finding
from megascale.diagnose.measurements import Measurements
from megascale.model import intervals


def find(measured: Measurements, step: Step) -> Iterator[Finding]:
    yield from _low_link_use(measured, step)
    yield from _tail_latency(measured, step)


def _low_link_use(measured: Measurements, step: Step) -> Iterator[Finding]:
    job, line = measured.job, measured.rates.line_gbps
    rate, about = typical(measured.network.bulk_gbps), ""
    if measured.slow_links:  # one slow host holds back the rest
        rate = measured.slow_links[0].healthy_gbps
    elif not measured.network.is_recorded and step.dcn_stall_ms >= MATERIAL * step.step_ms:
        rate, about = measured.rates.achieved_gbps, "an estimated "
    if not line or not rate or rate >= line / 2:
        return
    moved: Counter[str | None] = Counter()
    for collective, size in zip(job.collectives, measured.usage.step_ms(job.sizes), strict=True):
        moved[collective.kind] += size
    cost_ms = measured.replayer.gain_ms(Change(bandwidth=line / rate))
    said = (
        f"Hosts reach {about}{number(rate)} Gbps while transfers are in flight,"
        f" {percent(rate / line)} of the {line:.0f} Gbps link."
    )
    yield finding(
        "low_link_use", cost_ms, said, variant=max(moved, key=moved.__getitem__, default=None)
    )
    if job.link.nics > 1 and not about:
        cost_ms = measured.replayer.gain_ms(Change(bandwidth=2))
        said = (
            f"{number(rate)} Gbps is within what one of this machine's {job.link.nics}"
            " NICs carries."
            " A profile can't show which NICs are used; the cost holds if it is only one."
        )
        if (cost_ms or 0) >= NOTABLE * step.step_ms:
            yield finding("one_nic", cost_ms, said)


def _tail_latency(measured: Measurements, step: Step) -> Iterator[Finding]:
    """Transfers far slower than their like, while the link had room."""
    job, network = measured.job, measured.network
    spikes, total, worst_ps, lost_ms = 0, 0, 0, 0.0
    for host, table in enumerate(network.received):
        steps = network.recorded_steps(host)
        rows = np.flatnonzero((table["excess_ps"] > 0) & (step_of(table["end_ps"], steps) >= 0))
        total += arrays.rows_of(table)
        if not len(rows):
            continue
        waits, excess = job.hosts[host].tables["occurrences"], table["excess_ps"][rows]
        spans = intervals.merge(table["end_ps"][rows] - excess, table["end_ps"][rows])
        waited = intervals.covered_within(waits["wait_ps"], waits["end_ps"], *spans)
        lost_ms += waited.sum() / arrays.rows_of(steps) / 1e9
        spikes, worst_ps = spikes + len(rows), max(worst_ps, int(excess.max()))
    if lost_ms >= NOTABLE * step.step_ms:
        said = (
            f"{count(int(spikes), 'transfer')} of {total:,} took over 4 times as long as their"
            f" like, up to {ms(worst_ps / 1e9)} longer, while the link had room."
        )
        yield finding("tail_latency", min(lost_ms, step.dcn_stall_ms), said)
