"""ECC errors, row remapping and retired pages. A repair that is done and stable is no fault."""

from collections.abc import Iterator

from haltdecode.gpu import thresholds
from haltdecode.gpu.devices import Device, shown
from haltdecode.gpu.xid import Entries
from haltdecode.model.incidents import Incident

_ROWS = ("remapped_uncorrectable", "remapped_correctable")
_PAGES = ("retired_single_bit", "retired_double_bit")
HISTORY = ("ecc_uncorrected_aggregate", *_ROWS, *_PAGES)


def incidents(device: Device, entries: Entries) -> Iterator[Incident]:
    yield from filter(None, (_ecc(device, entries), _repairs(device, entries)))
    asked = [s for s in device.samples if "recovery_action" in s.labels][-1:]
    if asked and (action := asked[0].labels["recovery_action"]).lower() != "none":
        name = "recovery_reboot" if "reboot" in action.lower() else "recovery_reset"
        yield device.incident(entries[name], asked, "recovery_action", recovery_action=action)
    elif device.latest("reset_required"):
        yield device.incident(
            entries["recovery_reset"], device.having("reset_required"), "reset_required"
        )


def _ecc(device: Device, entries: Entries) -> Incident | None:
    for signal in ("sram_threshold_exceeded", "unrepairable_memory"):
        if device.latest(signal):
            return device.incident(entries["ecc_threshold"], device.having(signal)[-1:], signal)
    # Any snapshot counts, since a driver reload between two of them clears the volatile count.
    volatile, aggregate = "ecc_uncorrected_volatile", "ecc_uncorrected_aggregate"
    if failing := [sample for sample in device.having(volatile) if sample.values[volatile]]:
        return device.incident(entries["ecc_uncorrected"], failing, volatile, aggregate)
    if (growth := device.growth(aggregate)) and growth.amount:
        return device.incident(entries["ecc_uncorrected"], device.having(aggregate), aggregate)
    counters = ("ecc_corrected_volatile", "ecc_corrected_aggregate")
    grown = [(growth, signal) for signal in counters if (growth := device.growth(signal))]
    growth, signal = max(grown, key=lambda pair: pair[0].amount, default=(None, ""))
    if not growth or growth.amount < thresholds.ECC_LEAST_GROWTH:
        return None
    fields = {"growth": shown("", growth.amount)}
    is_fast = growth.amount >= thresholds.UNTIMED_GROWTH
    if growth.seconds:
        rate = growth.amount / growth.seconds * 3600
        fields["per_hour"] = f"{rate:.0f}"
        is_fast = rate >= thresholds.ECC_CORRECTED_PER_HOUR
    entry = entries["ecc_rising" if is_fast else "ecc_creeping"]
    return device.incident(entry, device.having(signal), signal, **fields)


def _repairs(device: Device, entries: Entries) -> Incident | None:
    def found(name: str, signal: str, *more: str) -> Incident:
        return device.incident(entries[name], device.having(signal), signal, *more)

    def grew(signal: str) -> bool:
        return bool((growth := device.growth(signal)) and growth.amount)

    if device.latest("remap_failure"):
        return found("remap_failed", "remap_failure", *_ROWS)
    is_full = sum(filter(None, map(device.latest, _PAGES))) >= thresholds.RETIRED_PAGES
    for signal in _PAGES:
        if grew(signal) or (is_full and device.latest(signal)):
            return found("pages_retiring", signal, *_PAGES)
    for signal in ("remap_pending", "retired_pending", "repair_pending"):
        if device.latest(signal):
            return found("remap_pending", signal, *_ROWS, *_PAGES)
    if device.latest("banks_nearly_spent"):
        return found("rows_dwindling", "banks_nearly_spent", *_ROWS)
    return next((found("rows_dwindling", signal) for signal in _ROWS if grew(signal)), None)
