"""What is kept of one host."""

from dataclasses import dataclass, field

from megascale._common.arrays import Columns
from megascale.model.problems import Problem

OP_TIMES = ("send_ps", "send_done_ps", "recv_ps", "recv_done_ps")
STEP_PARTS = ("dcn_stall", "host_transfer", "ici", "compute", "idle")
HOST_EVENTS = ("dma_mapping", "memory_copies")

# Every column is int64. `collective`, `op`, `program` and `label` index the summary's lists.
TABLES = {
    # Sums over all of a core's occurrences of a collective.
    "totals": ("core", "collective", "occurrences", "observed_ps", "slack_ps", *OP_TIMES),
    "ici": ("core", "op", "occurrences", "total_ps"),
    # A row for each run of a module. The parts are running totals at its start, so that the
    # difference of two rows is a step. `unknown` counts dropped buffers. `synced_ps` is the end
    # of the run's last wait for its slice, or -1.
    "runs": (
        *("core", "program", "start_ps", "duration_ps", "sent_bytes", "unknown", "synced_ps"),
        *(f"{part}_ps" for part in STEP_PARTS[:-1]),
    ),
    # The last two are running totals of ICI time, as in `runs`.
    # `staged_ps` is the earliest that the data can have left the chip; `wait_ps` starts recv-done.
    "occurrences": (
        *("core", "collective", "start_ps", "staged_ps", "wait_ps", "end_ps"),
        *("stall_ps", "slack_ps", "ici_at_start_ps", "ici_at_wait_ps"),
    ),
    "transfers": ("label", "source", "destination", "outgoing", "start_ps", "end_ps", "bytes"),
    "host_events": ("kind", "start_ps", "end_ps"),
}


@dataclass(frozen=True)
class Program:
    module: str
    program_id: str | None


@dataclass(frozen=True)
class Collective:
    module: str
    program_id: str | None
    name: str
    transfer_type: str | None
    send_op: str | None
    recv_op: str | None
    group_size: int | None
    bytes: int | None
    shape: str
    target: str
    scope: str = ""
    source: str = ""

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.module, self.program_id, self.name


@dataclass(frozen=True)
class IciOp:
    module: str
    program_id: str | None
    name: str
    kind: str


@dataclass(frozen=True)
class Between:
    """An op that ran between a collective's send and its recv-done, in one occurrence."""

    collective: int
    op: str
    category: str
    scope: str
    runs: int
    total_ps: int


@dataclass
class HostSummary:
    host: str
    file: str
    cores: list[int]
    device_type: str | None = None
    has_megacore: bool | None = None
    start_ns: int | None = None  # of the capture, by the host's wall clock
    transfer_record: str | None = None  # "action_graph" or "transport_events"
    # Set when occurrences and transfers were kept for only this part of the capture.
    detail_window_ps: tuple[int, int] | None = None
    programs: list[Program] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    ici_ops: list[IciOp] = field(default_factory=list)
    between: list[Between] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    tables: dict[str, Columns] = field(default_factory=dict)
