"""Prometheus alert rules for dcgm-exporter, from the thresholds that the findings use.

Each rule fires on the exporter's metric names from before version 4.9, and on those after it.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from haltdecode.gpu import boards, thresholds, xid
from haltdecode.match import catalog
from haltdecode.model.entry import Entry
from haltdecode.model.incidents import filled
from haltdecode.read.signals import exporter_metrics

_SPIKE = "5m"  # how long a value must stay bad to be more than a spike
_PEERS = "(Hostname, hostname, modelName)"  # the exporter renamed its host label
_SEVERITIES = {"failure": "critical", "application": "info"}
_HEAD = """\
# Written by `haltdecode rules`. A rule on a metric that is not exported never fires.
# By default the exporter omits ECC, retired pages, pending remaps, NVLink errors, clock
# reasons, violations and the PCIe link's state: add them to its counters file.
groups:
  - name: haltdecode-gpu
    rules:
"""


class Alert(NamedTuple):
    name: str
    expression: str
    entry_id: str
    duration: str | None = None  # None fires at once


def _value(signal: str, labels: str = "") -> str:
    """The signal in our units, from whichever of its metrics is exported."""
    terms = []
    for metric, scale in exporter_metrics()[signal].items():
        terms.append(f"{metric}{labels}" if scale == 1 else f"{metric}{labels} * {scale:g}")
    return f"({' or '.join(terms)})"


def _any_metric(signal: str, condition: str) -> str:
    """True if `condition` holds for any of the signal's metrics, which `{0}` stands for."""
    return " or ".join(condition.format(metric) for metric in exporter_metrics()[signal])


def _xid_alerts() -> Iterator[Alert]:
    entries = catalog.built_in().entries
    codes = sorted({*xid.catalogue(), 61, 123} - {154})
    fatal = [code for code in codes if xid.entry_of(code, entries).severity == "failure"]
    mild = [code for code in codes if xid.entry_of(code, entries).action == "restart_app"]
    for name, own, entry_id in (
        ("GpuFatalXid", fatal, "xid_reset"),
        ("GpuApplicationXid", mild, "xid_application"),
    ):
        # The gauge keeps the last code for ever, so alert only if it has changed lately.
        is_listed = " or ".join(f"{{0}} == {code}" for code in own)
        condition = f"(({is_listed}) unless ({{0}} == {{0}} offset 15m))"
        yield Alert(name, _any_metric("xid", condition), entry_id)


def _memory_alerts() -> Iterator[Alert]:
    grew = "increase({0}[1h]) > 0"
    yield Alert(
        "GpuUncorrectableEcc", f"{_value('ecc_uncorrected_volatile')} > 0", "ecc_uncorrected"
    )
    yield Alert("GpuRowRemapFailed", f"{_value('remap_failure')} > 0", "remap_failed")
    pending = f"{_value('remap_pending')} > 0 or {_value('retired_pending')} > 0"
    yield Alert("GpuMemoryRepairPending", pending, "remap_pending")
    yield Alert("GpuRowsRemapped", _any_metric("remapped_uncorrectable", grew), "rows_dwindling")
    single, double = "retired_single_bit", "retired_double_bit"
    retiring = (
        f"{_value(single)} + {_value(double)} >= {thresholds.RETIRED_PAGES}"
        f" or {_any_metric(single, grew)} or {_any_metric(double, grew)}"
    )
    yield Alert("GpuPagesRetiring", retiring, "pages_retiring")
    rising = f"rate({{0}}[5m]) * 3600 >= {thresholds.ECC_CORRECTED_PER_HOUR}"
    yield Alert(
        "GpuCorrectedEccRising", _any_metric("ecc_corrected_volatile", rising), "ecc_rising", "10m"
    )


