"""Read a dump's memory usage report, which says how much of each memory a module needs."""

import re
from dataclasses import dataclass

from megascale.hlo.shapes import size_bytes

_SPACE = re.compile(r"^\s*Memory Space: (\S+) \(color=(\d{1,9})\)", re.M)
# The size in brackets shows that the number before it was not cut short.
_TOTAL = re.compile(r"^\s*Total bytes: (\d{1,18}) \(", re.M)
_ROW = re.compile(r"^[^;\n]*;\s*(\d{1,9}(?:\.\d+)?)([KMGT]i)?B;\s*\d+;\s*\d+;(.*)$", re.M)
_ARRAY = re.compile(r"[a-z]\w*\[[\d,]*\]")
_UNIT_BYTES = {"": 1, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
# Layouts call host memory S(5). The report lists that color under the name `cmem`.
_HOST_COLOR = "5"


@dataclass(frozen=True)
class Buffer:
    """A stretch of HBM, and the largest of the arrays that take turns in it."""

    bytes: int  # with padding, as the report rounds it
    shape: str


@dataclass(frozen=True)
class MemoryReport:
    """What one device needs to run a module."""

    hbm_bytes: int
    host_bytes: int = 0  # offloaded to the host's memory
    buffers: tuple[Buffer, ...] = ()  # largest first


def parse_memory_report(text: str) -> MemoryReport | None:
    """Return None when the text has no total for HBM, which it calls the `default` space."""
    totals: dict[str, int] = {}
    buffers: list[Buffer] = []
    parts = _SPACE.split(text)
    for name, color, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if total := _TOTAL.search(body):
            totals["offload" if color == _HOST_COLOR else name] = int(total[1])
        if name == "default":
            buffers = _buffers(body)
    if "default" not in totals:
        return None
    return MemoryReport(totals["default"], totals.get("offload", 0), tuple(buffers))


def _buffers(text: str) -> list[Buffer]:
    buffers = []
    for number, unit, shapes in _ROW.findall(text):
        if arrays := _ARRAY.findall(shapes):
            largest = max(arrays, key=lambda shape: size_bytes(shape) or 0)
            buffers.append(Buffer(round(float(number) * _UNIT_BYTES[unit]), largest))
    return sorted(buffers, key=lambda buffer: -buffer.bytes)
