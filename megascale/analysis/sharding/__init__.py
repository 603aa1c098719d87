"""How a compiled step is sharded: what each device holds, and what its collectives carry."""

import math
from dataclasses import dataclass

import pyarrow as pa

from megascale.analysis.sharding import memory, payloads
from megascale.hlo.dump import Sidecars
from megascale.hlo.model import Module
from megascale.hlo.shapes import size_bytes
from megascale.hlo.weights import Argument, WeightTracer


@dataclass(frozen=True)
class Footprint:
    """The sizes that explain a step's memory. Each is None where the dump doesn't give it."""

    state_bytes: int  # weights and optimizer state, on one device
    gathered_bytes: int  # whole stacks of weights that a device gathers and holds through a loop
    gathered_weights: list[str]  # their names, largest first
    gathered_source: str | None  # the line that gathers the largest
    offloaded_bytes: int | None  # that one device keeps in its host's memory
    state_elements: int | None  # in the whole job, however it is sharded
    batch_elements: int | None  # the same, for the step's other arguments


@dataclass(frozen=True)
class Sharding:
    collectives: pa.Table  # the table that was given, with what each collective carries
    buffers: pa.Table
    footprint: Footprint


def study_sharding(module: Module, sidecars: Sidecars, collectives: pa.Table) -> Sharding:
    """`module` is the step. `collectives` has the DCN collectives of all the dump's modules."""
    tracer = WeightTracer(module)
    state = [argument for argument in tracer.arguments.values() if argument.is_state]
    batch = [argument for argument in tracer.arguments.values() if not argument.is_state]
    gathered = memory.gathered_before_loops(module, tracer)
    footprint = Footprint(
        state_bytes=sum(size_bytes(argument.shape) or 0 for argument in state),
        gathered_bytes=sum(each.bytes for each in gathered),
        gathered_weights=[each.name for each in gathered],
        gathered_source=next((each.source for each in gathered if each.source), None),
        offloaded_bytes=sidecars.memory.host_bytes if sidecars.memory else None,
        state_elements=_elements(state),
        batch_elements=_elements(batch),
    )
    return Sharding(
        payloads.with_payloads(collectives, module, tracer),
        memory.largest_buffers(module, sidecars.memory, tracer),
        footprint,
    )


def _elements(arguments: list[Argument]) -> int | None:
    if any(argument.shards is None for argument in arguments):
        return None
    return sum(math.prod(each.dimensions) * (each.shards or 1) for each in arguments)
