"""Read a dump's memory usage report, which says how much of each memory a module needs."""

import re

from msgspec import Struct

from megascale.hlo.shapes import size_bytes

_SPACE = re.compile(r"^\s*Memory Space: (\S+) \(color=(\d{1,9})\)", re.M)
# The size in brackets shows that the number before it was not cut short.
_TOTAL = re.compile(r"^\s*Total bytes: (\d{1,18}) \(", re.M)
_ROW = re.compile(r"^[^;\n]*;\s*(\d{1,5}(?:\.\d+)?)([KMGT]i)?B;\s*\d+;\s*\d+;(.*)$", re.M)
_ARRAY = re.compile(r"[a-z]\w*\[[\d,]*\]")
_UNIT_BYTES = {"": 1, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
# Layouts call host memory S(5). The report lists that color under the name `cmem`.
_HOST_COLOR = "5"


class Slot(Struct, frozen=True):
    """A stretch of HBM, and the largest of the arrays that take turns in it."""

    bytes: int  # with padding, as the report rounds it
    shape: str


class MemoryReport(Struct, frozen=True):
    """What one device needs to run a module."""

    hbm_bytes: int
    host_bytes: int = 0  # offloaded to the host's memory
    slots: tuple[Slot, ...] = ()  # largest first


def parse_memory_report(text: str) -> MemoryReport | None:
    """The report calls HBM the `default` space. Raises ValueError if its total is cut off.

    Returns None for the report of an older compiler, which has one total for all spaces together.
    """
    if "Total bytes used" in text:
        return None
    totals: dict[str, int] = {}
    slots: list[Slot] = []
    parts = _SPACE.split(text)
    for name, color, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if total := _TOTAL.search(body):
            totals["offload" if color == _HOST_COLOR else name] = int(total[1])
        if name == "default":
            slots = _slots(body)
    if "default" not in totals:
        raise ValueError("it has no total for the default memory space")
    return MemoryReport(totals["default"], totals.get("offload", 0), tuple(slots))


def _slots(text: str) -> list[Slot]:
    slots = []
    for number, unit, shapes in _ROW.findall(text):
        if arrays := _ARRAY.findall(shapes):
            largest = max(arrays, key=lambda shape: size_bytes(shape) or 0)
            slots.append(Slot(round(float(number) * _UNIT_BYTES[unit]), largest))
    return sorted(slots, key=lambda slot: -slot.bytes)
