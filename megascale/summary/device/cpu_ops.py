"""Describe a CPU's ops from the capture's HLO. Their events have only a name, unlike a TPU's."""

from collections.abc import Mapping

from megascale._common.arrays import MISSING
from megascale.hlo.model import Instruction, Module
from megascale.read.trace import Plane, Values
from megascale.summary.device.modules import Modules

_DESCRIBED = ("name", "hlo_category", "tf_op", "source")


def describe_cpu_ops(planes: Mapping[int, Plane], modules: Modules) -> None:
    """Give each op its HLO text, category, scope and source. All CPU planes share these."""
    metadata = next(iter(planes.values())).metadata
    rows = list(zip(*(metadata[stat].strings() for stat in _DESCRIBED), strict=True))
    names, program_ids = metadata["display_name"].strings(), metadata["program_id"].number.tolist()
    for row, (name, program_id) in enumerate(zip(names, program_ids, strict=True)):
        if not name or program_id == MISSING:
            continue
        unsigned = program_id % 2**64
        facts = modules.find(unsigned, modules.names.get(unsigned, ""), [])
        if facts and name in facts.ops:
            op = facts.ops[name][1]
            operands = ", ".join(f"%{operand}" for operand in op.operands)
            text = f"%{name} = {op.shape} {op.opcode}({operands})"
            rows[row] = text, _category(facts.module, op), op.scope, op.source
    for stat, column in zip(_DESCRIBED, zip(*rows, strict=True), strict=True):
        metadata[stat] = Values.of_text(column)


def _category(module: Module, op: Instruction) -> str:
    if op.opcode != "fusion":
        return op.opcode
    bodies = (module.computations[name] for name in op.calls if name in module.computations)
    opcodes = {inner.opcode for body in bodies for inner in body.instructions.values()}
    return next((f"{o} fusion" for o in ("dot", "convolution") if o in opcodes), "loop fusion")
