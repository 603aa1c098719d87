"""The Megascale table, and its sibling for in-slice collectives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.evidence import Evidence, known_mean
from megascale.analysis.job import Job
from megascale.model.columns import table_of
from megascale.model.hardware import link_check
from megascale.model.scopes import scope_family
from megascale.model.summary import OP_TIMES, Collective

GROUPINGS = ("collective", "host", "core")
IDENTITY = ("module", "program_id", "name", "transfer_type", "send_op", "recv_op", "group_size")
SMALL_BYTES = 1 << 20
_CORE_SPAN = 10**6  # more than any plane's number


def describe(collectives: Sequence[Collective]) -> pa.Table:
    """What is known of each collective without running it."""
    rows = [
        vars(c) | {"bytes_is_upper_bound": c.transfer_type == "RAGGED_ALL_TO_ALL"}
        | {name: getattr(c, name) or None for name in ("shape", "scope", "source")}
        for c in collectives
    ]  # fmt: skip
    return table_of(rows, (*IDENTITY, "bytes", "bytes_is_upper_bound", "shape", "scope", "source"))


def _row_keys(table: Columns, item: str, items: int, by: str) -> Array:
    """One number for what shares a row: its place (host and core), then the item."""
    host, core = table["host"].astype(np.int64), table["core"]
    place = {"collective": host * 0, "host": host * _CORE_SPAN, "core": host * _CORE_SPAN + core}
    return place[by] * max(items, 1) + table[item]


def _place_columns(job: Job, places: Array, by: str) -> dict[str, Any]:
    columns = {"host": arrays.labels(job.names, places // _CORE_SPAN), "core": places % _CORE_SPAN}
    return dict(list(columns.items())[: GROUPINGS.index(by)])


def collectives_table(evidence: Evidence, by: str = "collective") -> pa.Table:
    job = evidence.job
    totals, items = job.stacked("totals"), len(job.collectives)
    keys, row = np.unique(_row_keys(totals, "collective", items, by), return_inverse=True)
    places, code = np.divmod(keys, max(items, 1))
    count = np.bincount(row, totals["occurrences"], len(keys))
    mean = {
        f"{name[:-3]}_ms": np.bincount(row, totals[name], len(keys)) / count / 1e9
        for name in ("observed_ps", "slack_ps", *OP_TIMES)
    }
    parts = {f"{name[:-3]}_ms": mean[f"{name[:-3]}_ms"] for name in OP_TIMES}
    stall = sum(parts.values(), np.zeros(len(keys)))
    per_core = count / np.bincount(row, minlength=len(keys))
    each = evidence.occurrences
    each_row = np.searchsorted(keys, _row_keys(each, "collective", items, by))
    p50, p90, p99 = arrays.quantiles(each_row, each["stall_ps"], len(keys), [0.5, 0.9, 0.99])
    # Lateness is matched on some occurrences only, so its mean may pass that of all the waits.
    late = np.minimum(
        known_mean(each_row, each["peer_late_ps"], len(keys)) / 1e9, mean["recv_done_ms"]
    )
    described = describe(job.collectives).take(arrays.to_arrow(code))
    per_step = evidence.per_step[code]
    columns = {
        **_place_columns(job, places, by),
        **{name: described[name] for name in IDENTITY},
        "observed_ms": mean["observed_ms"],
        "stall_ms": stall,
        **parts,
        "slack_ms": mean["slack_ms"],
        "occurrences": count.astype(np.int64) if by == "core" else per_core,
        "total_stall_ms": stall * per_core,
        "bytes": described["bytes"],
        "bytes_is_upper_bound": described["bytes_is_upper_bound"],
        **link_check(job.sizes[code], mean["slack_ms"], job.link),
        "concurrent_required_gbps": evidence.concurrent_gbps[code],
        "stall_p50_ms": p50 / 1e9,
        "stall_p90_ms": p90 / 1e9,
        "stall_p99_ms": p99 / 1e9,
        "peer_late_ms": late,
        "transfer_wait_ms": mean["recv_done_ms"] - late,
        "per_step": per_step,
        "stall_per_step_ms": stall * per_step,
        "bytes_per_step": job.sizes[code] * per_step,
        **{name: described[name] for name in ("shape", "scope", "source")},
        "schedule_order": _schedule_order(evidence)[code],
    }
    return arrays.sorted_by(arrays.table(columns), stall * per_core)


def _schedule_order(evidence: Evidence) -> Array:
    order = np.full(len(evidence.job.collectives), arrays.MISSING)
    if model := evidence.replayer.model:
        in_order = dict.fromkeys(model.record.collective.tolist())
        order[list(in_order)] = np.arange(len(in_order))
    return order


def ici_table(job: Job, by: str = "collective") -> pa.Table:
    ops = list(dict.fromkeys(op for host in job.hosts for op in host.ici_ops))
    number = {op: code for code, op in enumerate(ops)}
    totals = job.stacked("ici")
    own = [np.array([number[op] for op in host.ici_ops], int) for host in job.hosts]
    totals["op"] = np.concatenate(
        [c[h.tables["ici"]["op"]] for c, h in zip(own, job.hosts, strict=True)]
    )
    keys, row = np.unique(_row_keys(totals, "op", len(ops), by), return_inverse=True)
    places, code = np.divmod(keys, max(len(ops), 1))
    cores = np.bincount(row, minlength=len(keys))
    count, total = (
        np.bincount(row, totals[n], len(keys)) / cores for n in ("occurrences", "total_ps")
    )
    names = ("module", "program_id", "name", "kind")
    described = table_of([vars(op) for op in ops], names).take(arrays.to_arrow(code))
    columns = {
        **_place_columns(job, places, by),
        **{name: described[name] for name in names},
        "occurrences": count.astype(np.int64) if by == "core" else count,
        "total_ms": total / 1e9,
    }
    return arrays.sorted_by(arrays.table(columns), total)


def like_collectives(collectives: Sequence[Collective]) -> list[list[int]]:
    """Those of one transfer type, size and scope, whatever the layer. Small ones of a type join."""
    found: dict[tuple, list[int]] = {}
    for code, c in enumerate(collectives):
        small = c.bytes is not None and c.bytes < SMALL_BYTES
        key = (c.transfer_type,) if small else (c.transfer_type, c.bytes, scope_family(c.scope))
        found.setdefault(key, []).append(code)
    return list(found.values())


def groups_table(evidence: Evidence) -> pa.Table:
    job, rows = evidence.job, []
    stall = evidence.step_ms(evidence.means_ms["stall"])
    for codes in like_collectives(job.collectives):
        members = [job.collectives[code] for code in codes]
        scopes = {scope_family(member.scope) for member in members}
        per_step = (evidence.per_step * evidence.share_of_cores)[codes]
        rows.append(
            {
                "transfer_type": members[0].transfer_type,
                "bytes": max(member.bytes or 0 for member in members) or members[0].bytes,
                "scope": (scopes.pop() or None) if len(scopes) == 1 else None,
                "collectives": len(codes),
                "per_step": per_step.sum(),
                "bytes_per_step": (job.sizes[codes] * per_step).sum(),
                "stall_per_step_ms": stall[codes].sum() if job.step else None,
            }
        )
    rows.sort(key=lambda row: -(row["stall_per_step_ms"] or 0))
    names = ("transfer_type", "bytes", "scope", "collectives", "per_step", "bytes_per_step")
    return table_of(rows, (*names, "stall_per_step_ms"))
