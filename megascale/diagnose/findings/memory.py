"""The finding that a device's HBM is nearly full."""

from collections.abc import Iterator

import numpy as np

from megascale._common.units import listing, ms, percent, size
from megascale.analysis.memory.by_origin import by_origin
from megascale.diagnose.findings.compute import time_ms, where
from megascale.diagnose.findings.finding import Finding, finding
from megascale.diagnose.measurements import Measurements


def find(measured: Measurements) -> Iterator[Finding]:
    """Report HBM that is nearly full. The cost is the ops that were recomputed to make it fit."""
    peak = measured.memory
    if not peak or not measured.near_memory_limit:
        return
    share = percent(peak.peak_bytes / peak.capacity_bytes)
    said = (
        f"HBM peaks at {size(peak.peak_bytes)} of {size(peak.capacity_bytes)} ({share}), on device"
        f" {peak.device} of {peak.host}."
    )
    origins = [each for each in by_origin(measured.buffers.to_pylist()) if each.name][:3]
    if origins:
        named = [f"{str(each.name).rpartition('/')[2]} ({size(each.bytes)})" for each in origins]
        said += f" The most is from {listing(named)}."
    ops = measured.in_slice.ops
    if recomputed := ops.rows(np.array([".remat" in name for name in ops.columns["name"]], bool)):
        said += (
            f" To make it fit, the compiler recomputes values for {ms(time_ms(recomputed))} a step."
            f" {where(recomputed)}"
        )
    else:
        said += " No op shows that the compiler had to recompute values to make it fit."
    yield finding("near_memory_limit", time_ms(recomputed), said)
