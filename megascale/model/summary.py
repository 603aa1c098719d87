"""What is kept of one host's trace. Analyses see only these summaries, never the files."""

from dataclasses import dataclass, field

from megascale._common.arrays import Columns
from megascale.model.collective import Collective, Program
from megascale.model.problems import Problem
from megascale.model.tables.summary import SUMMARY

TABLES = {name: schema.names for name, schema in SUMMARY.items()}
IciOp = Collective  # the cache's name for it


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
    ici_ops: list[Collective] = field(default_factory=list)
    between: list[Between] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    tables: dict[str, Columns] = field(default_factory=dict)  # as SUMMARY declares them
