"""Thresholds for findings and alert rules. They are our own choice, unless a source is named."""

import math

from haltdecode.read.links import PCIE_GT_PER_S

LOADED_PCT = 50
SLOW_CLOCK_SHARE = 0.85  # of the median of identical GPUs under load
POWER_CAPPED_CLOCK_SHARE = 0.5  # of the maximum clock

# Used where a report does not give the GPU's own limits.
GPU_HOT_C = 90
MEMORY_HOT_C = 95
SW_THERMAL_BIT, HW_THERMAL_BIT = 0x20, 0x40
SLOWDOWN_BIT, POWER_BRAKE_BIT, POWER_CAP_BIT, IDLE_BIT = 0x8, 0x80, 0x4, 0x1
SPIKE_SAMPLES = 5  # one bad sample among this many is a spike

ECC_CORRECTED_PER_HOUR = 100
ECC_LEAST_GROWTH = 10
RETIRED_PAGES = 60  # DCGM's warning level; the table holds 64

UNTIMED_GROWTH = 100  # of a counter, between snapshots that have no times
NVLINK_ERRORS = 100
NIC_ERRORS, NIC_ERROR_SHARE = 100, 1e-6
AER_BURST, AER_WINDOW_S = 5, 600

XID_REPEATS = 3  # of an application Xid on one GPU, before the GPU is suspect


def replays_per_minute(generation: float | None, lanes: float | None) -> int:
    """DCGM 4.6's limit on PCIe replays for this link, or its older fixed one if that's unknown."""
    speed = PCIE_GT_PER_S.get(int(generation or 0))
    return math.ceil(speed * 0.06 * lanes) if speed and lanes else 8
