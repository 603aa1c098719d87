"""Findings as tables: one row each for programs, and one for each fault for people."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from haltdecode.model.findings import Finding
from haltdecode.model.names import listed
from haltdecode.model.outcome import Outcome
from megascale._common.text import count, csv_text

if TYPE_CHECKING:
    import pyarrow

_COLUMNS: dict[str, Callable[[Finding], object]] = {
    **{
        name: lambda finding, name=name: getattr(finding, name)
        for name in (
            *("kind", "scenario", "host", "action", "secondary", "title", "severity"),
            *("incidents", "time", "machine", "scope"),
        )
    },
    "file": lambda finding: finding.evidence[0].file,
    "line": lambda finding: finding.evidence[0].line,
    "text": lambda finding: finding.evidence[0].text,
    "fields": lambda finding: json.dumps(finding.fields),
    "remedy": lambda finding: finding.remedy,
}
SUMMARY_HEADER = ("Rank", "Fault", "Hosts", "Incidents", "Action")


def csv(findings: list[Finding]) -> str:
    return csv_text(list(_COLUMNS), ([get(f) for get in _COLUMNS.values()] for f in findings))


def arrow(findings: list[Finding]) -> "pyarrow.Table":
    import pyarrow

    types = {"secondary": pyarrow.bool_(), "incidents": pyarrow.int64(), "line": pyarrow.int64()}

    def cell(value: object) -> object:  # a file's name may hold bytes that are not text
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    return pyarrow.table(
        {
            name: pyarrow.array([cell(get(f)) for f in findings], types.get(name, pyarrow.string()))
            for name, get in _COLUMNS.items()
        }
    )


def label(finding: Finding) -> str:
    has_number = finding.scenario not in (None, "unclassified")
    return f"{finding.kind}, scenario {finding.scenario}" if has_number else finding.kind


def summary(findings: list[Finding]) -> list[tuple[str, ...]]:
    """The same fault on a hundred hosts is one row."""
    faults: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in findings:
        faults.setdefault((finding.title, finding.action, finding.secondary), []).append(finding)
    return [
        (
            str(rank),
            f"{title}\n({same[0].kind}{', follow-on' if secondary else ''})",
            listed(list(dict.fromkeys(f.host or f.fields["hosts"] for f in same)), 3),
            str(sum(finding.incidents for finding in same)),
            action,
        )
        for rank, ((title, action, secondary), same) in enumerate(faults.items(), 1)
    ]


def headline(result: Outcome) -> str:
    root = result.root_cause
    if not root:
        text = f"No fault found in {count(len(result.files), 'file')}"
        if result.problems:
            text += f", with {count(len(result.problems), 'problem')} in reading"
        return f"{text}."
    if root.secondary:
        return f"Follow-on error: {root.title}"
    if root.action == "monitor":
        return f"To watch: {root.title}"
    return f"Root cause: {root.title}"


def facts(result: Outcome) -> list[tuple[str, str]]:
    """The lines under the headline, each with its label."""
    known: list[tuple[str, str | None]] = []
    if root := result.root_cause:
        known += [("Kind", label(root)), ("Host", _host(root)), ("Time", root.time)]
        if root.severity != "unknown":
            scope = f", scope: {root.scope}" if root.scope else ""
            known.append(("Severity", root.severity + scope))
        known += [("Action", root.action), ("Remedy", root.remedy)]
    return [(name, value) for name, value in known if value]


def _host(root: Finding) -> str:
    if not root.host:
        return "not known from these logs" if root.secondary else "none to single out"
    if root.machine:
        return f"{root.host} (node {root.machine})"
    if "rank" in root.fields:
        return f"{root.host} (rank {root.fields['rank']})"
    return root.host


def chain(result: Outcome) -> list[tuple[str, str]]:
    """The course of the failure: a label, and a sentence that starts with the hosts."""
    return [
        (link.role.title(), ": ".join(filter(None, (listed(link.hosts, 3), link.message))))
        for link in result.chain
    ]
