"""Tell a step's weights from its batch, and find the values that are copies of weights."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from megascale.hlo.model import Computation, Instruction, Module

_MOST_VALUES = 4000  # a walk this long is not following a plain copy
_FLOAT = re.compile(r"b?f\d")
_DIMENSIONS = re.compile(r"\[([\d,]*)\]")
_TILES = re.compile(r"devices=\[([\d,]{1,99})\]")
# How JAX names the arguments of a program that does not return its weights, such as a decoder.
_WEIGHT_NAME = re.compile(r"param|weight|kernel", re.I)
# Operands that hold an op's data, where the others are offsets, masks or tokens.
_DATA_OPERANDS = {
    "dynamic-slice": slice(0, 1),
    "dynamic-update-slice": slice(0, 2),
    "select": slice(1, 3),
    "send": slice(0, 1),
}


@dataclass(frozen=True)
class Argument:
    """An array that the step is called with."""

    name: str  # JAX's, such as `state['layers']['kernel']`
    shape: str  # of one device's shard
    shards: int | None  # how many different pieces the devices hold; None if the HLO doesn't say
    is_state: bool  # weights or optimizer state, as against the batch

    @property
    def dimensions(self) -> list[int]:
        return dimensions(self.shape)


class Value(NamedTuple):
    """An op's result, or the element of it that `path` picks out of nested tuples."""

    place: Computation
    op: str
    path: tuple[int, ...] = ()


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
            found[op.name] = Argument(op.scope or op.name, op.shape, _shards(op), is_state)
    return found


def _shards(parameter: Instruction) -> int | None:
    if parameter.sharding == "{replicated}":
        return 1
    tiles = _TILES.search(parameter.sharding)
    if not tiles:
        return None
    # Tile counts beyond the array's own dimensions count replicas.
    rank = len(dimensions(parameter.shape))
    return math.prod(int(count) for count in tiles[1].split(",")[:rank] if count)


class WeightTracer:
    """Follows a value back to the step's arguments, through loops, fusions and transfers."""

    def __init__(self, module: Module):
        self._module = module
        self.arguments = arguments(module)
        self._callers = dict(module.callers)  # grows as fusions are entered
        self._sends: dict[str, list[Value]] = {}  # by rendezvous
        self._rendezvous: dict[int | None, str] = {}  # by the channel of its recv
        for place, op in module.scheduled():
            name = op.attributes.get("_xla_host_transfer_rendezvous")
            if name and op.opcode == "send":
                self._sends.setdefault(name, []).append(Value(place, op.name))
            elif name and op.opcode == "recv":
                self._rendezvous[op.channel_id] = name

    def sent_by(self, rendezvous: str) -> list[Argument]:
        """The weights that a DCN collective sends. Empty if it sends anything else."""
        return self.copied_by(self._sends.get(rendezvous, []))

    def copied_by(self, values: Iterable[Value]) -> list[Argument]:
        """The weights that the values are slices, casts or scaled copies of.

        Empty if a value also depends on the batch, as activations and gradients do.
        """
        pending = deque(values)
        seen, weights = set(pending), []
        while pending:
            value = pending.popleft()
            op = value.place.instructions.get(value.op)
            if not op or uses_matrix_unit(op) or len(seen) > _MOST_VALUES:
                return []
            if op.shape.endswith("[]"):  # a scale or an offset
                continue
            if value.place.name == self._module.entry and op.name in self.arguments:
                if not self.arguments[op.name].is_state:
                    return []
                weights.append(self.arguments[op.name])
            for source in self._sources(value, op):
                if source not in seen:
                    seen.add(source)
                    pending.append(source)
        return list(dict.fromkeys(weights))

    def _sources(self, value: Value, op: Instruction) -> Iterator[Value]:
        place, path = value.place, value.path
        if op.opcode == "parameter":
            yield from self._passed_in(value, op)
        elif op.opcode == "get-tuple-element":
            yield from (Value(place, name, (op.number or 0, *path)) for name in op.operands)
        elif op.opcode == "tuple" and path:
            yield from (Value(place, name, path[1:]) for name in op.operands[path[0] :][:1])
        elif op.opcode == "recv-done":
            yield from self._sends.get(self._rendezvous.get(op.channel_id, ""), [])
        elif op.opcode in ("while", "fusion", "call", "conditional"):
            bodies = self._module.called(op)
            for body in bodies[:1] if op.opcode == "while" else bodies:
                self._callers.setdefault(body.name, (place, op))
                if body.root:
                    yield Value(body, body.root.name, path)
        else:
            operands = op.operands[_DATA_OPERANDS.get(op.opcode, slice(None))]
            keeps_tuple = op.opcode in ("opt-barrier", "copy")
            yield from (Value(place, name, path if keeps_tuple else ()) for name in operands)

    def _passed_in(self, value: Value, parameter: Instruction) -> Iterator[Value]:
        if not (called_from := self._callers.get(value.place.name)):
            return
        place, caller = called_from
        number = parameter.number or 0
        if caller.opcode == "conditional":  # its first operand picks the branch
            number = 1 + caller.calls.index(value.place.name)
        yield from (Value(place, name, value.path) for name in caller.operands[number:][:1])
        if caller.opcode == "while" and value.place.root:
            yield Value(value.place, value.place.root.name, value.path)
