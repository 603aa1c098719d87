"""Which devices take part in a collective, read from any of the ways that HLO spells it."""

import math
import re
from functools import lru_cache

import numpy as np
from msgspec import Struct

from megascale._common.arrays import Array
from megascale._common.patterns import lazy_pattern
from megascale.model.topology import device_id

_MOST_DEVICES = 1 << 20
_IOTA = lazy_pattern(r"\[([\d,]+)\](?:T\(([\d,]+)\))?")
_IOTA_GROUPS = lazy_pattern(r"\[\d+,(\d+)\]<=(.*)")
_MESH_GROUPS = lazy_pattern(r"mesh\[(.*?)\](?:,? device_ids=\((.*)\))? \{(.*)\}")


class Groups(Struct, frozen=True):
    """Groups of devices that exchange data. For a permute, each is a (source, destination) pair.

    A DCN collective's members are Megascale device ids. An ICI collective's are indices in a slice.
    """

    members: tuple[tuple[int, ...], ...] = ()
    devices: frozenset[int] = frozenset()

    @property
    def size(self) -> int | None:
        sizes = {len(group) for group in self.members}
        return sizes.pop() if len(sizes) == 1 else None


@lru_cache(maxsize=256)
def parse_groups(text: str) -> Groups:
    """Empty when the text can't be read."""
    try:
        if match := _IOTA_GROUPS.fullmatch(text):
            members = _iota(match[2]).reshape(-1, int(match[1])).tolist()
        elif match := _MESH_GROUPS.fullmatch(text):
            members = _along_mesh_axes(*match.groups())
        else:
            members = _listed(text)
    except (ValueError, IndexError, OverflowError):
        return Groups()
    return Groups(tuple(map(tuple, members)), frozenset(d for group in members for d in group))


def _listed(text: str) -> list[list[int]]:
    """`{{0,1},{2,3}}`, `{{100000->200000}}`, or slices by devices: `{1,2}x{0:3}`."""
    sides = [[_ids(group) for group in re.findall(r"\{([^{}]*)\}", s)] for s in text.split("x")]
    if text.count("{") != text.count("}") or not all(sides) or len(sides) > 2:
        raise ValueError(text)
    if len(sides) == 1:
        return sides[0]
    indices = [index for group in sides[1] for index in group]
    _bounded(sum(map(len, sides[0])) * len(indices))
    # This spelling counts slices from 1.
    return [[device_id(n - 1, index) for n in slices] for slices in sides[0] for index in indices]


def _ids(text: str) -> list[int]:
    ids: list[int] = []
    for part in re.split(r",|->", text):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?::([0-9]{1,10}))?\s*", part)
        if not match:
            raise ValueError(part)
        first, last = int(match[1]), int(match[2] or match[1])
        _bounded(len(ids) + last - first)
        ids.extend(range(first, last + 1))
    if not ids:
        raise ValueError(text)
    return ids


def _iota(text: str) -> Array:
    """`[2,4]T(1,0)`: count from 0, reshape, and then transpose."""
    match = _IOTA.fullmatch(text)
    if not match:
        return np.array(_ids(text))
    shape = [int(size) for size in match[1].split(",")]
    devices = np.arange(_bounded(math.prod(shape))).reshape(shape)
    return devices.transpose(_ids(match[2])) if match[2] else devices


def _along_mesh_axes(mesh: str, order: str | None, axes: str) -> list[list[int]]:
    """`mesh['a'=4,'b'=2] {'a'}`. The sub-axis `'a':(2)4` has size 4, after a part of size 2."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", mesh)}
    devices = _iota(order or f"[{math.prod(sizes.values())}]").ravel()
    place = np.arange(len(devices))
    group, member, group_size = place.copy(), place * 0, 1
    for name, before, size in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", axes):
        length = int(size or sizes.get(name, 0))
        stride = math.prod(list(sizes.values())[list(sizes).index(name) :])
        stride //= max(int(before or 1) * length, 1)
        if not stride or not length:
            raise ValueError(axes)
        along = place // stride % length
        group -= along * stride
        member, group_size = member * length + along, group_size * length
    return list(devices[np.lexsort((member, group))].reshape(-1, group_size).tolist())


def _bounded(devices: int) -> int:
    if devices > _MOST_DEVICES:
        raise ValueError(f"{devices} devices")
    return devices
