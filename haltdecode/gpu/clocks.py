"""Throttling, heat, and a GPU that is slower than its peers."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median, median_high

from haltdecode.gpu import thresholds
from haltdecode.gpu.devices import Device, shown
from haltdecode.gpu.xid import Entries
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Sample
from haltdecode.read import signals

_HEAT = ("gpu_temp_c", "memory_temp_c", "temp_margin_c")
_CONTEXT = ("throttle_mask", *_HEAT, "sm_clock_mhz", "max_sm_clock_mhz", "power_w")


def is_loaded(sample: Sample) -> bool:
    """Whether the GPU was busy. A sample that does not give the load counts as idle."""
    return sample.values.get("utilization_pct", -1) >= thresholds.LOADED_PCT


def throttle(device: Device, entries: Entries) -> Iterator[Incident]:
    watched = [s for s in device.samples if s.values.keys() & {"throttle_mask", *_HEAT}]
    causes = defaultdict(list)
    for sample in watched:
        causes[_cause(sample)].append(sample)
    for name in ("power_brake", "thermal", "hardware_slowdown", "power_cap"):
        if samples := causes.get(name):
            is_spike = len(samples) == 1 and len(watched) >= thresholds.SPIKE_SAMPLES
            if is_spike and name == "power_cap":
                continue
            if is_spike and name != "power_brake":
                name = "throttle_spike"
            fields = {"in_samples": f"{len(samples)} of {len(watched)}"}
            if mask := int(samples[-1].values.get("throttle_mask", 0)):
                bits = signals.table()["reasons"]
                fields["reasons"] = ", ".join(key for key, bit in bits.items() if mask & bit)
            yield device.incident(entries[name], samples, *_CONTEXT, **fields)
            return
    # The counter runs from boot, so only its growth matters.
    if (growth := device.growth("thermal_violation")) and growth.amount:
        samples = device.having("thermal_violation")
        yield device.incident(entries["thermal"], samples, "thermal_violation", *_HEAT)


def _cause(sample: Sample) -> str | None:
    values = sample.values
    mask = int(values.get("throttle_mask", 0))
    if mask & thresholds.POWER_BRAKE_BIT:
        return "power_brake"
    is_slowed = mask & thresholds.SW_THERMAL_BIT and not mask & thresholds.IDLE_BIT
    if is_slowed or mask & thresholds.HW_THERMAL_BIT or _is_hot(values):
        return "thermal"
    if mask & thresholds.SLOWDOWN_BIT:
        return "hardware_slowdown"
    if mask & thresholds.POWER_CAP_BIT and is_loaded(sample) and "sm_clock_mhz" in values:
        floor = values.get("max_sm_clock_mhz", 0) * thresholds.POWER_CAPPED_CLOCK_SHARE
        return "power_cap" if values["sm_clock_mhz"] < floor else None
    return None


def _is_hot(values: dict[str, float]) -> bool:
    if "temp_margin_c" in values:  # T.Limit: degrees left before the GPU slows itself
        is_core_hot = values["temp_margin_c"] <= 0
    else:
        is_core_hot = values.get("gpu_temp_c", -1) >= (
            values.get("slowdown_temp_c") or thresholds.GPU_HOT_C
        )
    memory_limit = values.get("max_memory_temp_c") or thresholds.MEMORY_HOT_C
    return is_core_hot or values.get("memory_temp_c", -1) >= memory_limit


def stragglers(devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """Compare the clocks of one host's busy GPUs. Load can't tell: a waiting GPU shows 100%."""
    models: dict[str | None, dict[Device, list[Sample]]] = defaultdict(dict)
    for device in devices:
        if loaded := list(filter(is_loaded, device.having("sm_clock_mhz"))):
            models[device.labels.get("model")][device] = loaded
    for peers in models.values():
        clocks = {d: median(s.values["sm_clock_mhz"] for s in own) for d, own in peers.items()}
        usual = median_high(clocks.values())
        for device, clock in clocks.items():
            if len(clocks) > 2 and clock < usual * thresholds.SLOW_CLOCK_SHARE:
                fields = {"sm_clock_mhz": shown("", clock), "peers_sm_clock_mhz": shown("", usual)}
                yield device.incident(entries["straggler"], peers[device], *_CONTEXT, **fields)
