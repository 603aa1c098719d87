"""Add ops up by category, scope or pass, and cut long tables short without losing time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.compute.ops import lacks_cost
from megascale.model.tables.ops import CATEGORIES, PASSES, SCOPES
from megascale.model.tables.schema import from_columns

Row = dict[str, Any]
ROLL_UPS = {
    "categories": (CATEGORIES, "category"),
    "scopes": (SCOPES, "scope_group"),
    "passes": (PASSES, "pass"),
}


def roll_up(ops: Columns, name: str, step_ms: float | None) -> pa.Table:
    """`name` is one of ROLL_UPS. The rows that take most of the step come first."""
    schema, column = ROLL_UPS[name]
    part, per_step, time_ms = ops["part"], ops["per_step"], ops["per_step_ms"]
    keys, codes = arrays.coded(zip(ops[column], part, strict=True))
    code = np.array(codes, np.int64)
    unknown = lacks_cost(part, ops["work"], arrays.as_floats(ops["flops"])) & (time_ms > 0)

    def total(values: Array) -> Array:
        return np.bincount(code, values, len(keys))

    def cost(name: str) -> Array:
        each = arrays.as_floats(ops[name])
        stated = (total(np.isfinite(each)) > 0) & (total(unknown) == 0)
        return np.where(stated, total(np.nan_to_num(each) * per_step), np.nan)

    columns = {
        "name": arrays.objects(name for name, _ in keys),
        "part": arrays.objects(part for _, part in keys),
        "ops": np.bincount(code, minlength=len(keys)),
        "total_ms": total(ops["total_ms"]),
        "per_step_ms": total(time_ms),
        "share": total(time_ms) / (step_ms or np.nan),
        "per_step": total(per_step),
        "flops_per_step": cost("flops"),
        "bytes_per_step": cost("bytes_accessed"),
    }
    order = np.lexsort((-columns["total_ms"], -np.nan_to_num(columns["per_step_ms"])))
    return from_columns(schema, arrays.select(columns, order))


def costliest_ops(ops: Columns, most: int) -> list[Row]:
    """The `most` costliest ops, and then an unnamed row for each category of the others."""
    rows = arrays.to_rows(arrays.select(ops, slice(most)))
    rest = arrays.select(ops, slice(most, None))
    occurrences = rest["occurrences"]
    columns = {name: rest[name] for name in ("total_ms", "per_step", "per_step_ms")}
    costs = {n: arrays.as_floats(rest[n]) for n in ("flops", "bytes_accessed", "hbm_bytes")}
    kinds = {name: rest[name] for name in ("category", "work", "part")}
    for own in _groups(kinds["category"]):
        count = occurrences[own].sum()
        row: Row = dict.fromkeys(ops) | {"occurrences": float(count)}
        row |= {name: v[own[0]] for name, v in kinds.items() if len(set(v[own])) == 1}
        row |= {name: _sum(values[own]) for name, values in columns.items()}
        row["mean_ms"] = row["total_ms"] / row["occurrences"] if count else None
        for name, values in costs.items():  # of a mean occurrence, as in every other row
            total = _sum(values[own] * occurrences[own])
            row[name] = round(total / count) if total is not None and count else None
        rows.append(row)
    return rows


def costliest_groups(groups: pa.Table, most: int) -> list[Row]:
    """A roll-up's first `most` rows, and then an unnamed row for each part of the step."""
    rows, rest = groups.slice(0, most).to_pylist(), groups.slice(most)
    part = rest["part"].to_pylist()
    columns = {name: arrays.floats(rest[name]) for name in groups.column_names[2:]}
    for own in _groups(part):
        sums = {name: _sum(values[own]) for name, values in columns.items()}
        rows.append({"name": None, "part": part[own[0]], **sums, "ops": int(sums["ops"] or 0)})
    return rows


def _groups(labels: Iterable[str]) -> Iterable[Array]:
    """The rows that have each label."""
    return arrays.groups(np.array(arrays.coded(labels)[1], np.int64)).values()


def _sum(values: Array) -> float | None:
    return None if np.isnan(values).any() else float(values.sum())
