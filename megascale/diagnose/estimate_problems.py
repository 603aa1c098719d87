"""Say what a dump doesn't tell, what that does to its estimate, and how to supply it."""

import re
from collections.abc import Iterator

from megascale._common.units import listing, ms, percent
from megascale.analysis.estimate.dump import DumpEstimate
from megascale.analysis.estimate.step import Choice
from megascale.diagnose.findings.finding import NOTABLE
from megascale.diagnose.problems import size_problems
from megascale.model.problems import Problem

Found = Iterator[tuple[str, str]]
_GPU_CALL = re.compile(r"__(?:cublas|cudnn|triton|gpu)")
_MOST_CHOICES = 5
_MOSTLY_ALL_REDUCE = 0.9  # of the DCN bytes, in a job whose slices are data-parallel


def estimate_problems(estimate: DumpEstimate) -> list[Problem]:
    found = [
        *size_problems(estimate.described, estimate.link),
        *_about_the_module(estimate),
        *_about_choices(estimate),
        *_about_ops(estimate),
        *_about_the_scenario(estimate),
    ]
    skipped = [Problem.of(error) for error in estimate.skipped]
    return skipped + [Problem(kind, None, message) for kind, message in found]


def _about_the_module(estimate: DumpEstimate) -> Found:
    schedule = estimate.schedule
    if any(_GPU_CALL.match(entry.op.custom_call_target) for entry in schedule.ops):
        yield (
            "gpu_module",
            "This module is for GPUs. It has no Megascale ops; its collectives are under ici.",
        )
    elif not schedule.can_be_timed:
        yield (
            "no_cycle_estimates",
            "The fusions here have neither their bodies nor cycle estimates, so no time can be"
            " estimated. Give the module's whole after_optimizations.txt.",
        )
    elif not estimate.chip and (estimate.link.gbps or not estimate.described):
        yield (  # With no link either, `unknown_link` says the same.
            "unknown_clock",
            "Nothing here names a chip that we know, so no time can be estimated. Give the whole"
            " dump folder, or name the chip with --machine.",
        )
    for module in estimate.modules:
        if module.is_fragment:
            yield (
                "hlo_fragment",
                f"This is only a part of {module.name}: it was pasted, cut off or edited. Ops and"
                " loops outside it are not counted. For a whole step, give the whole file.",
            )


def _about_choices(estimate: DumpEstimate) -> Found:
    schedule = estimate.schedule
    if not estimate.timing:
        events = [event for event in schedule.open_choices if schedule.holds_dcn(event)]
        if names := [schedule.ops[event.op].op.name for event in events]:
            yield (
                "unknown_trip_count",
                f"How often {listing(names)} runs is decided at run time, so figures for a whole"
                f" step are unknown. Say how often with --runs {names[0]}=N.",
            )
        return
    least_ms = NOTABLE * estimate.timing.timeline.step_s * 1e3
    choices = [c for c in estimate.timing.choices if c.is_decisive or c.each_ms > least_ms]
    choices.sort(key=lambda choice: (not choice.is_decisive, -choice.each_ms))
    for choice in choices[:_MOST_CHOICES]:
        kind = "unknown_trip_count" if choice.is_decisive else "assumed_branch"
        yield kind, _describe(choice)


def _describe(choice: Choice) -> str:
    op = f"{choice.op} ({choice.source})" if choice.source else choice.op
    dcn = " and sends over DCN" if choice.has_dcn else ""
    if choice.is_loop:
        return (
            f"The op {op} loops for a number of turns that is decided at run time. Each turn takes"
            f" an estimated {ms(choice.each_ms)}{dcn}, and a step with one turn takes"
            f" {ms(choice.step_ms)}. Give the number of turns: --runs {choice.op}=N."
        )
    assumed = "" if choice.is_decisive else " The estimate takes the slowest."
    return (
        f"The op {op} picks a branch at run time. Its slowest branch takes an estimated"
        f" {ms(choice.each_ms)} longer than its fastest{dcn}, and a step with it takes"
        f" {ms(choice.step_ms)}.{assumed} If its largest branch runs one time in N, give"
        f" --runs {choice.op}=1/N for the mean step."
    )


def _about_ops(estimate: DumpEstimate) -> Found:
    if not estimate.timing:
        return
    ops, op_ms = estimate.schedule.ops, estimate.timing.op_ms
    if unknown := estimate.timing.model.is_uncosted.nonzero()[0].tolist():
        unknown.sort(key=lambda index: -op_ms[index])
        yield (
            "uncosted_ops",
            f"The work of {listing([ops[i].op.name for i in unknown], 6)} is not known. The"
            " estimate counts only the time to read and write the arrays,"
            f" {ms(op_ms[unknown].sum())} a step, and the top of the range counts ten times that."
            " If it is a Pallas kernel, give it a cost_estimate.",
        )


def _about_the_scenario(estimate: DumpEstimate) -> Found:
    step, load = estimate.step, estimate.load
    if estimate.assumes_all_reduce:
        yield (
            "assumed_all_reduce",
            "This dump is of one slice, so it has no DCN schedule. The estimate adds one all-reduce"
            " of the gradients, with no overlap. Compile for two slices to see the real schedule.",
        )
    if step["slices"] == load.slices:
        return
    sent = load.traffic.device_bytes * load.per_step
    reduced = sent[[collective.kind == "ALL_REDUCE" for collective in load.collectives]].sum()
    if reduced < _MOSTLY_ALL_REDUCE * sent.sum():
        yield (
            "not_data_parallel",
            f"{percent(1 - reduced / sent.sum())} of this job's DCN bytes are not all-reduces, so"
            " its slices are not simply data-parallel. Its groups were scaled, and its one-to-one"
            f" sends left as they are. Compile for {step['slices']} slices to be sure.",
        )
