"""Findings in Prometheus's text format, for node_exporter's textfile collector."""

from collections import Counter

from haltdecode.model.outcome import Outcome
from megascale._common.text import one_line

_FIELDS = ("uuid", "pci", "xid", "gpu_index")


def metrics(result: Outcome) -> str:
    series: Counter[str] = Counter()
    for finding in result.findings:
        labels = {
            "kind": finding.kind,
            "scenario": finding.scenario,
            "host": finding.host,
            "action": finding.action,
            "severity": finding.severity,
            "secondary": str(finding.secondary).lower(),
        } | {name: finding.fields.get(name) for name in _FIELDS}
        pairs = (f'{name}="{_escaped(value)}"' for name, value in labels.items() if value)
        series[f"{{{','.join(pairs)}}}"] += finding.incidents
    gauges = (
        ("incidents", "Incidents of each fault in the evidence.", series),
        ("findings", "Findings in all.", {"": len(result.findings)}),
        ("files_read", "Files that were read.", {"": len(result.files)}),
        ("read_problems", "Files skipped or read in part.", {"": len(result.problems)}),
        ("not_covered", "Signals that the evidence lacked.", {"": len(result.not_covered)}),
    )
    lines = []
    for name, meaning, values in gauges:
        lines += [f"# HELP haltdecode_{name} {meaning}", f"# TYPE haltdecode_{name} gauge"]
        lines += [f"haltdecode_{name}{labels} {value}" for labels, value in values.items()]
    return "\n".join(lines) + "\n"


def _escaped(value: str) -> str:
    return one_line(value).replace("\\", "\\\\").replace('"', '\\"')
