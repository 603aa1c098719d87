"""Run every rule for a capture, and put the findings in order."""

from msgspec.structs import replace

from megascale._common.units import listing
from megascale.diagnose.faults import gain_ms
from megascale.diagnose.findings import (
    compute,
    dcn_collectives,
    gaps,
    hosts,
    ici,
    memory,
    network,
    recompiles,
)
from megascale.diagnose.findings.finding import Finding
from megascale.diagnose.measurements import Measurements
from megascale.diagnose.verdict import Verdict

_ABOUT_WAITS = {
    *("dominant_collective", "congestion", "combined_demand", "small_slack", "long_recv_done"),
    *("stall_outside_recv_done", "many_small_collectives", "usual_link_rate", "exposed_ici"),
    *("exposed_ici_gathers", "many_small_ici_collectives", "slow_ici_rate", "ici_late_chip"),
}


def find_all(measured: Measurements, verdict: Verdict) -> list[Finding]:
    """Costliest first, and a symptom after its cause. With no whole step, nothing has a cost."""
    step = measured.job.step
    if not step or not step.step_ms:
        return []
    found = [
        *hosts.find(measured, step),
        *gaps.find(measured.job, step),
        *recompiles.find(measured.job, step),
    ]
    if measured.job.platform == "tpu":  # these remedies are for its links and its compiler
        found += [
            *dcn_collectives.find(measured, step),
            *network.find(measured, step),
            *compute.find(measured.in_slice, step),
            *ici.find(measured.in_slice, step),
            *memory.find(measured),
        ]
    # Costs are estimates, but no change can return more than the whole step.
    found = [replace(f, cost_ms=f.cost_ms and min(f.cost_ms, step.step_ms)) for f in found]
    if verdict.hosts:
        found = _with_symptoms_marked(found, measured, verdict)
    return sorted(found, key=lambda f: (-(f.cost_ms or 0), f.explained_by is not None))


def _with_symptoms_marked(
    found: list[Finding], measured: Measurements, verdict: Verdict
) -> list[Finding]:
    """Mark the findings that are only symptoms of the verdict's hosts.

    A bad host makes the others wait. So a finding about waits is a symptom if fixing the hosts
    would return at least half of its cost.
    """
    faults_ms = gain_ms(measured.replayer, measured.faults)
    cause_ms = max(fault.cost_ms for fault in measured.faults if fault.hosts)
    remedy = f"Fix {listing(verdict.hosts)} first. Then profile again, and see if this is left."
    return [
        replace(
            f,
            explained_by=verdict.kind,
            remedy=remedy,
            cost_ms=f.cost_ms and min(f.cost_ms, cause_ms),
        )
        if f.kind in _ABOUT_WAITS and (f.cost_ms or 0) <= 2 * faults_ms
        else f
        for f in found
    ]
