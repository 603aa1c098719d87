"""The Megascale table of a dump, before any run. Every time in it is an estimate."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.analysis.dcn.collectives import describe
from megascale.analysis.estimate.schedule import Schedule, read_schedule
from megascale.diagnose.problems import size_problems
from megascale.hlo.dcn import dcn_collectives
from megascale.hlo.dump import Dump
from megascale.hlo.model import Module
from megascale.hlo.origin import collective_origin
from megascale.hlo.shapes import size_bytes
from megascale.model.collective import Collective, Program
from megascale.model.hardware import Link, LinkOptions, find_link, link_check
from megascale.model.problems import Problem
from megascale.model.tables.estimate import COLLECTIVES, ICI
from megascale.model.tables.schema import from_columns, from_rows

_GPU_CALL = re.compile(r"__(?:cublas|cudnn|triton|gpu)")


@dataclass
class DumpEstimate:
    link: Link
    collectives: pa.Table
    ici: pa.Table
    step: dict[str, Any]
    flags: dict[str, str]
    problems: list[Problem]


def estimate(dump: Dump, options: LinkOptions, step_module: str | None = None) -> DumpEstimate:
    target = dump.target
    link = (
        find_link(None, 0, None, options)
        if not target
        else find_link(
            target.version,
            target.chips_per_host or 0,
            target.chip_config.startswith("megacore"),
            options,
        )
    )
    schedules = _distinct([read_schedule(module) for module in _compiled(dump)])
    named = [s for s in schedules if step_module in (None, s.module.name, s.module.name[4:])]
    if not named:
        names = listing(sorted({s.module.name for s in schedules}), 12)
        raise InputError(
            "--step-module", f"no module is named {step_module}", f"There are {names}."
        )
    main = max(named, key=lambda schedule: schedule.weight)
    described = [_describe(schedule) for schedule in schedules]
    tables = [_table(s, c, link) for s, c in zip(schedules, described, strict=True)]
    problems = [Problem.of(error) for error in dump.skipped]
    found = [*size_problems([c for each in described for c in each], link), *_doubts(main, link)]
    problems += [Problem(kind, None, message) for kind, message in found]
    own = tables[next(i for i, s in enumerate(schedules) if s is main)]
    rows = pa.concat_tables(tables).to_pylist()
    cost = [(r["exposed_ms"] or 0) * (r["per_step"] or 1) + (r["bytes"] or 0) * 1e-15 for r in rows]
    ordered = arrays.sorted_by(pa.concat_tables(tables), np.array(cost, float))
    return DumpEstimate(
        link, ordered, _ici(schedules), _step(main, own, link), dump.flags, problems
    )


def _compiled(dump: Dump) -> list[Module]:
    """Before the TPU compiler has run, nothing shows which collectives cross slices."""
    modules = [
        m for m in dump.modules if m.is_scheduled or dcn_collectives(op for _, op in m.scheduled())
    ]
    if not modules:
        cause = "this HLO is from before optimization, so it has no DCN ops and no schedule yet"
        remedy = "Give the module's after_codegen.txt or after_optimizations.txt."
        raise InputError(dump.modules[0].file, cause, remedy, "not_compiled")
    return modules


def _distinct(schedules: list[Schedule]) -> list[Schedule]:
    """Each worker dumps the same modules again."""
    found: dict[tuple, Schedule] = {}
    for s in schedules:
        content = tuple((c.name, c.shape) for c in s.collectives), len(s.ici), s.weight
        found.setdefault((s.module.name, content), s)
    names = [name for name, _ in found]
    for schedule in found.values():
        module = schedule.module
        if names.count(module.name) > 1 and module.program_id is None:
            number = re.match(r"module_(\d+)", Path(module.file).name)
            schedule.module = replace(module, program_id=int(number[1]) if number else None)
    return list(found.values())


def _program(module: Module) -> Program:
    return Program(module.name, None if module.program_id is None else str(module.program_id))


def _describe(schedule: Schedule) -> list[Collective]:
    module = schedule.module
    return [
        c.collective(_program(module), collective_origin(module, c)) for c in schedule.collectives
    ]


def _table(schedule: Schedule, collectives: list[Collective], link: Link) -> pa.Table:
    described = describe(collectives)
    sizes = np.array([np.nan if c.bytes is None else c.bytes for c in collectives], float)
    cycles = schedule.slack_cycles
    slack_ms = np.where(cycles == 0, 0, cycles / (link.clock_ghz or np.nan) / 1e6)
    return from_columns(
        COLLECTIVES,
        {
            **{name: described[name] for name in described.column_names},
            "per_step": schedule.per_step,
            "bytes_per_step": sizes * schedule.per_step,
            "slack_ms": slack_ms,
            **link_check(sizes, slack_ms, link),
            "exposed_ms": schedule.exposed_ms(link),
            "schedule_order": schedule.order.astype(np.int64),
        },
    )


def _ici(schedules: list[Schedule]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for schedule in schedules:
        for op, match, runs in schedule.ici:
            found = match.collective(_program(schedule.module), op)
            known = {"group_size": found.groups.size, "scope": found.scope or None}
            rows.append(vars(found) | known | {"per_step": runs})
    rows.sort(key=lambda row: -(size_bytes(row["shape"]) or 0) * (row["per_step"] or 1))
    return from_rows(ICI, rows)


def _step(schedule: Schedule, table: pa.Table, link: Link) -> dict[str, Any]:
    rows = table.to_pylist()

    def total(name: str) -> float | None:
        known = all(row[name] is not None and row["per_step"] is not None for row in rows)
        return float(sum(row[name] * row["per_step"] for row in rows)) if known else None

    cycles = schedule.cycles
    return {
        "module": schedule.module.name,
        "dcn_bytes": total("bytes"),
        "compute_ms": cycles / link.clock_ghz / 1e6 if cycles and link.clock_ghz else None,
        "exposed_ms": total("exposed_ms"),
    }


def _doubts(schedule: Schedule, link: Link) -> Iterator[tuple[str, str]]:
    module = schedule.module
    if any(_GPU_CALL.match(op.custom_call_target) for _, op in module.scheduled()):
        yield (
            "gpu_module",
            "This module is for GPUs. It has no Megascale ops; its collectives are under ici.",
        )
    if module.is_fragment:
        yield (
            "hlo_fragment",
            "This is only part of a module. Ops and loops outside it are not counted.",
        )
    if not schedule.collectives:
        return
    if schedule.unknown_loops:
        yield (
            "unknown_trip_count",
            f"How often {listing(schedule.unknown_loops)} runs is decided at run time, so figures"
            " for a whole step may be unknown.",
        )
    elif schedule.cycles is None:
        yield (
            "no_cycle_estimates",
            "Most ops here have no cycle estimate, so slack is unknown. The dump's"
            " after_codegen.txt has them.",
        )
    if link.gbps and not link.clock_ghz:
        yield "unknown_clock", "Cycles can't be turned into time for this chip: give --machine."
