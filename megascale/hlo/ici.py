"""Recognise in-slice (ICI) collectives."""

import re
from typing import NamedTuple

from megascale.hlo.model import Instruction, Module
from megascale.model.collective import ICI, Collective, Program

_KINDS = (
    "all-reduce|all-gather|ragged-all-to-all|all-to-all|reduce-scatter"
    "|collective-permute|collective-broadcast"
)
_COLLECTIVE = re.compile(rf"({_KINDS})(?:-(start|done|update))?")
_ASYNC_FUSION = re.compile(r"async-collective-(start|done)\b")


class IciMatch(NamedTuple):
    """How an op takes part in an in-slice collective."""

    kind: str
    phase: str  # "start", "done" or "update"; empty when it is synchronous
    inner: Instruction | None = None  # the collective itself, where the module shows it

    def collective(self, program: Program, op: Instruction) -> Collective:
        inner = self.inner or op
        return Collective(
            transport=ICI,
            module=program.module,
            program_id=program.program_id,
            name=op.name,
            kind=self.kind,
            groups_text=inner.groups,
            shape=inner.shape,
            scope=op.scope,
            source=op.source,
        )


IciCollective = IciMatch  # the simulator's name for it


def by_opcode(opcode: str, category: str = "") -> IciMatch | None:
    """What an op's opcode or the profile's category settles alone."""
    if category.startswith("all-reduce-scatter"):
        return IciMatch("reduce-scatter", "")
    match = _COLLECTIVE.fullmatch(opcode) or _COLLECTIVE.fullmatch(category.removesuffix(" fusion"))
    return IciMatch(match[1], match[2] or "") if match else None


def ici_collective(
    op: Instruction, module: Module | None = None, start: Instruction | None = None
) -> IciMatch | None:
    """`start` is the op's first operand, which for an async-done knows what was started."""
    if found := by_opcode(op.opcode):
        return found._replace(inner=op)
    if op.opcode not in ("fusion", "async-start", "async-done", "call-start", "call-done"):
        return None
    wrapper = start if start and op.opcode.endswith("-done") else op
    body = _body(wrapper, module) if module else []
    inner = next((i for i in body if by_opcode(i.opcode)), None)
    kind = inner and by_opcode(inner.opcode)
    if op.opcode != "fusion":
        phase = op.opcode.rpartition("-")[2]
        if kind:
            return IciMatch(kind.kind, phase, inner)
        # With no body to look at, all that is left is the name that the compiler gave it.
        named = not body and ".call-" in op.name and _COLLECTIVE.match(op.name.replace("_", "-"))
        return IciMatch(named[1], phase) if named else None
    if op.calls and op.calls[0].startswith("all-reduce-scatter"):
        return IciMatch("reduce-scatter", "", inner)
    if not body:
        named = _ASYNC_FUSION.match(op.name)
        return IciMatch("async-collective", named[1]) if named else None
    # Other fusions that hold a collective overlap it with compute, and count as compute.
    for call in body:
        if kind and call.custom_call_target in ("AsyncCollectiveStart", "AsyncCollectiveDone"):
            phase = call.custom_call_target.removeprefix("AsyncCollective").lower()
            return IciMatch(kind.kind, phase, inner)
    return None


def _body(op: Instruction, module: Module, depth: int = 0) -> list[Instruction]:
    """An offloaded collective sits a call or a fusion below its async wrapper."""
    body = [i for computation in module.called(op) for i in computation.instructions.values()]
    if op.opcode == "fusion" or depth > 3:
        return body
    nested = [i for i in body if i.opcode in ("call", "fusion")]
    return body + [inner for i in nested for inner in _body(i, module, depth + 1)]
