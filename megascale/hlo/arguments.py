"""A step's arguments: their names and shardings, and which are state and which the batch."""

import math
import re

from msgspec import Struct

from megascale._common.patterns import lazy_pattern
from megascale.hlo.model import Instruction, Module

_MOST_DEVICES = 1 << 20
_FLOAT = lazy_pattern(r"b?f\d")
_DIMENSIONS = lazy_pattern(r"\[([0-9,]{0,99})\]")
_TILES = lazy_pattern(r"devices=\[([\d,]{1,99})\]")
_MESH_SHARDING = lazy_pattern(r"\{mesh\[(.*?)\].*?\[(\{.*?\})\]")  # {mesh['x'=4], [{'x'}, {}]}
# How JAX names the arguments of a program that does not return its weights, such as a decoder.
_WEIGHT_NAME = lazy_pattern(r"param|weight|kernel", re.I)
# A program may also return an array with the shape of its input, as a single layer does.
_BATCH_NAME = lazy_pattern(r"(?:xs?|batch|data|inputs?|images?|activations?)\b", re.I)


class Argument(Struct, frozen=True):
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
