"""Read a dump's memory usage report, which says how much of each memory a module needs."""

import re

from msgspec import Struct

from megascale._common.patterns import lazy_pattern
from megascale.hlo.shapes import size_bytes

_SPACE = lazy_pattern(r"^\s*Memory Space: (\S+) \(color=(\d{1,9})\)", re.M)
# The size in brackets shows that the number before it was not cut short.
_TOTAL = lazy_pattern(r"^\s*Total bytes: (\d{1,18}) \(", re.M)
_TOTAL_OF_ALL_SPACES = lazy_pattern(r"^\s*Total bytes used: (\d{1,18}) \(", re.M)
_SIZE = r"(\d{1,5}(?:\.\d+)?)([KMGT]i)?B"
_ROW = lazy_pattern(rf"^[^;\n]*;\s*{_SIZE};\s*\d+;\s*\d+;(.*)$", re.M)
_ALLOCATION = lazy_pattern(
    rf"allocation (\d+): size {_SIZE}(?:, color (\d+))?(?:.*shape \|(.*)\|)?"
)
# A report may leave out the smallest allocations, up to 5% of its bytes, and it rounds the others.
_LEAST_LISTED_SHARE = 0.9
_ARRAY = lazy_pattern(r"[a-z]\w*\[[\d,]*\]")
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
    """The report calls HBM the `default` space. Raises ValueError if its total is cut off."""
    if total := _TOTAL_OF_ALL_SPACES.search(text):
        return _by_allocation(text, int(total[1]))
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


def _by_allocation(text: str, total_bytes: int) -> MemoryReport:
    """Compilers of mid-2025 give one total, and a `color` to each allocation that is not in HBM."""
    found = list(_ALLOCATION.finditer(text))
    allocations: dict[str, tuple[str, int]] = {}  # Each is listed twice, by its number.
    slots: dict[str, list[Slot]] = {}
    for match, end in zip(found, [each.start() for each in found[1:]] + [len(text)], strict=False):
        number, digits, unit, color, shape = match.groups("")
        allocations[number] = color, _bytes(digits, unit)
        if not color:
            whole = [Slot(_bytes(digits, unit), array) for array in _ARRAY.findall(shape)[:1]]
            slots[number] = _slots(text[match.end() : end]) or whole
    if sum(size for _, size in allocations.values()) < _LEAST_LISTED_SHARE * total_bytes:
        raise ValueError("its list of allocations is cut short")
    in_hbm = sum(size for color, size in allocations.values() if not color)
    elsewhere = sum(size for color, size in allocations.values() if color)
    # Only the total is exact, so use the smaller of the two rounded sums.
    return MemoryReport(
        in_hbm if in_hbm < elsewhere and "with their values" in text else total_bytes - elsewhere,
        sum(size for color, size in allocations.values() if color == _HOST_COLOR),
        tuple(sorted((s for each in slots.values() for s in each), key=lambda slot: -slot.bytes)),
    )


def _bytes(digits: str, unit: str) -> int:
    return round(float(digits) * _UNIT_BYTES[unit])


def _slots(text: str) -> list[Slot]:
    slots = []
    for number, unit, shapes in _ROW.findall(text):
        if arrays := _ARRAY.findall(shapes):
            largest = max(arrays, key=lambda shape: size_bytes(shape) or 0)
            slots.append(Slot(_bytes(number, unit), largest))
    return sorted(slots, key=lambda slot: -slot.bytes)
