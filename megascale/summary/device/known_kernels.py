"""Count well-known Pallas kernels' FLOPs and bytes from their operands, as `hlo` does."""

from collections.abc import Mapping

from megascale.cost.work import WorkCounter
from megascale.hlo.model import Module
from megascale.summary.device.fragment import fragment_module
from megascale.summary.device.op_costs import Cost

_NOT_KNOWN = ("unknown", "kernel")  # the second has only the cost that its author stated


def known_costs(kernels: Mapping[str, tuple[str, str]], module: Module | None) -> dict[str, Cost]:
    """`kernels` has the HLO text and the scope of each kernel of one module, by its op's name."""
    module = module or fragment_module("kernels", kernels.values())
    counter, costs = WorkCounter(module), {}
    for place, op in module.scheduled():
        work = counter.of(place, op) if op.name in kernels else None
        if work and work.category not in _NOT_KNOWN and 0 < work.flops + work.hbm_bytes < 2**62:
            size = round(work.hbm_bytes)
            flops_type = work.matmuls[0].dtype if work.matmuls else None
            costs[op.name] = Cost(round(work.flops), size, size, "operands", flops_type)
    return costs
