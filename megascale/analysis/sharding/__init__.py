"""How a compiled step is sharded: what each device holds, and what its collectives carry."""

import math
from dataclasses import dataclass

import pyarrow as pa

from megascale.analysis.estimate.dump import DumpEstimate
from megascale.analysis.sharding import memory, payloads
from megascale.hlo.dump import Dump
from megascale.hlo.shapes import size_bytes
from megascale.hlo.weights import Argument, WeightTracer


@dataclass(frozen=True)
class Footprint:
    """The sizes that explain a step's memory. Each is None where the dump doesn't give it."""

    state_bytes: int  # weights and optimizer state, on one device
    batch_bytes: int  # the step's other arguments, on one device
    gathered_bytes: int  # whole stacks of weights that a device gathers and holds through a loop
    gathered_weights: list[str]  # their names, largest first
    gathered_source: str | None  # the line of that loop
    offloaded_bytes: int | None  # that one device keeps in its host's memory
    state_elements: int | None  # in the whole job, however it is sharded
    batch_elements: int | None  # the same, for the batch
    devices: int | None  # in the job as it was compiled
    devices_per_slice: int | None
    hbm_bytes: int | None  # at the batch that was compiled

    def devices_in(self, slices: int) -> int | None:
        return self.devices_per_slice and self.devices_per_slice * slices

    def hbm_bytes_at(self, batch: float | None) -> int | None:
        """An estimate for a multiple of the compiled batch, on the high side.

        All but the weights and the optimizer's state is taken to grow in step with the batch.
        """
        if self.hbm_bytes is None or batch is None:
            return None
        growing = max(self.hbm_bytes - self.state_bytes - self.gathered_bytes, 0)
        return round(self.hbm_bytes + growing * max(batch - 1, 0))


@dataclass(frozen=True)
class Sharding:
    collectives: pa.Table  # the estimate's table, with what each collective carries
    buffers: pa.Table
    footprint: Footprint


def study_sharding(dump: Dump, estimate: DumpEstimate) -> Sharding:
    module, report = estimate.module, dump.sidecars(estimate.module).memory
    tracer = WeightTracer(module, estimate.schedule.dataflow)
    state = [argument for argument in tracer.arguments.values() if argument.is_state]
    batch = [argument for argument in tracer.arguments.values() if not argument.is_state]
    gathered = memory.gathered_before_loops(module, tracer)
    # Not every compiler prints shardings, but DCN collectives list the devices too.
    listed = [len(c.groups.devices) for c in estimate.load.collectives if not c.is_one_to_one]
    devices = max([*listed, *(each.devices or 0 for each in state + batch)], default=0)
    footprint = Footprint(
        state_bytes=sum(size_bytes(argument.shape) or 0 for argument in state),
        batch_bytes=sum(size_bytes(argument.shape) or 0 for argument in batch),
        gathered_bytes=sum(each.bytes for each in gathered),
        gathered_weights=[each.name for each in gathered],
        gathered_source=next((each.source for each in gathered if each.source), None),
        offloaded_bytes=report.host_bytes if report else None,
        state_elements=_elements(state),
        batch_elements=_elements(batch),
        devices=devices or None,
        devices_per_slice=devices // estimate.load.slices or None,
        hbm_bytes=report.hbm_bytes if report else None,
    )
    return Sharding(
        payloads.with_payloads(estimate.collectives, estimate.schedule, tracer),
        memory.largest_buffers(module, report, tracer),
        footprint,
    )


def _elements(arguments: list[Argument]) -> int | None:
    if any(argument.shards is None for argument in arguments):
        return None
    return sum(math.prod(each.dimensions) * (each.shards or 1) for each in arguments)
