"""Estimate a step from an HLO dump, before any run."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.analysis.estimate import tables
from megascale.analysis.estimate.batch import BatchGrowth
from megascale.analysis.estimate.dcn_load import DcnLoad
from megascale.analysis.estimate.one_slice import with_gradient_all_reduce
from megascale.analysis.estimate.scenario import Scenario
from megascale.analysis.estimate.schedule import Schedule
from megascale.analysis.estimate.step import StepEstimate
from megascale.analysis.estimate.step_model import StepModel
from megascale.hlo.dcn import dcn_collectives
from megascale.hlo.dump import Dump
from megascale.hlo.model import Module
from megascale.model.collective import Collective
from megascale.model.hardware import Chip, Link, LinkOptions, find_chip, find_link


@dataclass
class DumpEstimate:
    """The tables have the collectives of every module. All else is about the step's module."""

    link: Link
    chip: Chip | None
    collectives: pa.Table
    ici: pa.Table
    step: dict[str, Any]
    flags: dict[str, str]
    skipped: list[InputError]  # the dump's files that could not be used
    modules: list[Module]  # those that the tables cover
    described: list[Collective]  # every module's DCN collectives, as compiled
    schedule: Schedule
    load: DcnLoad
    timing: StepEstimate | None  # None if the chip is unknown, or the fusions' bodies are missing
    assumes_all_reduce: bool  # The dump is of one slice, and more were asked for.

    @property
    def module(self) -> Module:
        return self.schedule.module

    @property
    def runs(self) -> dict[str, float | None]:
        """How often each computation of the step's module runs in a step."""
        return self.schedule.runs

    @cached_property
    def ops(self) -> pa.Table:
        return tables.ops_table(self.timing)

    @property
    def scaling(self) -> list[dict[str, float]]:
        return self.timing.scaling if self.timing else []

    @property
    def least_batch(self) -> float | None:
        return self.timing.least_batch if self.timing else None


def estimate(
    dump: Dump,
    options: LinkOptions,
    step_module: str | None = None,
    scenario: Scenario | None = None,
) -> DumpEstimate:
    scenario = scenario or Scenario()
    link, chip = _hardware(dump, options)
    schedules = _distinct([Schedule(module, scenario.runs) for module in _compiled(dump)])
    main = _step_schedule(schedules, step_module)
    _check_runs(scenario, schedules)
    assumes_all_reduce = (scenario.slices or 1) > 1 and not main.collectives
    if assumes_all_reduce:
        schedules.remove(main)
        main = Schedule(with_gradient_all_reduce(main), scenario.runs)
        schedules.append(main)
    collectives, ici, described = [], [], []
    for schedule in schedules:
        target = dump.sidecars(schedule.module).target or dump.target
        growth = BatchGrowth(schedule)
        load = DcnLoad(schedule, growth, link, target)
        timing = None
        has_rows = load.collectives or any(entry.ici for entry in schedule.ops)
        if chip and schedule.can_be_timed and (schedule is main or has_rows):
            timing = StepEstimate(StepModel(schedule, growth, load, chip, link, target), scenario)
        collectives.append(tables.collectives_table(schedule, load, timing, link, scenario))
        ici.append(tables.ici_table(schedule, timing, growth.at(scenario.batch).moves))
        described += load.collectives
        if schedule is main:
            main_load, main_timing = load, timing
            step = _step(load, collectives[-1], ici[-1], scenario) | _times(timing)
    if step["ici_bytes"] is None and main_timing:
        step["ici_bytes"] = main_timing.ici_bytes
    memory = dump.sidecars(main.module).memory
    # The memory report is of the batch that was compiled.
    step["hbm_bytes"] = memory.hbm_bytes if memory and scenario.batch == 1 else None
    step["hbm_capacity_bytes"] = chip.hbm_capacity_bytes if chip else None
    return DumpEstimate(
        link=link,
        chip=chip,
        collectives=_costliest_first(pa.concat_tables(collectives), "stall_ms", "exposed_ms"),
        ici=_costliest_first(pa.concat_tables(ici)),
        step=vars(main.program) | step,
        flags=dump.sidecars(main.module).flags or dump.flags,
        skipped=dump.skipped,
        modules=[schedule.module for schedule in schedules],
        described=described,
        schedule=main,
        load=main_load,
        timing=main_timing,
        assumes_all_reduce=assumes_all_reduce,
    )


