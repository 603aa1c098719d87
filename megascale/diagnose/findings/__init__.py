"""Causes that cost time, each with evidence and a remedy."""

from megascale.analysis.evidence import Evidence
from megascale.diagnose.findings import dcn_collectives, hosts, network
from megascale.diagnose.findings.finding import Finding
from megascale.diagnose.verdict import Verdict


def find_all(evidence: Evidence, verdict: Verdict) -> list[Finding]:
    """Costliest first. A cost is a share of a step, so with no whole step there are none."""
    step = evidence.job.step
    if not step or not step.step_ms:
        return []
    found = [
        *hosts.find(evidence, step, verdict),
        *dcn_collectives.find(evidence, step),
        *network.find(evidence, step),
    ]
    return sorted(found, key=lambda finding: -(finding.cost_ms or 0))
