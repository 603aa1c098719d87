"""A collective: between slices (DCN) or inside one (ICI), from a capture or from a dump."""

from dataclasses import dataclass
from typing import NamedTuple

from megascale.model.groups import Groups, parse_groups

DCN, ICI = "dcn", "ici"


@dataclass(frozen=True)
class Program:
    """One compilation of an HLO module."""

    module: str
    program_id: str | None


class Origin(NamedTuple):
    """The JAX scope and the source line that made an op. Each is empty when unknown."""

    scope: str = ""
    source: str = ""


@dataclass(frozen=True)
class Collective:
    transport: str  # DCN or ICI
    module: str
    program_id: str | None
    name: str  # the rendezvous name on DCN, and the op's name on ICI
    kind: str | None  # as the compiler spells it: ALL_REDUCE on DCN, all-reduce on ICI
    groups_text: str = ""  # kept as HLO spells it, since a large job's groups are long
    shape: str = ""  # of the result on one device
    bytes: int | None = None  # that one device sends each time
    scope: str = ""
    source: str = ""
    send_op: str | None = None  # DCN only, as is `recv_op`
    recv_op: str | None = None

    @property
    def key(self) -> tuple[str, str | None, str]:
        return self.module, self.program_id, self.name

    @property
    def groups(self) -> Groups:
        return parse_groups(self.groups_text)

    @property
    def is_one_to_one(self) -> bool:
        return self.kind in ("ONE_TO_ONE", "collective-permute")
