"""What `compare` and `check` do for HLO dumps. profile.py has the same names, for profiles."""

from collections.abc import Iterator

from megascale._common.errors import InputError
from megascale._common.units import ms, percent, size
from megascale.gates import collectives
from megascale.gates.gate import Document, Measure, Row, dcn_measures, gate, relative_change

STEP_FIGURES = ("dcn_bytes", "exposed_ms", "compute_ms")


def require_comparable(side: Document) -> None:
    if side["step"]["dcn_bytes"] is None:
        why = " ".join(problem["message"] for problem in side["problems"])
        raise InputError(side["input"], "its DCN bytes a step are unknown", why)


def gates(base: Document, new: Document, threshold: float) -> Iterator[Row]:
    before, after = base["step"], new["step"]
    old, now = before["dcn_bytes"], after["dcn_bytes"]
    said = f"DCN bytes a step went from {size(old)} to {size(now)}{relative_change(old, now)}"
    yield gate(
        "dcn_bytes", now <= old * (1 + threshold), f"{said}, and may rise by {percent(threshold)}."
    )
    old, now = before["exposed_ms"], after["exposed_ms"]
    if None not in (old, now, before["compute_ms"]):
        allowed = threshold * (before["compute_ms"] + old)
        said = (
            f"Estimated exposed time went from {ms(old)} to {ms(now)}, and may rise by"
            f" {ms(allowed)}, {percent(threshold)} of the estimated step."
        )
        yield gate("exposed_ms", now - old <= allowed, said)


def warnings(name: str, side: Document) -> Iterator[str]:
    """About one side of a comparison. `name` is "base" or "new"."""
    if None in (side["step"]["exposed_ms"], side["step"]["compute_ms"]):
        yield f"The {name} dump gives no estimate of exposed time, so only bytes are gated."


def changes(base: Document, new: Document, threshold: float) -> Document:
    """The tables and findings of a comparison, which say what changed and gate nothing."""
    rows = collectives.changes(base, new, "exposed_ms")
    step_ms = (base["step"]["compute_ms"] or 0) + (base["step"]["exposed_ms"] or 0)
    return {
        "collectives": rows,
        "flags": _changed_flags(base.get("flags") or {}, new.get("flags") or {}),
        "findings": list(
            collectives.findings(rows, threshold * step_ms, "See their source lines.")
        ),
    }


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
    return {
        "max_step_ms": Measure(None, "a profile with a whole step"),
        "max_stall_share": Measure(None, "a profile with a whole step"),
        **dcn_measures(step.get("dcn_bytes"), step.get("compute_ms"), document["capture"]),
    }
