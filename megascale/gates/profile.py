"""What `compare` and `check` do for profiles. dump.py has the same names, for HLO dumps."""

from collections.abc import Iterator

from megascale._common.units import ms, percent
from megascale.gates import collectives
from megascale.gates.gate import (
    Document,
    Measure,
    Row,
    dcn_measures,
    finding,
    gate,
    relative_change,
)
from megascale.model.tables.summary import STEP_PARTS

STEP_FIGURES = ("step_ms", *(f"{part}_ms" for part in STEP_PARTS), "dcn_bytes")


def gates(base: Document, new: Document, threshold: float) -> Iterator[Row]:
    before, after = base["step"]["step_ms"], new["step"]["step_ms"]
    scatter = max(side["step"]["stdev_ms"] or 0 for side in (base, new))
    said = f"The step went from {ms(before)} to {ms(after)}{relative_change(before, after)}"
    if after - before <= threshold * before:
        said += f", and may rise by {percent(threshold)}."
    elif after - before <= scatter:
        said += f", which is within the steps' own scatter of {ms(scatter)}."
    else:
        said += f": more than {percent(threshold)}, and than the steps' scatter of {ms(scatter)}."
    yield gate("step_ms", after - before <= max(threshold * before, scatter), said)


def warnings(name: str, side: Document) -> Iterator[str]:
    """About one side of a comparison. `name` is "base" or "new"."""
    if side["step"]["stdev_ms"] is None:
        yield f"The {name} profile has one whole step, so its scatter is unknown."


def changes(base: Document, new: Document, threshold: float) -> Document:
    """The tables and findings of a comparison, which say what changed and gate nothing."""
    rows = collectives.changes(base, new, "stall_ms")
    allowed_ms = threshold * base["step"]["step_ms"]
    found = list(collectives.findings(rows, allowed_ms, "Run `megascale explain` on the first."))
    old, now = base["verdict"], new["verdict"]
    if (old["kind"], old["hosts"]) != (now["kind"], now["hosts"]):
        said = f"The verdict went from {old['kind']} to {now['kind']}. {now['message']}"
        remedy = "Run `megascale analyze` on the new one."
        found.append(finding("verdict_changed", None, said, remedy, now["hosts"]))
    return {"collectives": rows, "flags": [], "findings": found}


def measures(document: Document) -> dict[str, Measure]:
    """The figure for each budget of `check`."""
    step = document["step"] or {}
    step_ms, size, work_ms = step.get("step_ms"), step.get("dcn_bytes"), None
    stall_share = None
    if any(problem["kind"] == "missing_hlo" for problem in document["problems"]):
        size = None
    elif step_ms:
        stall_share, work_ms = step["dcn_stall_ms"] / step_ms, step_ms - step["dcn_stall_ms"]
    return {
        "max_step_ms": Measure(step_ms, "a profile with a whole step"),
        "max_stall_share": Measure(stall_share, "a profile with a whole step"),
        **dcn_measures(size, work_ms, document["capture"]),
    }
