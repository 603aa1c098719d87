"""What `compare` and `check` do for HLO dumps. profile.py has the same names, for profiles."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from megascale._common.errors import InputError
from megascale._common.units import listing, ms, number, percent, size
from megascale.diagnose.mistakes import CompiledStep, mistakes_since, workload_growth
from megascale.diagnose.mistakes.changed import LEAST_RISE_BYTES
from megascale.gates import collectives, dump_baseline
from megascale.gates.gate import Document, Measure, Row, dcn_measures, gate, relative_change

STEP_FIGURES = (
    *("step_ms", "compute_ms", "exposed_ms"),
    *("dcn_bytes", "host_dcn_bytes", "ici_bytes", "hbm_bytes"),
)


class _Figure(NamedTuple):
    subject: str  # starts a sentence
    noun: str  # for a list of what was not gated
    needs: str  # what a dump must have to give it
    show: Callable[[float], str] = size
    least_rise: float = 0  # a smaller rise passes, whatever share of the base it is


_CHIP = "a known chip (target_arguments.txt, or --machine) and a known length for every loop"
_REPORT = "the dump's memory-usage-report.txt, and no --batch"
_GATED = {
    "step_ms": _Figure("The estimated step", "the estimated step", _CHIP, ms),
    "dcn_bytes": _Figure("DCN bytes a step", "DCN bytes", "every collective's size"),
    "host_dcn_bytes": _Figure("The busiest host's DCN bytes", "a host's DCN bytes", _CHIP),
    "ici_bytes": _Figure(
        "ICI bytes a step", "ICI bytes", "a known length for every loop", size, LEAST_RISE_BYTES
    ),
    "hbm_bytes": _Figure("HBM use", "HBM", _REPORT, size, LEAST_RISE_BYTES),
}


def require_comparable(side: Document) -> None:
    if side["step"]["dcn_bytes"] is None:
        why = " ".join(problem["message"] for problem in side["problems"])
        raise InputError(side["input"], "its DCN bytes a step are unknown", why)


def gates(base: Document, new: Document, threshold: float) -> Iterator[Row]:
    """A gate for each figure that the base has. `warnings` names the others."""
    before, after = base["step"], new["step"]
    has_old_side = dump_baseline.is_old(base) or dump_baseline.is_old(new)
    for key, figure in _GATED.items():
        old, now = before.get(key), after.get(key)
        if key == "dcn_bytes" and has_old_side:
            yield dump_baseline.dcn_bytes_gate(base, new, threshold)
        elif old is not None and now is not None:
            said = (
                f"{figure.subject} went from {figure.show(old)} to {figure.show(now)}"
                f"{relative_change(old, now)}, and may rise by {percent(threshold)}."
            )
            passed = now - old <= max(threshold * old, figure.least_rise)
            capacity = after.get("hbm_capacity_bytes")
            if key == "hbm_bytes" and capacity and now > max(old, capacity):
                passed, said = False, f"{said} It does not fit in a device's {size(capacity)}."
            yield gate(key, passed, said)
        elif old is not None and not dump_baseline.is_old(new):
            said = f"The base gives {figure.noun}, and the new dump does not."
            yield gate(key, False, f"{said} It takes {figure.needs}.", inconclusive=True)
    yield from _exposed_gate(before, after, threshold)


def _exposed_gate(before: Row, after: Row, threshold: float) -> Iterator[Row]:
    old, now = before["exposed_ms"], after["exposed_ms"]
    if None not in (old, now, before["compute_ms"]):
        allowed = threshold * (before["compute_ms"] + old)
        said = (
            f"Estimated exposed time, at the link's full rate, went from {ms(old)} to {ms(now)},"
            f" and may rise by {ms(allowed)}."
        )
        yield gate("exposed_ms", now - old <= allowed, said)


def warnings(name: str, side: Document) -> Iterator[str]:
    """What one side's missing figures leave ungated. `name` is "base" or "new"."""
    step = side["step"]
    if dump_baseline.is_old(side):
        missing = [figure.noun for key, figure in _GATED.items() if key not in step]
        if None in (step["exposed_ms"], step["compute_ms"]):
            missing.append("exposed time")
        yield (
            f"The {name} result is from an earlier release, so {listing(missing, 9)} were not"
            " gated. Save it again to gate them."
        )
        return
    for key, figure in _GATED.items():
        if name == "base" and step.get(key) is None:
            said = f"The base does not give {figure.noun}, so that was not gated."
            yield f"{said} It takes {figure.needs}."


def changes(base: Document, new: Document, threshold: float) -> Document:
    """The tables and findings of a comparison, which say what changed and gate nothing."""
    steps = CompiledStep.of(base), CompiledStep.of(new)
    mistakes = [asdict(found) for found in mistakes_since(*steps, threshold)]
    rows = collectives.changes(base, new, "exposed_ms")
    step_ms = (base["step"]["compute_ms"] or 0) + (base["step"]["exposed_ms"] or 0)
    remedy = "Look at their lines, which the `source` column gives."
    if any(found["collectives"] for found in mistakes):
        remedy = "Undo the mistake that is named above, and compare again."
    return {
        "collectives": rows,
        "flags": _changed_flags(base.get("flags") or {}, new.get("flags") or {}),
        "findings": [*mistakes, *collectives.findings(rows, threshold * step_ms, remedy)],
    }


def differences(base: Document, new: Document, threshold: float) -> Iterator[str]:
    """Warnings that the two steps were given different amounts of work."""
    growth = workload_growth(CompiledStep.of(base), CompiledStep.of(new))
    for what, factor in (("batch", growth.batch), ("share of the model", growth.model)):
        if abs(factor - 1) > max(threshold, 0.01):
            yield (
                f"Each device's {what} is {number(factor)} times the base's, so they are not like"
                " for like. What that explains is not named as a mistake."
            )


def _changed_flags(base: dict[str, str], new: dict[str, str]) -> list[Row]:
    """Flags that only one side has come last, since compiler versions differ in their flags."""
    names = sorted(base.keys() | new.keys()) if base and new else []
    changed = [
        {"name": n, "base": base.get(n), "new": new.get(n)}
        for n in names
        if base.get(n) != new.get(n)
    ]
    return sorted(changed, key=lambda flag: None in flag.values())


def measures(document: Document) -> dict[str, Measure]:
    """The figure for each budget of `check`."""
    step = document["step"] or {}
    step_ms, parts = step.get("step_ms"), step.get("parts") or {}
    low, high = step.get("step_low_ms"), step.get("step_high_ms")
    spread = f"The estimate's range is {ms(low)} to {ms(high)}." if low and high else ""

    chip, report, loops = _CHIP, _REPORT, _GATED["ici_bytes"].needs
    if step and dump_baseline.is_old(document):
        chip = report = loops = "the dump itself, or a result that this release has saved"

    def share(part: str) -> Measure:
        return Measure(parts[part] / step_ms if step_ms and part in parts else None, chip)

    device_bytes, host_bytes = step.get("dcn_bytes"), step.get("host_dcn_bytes")
    return {
        "max_step_ms": Measure(step_ms, chip, spread),
        "max_stall_share": share("dcn_stall_ms"),
        "max_ici_share": share("ici_ms"),
        "max_ici_bytes": Measure(step.get("ici_bytes"), loops),
        "max_hbm_bytes": Measure(step.get("hbm_bytes"), report),
        "min_flops_utilization": Measure(step.get("flops_utilization"), chip),
        "min_hbm_utilization": Measure(step.get("hbm_utilization"), chip),
        **dcn_measures(device_bytes, step.get("compute_ms"), document["capture"], host_bytes),
    }
