"""Add up the hosts' sums for each op, over the whole capture and for one step."""

from collections.abc import Iterator

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import NO_STEPS, CoreSteps
from megascale.model import intervals
from megascale.model.op_catalog import catalog_columns
from megascale.model.tables.identity import OP


def job_sums(job: Job) -> tuple[Columns, Columns]:
    """The catalog of every op that any host ran, and each op's sums as means over cores."""
    catalog, places = _join_catalogs([host.op_catalog for host in job.hosts])
    programs, of_op = arrays.coded(zip(catalog["module"], catalog["program_id"], strict=True))
    program_codes, program = {key: code for code, key in enumerate(programs)}, np.array(of_op)
    names = ("occurrences", "self_ps", "per_step", "per_step_ps")
    sums = {name: np.zeros(len(program)) for name in names}
    for index, host in enumerate(job.hosts):
        own, place = host.tables["ops"], places[host.op_catalog]
        codes = np.array(
            [program_codes.get((p.module, p.program_id), -1) for p in host.programs], int
        )
        runs = np.zeros(len(program_codes))
        runs[codes[codes >= 0]] = _runs_per_step(job, index, codes >= 0)[codes >= 0]
        sums["occurrences"][place] += own["occurrences"]
        sums["self_ps"][place] += own["self_ps"]
        sums["per_step"][place] += own["run_occurrences"] * runs[program[place]]
        sums["per_step_ps"][place] += own["run_ps"] * runs[program[place]]
    cores = sum(len(host.cores) for host in job.hosts)
    stepping_cores = len(job.stepping_cores) or np.nan
    return catalog, {
        "occurrences": sums["occurrences"] / cores,
        "total_ms": sums["self_ps"] / cores / 1e9,
        "per_step": sums["per_step"] / stepping_cores,
        "per_step_ms": sums["per_step_ps"] / stepping_cores / 1e9,
    }


def op_keys(ops: Columns) -> Iterator[tuple]:
    """What tells each op from all others: its module, its program's id and its name."""
    return zip(*(ops[field.name].tolist() for field in OP), strict=True)


def _join_catalogs(texts: list[str]) -> tuple[Columns, dict[str, Array]]:
    """One catalog, and for each distinct text the place of its ops in it."""
    rows: dict[tuple, int] = {}
    parts, places = [], {}
    for text in dict.fromkeys(texts):
        catalog, known = catalog_columns(text), len(rows)
        places[text] = np.array([rows.setdefault(key, len(rows)) for key in op_keys(catalog)], int)
        distinct, first = np.unique(places[text], return_index=True)
        parts.append(arrays.select(catalog, first[distinct >= known]))
    return arrays.concat(parts), places


def _runs_per_step(job: Job, host: int, has_ops: Array) -> Array:
    """How often each of the host's programs runs in a step, on the cores that run it at all."""
    runs, size = job.hosts[host].tables["runs"], len(job.hosts[host].programs)
    inside, steps, inner = np.zeros((3, size))
    for rows in arrays.slices(runs["core"]):
        own = job.steps.get((host, int(runs["core"][rows.start])), NO_STEPS)
        program = runs["program"][rows]
        every = np.bincount(program, minlength=size)
        inside += every - np.bincount(
            program[_outside(runs["start_ps"][rows], own)], minlength=size
        )
        between = np.maximum(every - np.bincount(program[[0, -1]], minlength=size), 0)
        steps[every > 0] += own.count
        inner += between
    per_step = inside / np.maximum(steps, 1)
    # If a module was compiled twice, the profile may give all its ops one compilation's id. Their
    # times were then divided by that compilation's runs alone, which is corrected here.
    modules = np.array([program.module for program in job.hosts[host].programs])
    for module in set(modules[~has_ops & (per_step > 0)]):
        alike = modules == module
        named, ran_ops = alike & has_ops, runs["run_ops"][(alike & ~has_ops)[runs["program"]]].any()
        if ran_ops and named.sum() == 1 and inner[named].all():
            per_step[named] = per_step[alike].sum() * inner[named] / inner[alike].sum()
    return per_step


def _outside(ordered_ps: Array, steps: CoreSteps) -> Array:
    """Which times fall in no step. Most steps touch, so only a few edges need looking up."""
    stretches = intervals.merge(steps["start_ps"], steps["start_ps"] + steps["step_ps"])
    edges = np.searchsorted(ordered_ps, np.column_stack(stretches).ravel())
    lengths = np.diff([0, *edges.tolist(), len(ordered_ps)])
    return np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