def _hardware(dump: Dump, options: LinkOptions) -> tuple[Link, Chip | None]:
    target = dump.target
    if not target:
        link = find_link(None, 0, None, options)
        return link, find_chip(link.chip)
    megacore = target.chip_config.startswith("megacore")
    link = find_link(target.version, target.chips_per_host or 0, megacore, options)
    return link, find_chip(link.chip, megacore)


def _compiled(dump: Dump) -> list[Module]:
    """Before the TPU compiler has run, nothing shows which collectives cross slices."""
    modules = [
        m for m in dump.modules if m.is_scheduled or dcn_collectives(op for _, op in m.scheduled())
    ]
    if not modules:
        cause = "this HLO is from before optimization, so it has no DCN ops and no schedule yet"
        remedy = "Give the module's after_optimizations.txt."
        raise InputError(dump.modules[0].file, cause, remedy, "not_compiled")
    return modules


def _distinct(schedules: list[Schedule]) -> list[Schedule]:
    """Keep one of each module, since every worker dumps the same ones."""
    found: dict[tuple, Schedule] = {}
    for s in schedules:
        content = tuple((c.name, c.shape) for c in s.collectives), s.size
        found.setdefault((s.module.name, content), s)
    names = [name for name, _ in found]
    for schedule in found.values():
        module = schedule.module
        if names.count(module.name) > 1 and module.program_id is None:
            number = re.match(r"module_(\d+)", Path(module.file).name)
            schedule.module = replace(module, program_id=int(number[1]) if number else None)
    return list(found.values())


def _step_schedule(schedules: list[Schedule], name: str | None) -> Schedule:
    """The step is the module that does the most work, unless it is named."""
    named = [s for s in schedules if name in (None, s.module.name, s.module.name[4:])]
    if not named:
        names = listing(sorted({s.module.name for s in schedules}), 12)
        raise InputError("--step-module", f"no module is named {name}", f"There are {names}.")
    return max(named, key=lambda schedule: schedule.size)


def _check_runs(scenario: Scenario, schedules: list[Schedule]) -> None:
    ops = [entry.op for schedule in schedules for entry in schedule.ops]
    known = {op.name for op in ops if op.opcode in ("while", "conditional")}
    for name in scenario.runs:
        if name not in known:
            names = [s.ops[event.op].op.name for s in schedules for event in s.open_choices]
            remedy = f"Those decided at run time are {listing(names, 12)}." if names else ""
            raise InputError(
                "--runs", f"no loop or conditional is named {name}", remedy, "bad_option"
            )


def _step(
    load: DcnLoad, collectives: pa.Table, ici: pa.Table, scenario: Scenario
) -> dict[str, Any]:
    runs = load.per_step * load.growth(scenario)
    return {
        "slices": scenario.slices or load.slices,
        "batch": scenario.batch,
        "dcn_bytes": _known(np.round(load.traffic.device_bytes @ runs)),
        "host_dcn_bytes": _known(np.round(load.traffic.link_bytes @ runs)),
        "ici_bytes": _known(_per_step(ici, "wire_bytes").sum()),
        "exposed_ms": _known(_per_step(collectives, "exposed_ms").sum()),
    }


def _times(timing: StepEstimate | None) -> dict[str, Any]:
    names = ("compute_ms", "step_ms", "step_low_ms", "step_high_ms", "parts")
    if not timing:
        return dict.fromkeys((*names, *StepEstimate.TOTALS))
    figures = (timing.compute_ms, timing.step_ms, timing.low_ms, timing.high_ms, timing.parts)
    return dict(zip(names, figures, strict=True)) | timing.totals()


def _per_step(table: pa.Table, column: str) -> Any:
    runs = np.array(table["per_step"].to_pylist(), float)
    return np.where(runs == 0, 0, np.array(table[column].to_pylist(), float) * runs)


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _costliest_first(table: pa.Table, *time_columns: str) -> pa.Table:
    """By the first of those columns that is known, and then by bytes."""
    cost = []
    for row in table.to_pylist():
        time_ms = next(filter(None, (row[name] for name in time_columns)), 0)
        cost.append((time_ms + (row["bytes"] or 0) * 1e-15) * (row["per_step"] or 1))
    return arrays.sorted_by(table, np.array(cost, float))
