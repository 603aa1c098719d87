"""Findings about the ops that a core runs: wasted, slow or dominant compute, and host transfers."""

from collections.abc import Iterator, Sequence
from typing import Any

from megascale._common.text import count
from megascale._common.units import listing, ms, number, percent, size
from megascale.analysis.compute.ops import Ops
from megascale.diagnose.findings.finding import Finding, finding
from megascale.diagnose.in_slice import InSlice
from megascale.diagnose.thresholds import MATERIAL, WORTH_NAMING
from megascale.model.results.steps import Step
from megascale.model.scopes import kernel_family, short_scope

Row = dict[str, Any]
_FAR_BELOW = 0.35  # of the roofline
_WITHIN_REACH = 0.7  # of the roofline: what well-shaped matmuls reach in real training runs
_DOMINANT = 0.2  # of the step, for one kernel


def find(inside: InSlice, step: Step) -> Iterator[Finding]:
    for rule in (_rematerialization, _copies, _sparse_core_waits, _slow_matmuls):
        if (found := rule(inside.ops)) and (found.cost_ms or 0) >= MATERIAL * step.step_ms:
            yield found
    yield from _dominant_kernel(inside.ops, step)
    yield from _host_transfers(inside, step)


def time_ms(rows: Sequence[Row]) -> float:
    return sum(row["per_step_ms"] for row in rows)


def by_scope(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """The rows of each scope group, costliest group first."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["scope_group"], []).append(row)
    return sorted(groups.items(), key=lambda group: -time_ms(group[1]))


def where(rows: Sequence[Row]) -> str:
    """A sentence that names the costliest scopes, and an op to give to `explain`."""
    named = [f"{short_scope(name)} ({ms(time_ms(own))})" for name, own in by_scope(rows)[:2]]
    worst = max(by_scope(rows)[0][1], key=lambda row: row["per_step_ms"])
    line = f" at {worst['source'].rpartition('/')[2]}" if worst["source"] else ""
    return f"The most is in {listing(named)}; see {worst['name']}{line}."


def _rematerialization(ops: Ops) -> Finding | None:
    rows = ops.rows((ops.columns["part"] == "compute") & (ops.columns["pass"] == "remat"))
    if not rows:
        return None
    said = f"Recomputing values instead of keeping them takes {ms(time_ms(rows))} a step."
    by_compiler = time_ms([row for row in rows if ".remat" in row["name"]]) > time_ms(rows) / 2
    variant = "by_compiler" if by_compiler else None
    return finding("rematerialization", time_ms(rows), f"{said} {where(rows)}", variant=variant)


def _copies(ops: Ops) -> Finding | None:
    rows = ops.rows(ops.columns["work"] == "copy")
    if not rows:
        return None
    said = (
        f"Copies, slices and layout changes take {ms(time_ms(rows))} a step, and compute nothing."
    )
    return finding("copies", time_ms(rows), f"{said} {where(rows)}")


def _sparse_core_waits(ops: Ops) -> Finding | None:
    rows = ops.rows(ops.columns["work"] == "sparse_core")
    if not rows:
        return None
    said = f"The core waits {ms(time_ms(rows))} a step for work that it gave to the SparseCores."
    return finding("sparse_core_waits", time_ms(rows), f"{said} {where(rows)}")


def _slow_matmuls(ops: Ops) -> Finding | None:
    work, share = ops.columns["work"], ops.columns["roofline_share"]
    rows = ops.rows((work == "matmul") & (share > 0) & (share < _FAR_BELOW), "roofline_share")
    if not rows:
        return None
    at_roofline_ms = sum(row["per_step_ms"] * row["roofline_share"] for row in rows)
    said = (
        f"Matmuls in {count(len(rows), 'op')} take {ms(time_ms(rows))} a step, and reach"
        f" {percent(at_roofline_ms / time_ms(rows))} of what the chip's peaks allow them. The cost"
        f" is what {percent(_WITHIN_REACH)} would save."
    )
    saved_ms = time_ms(rows) - at_roofline_ms / _WITHIN_REACH
    return finding("slow_matmuls", saved_ms, f"{said} {where(rows)}")


def _dominant_kernel(ops: Ops, step: Step) -> Iterator[Finding]:
    # One kernel is called from many scopes, and its name may end in its block sizes.
    kernels: dict[str, list[Row]] = {}
    costs = ("per_step", "flops", "cost_source", "roofline_share")
    for row in ops.rows(ops.columns["work"] == "kernel", "kernel", *costs):
        kernels.setdefault(kernel_family(row["kernel"]), []).append(row)
    for family, rows in kernels.items():
        if time_ms(rows) < _DOMINANT * step.step_ms:
            continue
        name = rows[0]["kernel"] if len({row["kernel"] for row in rows}) == 1 else family
        calls = sum(row["per_step"] for row in rows)
        said = (
            f"The kernel {name} takes {ms(time_ms(rows))} a step,"
            f" {percent(time_ms(rows) / step.step_ms)} of it, in {count(round(calls), 'call')}."
        )
        if all(row["roofline_share"] for row in rows):
            share = sum(row["roofline_share"] * row["per_step_ms"] for row in rows) / time_ms(rows)
            basis = (
                "its operands"
                if rows[0]["cost_source"] == "operands"
                else "the cost that it states"
            )
            if share > 1:
                said += " The cost that it states is more than the chip can do in that time."
            else:
                said += f" By {basis}, it reaches {percent(share)} of the roofline."
        elif not any(row["flops"] for row in rows):
            said += " It states no cost, so how near it is to the roofline is unknown."
        worst = max(rows, key=lambda row: row["per_step_ms"])
        yield finding("dominant_kernel", time_ms(rows), f"{said} See {worst['name']}.")


def _host_transfers(inside: InSlice, step: Step) -> Iterator[Finding]:
    # A callback may run on one core of a slice while the others wait, so take the worst core.
    job, ops = inside.job, inside.ops
    worst_ms = max(own.mean("host_transfer_ps") for own in job.steps.values()) / 1e9
    details = ("work", "category", "per_step", "bytes_accessed")
    every = ops.rows(ops.columns["part"] == "host_transfer", *details)
    for work in ("offload", "callback"):
        own = [row for row in every if row["work"] == work]
        cost_ms = worst_ms * time_ms(own) / time_ms(every) if own else 0
        if cost_ms < WORTH_NAMING * step.step_ms:
            continue
        ranked = sorted(own, key=lambda row: -row["per_step_ms"])
        subject = "Host offload holds" if work == "offload" else "Host callbacks hold"
        names = listing([row["name"] for row in ranked])
        said = f"{subject} a core for up to {ms(cost_ms)} a step, in {names}."
        if work == "offload":
            said += _offloaded_bytes(own, step)
        yield finding("host_transfers", cost_ms, said, variant=work)


def _offloaded_bytes(rows: list[Row], step: Step) -> str:
    done = [row for row in rows if row["category"] == "copy-done"]
    if not done or any(row["bytes_accessed"] is None for row in done):
        return ""
    moved = sum(row["bytes_accessed"] * row["per_step"] for row in done)
    return (
        f" Its copies move {size(moved)} a step to and from the host's memory, at"
        f" {number(moved / step.step_ms / 1e6)} GB/s over the step."
    )
