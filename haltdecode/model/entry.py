"""What the catalog knows about one fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from haltdecode.model.findings import ACTIONS

ROLES = ("cause", "either", "follow_on")
SEVERITIES = ("failure", "degradation", "application", "external", "unknown")


@dataclass(frozen=True)
class Entry:
    """One fault: what it means, how it ranks and what to do."""

    id: str
    kind: str
    title: str
    rank: int
    action: str
    remedy: str
    source: str
    meaning: str = ""
    scenario: str | None = None
    role: str = "cause"
    severity: str = "unknown"
    can_be_handled: bool = False
    part_of: Sequence[str] = ()
    repeat_after: int | None = None
    repeat_action: str = "drain_node"
    repeat_remedy: str = ""

    def __post_init__(self) -> None:
        for value, allowed in (
            (self.action, ACTIONS),
            (self.repeat_action, ACTIONS),
            (self.role, ROLES),
            (self.severity, SEVERITIES),
        ):
            if value not in allowed:
                raise ValueError(f"entry {self.id}: {value!r} is not one of {', '.join(allowed)}")
        if not isinstance(self.rank, int):
            raise ValueError(f"entry {self.id}: rank is not a whole number")
