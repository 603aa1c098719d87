"""Prometheus alert rules for dcgm-exporter, from the thresholds that the findings use."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from haltdecode.gpu import thresholds, xid
from haltdecode.match import catalog
from haltdecode.model.entry import Entry
from haltdecode.model.incidents import filled

_SPIKE = "5m"
_HOST = "Hostname, hostname"  # the exporter renamed the label


class Alert(NamedTuple):
    name: str
    expression: str  # with @ for DCGM_FI_DEV_
    entry: Entry
    duration: str | None = None  # None for a fatal event, which fires at once


def _alerts(pcie_generation: int, pcie_lanes: int) -> Iterator[Alert]:
    entries = catalog.built_in().entries
    codes: dict[str, list[int]] = {}
    for code in sorted({*xid.catalogue(), 61, 123} - {154}):
        entry = xid.entry_of(code, entries)
        codes.setdefault("failure" if entry.severity == "failure" else entry.action, []).append(
            code
        )
    for name, group, entry_id in (
        ("GpuFatalXid", "failure", "xid_reset"),
        ("GpuApplicationXid", "restart_app", "xid_application"),
    ):
        # The gauge is a code that stays set, so what counts is that it has lately changed to one.
        parts = [
            f"(({' or '.join(f'{metric} == {code}' for code in codes[group])}) unless "
            f"({metric} == {metric} offset 15m))"
            for metric in ("@XID_ERRORS", "@XID_ERROR")
        ]
        yield Alert(name, " or ".join(parts), entries[entry_id])
    yield Alert("GpuUncorrectableEcc", "@ECC_DBE_VOL_TOTAL > 0", entries["ecc_uncorrected"])
    yield Alert("GpuRowRemapFailed", "@ROW_REMAP_FAILURE > 0", entries["remap_failed"])
    yield Alert(
        "GpuMemoryRepairPending",
        "@ROW_REMAP_PENDING > 0 or @RETIRED_PENDING > 0",
        entries["remap_pending"],
    )
    yield Alert(
        "GpuRowsRemapped",
        "increase(@UNCORRECTABLE_REMAPPED_ROWS[1h]) > 0",
        entries["rows_dwindling"],
    )
    yield Alert(
        "GpuPagesRetiring",
        f"@RETIRED_SBE + @RETIRED_DBE >= {thresholds.RETIRED_PAGES} or "
        "increase(@RETIRED_SBE[1h]) > 0 or increase(@RETIRED_DBE[1h]) > 0",
        entries["pages_retiring"],
    )
    rate = f"rate(@ECC_SBE_VOL_TOTAL[5m]) * 3600 >= {thresholds.ECC_CORRECTED_PER_HOUR}"
    yield Alert("GpuCorrectedEccRising", rate, entries["ecc_rising"], "10m")
    heat = f"@GPU_TEMP >= {thresholds.GPU_HOT_C} or @MEMORY_TEMP >= {thresholds.MEMORY_HOT_C}"
    yield Alert("GpuHot", heat, entries["thermal"], _SPIKE)

    def any_of(*bits: int) -> str:
        metrics = ("@CLOCKS_EVENT_REASONS", "@CLOCK_THROTTLE_REASONS")
        return " or ".join(
            f"floor({metric} / {bit}) % 2 == 1" for metric in metrics for bit in bits
        )

    slowed = any_of(thresholds.SLOWDOWN_BIT, thresholds.SW_THERMAL_BIT, thresholds.HW_THERMAL_BIT)
    yield Alert(
        "GpuThrottled", f"{slowed} or rate(@THERMAL_VIOLATION[2m]) > 0", entries["thermal"], _SPIKE
    )
    yield Alert("GpuPowerBrake", any_of(thresholds.POWER_BRAKE_BIT), entries["power_brake"])
    limit = thresholds.replays_per_minute(pcie_generation, pcie_lanes)
    yield Alert(
        "GpuPcieReplays",
        f"rate(@PCIE_REPLAY_COUNTER[2m]) * 60 > {limit}",
        entries["pcie_replays"],
        _SPIKE,
    )
    loaded = f"@GPU_UTIL >= {thresholds.LOADED_PCT}"
    yield Alert(
        "GpuPcieSlow",
        f"@PCIE_LINK_GEN < @PCIE_MAX_LINK_GEN and {loaded}",
        entries["pcie_speed"],
        _SPIKE,
    )
    yield Alert(
        "GpuPcieNarrow", "@PCIE_LINK_WIDTH < @PCIE_MAX_LINK_WIDTH", entries["pcie_width"], _SPIKE
    )
    errors = [
        f"rate(@NVLINK_{name}_ERROR_COUNT_TOTAL[2m]) * 3600 >= {thresholds.NVLINK_ERRORS}"
        for name in ("CRC_FLIT", "CRC_DATA", "REPLAY")
    ]
    yield Alert("GpuNvlinkErrors", " or ".join(errors), entries["nvlink_errors"], _SPIKE)
    yield Alert(
        "GpuNvlinkRecovered",
        "increase(@NVLINK_RECOVERY_ERROR_COUNT_TOTAL[15m]) > 0",
        entries["nvlink_errors"],
    )
    clocks, peers = f"(@SM_CLOCK and {loaded})", f"({_HOST}, modelName)"
    slow = (
        f"{clocks} < on {peers} group_left () {thresholds.SLOW_CLOCK_SHARE} * quantile by "
        f"{peers} (0.5, {clocks})"
        f" and on {peers} count by {peers} ({clocks}) > 2"
    )
    yield Alert("GpuStraggler", slow, entries["straggler"], "10m")


def rules(pcie_generation: int, pcie_lanes: int) -> str:
    """YAML. Its strings are written as JSON, which YAML reads alike."""
    lines = [
        "# Written by `haltdecode rules`. A rule on a metric that is not exported never fires.",
        "# By default the exporter omits ECC, retired pages, pending remaps, NVLink errors, clock",
        "# reasons, violations and the PCIe link's state: add them to its counters file.",
        "groups:",
        "  - name: haltdecode-gpu",
        "    rules:",
    ]
    for alert in _alerts(pcie_generation, pcie_lanes):
        entry = alert.entry
        severity = (
            "critical"
            if entry.severity == "failure"
            else "info"
            if entry.severity == "application"
            else "warning"
        )
        title = "Xid {{ $value }}" if entry.kind == "gpu.xid" else entry.title
        where = "{{ $labels.UUID }} on {{ $labels.Hostname }}{{ $labels.hostname }}"
        lines += [
            f"      - alert: {alert.name}",
            f"        expr: {json.dumps(alert.expression.replace('@', 'DCGM_FI_DEV_'))}",
            *[f"        for: {alert.duration}"] * bool(alert.duration),
            "        labels:",
            f"          severity: {severity}",
            f"          kind: {entry.kind}",
            "        annotations:",
            f"          summary: {json.dumps(f'{title}: {where}')}",
            f"          description: {json.dumps(filled(entry.remedy, {}))}",
        ]
    return "\n".join(lines) + "\n"
