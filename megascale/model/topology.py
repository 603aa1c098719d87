"""The job's slices, hosts and devices. No other file does arithmetic on device ids.

Megascale numbers a device as (slice + 1) * 100000 + its index in the slice. The functions here
take one id or a NumPy array of them.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

_SLICE_STRIDE = 100_000


def device_id(slice_number: Any, index: Any) -> Any:
    """The id of a slice's device. Slices and devices both count from 0."""
    return (slice_number + 1) * _SLICE_STRIDE + index


def has_device_id(slice_number: Any, index: Any) -> Any:
    """Whether both numbers are in the range that an id can hold."""
    return (np.minimum(slice_number, index) >= 0) & (
        np.maximum(slice_number, index) < _SLICE_STRIDE
    )


def slice_of(device: Any) -> Any:
    return device // _SLICE_STRIDE - 1


def index_in_slice(device: Any) -> Any:
    return device % _SLICE_STRIDE


class Topology(Struct, frozen=True, dict=True):
    """The whole job, captured or not. A count is None when no DCN collective lists the devices."""

    devices: frozenset[int]
    devices_per_host: int
    # A slice's and a host's chips along x, y and z. Only a dump gives them.
    chip_grids: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    @property
    def device_count(self) -> int | None:
        return len(self.devices) or None

    @cached_property
    def slice_count(self) -> int | None:
        return len({slice_of(device) for device in self.devices}) or None

    @property
    def host_count(self) -> int | None:
        return self.device_count and -(-self.device_count // self.devices_per_host)

    @cached_property
    def _in_order(self) -> list[int]:
        return sorted(self.devices)

    def devices_of(self, host: int) -> list[int]:
        """A host's devices, if hosts are numbered by slice and hold devices with adjacent ids."""
        first = host * self.devices_per_host
        return self._in_order[first : first + self.devices_per_host]

    def host_of(self, device: Any) -> Any:
        """A number that the devices of one host share, and no others.

        Ids count chips along x, then y, then z, and a host holds a block of chips. So the first
        host of a 4x4 slice has devices 0, 1, 4 and 5. With no grid, hosts hold adjacent ids.
        """
        index = index_in_slice(device)
        in_slice, in_host = self.chip_grids or ((), ())
        devices_per_chip = self.devices_per_host / math.prod(in_host)
        if not in_slice or devices_per_chip not in (1, 2):  # the user named another machine
            return device - index % self.devices_per_host
        chip = index // int(devices_per_chip)
        host, stride = 0, 1
        for length, host_length in zip(in_slice, in_host, strict=True):
            host += chip // stride % length // host_length * stride
            stride *= length
        return device - index + host
