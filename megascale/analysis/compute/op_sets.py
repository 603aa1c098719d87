"""Add up like ops: those that differ only in their layer and in the number in their name."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Columns
from megascale.analysis.compute.ops import Ops, group_of
from megascale.model.results.base import Row
from megascale.model.scopes import training_pass
from megascale.model.tables.like_ops import LIKE_OPS, LIKENESS
from megascale.model.tables.schema import from_columns

_MEMORY_SPACE = re.compile(r"S\(\d+\)")
MOST_LIKE_OPS = 500  # in a result, which may be committed as a baseline


def like_ops_table(ops: Ops) -> pa.Table:
    return from_columns(LIKE_OPS, _summed_sets(ops.columns))


def like_ops(ops: Sequence[Row], ignored: Collection[str] = ()) -> list[Row]:
    """A row for each set of like ops, costliest first.

    Each of `ops` may be such a set already. Ops that differ only in `ignored` columns are alike.
    """
    texts = ("name", "source", *LIKENESS)
    columns = {name: arrays.objects(op[name] for op in ops) for name in texts}
    columns |= {name: np.full(len(ops), None) for name in ignored}
    for name in ("per_step", "per_step_ms", "flops"):
        columns[name] = np.array([op[name] for op in ops], float)
    columns["ops"] = np.array([op.get("ops") or 1 for op in ops], np.int64)
    return arrays.to_rows(_summed_sets(columns))


def like_sets(ops: Iterable[Row]) -> list[list[Row]]:
    """Group the rows of like ops."""
    sets: dict[tuple, list[Row]] = {}
    for op in ops:
        sets.setdefault(tuple(_in_any_memory(op[name]) for name in LIKENESS), []).append(op)
    return list(sets.values())


def _in_any_memory(text: str | None) -> str | None:
    """A shape without its memory space, which differs between otherwise equal layers."""
    return text and _MEMORY_SPACE.sub("", text).replace(":}", "}")


def _summed_sets(ops: Columns) -> Columns:
    """A row for each set of the ops that run in a step, costliest first."""
    in_step = (abs(ops["per_step_ms"]) > 0) & (abs(ops["per_step"]) > 0) & ops["name"].astype(bool)
    ops = arrays.select({name: ops[name] for name in LIKE_OPS.names if name in ops}, in_step)
    exact, of_op = arrays.coded(zip(*(ops[name].tolist() for name in LIKENESS), strict=True))
    keys, of_exact = arrays.coded(tuple(map(_in_any_memory, texts)) for texts in exact)
    code = np.array(of_exact, np.int64)[of_op]
    by_cost = np.lexsort((-ops["per_step_ms"], code))
    costliest = by_cost[arrays.run_starts(code[by_cost])]
    per_step, time_ms = (np.bincount(code, ops[name]) for name in ("per_step", "per_step_ms"))
    sets = {name: arrays.objects(key[i] for key in keys) for i, name in enumerate(LIKENESS)} | {
        "name": ops["name"][costliest],
        "source": ops["source"][costliest],
        "ops": arrays.sums_by(code, ops.get("ops", np.ones(len(code))), len(keys)),
        "per_step": per_step.astype(float),
        "per_step_ms": time_ms.astype(float),
        "flops": np.bincount(code, arrays.as_floats(ops["flops"]) * ops["per_step"]) / per_step,
    }
    return arrays.select(sets, np.argsort(-time_ms, kind="stable"))


def estimated_ops(ops: list[Row], ici: list[Row], dcn: list[Row]) -> list[Row]:
    """The ops and collectives of a dump's step, with the columns that a capture's ops have."""
    rows: list[Row] = []
    for op in ops:
        work = "kernel" if op.get("kernel") else op["category"]
        part = "host_transfer" if op["category"] == "host copy" else "compute"
        flops = None if op["category"] == "unknown" else op["flops"]
        rows.append(
            op | {"work": work, "part": part, "per_step_ms": op["total_ms"], "flops": flops}
        )
    for part, kind, wait, collectives in (
        ("ici", "kind", "exposed_ms", ici),
        ("dcn_stall", "transfer_type", "stall_ms", dcn),
    ):
        for op in collectives:
            time_ms = (op[wait] or 0) * (op["per_step"] or 0)
            rows.append(op | {"category": op[kind], "part": part, "per_step_ms": time_ms})
    for row in rows:
        scope = row["scope"] or ""
        row["scope_group"] = group_of(scope, row["category"])
        row["pass"] = training_pass(row["name"], scope)
    return [dict.fromkeys(LIKE_OPS.names) | row for row in rows]
