"""A finding in the making: what the analyses hand to the ranking."""

import re
from dataclasses import dataclass, field

from haltdecode.model.clock import Time
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event
from haltdecode.model.findings import Evidence, Finding

MAX_EVIDENCE = 8
_PLACEHOLDER = re.compile(r"\{(\w+)\|([^}]*)\}")


@dataclass(eq=False)
class Incident:
    entry: Entry
    host: str
    fields: dict[str, str]
    evidence: list[Evidence]
    events: list[Event] = field(default_factory=list)
    time: Time | None = None
    order: Time | None = None  # its own time, or that of the nearest event in its file
    count: int = 1
    is_repeat: bool = False
    remarks: list[str] = field(default_factory=list)
    secondary: bool = False
    is_blamed: bool = False  # other hosts' errors point at the process that printed it
    scope: str | None = None
    machine: str | None = None  # the node under a pod, if no event tells it

    @classmethod
    def of(cls, entry: Entry, events: list[Event]) -> "Incident":
        """Where events disagree on a field, the first counts."""
        fields: dict[str, str] = {}
        for event in events:
            fields |= {name: value for name, value in event.fields.items() if name not in fields}
        evidence = [line for event in events for line in event.evidence]
        time = next((event.time for event in events if event.time), None)
        return cls(entry, events[0].host, fields, evidence, list(events), time, time)

    @property
    def is_follow_on(self) -> bool:
        return self.secondary or self.entry.role == "follow_on"

    @property
    def name(self) -> str:
        """The host, with the Slurm task if one file holds the lines of many."""
        task = self.events[0].wrapper.task if self.events else self.fields.get("rank")
        return f"{self.host} (task {task})" if task else self.host

    @property
    def attempts(self) -> set[str | None]:
        return {event.source.attempt for event in self.events}

    def finding(self) -> Finding:
        entry = self.entry
        remedy = entry.repeat_remedy if self.is_repeat else entry.remedy
        # A line that is repeated within one file is quoted once.
        quoted: dict[tuple[str, str], Evidence] = {}
        for line in self.evidence:
            quoted.setdefault((line.file, line.text), line)
        machines = (event.wrapper.machine for event in self.events if event.wrapper.machine)
        severity = entry.severity
        if self.is_repeat and severity == "unknown":
            severity = "failure"
        return Finding(
            kind=entry.kind,
            scenario=entry.scenario,
            host=self.host,
            action=entry.repeat_action if self.is_repeat else entry.action,
            fields=dict(self.fields),
            evidence=list(quoted.values())[:MAX_EVIDENCE],
            remedy=" ".join([filled(remedy, self.fields), *self.remarks]),
            secondary=self.is_follow_on,
            title=entry.title,
            severity=severity,
            incidents=self.count,
            time=str(self.time) if self.time else None,
            machine=next(machines, self.machine) if self.host else None,
            scope=self.scope,
            source=entry.source,
        )


def filled(remedy: str, fields: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: fields.get(match[1], match[2]), remedy)
