"""Arrays as they lie in a TPU's memory: padded to whole tiles, and in one of several memories.

A layout such as `{1,0:T(8,128)S(1)}` lists the dimensions from the fastest-varying one, then the
tile that the fastest ones are cut into, then the memory space.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from megascale._common.patterns import lazy_pattern
from megascale.hlo.shapes import element_bits

HBM, HOST = 0, 5  # Every other memory space is on the chip, such as VMEM, which is 1.
_ARRAY = lazy_pattern(r"([a-z]\w*)\[([^\]]*)\](?:\{([\d,]*)(?::([^}]*))?\})?")
_TILE = lazy_pattern(r"T\(([\d,]+)\)")
_SPACE = lazy_pattern(r"S\((\d+)\)")
_MOST_ELEMENTS = 2**50


class Buffer(NamedTuple):
    dtype: str
    dims: tuple[int, ...]
    tile: tuple[int, ...]  # a tile's length along each of `dims`; 1 where it is not tiled
    space: int

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def bytes(self) -> float:
        """With the padding, which the chip reads and writes like any other data."""
        padded = math.prod(map(round_up, self.dims, self.tile))
        return padded * (element_bits(self.dtype) or 0) / 8


def round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


@lru_cache(maxsize=1 << 14)
def buffers(shape: str) -> tuple[Buffer, ...]:
    """The arrays in a shape that has its layouts. Raises ValueError if it is damaged."""
    found = []
    for dtype, sizes, order, details in _ARRAY.findall(shape):
        if dtype in ("token", "opaque"):
            continue
        dims = tuple(int(size.strip().removeprefix("<=")) for size in sizes.split(",") if size)
        if not element_bits(dtype) or not 0 <= math.prod(dims) < _MOST_ELEMENTS:
            raise ValueError(shape)
        tile = [1] * len(dims)
        if match := _TILE.search(details):
            lengths = reversed(match[1].split(","))
            for dimension, length in zip(filter(None, order.split(",")), lengths, strict=False):
                if int(dimension) >= len(dims) or not 0 < int(length) <= 1 << 16:
                    raise ValueError(shape)
                tile[int(dimension)] = int(length)
        space = _SPACE.search(details)
        found.append(Buffer(dtype, dims, tuple(tile), int(space[1]) if space else HBM))
    return tuple(found)


@lru_cache(maxsize=1 << 14)
def bytes_in(space: int | None, shape: str) -> float:
    """The bytes of a shape's arrays that lie in one memory space, or with None in any."""
    return sum(buffer.bytes for buffer in buffers(shape) if space in (None, buffer.space))