def _clock_alerts() -> Iterator[Alert]:
    def has_reason(*bits: int) -> str:
        return " or ".join(f"floor({_value('throttle_mask')} / {bit}) % 2 == 1" for bit in bits)

    heat = (
        f"{_value('gpu_temp_c')} >= {thresholds.GPU_HOT_C}"
        f" or {_value('memory_temp_c')} >= {thresholds.MEMORY_HOT_C}"
    )
    yield Alert("GpuHot", heat, "thermal", _SPIKE)
    slowed = has_reason(
        thresholds.SLOWDOWN_BIT, thresholds.SW_THERMAL_BIT, thresholds.HW_THERMAL_BIT
    )
    violating = _any_metric("thermal_violation", "rate({0}[2m]) > 0")
    yield Alert("GpuThrottled", f"{slowed} or {violating}", "thermal", _SPIKE)
    yield Alert("GpuPowerBrake", has_reason(thresholds.POWER_BRAKE_BIT), "power_brake")
    clocks = f"({_value('sm_clock_mhz')} and {_is_loaded()})"
    slow = (
        f"{clocks} < on {_PEERS} group_left () {thresholds.SLOW_CLOCK_SHARE}"
        f" * quantile by {_PEERS} (0.5, {clocks}) and on {_PEERS} count by {_PEERS} ({clocks}) > 2"
    )
    yield Alert("GpuStraggler", slow, "straggler", "10m")


def _is_loaded() -> str:
    return f"{_value('utilization_pct')} >= {thresholds.LOADED_PCT}"


def _link_alerts(pcie_generation: int, pcie_lanes: int) -> Iterator[Alert]:
    def width_of(models: str) -> str:
        return _value("pcie_width", f"{{modelName=~{json.dumps(models)}}}")

    limit = thresholds.replays_per_minute(pcie_generation, pcie_lanes)
    replays = _any_metric("pcie_replays", f"rate({{0}}[2m]) * 60 > {limit}")
    yield Alert("GpuPcieReplays", replays, "pcie_replays", _SPIKE)
    slow = f"{_value('pcie_gen')} < {_value('max_pcie_gen')} and {_is_loaded()}"
    yield Alert("GpuPcieSlow", slow, "pcie_speed", _SPIKE)
    most = _value("max_pcie_width")
    narrow = (
        f"{_value('pcie_width')} < {most} unless {width_of(boards.ONE_LANE)}"
        f" unless {width_of(boards.OFTEN_HALF_WIDTH)} * 2 >= {most}"
    )
    yield Alert("GpuPcieNarrow", narrow, "pcie_width", _SPIKE)
    many = f"rate({{0}}[2m]) * 3600 >= {thresholds.NVLINK_ERRORS}"
    errors = (_any_metric(s, many) for s in ("nvlink_crc_errors", "nvlink_replay_errors"))
    yield Alert("GpuNvlinkErrors", " or ".join(errors), "nvlink_errors", _SPIKE)
    recovered = _any_metric("nvlink_recovery_errors", "increase({0}[15m]) > 0")
    yield Alert("GpuNvlinkRecovered", recovered, "nvlink_errors")


def rules(pcie_generation: int, pcie_lanes: int) -> str:
    alerts = [*_xid_alerts(), *_memory_alerts(), *_clock_alerts()]
    alerts += _link_alerts(pcie_generation, pcie_lanes)
    entries = catalog.built_in().entries
    return _HEAD + "".join(_as_yaml(alert, entries[alert.entry_id]) for alert in alerts)


def _as_yaml(alert: Alert, entry: Entry) -> str:
    """Strings are quoted as JSON, which is valid YAML."""
    title = "Xid {{ $value }}" if entry.kind == "gpu.xid" else entry.title
    where = "{{ $labels.UUID }} on {{ $labels.Hostname }}{{ $labels.hostname }}"
    lines = [f"- alert: {alert.name}", f"  expr: {json.dumps(alert.expression)}"]
    if alert.duration:
        lines.append(f"  for: {alert.duration}")
    lines += [
        "  labels:",
        f"    severity: {_SEVERITIES.get(entry.severity, 'warning')}",
        f"    kind: {entry.kind}",
        "  annotations:",
        f"    summary: {json.dumps(f'{title}: {where}')}",
        f"    description: {json.dumps(filled(entry.remedy, {}))}",
    ]
    return "".join(f"      {line}\n" for line in lines)
