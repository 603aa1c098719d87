"""Take like in-slice collectives together: a model has the same ones in every layer."""

from typing import Any

import pyarrow as pa

from megascale.model.scopes import scope_group
from megascale.model.tables.ops import ICI_GROUPS
from megascale.model.tables.schema import from_rows

Row = dict[str, Any]
_ALIKE = ("kind", "form", "bytes", "group_size", "scope_group")


def ici_groups(ici: pa.Table) -> pa.Table:
    """`ici` has one row for each op, costliest first."""
    groups: dict[tuple, list[Row]] = {}
    for row in ici.to_pylist():
        row["scope_group"] = scope_group(row["scope"] or "") or None
        groups.setdefault((bool(row["phase"]), *(row[name] for name in _ALIKE)), []).append(row)
    rows = [{name: ops[0][name] for name in _ALIKE} | _summed(ops) for ops in groups.values()]
    rows.sort(key=lambda row: (-(row["per_step_ms"] or 0), -row["total_ms"]))
    return from_rows(ICI_GROUPS, rows)


def _summed(ops: list[Row]) -> Row:
    starts = [row for row in ops if row["name"] == row["collective"]]

    def total(rows: list[Row], name: str) -> float | None:
        return None if any(row[name] is None for row in rows) else sum(row[name] for row in rows)

    def mean(name: str) -> float | None:
        known = [row for row in starts if row[name] is not None]
        count = sum(row["occurrences"] for row in known)
        return sum(row[name] * row["occurrences"] for row in known) / count if count else None

    means = {name: mean(name) for name in ("exposed_ms", "in_flight_ms", "peer_late_ms")}
    # The rate of all their bytes, which is not the mean of their rates.
    rated = [row for row in starts if row["achieved_gb_per_s"]]
    count = sum(row["occurrences"] for row in rated)
    slowness = sum(row["occurrences"] / row["achieved_gb_per_s"] for row in rated)
    return means | {
        "example": ops[0]["collective"],
        "collectives": len(starts),
        "occurrences": total(starts, "occurrences"),
        "total_ms": total(ops, "total_ms"),
        "per_step": total(starts, "per_step"),
        "per_step_ms": total(ops, "per_step_ms"),
        "achieved_gb_per_s": count / slowness if slowness else None,
        "rate_is_lower_bound": any(row["rate_is_lower_bound"] for row in rated) if rated else None,
        "link_gb_per_s": ops[0]["link_gb_per_s"],
    }
