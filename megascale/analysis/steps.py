"""Cut each core's runs into whole steps, and split each step into parts that sum exactly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale.model.collective import Program
from megascale.model.summary import HostSummary
from megascale.model.tables.schema import as_views
from megascale.model.tables.steps import CORE_STEPS
from megascale.model.tables.summary import STEP_PARTS

MATERIAL = 0.05  # of the step: a cost that is large enough to be the verdict
PART_COLUMNS = tuple(f"{part}_ps" for part in STEP_PARTS)


@dataclass(frozen=True)
class Step:
    """The mean whole step, over every core."""

    count: int
    step_ms: float
    dcn_stall_ms: float
    host_transfer_ms: float
    ici_ms: float
    compute_ms: float
    idle_ms: float
    module: str
    stdev_ms: float | None  # between steps; None with only one
    dcn_bytes: float | None  # sent by one device; None if a collective's size is unknown


def step_program(hosts: Sequence[HostSummary], wanted: str | None) -> Program | None:
    """The module with the most device time, or the one asked for."""
    time: Counter[Program] = Counter()
    for host in hosts:
        time.update(dict(zip(host.programs, _device_time(host).tolist(), strict=True)))
    ranked = [program for program, _ in time.most_common()]
    if wanted is None:
        return ranked[0] if ranked else None
    for p in ranked:
        if wanted in (p.module, p.program_id, f"{p.module}({p.program_id})", p.module[4:]):
            return p
    names = ", ".join(list(dict.fromkeys(p.module for p in ranked))[:12])
    raise InputError("--step-module", f"no module named {wanted} ran", f"These did: {names}.")


def _device_time(host: HostSummary, rows: Array | slice = slice(None)) -> Array:
    runs = host.tables["runs"]
    return np.bincount(runs["program"][rows], runs["duration_ps"][rows], len(host.programs))


def whole_steps(hosts: Sequence[HostSummary], program: Program | None) -> tuple[Columns, int]:
    """A row for each core's step, by host, core and time; and how many cores ran no such module."""
    parts, others = [], 0
    for index, host in enumerate(hosts if program else ()):
        same_name = np.array([bool(program and p.module == program.module) for p in host.programs])
        for core, rows in arrays.groups(host.tables["runs"]["core"]).items():
            # Each slice may compile the module for itself, and so have an id of its own for it.
            time = _device_time(host, rows) * same_name
            own = host.programs.index(program) if program in host.programs else -1
            code = own if own >= 0 and time[own] else int(time.argmax())
            if not time[code]:
                others += 1
                continue
            steps = _core_steps(arrays.select(host.tables["runs"], rows), code)
            size = arrays.rows_of(steps)
            parts.append(steps | {"host": np.full(size, index), "core": np.full(size, core)})
    return as_views(CORE_STEPS, arrays.concat(parts)), others


def _core_steps(runs: Columns, program: int) -> Columns:
    marks = np.flatnonzero(runs["program"] == program)[1:]  # the first may be clipped
    first, last = marks[:-1], marks[1:]
    whole = runs["unknown"][last] == runs["unknown"][first]
    first, last = first[whole], last[whole]
    ends = runs["start_ps"] + runs["duration_ps"]
    gaps = np.maximum(runs["start_ps"][1:] - np.maximum.accumulate(ends)[:-1], 0)
    totals = runs | {"step_ps": runs["start_ps"], "launch_gap_ps": arrays.running_total(gaps)}
    names = ("step_ps", *PART_COLUMNS[:-1], "launch_gap_ps", "sent_bytes")
    steps = {name: totals[name][last] - totals[name][first] for name in names}
    steps["idle_ps"] = steps["step_ps"] - sum(steps[name] for name in PART_COLUMNS[:-1])
    starts = {"start_ps": runs["start_ps"][first], "run_end_ps": ends[first]}
    return (
        steps | starts | {"step": np.flatnonzero(whole), "ici_at_start_ps": runs["ici_ps"][first]}
    )


def core_rows(steps: Columns) -> list[Array]:
    """The rows of each core in turn."""
    starts = arrays.run_starts(steps["host"] * 2**20 + steps["core"])
    return np.split(np.arange(arrays.rows_of(steps)), starts[1:]) if len(starts) else []


def mean_step(steps: Columns, module: str, sizes_known: bool) -> Step | None:
    cores = core_rows(steps)
    if not cores:
        return None
    variances = [steps["step_ps"][rows].var(ddof=1) for rows in cores if len(rows) > 1]
    parts = {f"{part}_ms": float(steps[f"{part}_ps"].mean()) / 1e9 for part in STEP_PARTS}
    return Step(
        count=round(float(np.median([len(rows) for rows in cores]))),
        step_ms=sum(parts.values()),
        module=module,
        stdev_ms=float(np.sqrt(np.median(variances))) / 1e9 if variances else None,
        dcn_bytes=float(steps["sent_bytes"].mean()) if sizes_known else None,
        **parts,
    )
