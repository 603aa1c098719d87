"""All that was read, in the terms that the analyses use."""

from dataclasses import dataclass, field

from haltdecode.model.clock import Time, gap_s, near
from haltdecode.model.events import Event, Source
from haltdecode.model.findings import Evidence, Problem

Lines = list[tuple[int, str]]  # numbered


@dataclass
class Origin:
    """Where a tool's output came from."""

    source: Source
    own_host: str | None = None

    @property
    def host(self) -> str:
        return self.source.host_of(self.own_host)

    def quote(self, line: int, text: str) -> Evidence:
        return Evidence(self.source.name, line, " ".join(text.split())[:1000])


@dataclass
class Sample:
    """One GPU or network interface at one moment. An unknown signal is absent, never 0."""

    origin: Origin
    time: Time | None = None
    labels: dict[str, str] = field(default_factory=dict)  # uuid, pci, model, driver, ...
    values: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)  # by signal or label

    def put(self, signal: str, value: float, evidence: Evidence) -> None:
        self.values[signal] = value
        self.evidence[signal] = evidence


@dataclass
class Check:
    """One result of a DCGM diagnostic or health watch."""

    origin: Origin
    tool: str  # diag or health
    category: str
    name: str
    status: str  # lower case
    evidence: Evidence
    gpu_index: str | None = None
    message: str = ""
    error_id: str | None = None
    error_severity: str | None = None


@dataclass
class Topology:
    """`nvidia-smi topo -m`: for each GPU, its path to each other GPU."""

    origin: Origin
    paths: dict[str, list[str]] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)


@dataclass
class Readings:
    sources: list[Source] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    gpus: list[Sample] = field(default_factory=list)
    nics: list[Sample] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    topologies: list[Topology] = field(default_factory=list)
    racks: dict[str, str] = field(default_factory=dict)  # by host; empty where not known
    not_collected: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def drop_events_before(self, start: Time) -> None:
        """A GPU reset leaves the fault's lines in the kernel log. Lines with no date stay."""
        self.events = [
            event
            for event in self.events
            if event.entry == "gpu:identity"
            or (gap_s(start, near(event.last_time, start)) or 0) >= 0
        ]

    @property
    def tool_count(self) -> int:
        return len(self.gpus) + len(self.nics) + len(self.checks) + len(self.topologies)
