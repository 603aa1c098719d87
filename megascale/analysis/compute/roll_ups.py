"""Add ops up by category, scope or pass, and cut long tables short without losing time."""

from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.compute.ops import lacks_cost, numbers, texts
from megascale.model.tables.ops import CATEGORIES, PASSES, SCOPES
from megascale.model.tables.schema import from_columns

Row = dict[str, Any]
ROLL_UPS = {
    "categories": (CATEGORIES, "category"),
    "scopes": (SCOPES, "scope_group"),
    "passes": (PASSES, "pass"),
}


def roll_up(ops: pa.Table, name: str, step_ms: float | None) -> pa.Table:
    """`name` is one of ROLL_UPS. The rows that take most of the step come first."""
    schema, column = ROLL_UPS[name]
    part, per_step = texts(ops, "part"), numbers(ops, "per_step")
    keys: dict[tuple[str, str], int] = {}
    pairs = zip(texts(ops, column), part, strict=True)
    code = np.array([keys.setdefault(pair, len(keys)) for pair in pairs], np.int64)
    time_ms = numbers(ops, "per_step_ms")
    unknown = lacks_cost(part, texts(ops, "work"), numbers(ops, "flops")) & (time_ms > 0)

    def total(values: Array) -> Array:
        return np.bincount(code, values, len(keys))

    def cost(name: str) -> Array:
        each = numbers(ops, name)
        stated = (total(np.isfinite(each)) > 0) & (total(unknown) == 0)
        return np.where(stated, total(np.nan_to_num(each) * per_step), np.nan)

    columns = {
        "name": arrays.strings([name for name, _ in keys]),
        "part": arrays.strings([part for _, part in keys]),
        "ops": np.bincount(code, minlength=len(keys)),
        "total_ms": total(numbers(ops, "total_ms")),
        "per_step_ms": total(time_ms),
        "share": total(time_ms) / (step_ms or np.nan),
        "per_step": total(per_step),
        "flops_per_step": cost("flops"),
        "bytes_per_step": cost("bytes_accessed"),
    }
    order = np.lexsort((-columns["total_ms"], -np.nan_to_num(columns["per_step_ms"])))
    return arrays.take(from_columns(schema, columns), order)


def costliest_ops(ops: pa.Table, most: int) -> list[Row]:
    """The first rows, and then one row for each category of the rest, with a null name."""
    rows, rest = ops.slice(0, most).to_pylist(), ops.slice(most)
    occurrences = numbers(rest, "occurrences")
    columns = {name: numbers(rest, name) for name in ("total_ms", "per_step", "per_step_ms")}
    costs = {name: numbers(rest, name) for name in ("flops", "bytes_accessed", "hbm_bytes")}
    kinds = {name: texts(rest, name) for name in ("category", "work", "part")}
    for own in _groups(kinds["category"]):
        count = occurrences[own].sum()
        row: Row = dict.fromkeys(ops.column_names) | {"occurrences": float(count)}
        row |= {name: v[own[0]] for name, v in kinds.items() if len(set(v[own])) == 1}
        row |= {name: _sum(values[own]) for name, values in columns.items()}
        row["mean_ms"] = row["total_ms"] / row["occurrences"] if count else None
        for name, values in costs.items():  # of a mean occurrence, as in every other row
            total = _sum(values[own] * occurrences[own])
            row[name] = round(total / count) if total is not None and count else None
        rows.append(row)
    return rows


def costliest_groups(groups: pa.Table, most: int) -> list[Row]:
    """The first rows of a roll-up, and then one row for each part of the rest."""
    rows, rest = groups.slice(0, most).to_pylist(), groups.slice(most)
    part = texts(rest, "part")
    columns = {name: numbers(rest, name) for name in groups.column_names[2:]}
    for own in _groups(part):
        sums = {name: _sum(values[own]) for name, values in columns.items()}
        rows.append({"name": None, "part": part[own[0]], **sums, "ops": int(sums["ops"] or 0)})
    return rows


def _groups(labels: Array) -> list[Array]:
    return [np.flatnonzero(labels == label) for label in dict.fromkeys(labels)]


def _sum(values: Array) -> float | None:
    return None if np.isnan(values).any() else float(values.sum())
