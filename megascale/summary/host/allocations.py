"""Read the runtime's record of HBM: how full each device was, and its arrays at the peak."""

from typing import NamedTuple

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.hlo.shapes import without_layout
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.read.trace import HOST_PLANE, Events, Trace

_ALLOCATION, _RELEASE = "MemoryAllocation", "MemoryDeallocation"
_LEVELS = ("index_on_host", "bytes_allocated", "bytes_reserved", "bytes_available")
_STATS = (*_LEVELS, "fragmentation", "addr", "allocation_bytes", "shape")
_MOST_BYTES = 1 << 50  # more is damage, and its sums could overflow
_MOST_KINDS = 2000  # distinct sizes and shapes of array to list, largest first
_SPANS = 250  # a plot of memory divides the capture into this many spans


class Peak(NamedTuple):
    """The moment at which the host's fullest device held the most."""

    allocated_bytes: int
    reserved_bytes: int
    arrays: dict[tuple[int, str], int]  # how many of each size and shape, if made in the capture


def read_allocations(trace: Trace) -> tuple[Columns, Peak | None]:
    """The summary's `memory` table, and the peak if there is any record."""
    plane, shapes, parts = trace.planes.get(HOST_PLANE), {"": 0}, []
    if plane:
        names = plane.metadata["name"]
        allocates = names.equal_to(_ALLOCATION)
        if (keep := allocates | names.equal_to(_RELEASE)).any():
            parts = [_columns(b, allocates, shapes) for b in plane.batches(None, keep, _STATS)]
    if not any(map(arrays.rows_of, parts)):
        return as_views(SUMMARY["memory"]), None
    events = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    order = np.lexsort((events["time_ps"], events["device"]))
    device, time_ps = events["device"][order], events["time_ps"][order]
    used = (events["allocated_bytes"] + events["reserved_bytes"])[order]
    fullest = int(np.argmax(used))
    so_far = order[np.searchsorted(device, device[fullest]) : fullest + 1]
    allocated, reserved = (int(events[f"{n}_bytes"][so_far[-1]]) for n in ("allocated", "reserved"))
    peak = Peak(allocated, reserved, _still_held(events, so_far, list(shapes)))
    kept = order[_outline(device, time_ps, used)]
    return as_views(SUMMARY["memory"], arrays.select(events, kept)), peak


def _columns(batch: Events, allocates: Array, shapes: dict[str, int]) -> Columns:
    """A row for each allocation and release, whose `size_bytes` is 0 for a release.

    `shape` is a code from `shapes`, to which new shapes are added.
    """
    levels = np.array([batch.stats[name].integers() for name in _LEVELS])
    device, allocated, reserved, free = levels
    fragmentation = batch.stats["fragmentation"].reals()
    texts, codes = batch.stats["shape"].encoded()
    numbers = [shapes.setdefault(without_layout(text), len(shapes)) for text in texts]
    found = {
        "device": device,
        "time_ps": batch.start_ps,
        "allocated_bytes": allocated,
        "reserved_bytes": reserved,
        "capacity_bytes": allocated + reserved + free,
        "fragmentation": np.where(
            (fragmentation >= 0) & (fragmentation <= 1), fragmentation, np.nan
        ),
        "address": batch.stats["addr"].integers(),
        "size_bytes": np.where(allocates[batch.row], batch.stats["allocation_bytes"].integers(), 0),
        "shape": np.array(numbers, np.int32)[codes],
    }
    is_sound = (levels.min(axis=0) >= 0) & (levels.max(axis=0) < _MOST_BYTES)
    return arrays.select(found, is_sound)


def _outline(device: Array, time_ps: Array, used: Array) -> Array:
    """Thin the events for a plot: in each short span, keep a device's highest and its last."""
    span = (time_ps - time_ps.min()) // (np.ptp(time_ps) // _SPANS + 1)
    spans = arrays.slices(device, span)
    kept = [(rows.start + np.argmax(used[rows]), rows.stop - 1) for rows in spans]
    return arrays.distinct(np.ravel(kept))


def _still_held(events: Columns, rows: Array, shapes: list[str]) -> dict[tuple[int, str], int]:
    """How many arrays of each size and shape are live after these events.

    An array is live if the last event at its address is its allocation.
    """
    last = rows[::-1][np.unique(events["address"][rows[::-1]], return_index=True)[1]]
    sizes, size = np.unique(np.maximum(events["size_bytes"][last], 0), return_inverse=True)
    kinds, counts = np.unique(size * len(shapes) + events["shape"][last], return_counts=True)
    return {
        (int(sizes[kind // len(shapes)]), shapes[kind % len(shapes)]): int(count)
        for kind, count in zip(kinds[-_MOST_KINDS:], counts[-_MOST_KINDS:], strict=True)
        if sizes[kind // len(shapes)]
    }
