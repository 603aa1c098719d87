"""Tell a step's weights from its batch, and find the values that are copies of weights."""

import math
import re
from collections import deque
from dataclasses import dataclass

from megascale.hlo.dataflow import Dataflow, Value
from megascale.hlo.model import Computation, Instruction, Module

_MOST_VALUES = 4000  # a walk this long is not following a plain copy
_MOST_DEVICES = 1 << 20
_FLOAT = re.compile(r"b?f\d")
_DIMENSIONS = re.compile(r"\[([0-9,]{0,99})\]")
_TILES = re.compile(r"devices=\[([\d,]{1,99})\]")
_MESH_SHARDING = re.compile(r"\{mesh\[(.*?)\].*?\[(\{.*?\})\]")  # {mesh['x'=4], [{'x'}, {}]}
# How JAX names the arguments of a program that does not return its weights, such as a decoder.
_WEIGHT_NAME = re.compile(r"param|weight|kernel", re.I)
# A program may also return an array with the shape of its input, as a single layer does.
_BATCH_NAME = re.compile(r"(?:xs?|batch|data|inputs?|images?|activations?)\b", re.I)


@dataclass(frozen=True)
class Argument:
    """An array that the step is called with."""

    name: str  # JAX's, such as `state['layers']['kernel']`
    shape: str  # of one device's shard
    shards: int | None  # how many different pieces the devices hold; None if the HLO doesn't say
    devices: int | None  # that hold a piece; None if it is replicated or the HLO doesn't say
    is_state: bool  # weights or optimizer state, as against the batch

    @property
    def dimensions(self) -> list[int]:
        return dimensions(self.shape)


def dimensions(shape: str) -> list[int]:
    match = _DIMENSIONS.search(shape)
    return [int(size) for size in match[1].split(",") if size] if match else []


def uses_matrix_unit(op: Instruction) -> bool:
    """Whether the op is a matmul or a Pallas kernel."""
    is_kernel = op.custom_call_target == "tpu_custom_call"
    return is_kernel or op.opcode in ("convolution", "dot", "ragged-dot")


def arguments(module: Module) -> dict[str, Argument]:
    """The step's arguments, by op. Its state is what it returns again in the same shape."""
    entry = module.computations[module.entry]
    returned = set(_DIMENSIONS.findall(entry.root.shape if entry.root else ""))
    found = {}
    for op in entry.instructions.values():
        if op.opcode == "parameter" and (own := _DIMENSIONS.search(op.shape)):
            is_returned = bool(_FLOAT.match(op.shape)) and own[1] in returned
            is_state = is_returned or bool(_WEIGHT_NAME.search(op.scope))
            is_state = is_state and not _BATCH_NAME.match(op.scope)
            shards, devices = _split(op)
            if max(shards or 0, devices or 0) > _MOST_DEVICES:  # the text is damaged
                shards = devices = None
            found[op.name] = Argument(op.scope or op.name, op.shape, shards, devices, is_state)
    return found


def _split(parameter: Instruction) -> tuple[int | None, int | None]:
    """Into how many shards an argument is split, and over how many devices."""
    if parameter.sharding == "{replicated}":
        return 1, None
    if named := _MESH_SHARDING.match(parameter.sharding):
        sizes = {axis: int(size) for axis, size in re.findall(r"'([^']*)'=(\d{1,9})", named[1])}
        used = [sizes.get(axis, 1) for axis in re.findall(r"'([^']*)'", named[2])]
        return math.prod(used), math.prod(sizes.values())
    tiles = _TILES.search(parameter.sharding)
    if not tiles:
        return None, None
    counts = [int(count) for count in tiles[1].split(",") if count]
    # Tile counts beyond the array's own dimensions count replicas.
    return math.prod(counts[: len(dimensions(parameter.shape))]), math.prod(counts)


class WeightTracer:
    """Follows a value back to the step's arguments."""

    def __init__(self, module: Module, dataflow: Dataflow):
        self._module, self._dataflow = module, dataflow
        self.arguments = arguments(module)
        self._traced: dict[Value, list[Argument] | None] = {}

    def copied_by(self, place: Computation, op: Instruction) -> list[Argument]:
        """The weights that an op's result is a slice, a cast or a scaled copy of.

        Empty if the result also depends on the batch, as activations and gradients do.
        """
        start: Value = (place.name, op.name, None)
        self._traced[start] = self._trace(start)
        return self._traced[start] or []

    def _trace(self, start: Value) -> list[Argument] | None:
        """None if the value is no plain copy. A walk stops at what an earlier one has traced."""
        pending, seen, weights = deque([start]), {start}, []
        while pending:
            value = pending.popleft()
            if value in self._traced:
                if (known := self._traced[value]) is None:
                    return None
                weights += known
                continue
            op = self._module.computations[value[0]].instructions[value[1]]
            if uses_matrix_unit(op) or len(seen) > _MOST_VALUES:
                return None
            if op.shape.endswith("[]"):  # a scale, an offset or a token
                continue
            if value[0] == self._module.entry and op.name in self.arguments:
                if not self.arguments[op.name].is_state:
                    return None
                weights.append(self.arguments[op.name])
            feeders = [feeder for feeder in self._dataflow.feeders(value) if feeder not in seen]
            seen.update(feeders)
            pending += feeders
        return list(dict.fromkeys(weights))
