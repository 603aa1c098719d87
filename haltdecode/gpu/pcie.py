"""PCIe links that are too narrow or too slow, or that resend many packets."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from haltdecode.gpu import boards, thresholds
from haltdecode.gpu.clocks import is_loaded
from haltdecode.gpu.devices import Device, shown
from haltdecode.gpu.xid import Entries
from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Sample

_WIDTHS = ("pcie_width", "max_pcie_width")
_SPEEDS = ("pcie_gen", "max_pcie_gen")


def incidents(devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """Check the GPUs of one host."""
    widest: dict[str, float] = defaultdict(float)  # by model
    for device in devices:
        for sample in device.having("pcie_width"):
            widest[device.model] = max(widest[device.model], sample.values["pcie_width"])
    for device in devices:
        found = (
            _width(device, widest[device.model], entries),
            _speed(device, entries),
            _replays(device, entries),
        )
        yield from filter(None, found)


def _below(samples: list[Sample], signal: str, most: str) -> list[Sample]:
    return [sample for sample in samples if sample.values[signal] < sample.values[most]]


def _width(device: Device, widest: float, entries: Entries) -> Incident | None:
    """Many slots have half of a card's lanes by design, so half width alone is no fault.

    `widest` is the widest link seen on this GPU, or on an identical one in its host.
    """
    narrow = _below(device.having(*_WIDTHS), *_WIDTHS)
    if not narrow or boards.has_one_lane(device.model):
        return None
    width = min(sample.values["pcie_width"] for sample in narrow)
    is_under_half = width * 2 < narrow[-1].values["max_pcie_width"]
    if width < widest or is_under_half or boards.is_always_linked(device.model):
        return device.incident(entries["pcie_width"], narrow, *_WIDTHS)
    if device.is_in_vm or boards.is_often_half_width(device.model):
        return None
    return device.incident(entries["pcie_half_width"], narrow, *_WIDTHS)


def _speed(device: Device, entries: Entries) -> Incident | None:
    """An idle link slows down to save power, and takes a moment to speed up again."""
    loaded = list(filter(is_loaded, device.having(*_SPEEDS)))
    slow = _below(loaded, *_SPEEDS)
    if len(slow) * 2 <= len(loaded) or boards.has_one_lane(device.model):
        return None
    return device.incident(entries["pcie_speed"], slow, *_SPEEDS, "utilization_pct")


def _replays(device: Device, entries: Entries) -> Incident | None:
    signal, entry = "pcie_replays", entries["pcie_replays"]
    limit = thresholds.replays_per_minute(
        device.latest("max_pcie_gen"), device.latest("max_pcie_width")
    )
    for samples in device.series(signal):
        for before, after in [(samples[0], samples[-1]), *pairwise(samples)]:
            grown = after.values[signal] - before.values[signal]
            seconds = gap_s(before.time, after.time)
            if seconds is None and grown >= thresholds.UNTIMED_GROWTH:
                incident = device.incident(entry, [before, after], signal, growth=shown("", grown))
                incident.remarks.append(
                    f"These snapshots have no times. The limit is {limit} replays a minute."
                )
                return incident
            if seconds is not None and (rate := grown / max(seconds / 60, 1)) > limit:
                fields = {"per_minute": f"{rate:.0f}", "limit_per_minute": str(limit)}
                return device.incident(entry, [before, after], signal, **fields)
    return None
