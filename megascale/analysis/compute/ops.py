"""The table of every op."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._common.means import ratio
from megascale.analysis.compute.roofline import (
    CLOCK_MARGIN,
    Utilization,
    find_peaks,
    rates,
    type_speedups,
    utilization,
)
from megascale.analysis.compute.sums import job_sums, op_keys
from megascale.analysis.job import Job
from megascale.model.results.base import Row
from megascale.model.scopes import kernel_name, scope_group
from megascale.model.tables.ops import OPS
from megascale.model.tables.schema import from_columns
from megascale.model.tables.summary import STEP_PARTS
from megascale.model.work import part_of

NO_SCOPE = "(no scope)"
_PHASE = re.compile(r"-(?:start|update|done)\b")
_SHORTEST_TIMED_MS = 0.01  # a shorter op's rate is mostly rounding


class Ops(Struct, dict=True):
    columns: Columns  # those of OPS, costliest op first. Text is held as Python objects
    utilization: Utilization | None  # None when there is no step

    @cached_property
    def table(self) -> pa.Table:
        return from_columns(OPS, self.columns)

    def rows(self, chosen: Array, *more: str) -> list[Row]:
        """The chosen ops that take time in a step. `more` are columns besides the usual ones."""
        own = np.flatnonzero(chosen & (abs(self.columns["per_step_ms"]) > 0))
        names = ("name", "scope_group", "source", "per_step_ms", *more)
        return arrays.to_rows({name: self.columns[name][own] for name in names})


def measure_ops(job: Job) -> Ops:
    catalog, sums = job_sums(job)
    name, category, work = (catalog[column] for column in ("name", "category", "work"))
    part = arrays.mapped(part_of, work)
    _fit_to_step(job, part, sums["per_step_ms"])
    flops, accessed, hbm_bytes = (
        catalog[cost].astype(float) for cost in ("flops", "bytes_accessed", "hbm_bytes")
    )
    mean_ms = ratio(sums["total_ms"], sums["occurrences"])
    speedups = type_speedups(job)
    speedup = np.array([speedups.get(each, 1.0) for each in catalog["flops_type"]])
    matmuls = (work == "matmul") & (mean_ms > _SHORTEST_TIMED_MS) & np.isfinite(flops)
    peaks = find_peaks(job, ratio(flops / speedup, mean_ms)[matmuls].max(initial=0) / 1e9)
    at_peak = mean_ms * peaks.tflop_per_s * 1e9  # the bf16 FLOPs that fit in each op's time
    # A fusion that quantizes its inputs hides their type. If it beat bf16's peak, it used a
    # narrower one.
    for faster in sorted(speedups.values()):
        speedup[matmuls & (flops > at_peak * speedup * CLOCK_MARGIN) & (speedup < faster)] = faster
    # A kernel's cost from its operands assumes no padding or masking. If that cost would beat the
    # chip's peak, the kernel did less, and its cost is unknown.
    cost_source = catalog["cost_source"].copy()
    overcounted = (cost_source == "operands") & (flops > at_peak * speedup * CLOCK_MARGIN)
    flops[overcounted] = accessed[overcounted] = hbm_bytes[overcounted] = np.nan
    cost_source[overcounted] = None
    scope, source = _origins(job, catalog)
    kernel, is_kernel = np.full(len(name), None), work == "kernel"
    kernel[is_kernel] = arrays.mapped(kernel_name, name[is_kernel], scope[is_kernel])
    timed_ms = np.where(_is_asynchronous(category, name), np.nan, mean_ms)
    columns = {
        **catalog,
        **sums,
        **rates(flops, speedup, hbm_bytes, timed_ms, peaks),
        "part": part,
        "pass": _passes(catalog["pass"], scope),
        "scope": scope,
        "source": source,
        "scope_group": arrays.mapped(group_of, scope, category),
        "kernel": kernel,
        "cost_source": cost_source,
        "mean_ms": mean_ms,
        "flops": _whole(flops),
        "bytes_accessed": _whole(accessed),
        "hbm_bytes": _whole(hbm_bytes),
    }
    order = np.argsort(-sums["total_ms"], kind="stable")
    columns = {column: columns[column][order] for column in OPS.names}
    if not job.step:
        return Ops(columns, None)
    costs = sums | {
        # A kernel's author states its cost, and real ones state several times what a chip can do.
        "flops": _at_most(flops, is_kernel, at_peak * speedup),
        "speedup": speedup,
        "hbm_bytes": _at_most(hbm_bytes, is_kernel, mean_ms * peaks.hbm_gb_per_s * 1e6),
        "is_compute": part == "compute",
        "lacks_cost": lacks_cost(part, work, flops),
    }
    return Ops(columns, utilization(costs, job.step.step_ms, peaks))


def group_of(scope: str | None, category: str) -> str:
    """The name that an op is added up under: its scope with layers folded, or its category."""
    return scope_group(scope or "") or f"{NO_SCOPE} {category}"


def _is_asynchronous(category: Array, name: Array) -> Array:
    """Whether the op's bytes move while other ops run, so that its own time gives no rate."""
    by_category = arrays.mapped(lambda c: c.startswith("host ") or _PHASE.search(c), category)
    return by_category.astype(bool) | arrays.objects(map(_PHASE.search, name)).astype(bool)


def _at_most(cost: Array, chosen: Array, limit: Array) -> Array:
    return np.where(chosen & (cost > limit), limit, cost)


def lacks_cost(part: Array, work: Array, flops: Array) -> Array:
    """Which compute ops have unknown FLOPs. Not a loop, whose work is that of its ops."""
    return (part == "compute") & (work != "control") & np.isnan(flops)


def _fit_to_step(job: Job, part: Array, per_step_ms: Array) -> None:
    """Scale each part's ops to sum to that part of the step.

    An op's time is a mean over all whole runs of its module, and the step may leave some out.
    """
    for name in STEP_PARTS[:-1] if job.step else ():
        if total_ms := per_step_ms[part == name].sum():
            per_step_ms[part == name] *= getattr(job.step, f"{name}_ms") / total_ms


def _origins(job: Job, catalog: Columns) -> tuple[Array, Array]:
    """Each op's scope and source. A send or ICI op that has none gets its collective's."""
    scope, source = catalog["scope"].copy(), catalog["source"].copy()
    ici_ops = {id(host.op_catalog): host.ici_ops for host in job.hosts}
    by_op = {op.key: op for ops in ici_ops.values() for op in ops} | {
        (c.module, c.program_id, name): c
        for c in job.collectives
        for name in (c.send_op, c.recv_op)
    }
    for row, key in enumerate(op_keys(catalog)):
        if key in by_op and not scope[row]:
            scope[row], source[row] = by_op[key].scope or None, by_op[key].source or None
    return scope, source


def _passes(found: Array, scope: Array) -> Array:
    """Each op's pass. With no gradient in the capture, as in serving, all are forward."""
    if "forward" in found or "backward" in found:
        return found
    return np.where((found == "other") & scope.astype(bool), "forward", found)


def _whole(values: Array) -> Array:
    """Floats as integers, with MISSING for unknown."""
    fits = np.abs(values) < 2**63  # and so is not NaN
    return np.where(fits, np.rint(np.where(fits, values, 0)).astype(np.int64), MISSING)
