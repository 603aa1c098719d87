"""Choose the module whose runs mark the steps. Compilations of one function share its name."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale.model.collective import Program
from megascale.model.summary import HostSummary

# The module with the most device time is usually the step, but it may be a long eval. Another one
# can be the step if it fills this much of the time between its own starts. jit_fold_in doesn't.
_LEAST_FILL = 0.25
# It also needs this share of the longer module's time. That is small if the longer one ran once or
# twice, and larger if it recurs, since it may then be the step, with small modules in between.
_LEAST_BESIDE_RARE, _LEAST_BESIDE_RECURRING = 0.005, 0.2
# One host settles the choice if a module has so many runs on each core, and this share of the time.
_CLEAR_RUNS, _CLEAR_SHARE = 100, 0.9
_UNLIKE = 0.05  # of two programs with one name, one that takes under this share is unrelated


def step_module(hosts: Sequence[HostSummary], wanted: str | None) -> Program | None:
    """The step's module. It has a program id only if `wanted` names one compilation."""
    if hosts and len(agreed := {host.step_module for host in hosts}) == 1 and None not in agreed:
        return agreed.pop()
    time: Counter[Program] = Counter()
    for host in hosts:
        runs = host.tables["runs"]
        totals = np.bincount(runs["program"], runs["duration_ps"], len(host.programs))
        time.update(dict(zip(host.programs, totals.tolist(), strict=True)))
    ranked = [program for program, _ in time.most_common()]
    if wanted is not None:
        return _named(ranked, wanted)
    by_name: Counter[str] = Counter()
    for program, total in time.items():
        by_name[program.module] += total
    if not by_name:
        return None
    longest = by_name.most_common(1)[0][0]
    votes = Counter(
        _repeating(host, longest) for host in hosts if longest in (p.module for p in host.programs)
    )
    return Program(votes.most_common(1)[0][0], None)


def clear_step_module(host: HostSummary, wanted: str | None) -> Program | None:
    """The step's module, if this host alone leaves no doubt of it."""
    runs = host.tables["runs"]
    if arrays.rows_of(runs) < _CLEAR_RUNS * len(host.cores):
        return None
    try:
        module = step_module([host], wanted)
    except InputError:  # another host may have run it
        return None
    is_own = np.array([bool(module and p.module == module.module) for p in host.programs])[
        runs["program"]
    ]
    is_most = runs["duration_ps"][is_own].sum() >= _CLEAR_SHARE * runs["duration_ps"].sum()
    has_steps = (is_own & (runs["run_unknown"] == 0)).sum() >= _CLEAR_RUNS * len(host.cores)
    return module if is_most and has_steps else None


def _named(ranked: list[Program], wanted: str) -> Program:
    for program in ranked:
        if wanted in (program.module, program.module.removeprefix("jit_")):
            return Program(program.module, None)
        if wanted in (program.program_id, f"{program.module}({program.program_id})"):
            return program
    names = ", ".join(list(dict.fromkeys(p.module for p in ranked))[:12])
    raise InputError("--step-module", f"no module named {wanted} ran", f"These did: {names}.")


def _repeating(host: HostSummary, longest: str) -> str:
    """`longest`, unless it only interrupts a module that repeats more often, as an eval does."""
    runs = host.tables["runs"]
    names, codes = np.unique([program.module for program in host.programs], return_inverse=True)
    first = (names[codes] == longest)[runs["program"]].argmax()
    runs = arrays.select(runs, next(own for own in arrays.slices(runs["core"]) if own.stop > first))
    by_name = {str(names[c]): rows for c, rows in arrays.groups(codes[runs["program"]]).items()}
    theirs = by_name.pop(longest, None)
    if theirs is None:
        return longest
    rivals = [name for name, rows in by_name.items() if _is_interrupted_by(runs, rows, theirs)]
    return max(rivals, key=lambda name: runs["duration_ps"][by_name[name]].sum(), default=longest)


def _is_interrupted_by(runs: Columns, own: Array, theirs: Array) -> bool:
    """Whether the runs in rows `own` are steps, and those in rows `theirs` are rare beside them."""
    if len(own) < 3 and len(own) <= len(theirs):
        return False
    duration = runs["duration_ps"]
    period = np.quantile(np.diff(runs["start_ps"][own]), 0.5, method="lower")
    if np.median(duration[own]) < _LEAST_FILL * period:
        return False
    places = arrays.distinct(np.searchsorted(own, theirs))  # the steps in which the other ran
    inside = int(((places > 0) & (places < len(own))).sum())
    if 2 * inside > len(own) or (not inside and len(theirs) > 2):
        return False
    least = _LEAST_BESIDE_RECURRING if inside > 2 or not inside else _LEAST_BESIDE_RARE
    if len(theirs) <= 2 < len(own):
        least = _LEAST_BESIDE_RARE
    return bool(duration[own].sum() >= least * duration[theirs].sum())


def step_rows(host: HostSummary, runs: Columns, module: Program) -> Array:
    """The rows of one core's `runs` that start a step."""
    same_name = np.array([program.module == module.module for program in host.programs], bool)
    rows = np.flatnonzero(same_name[runs["program"]])
    by_program = arrays.groups(runs["program"][rows]) if same_name.sum() > 1 else {}
    if len(by_program) < 2:
        return rows
    for code, own in by_program.items():
        if module.program_id and host.programs[code] == module:
            return rows[own]
    # Unrelated functions can share a name, such as jit__lambda_.
    durations = [runs["duration_ps"][rows[own]] for own in by_program.values()]
    usual = np.median(max(durations, key=lambda each: (each.sum() - each.max(), each.sum())))
    alike = [
        code
        for code, each in zip(by_program, durations, strict=True)
        if each.max() >= _UNLIKE * usual
    ]
    return rows[arrays.among(runs["program"][rows], alike)]
