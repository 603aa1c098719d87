"""What `compare` and `check` do for profiles. dump.py has the same names, for HLO dumps."""

from collections.abc import Iterator

from megascale._common.units import percent
from megascale.gates import collectives, op_groups, step_time
from megascale.gates.gate import Document, Measure, Row, dcn_measures, finding, notable_ms
from megascale.model.tables.summary import STEP_PARTS

STEP_FIGURES = ("step_ms", *(f"{part}_ms" for part in STEP_PARTS), "dcn_bytes")
_WHOLE_STEP = "a profile with a whole step"


def gates(base: Document, new: Document, threshold: float) -> Iterator[Row]:
    yield step_time.compare_steps(base, new, threshold)


def warnings(name: str, side: Document) -> Iterator[str]:
    """About one side of a comparison. `name` is "base" or "new"."""
    yield from step_time.notes(f"The {name} profile", side)
    if not op_groups.has_groups(side):
        yield (
            f"The {name} profile was stored by an earlier release, without its ops, so scopes and"
            " categories are not compared."
        )


def changes(base: Document, new: Document, threshold: float) -> Document:
    """The tables and findings of a comparison, which say what changed and gate nothing."""
    allowed_ms = threshold * base["step"]["step_ms"]
    groups = op_groups.changes(base, new)
    rows = collectives.changes(base, new, "stall_ms")
    found = [
        *op_groups.findings(groups, notable_ms(allowed_ms)),
        *collectives.findings(rows, allowed_ms, "Run `megascale explain` on the first of them."),
    ]
    old, now = base["verdict"], new["verdict"]
    if (old["kind"], old["hosts"]) != (now["kind"], now["hosts"]):
        said = f"The verdict went from {old['kind']} to {now['kind']}. {now['message']}"
        remedy = "Run `megascale analyze` on the new profile."
        found.append(finding("verdict_changed", None, said, remedy, now["hosts"]))
    return {**groups, "collectives": rows, "flags": [], "findings": found}


def measures(document: Document) -> dict[str, Measure]:
    """The figure for each budget of `check`."""
    step = document["step"] or {}
    step_ms, size = step.get("step_ms"), step.get("dcn_bytes")
    stall_share = work_ms = None
    if any(problem["kind"] == "missing_hlo" for problem in document["problems"]):
        size = None
    elif step_ms:
        stall_share, work_ms = step["dcn_stall_ms"] / step_ms, step_ms - step["dcn_stall_ms"]
    return {
        "max_step_ms": Measure(step_ms, _WHOLE_STEP),
        "max_stall_share": Measure(stall_share, f"{_WHOLE_STEP}, and its HLO"),
        "max_ici_share": Measure(step["ici_ms"] / step_ms if step_ms else None, _WHOLE_STEP),
        "min_flops_utilization": _utilization(document, "flops_utilization"),
        "min_hbm_utilization": _utilization(document, "hbm_utilization"),
        "max_ici_bytes": _ici_bytes(document),
        **dcn_measures(size, work_ms, document["capture"], step.get("host_dcn_bytes")),
    }


def _utilization(document: Document, key: str) -> Measure:
    figures = document.get("utilization") or {}
    note = ""
    if unknown := figures.get("unknown_cost_share"):
        note = (
            f"The true figure is higher: ops with no recorded cost, such as Pallas kernels, take"
            f" {percent(unknown)} of the compute time."
        )
    needs = f"{_WHOLE_STEP}, its ops' costs, and a known chip, which --machine can name"
    return Measure(figures.get(key), needs, note)


def _ici_bytes(document: Document) -> Measure:
    needs = f"{_WHOLE_STEP}, and the size of every ICI collective"
    if not document["step"] or not op_groups.has_groups(document):
        return Measure(None, needs)
    # An asynchronous collective repeats its bytes on the row of each of its ops.
    starts = [row for row in document["ici"] if row.get("phase") in (None, "start")]
    sent: dict[tuple, float] = {}  # by op, since a result saved with --by repeats each
    for row in starts:
        if row.get("per_step") == 0:
            continue
        if row.get("wire_bytes") is None or row.get("per_step") is None:
            return Measure(None, needs)
        sent[row["module"], row["program_id"], row["name"]] = row["wire_bytes"] * row["per_step"]
    return Measure(sum(sent.values()), needs)
