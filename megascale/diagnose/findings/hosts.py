"""Findings about hosts: the late, the slow, and what they do in a step that they should not."""

from collections.abc import Iterator

import numpy as np

from megascale._common import arrays
from megascale._common.text import count
from megascale._common.units import ms, number, percent, times
from megascale.analysis.job import Job, step_of
from megascale.analysis.steps import MATERIAL, Step
from megascale.diagnose.findings.finding import NOTABLE, Finding, finding
from megascale.diagnose.measurements import Measurements
from megascale.diagnose.verdict import Verdict, describe_late, describe_slow
from megascale.model import intervals
from megascale.model.tables.summary import HOST_EVENTS

_WORTH_NAMING = MATERIAL / 2  # of the step
_COMPARED = {
    "slow_chip": "Compute",
    "late_launch": "The gap between runs",
    "untraced_chip": "Time in them",
}
_EVENT_NAMES = {"dma_mapping": "MapDmaBuffer", "memory_copies": "Megascale: Memory Copy"}


def find(measured: Measurements, step: Step, verdict: Verdict) -> Iterator[Finding]:
    if verdict.kind not in ("healthy", "no_dcn"):  # a healthy job never names a host
        yield from _outliers(measured, step)
    yield from _waits_on_others(measured, step)
    yield from _steady_state_events(measured.job, step)
    yield from _other_parts(measured.job, step)


def _outliers(measured: Measurements, step: Step) -> Iterator[Finding]:
    names, least_ms = measured.job.names, _WORTH_NAMING * step.step_ms
    stragglers = measured.lateness.stragglers
    for cause, what in _COMPARED.items():
        late = [s for s in stragglers if s.cause == cause and s.excess_ms >= least_ms]
        if late and measured.straggler_cost_ms >= least_ms:
            said = (
                f"{what} is {ms(late[0].own_ms)} a step there and {ms(late[0].peers_ms)} elsewhere."
            )
            cost = min(measured.straggler_cost_ms, late[0].excess_ms)
            hosts = [] if measured.lateness.is_of_a_slice else [names[s.host] for s in late]
            yield finding(
                "straggler", cost, f"{describe_late(measured, late)} {said}", hosts, variant=cause
            )
    if measured.slow_link_cost_ms >= least_ms:
        for link in measured.slow_links:
            said = (
                f"{describe_slow(measured, link)} That is {number(link.slow_gbps)} Gbps a host,"
                f" against {number(link.healthy_gbps)}."
            )
            hosts = [names[host] for host in link.hosts if host < len(names)]
            yield finding("slow_link", measured.slow_link_cost_ms, said, hosts)


def _waits_on_others(measured: Measurements, step: Step) -> Iterator[Finding]:
    pauses = measured.lateness.pauses
    if pauses and pauses.per_step_ms >= 2 * NOTABLE * step.step_ms:
        said = (
            f"{count(pauses.count, 'pause')} of about {ms(pauses.mean_ms)} on"
            f" {count(pauses.hosts, 'host')}, and no host is late in most of its steps."
        )
        yield finding("moving_pauses", pauses.per_step_ms, said)
    late_ms = float(measured.usage.step_ms(measured.peer_late_ms).sum())
    if not measured.job.is_whole and late_ms >= _WORTH_NAMING * step.step_ms:
        said = (
            f"For at least {ms(late_ms)} a step the cores wait in recv-done with no data"
            " on its way."
        )
        yield finding("late_peer", late_ms, said)


def _steady_state_events(job: Job, step: Step) -> Iterator[Finding]:
    """Mapping and copying are normal at start-up, and a fault when most steps have them."""
    for code, kind in enumerate(HOST_EVENTS if job.collectives else ()):
        found = []
        for host, summary in enumerate(job.hosts):
            events, steps = (
                summary.tables["host_events"],
                job.core_steps(host, job.first_core(host)),
            )
            events = arrays.select(events, events["kind"] == code)
            place = step_of(events["start_ps"], steps)
            inside, size = place >= 0, arrays.rows_of(steps)
            if len(np.unique(place[inside])) > size / 2:
                busy_ps = intervals.length(events["start_ps"][inside], events["end_ps"][inside])
                found.append((busy_ps / size / 1e9, inside.sum() / size))
        if found:
            busy_ms, events_a_step = max(found)
            said = (
                f"{_EVENT_NAMES[kind]} runs in most steps on {count(len(found), 'host')}: up to"
                f" {times(events_a_step)} times and {ms(busy_ms)} a step. It costs that at most."
            )
            yield finding(kind, min(busy_ms, step.dcn_stall_ms), said)


def _other_parts(job: Job, step: Step) -> Iterator[Finding]:
    # A callback runs on one core of a slice, and the others wait for it.
    worst_ms = (
        max(job.core_steps(*core)["host_transfer_ps"].mean() for core in job.stepping_cores) / 1e9
    )
    if worst_ms >= _WORTH_NAMING * step.step_ms:
        said = f"Callbacks and host offload hold a core for up to {ms(worst_ms)} a step."
        yield finding("host_transfers", worst_ms, said)
    gap_ms = (
        min(np.median(job.core_steps(*core)["launch_gap_ps"]) for core in job.stepping_cores) / 1e9
    )
    if gap_ms >= MATERIAL * step.step_ms:
        said = (
            f"Every captured core waits {ms(gap_ms)} a step ({percent(gap_ms / step.step_ms)})"
            " for its host to launch the next program."
        )
        yield finding("launch_gap", gap_ms, said)
