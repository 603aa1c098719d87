"""Everything that one decode found. The public `Result` adds the ways to display it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from haltdecode.model.clock import Time
from haltdecode.model.findings import Finding, Problem

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Host:
    name: str
    named_by: str  # pod, content (syslog, Ray, an exporter, a bundle) or file


@dataclass(frozen=True)
class Link:
    """One stage in the course of a failure."""

    role: str  # cause, noticed or spread
    hosts: list[str]
    message: str


@dataclass(frozen=True, repr=False)
class Outcome:
    findings: list[Finding]
    notes: list[str]
    not_covered: list[str]
    problems: list[Problem]
    files: list[str]
    hosts: list[Host]
    _moments: list[list[Time]] = field(compare=False)  # when each finding was seen
    chain: list[Link] = field(default_factory=list)

    @property
    def root_cause(self) -> Finding | None:
        """The best-ranked finding. If it is `secondary`, the real error is not in these logs."""
        return self.findings[0] if self.findings else None

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        findings = [asdict(finding) for finding in self.findings]
        return {
            "schema_version": SCHEMA_VERSION,
            "root_cause": findings[0] if findings else None,
            "findings": findings,
            "chain": [asdict(link) for link in self.chain],
            "notes": self.notes,
            "not_covered": self.not_covered,
            "problems": [asdict(problem) for problem in self.problems],
            "files": self.files,
            "hosts": [asdict(host) for host in self.hosts],
        }
