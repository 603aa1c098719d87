"""Cut each core's runs into steps, and split each step into five parts that sum exactly."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.steps.delays import core_delays
from megascale.analysis.steps.parts import Core, CoreSteps, Steps
from megascale.analysis.steps.step_module import step_rows
from megascale.model.collective import Program
from megascale.model.summary import HostSummary
from megascale.model.tables.schema import as_views
from megascale.model.tables.steps import CUT_TABLES
from megascale.model.tables.summary import STEP_PARTS

PART_COLUMNS = tuple(f"{part}_ps" for part in STEP_PARTS)
_SUMMED = (*PART_COLUMNS[:-1], "barrier_ps", "sent_bytes")


class Spans(Struct, frozen=True):
    """Each core's runs of the step's module, cut in two ways."""

    # CORE_STEPS and DELAYS, from each start of the step's module to the next. A core's first has
    # `step` -1: its start may be cut off, so it only shows what happened between two runs.
    start_to_start: dict[Core, Columns]
    whole_runs: dict[Core, Columns]  # WHOLE_RUNS: those that were captured from start to end
    cores_without_module: int


def cut_steps(hosts: Sequence[HostSummary], module: Program | None) -> Spans:
    cut = [
        host.tables if host.step_module and host.step_module == module else cut_host(host, module)
        for host in hosts
    ]
    steps, whole_runs = (_by_core([own[name] for own in cut]) for name in ("steps", "whole_runs"))
    _number_compilations(hosts, [*steps.items(), *whole_runs.items()])
    return Spans(steps, whole_runs, sum(_cores_without(host, module) for host in hosts))


def _by_core(tables: list[Columns]) -> dict[Core, Columns]:
    return {
        (host, int(table["core"][rows.start])): arrays.select(table, rows)
        for host, table in enumerate(tables)
        for rows in arrays.slices(table["core"])
    }


def _number_compilations(hosts: Sequence[HostSummary], tables: list[tuple[Core, Columns]]) -> None:
    """Replace each host's own numbers for the module's compilations with the job's.

    Each slice may have its own id for one compilation, so all count as one unless a core ran two.
    """
    if any((own["compilation"] != own["compilation"][0]).any() for _, own in tables):
        numbers: dict[Program, int] = {}
        codes = [[numbers.setdefault(p, len(numbers)) for p in host.programs] for host in hosts]
        for (host, _), own in tables:
            own["compilation"] = np.array(codes[host], np.int32)[own["compilation"]]
    else:
        zeros = np.zeros(max((arrays.rows_of(own) for _, own in tables), default=0), np.int32)
        for _, own in tables:
            own["compilation"] = zeros[: arrays.rows_of(own)]


def _cores_without(host: HostSummary, module: Program | None) -> int:
    codes = [code for code, p in enumerate(host.programs) if module and p.module == module.module]
    runs = host.tables["runs"]
    programs = (runs["program"][rows] for rows in arrays.slices(runs["core"]))
    return sum(not any(code in own for code in codes) for own in programs)


def run_steps(hosts: Sequence[HostSummary], module: Program | None) -> Steps:
    """Each whole run as a row of CORE_STEPS, for a capture too short to hold a step."""
    return {
        (index, int(runs["core"][0])): own
        for index, host in enumerate(hosts)
        for runs, marks in _stepping_cores(host, module)
        if (own := CoreSteps(_whole_runs(host, runs, marks))).count
    }


def cut_host(host: HostSummary, module: Program | None) -> dict[str, Columns]:
    """The host's CUT_TABLES. In these, `compilation` is a place in its own `programs`."""
    parts: dict[str, list[Columns]] = {name: [] for name in CUT_TABLES}
    for runs, marks in _stepping_cores(host, module):
        steps = _start_to_start(runs, marks, first_step=0 if host.is_part else -1)
        if arrays.rows_of(steps):
            parts["steps"].append(steps | core_delays(steps))
        parts["whole_runs"].append(_whole_runs(host, runs, marks))
    return {name: as_views(CUT_TABLES[name], arrays.concat(parts[name])) for name in CUT_TABLES}


def _stepping_cores(host: HostSummary, module: Program | None) -> Iterator[tuple[Columns, Array]]:
    """For each core that ran the module: all its runs, and the rows of those that start a step."""
    every = host.tables["runs"]
    # A host whose steps were already cut, for another module, is of another job and gets none.
    for rows in arrays.slices(every["core"]) if not host.step_module else ():
        runs = arrays.select(every, rows)
        if module and len(marks := step_rows(host, runs, module)):
            runs |= {
                "compilation": runs["program"],
                "run_end_ps": runs["start_ps"] + runs["duration_ps"],
                "ici_at_start_ps": runs["ici_ps"],
            }
            yield runs, marks


def _start_to_start(runs: Columns, marks: Array, first_step: int) -> Columns:
    first, last = marks[:-1], marks[1:]
    known = np.flatnonzero(runs["unknown"][last] == runs["unknown"][first])
    first, last = first[known], last[known]
    gaps = np.maximum(runs["start_ps"][1:] - np.maximum.accumulate(runs["run_end_ps"])[:-1], 0)
    totals = runs | {"step_ps": runs["start_ps"], "launch_gap_ps": arrays.running_total(gaps)}
    names = ("step_ps", "launch_gap_ps", *_SUMMED)
    times = {name: totals[name][last] - totals[name][first] for name in names}
    return _rows(runs, first, times | {"step": known + first_step, "run": known})


def is_whole_run(host: HostSummary, runs: Columns, marks: Array) -> Array:
    """Which of the runs in rows `marks` were captured from start to end.

    Only a core's very first and last runs can be cut off, and they then have fewer ops.
    """
    ops, start, duration = (runs[name][marks] for name in ("run_ops", "start_ps", "duration_ps"))
    inner = (marks > 0) & (marks < arrays.rows_of(runs) - 1)
    whole = ops >= (ops[inner].min() if inner.any() else ops.max())
    if host.start_ns:
        whole &= start > 0
    if host.start_ns and host.stop_ns:
        whole &= (start + duration) // 1000 < host.stop_ns - host.start_ns - 1
    return (inner | whole) & (ops > 0) & (runs["run_unknown"][marks] == 0)


def _whole_runs(host: HostSummary, runs: Columns, marks: Array) -> Columns:
    numbers = np.flatnonzero(is_whole_run(host, runs, marks))
    rows = marks[numbers]
    times = {name: runs[f"run_{name}"][rows] for name in _SUMMED}
    times |= {"step_ps": runs["duration_ps"][rows], "launch_gap_ps": np.zeros_like(rows)}
    return _rows(runs, rows, times | {"step": np.arange(len(rows)), "run": numbers})


def _rows(runs: Columns, first: Array, times: Columns) -> Columns:
    """A row for each step: its `times`, the idle time that is left, and its run's own columns."""
    names = ("core", "compilation", "start_ps", "run_end_ps", "ici_at_start_ps")
    idle = times["step_ps"] - sum(times[name] for name in PART_COLUMNS[:-1])
    of_run = {name: runs[name][first] for name in (*names, "run_barrier_ps")}
    return times | of_run | {"idle_ps": idle}
