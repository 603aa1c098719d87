"""What a decode reports."""

from dataclasses import dataclass

# From the least disruptive to the most.
ACTIONS = (
    *("none", "monitor", "retry", "restart_app", "fix_code", "file_bug", "investigate"),
    *("reset_gpu", "reboot_node", "drain_node", "replace_hardware"),
)


@dataclass(frozen=True)
class Evidence:
    """A line of the input, without its wrappers."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Problem:
    """A file that was skipped, or read only in part."""

    kind: str
    file: str
    message: str


@dataclass(frozen=True)
class Finding:
    """One fault on one host, however many lines it printed. docs/halts.md defines each field."""

    kind: str
    scenario: str | None
    host: str
    action: str
    fields: dict[str, str]
    evidence: list[Evidence]
    remedy: str
    secondary: bool
    title: str
    severity: str
    incidents: int
    time: str | None
    machine: str | None
    scope: str | None
    source: str
