"""The finding `launch_gap`: the host code that keeps the devices waiting, and its remedy."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from megascale._common.patterns import lazy_pattern
from megascale._common.units import listing, ms, percent
from megascale.analysis.gaps.culprits import Culprit, culprits, phrase
from megascale.analysis.gaps.idle import StepIdle, step_idle
from megascale.analysis.job import Job
from megascale.diagnose.findings.finding import finding
from megascale.diagnose.thresholds import (
    CPU_WAKING_MS,
    LITTLE_HOST_WORK,
    MANY_GAPS,
    MATERIAL,
    ROUND_TRIP_MS,
    TINY_MS,
)
from megascale.model.frames import read_frame, users_frames
from megascale.model.results.findings import Finding
from megascale.model.results.steps import Step

_WORTH_NAMING = 0.15  # of the gap
_READS_INPUT = lazy_pattern(r"(?i)batch|(?<![a-z])(?:load|data|input|fetch|next|iter)")
_BLOCKS = lazy_pattern(
    r"^\$(?:threading|queue|connection)\.py:\d+ (?:wait|get|join|recv)$| acquire$"
)
_SAVES = lazy_pattern(r"(?i)checkpoint|ckpt|save")


def find(job: Job, step: Step) -> Iterator[Finding]:
    """The finding about idle time that every host has, as the least idle core shows it.

    A gap that only some hosts have makes them stragglers, and compiling has its own finding.
    """
    gaps_ps = {core: own.mean("launch_gap_ps") for core, own in job.steps.items()}
    core = min(gaps_ps, key=gaps_ps.__getitem__)
    idle = step_idle(job.hosts, {core: job.steps[core]})
    found = [each for each in culprits(idle.times) if each.code.cause != "compile"]
    gap_ms = sum(each.time_ms for each in found)
    cost_ms = min(gap_ms, gaps_ps[core] / 1e9)
    if cost_ms < _least_ms(job, step):
        return
    named = [each for each in found if each.time_ms >= _WORTH_NAMING * gap_ms] or found[:1]
    said = f"Idle for {ms(gap_ms)} a step ({percent(gap_ms / step.step_ms)})"
    if named[0].time_ms > (1 - _WORTH_NAMING) * gap_ms:
        said += f", {phrase(named[0].code)}."
    else:
        said += f": {listing([f'{ms(each.time_ms)} {phrase(each.code)}' for each in named], 6)}."
    if waits := idle.waited_share > 0.5:
        said += " The host waits for each result before it launches the next run."
    busy_ms = step.step_ms - idle.total_ms
    variant = _variant(job, idle, found, waits, busy_ms)
    if variant == "tiny_programs":
        said += f" The programs are tiny: the usual one runs for {ms(_usual_run_ms(job))}."
    result = finding("launch_gap", cost_ms, said, variant=variant)
    if waits and variant != "each_result" and gap_ms <= busy_ms:
        hidden = "Or read each result a step later: this work would then overlap the devices'."
        result = replace(result, remedy=f"{result.remedy} {hidden}")
    yield result


def _least_ms(job: Job, step: Step) -> float:
    if job.platform == "tpu":
        return MATERIAL * step.step_ms
    # On CPUs the host shares its cores with the devices, so small gaps are usual.
    waking_ms = min(CPU_WAKING_MS, LITTLE_HOST_WORK * step.step_ms)
    return max(2 * MATERIAL * step.step_ms, waking_ms)


def _variant(job: Job, idle: StepIdle, found: list[Culprit], waits: bool, busy_ms: float) -> str:
    """Which remedy fits."""
    if waits:
        found = [each for each in found if not _is_round_trip(each, busy_ms)]
    by_cause_ms: dict[str, float] = defaultdict(float)
    for each in found:
        by_cause_ms[each.code.cause] += each.time_ms
    cause = max(by_cause_ms, key=by_cause_ms.__getitem__, default=None)
    # Every loop does a little between its steps. That costs only because the host can't run ahead.
    if not cause or (waits and by_cause_ms[cause] < max(TINY_MS, LITTLE_HOST_WORK * busy_ms)):
        return "each_result"
    is_many = idle.usual_gap_ms < TINY_MS or (cause == "dispatch" and idle.gaps >= MANY_GAPS)
    if is_many and _usual_run_ms(job) < TINY_MS and "dispatch" in by_cause_ms and not waits:
        return "tiny_programs"
    top = next(each for each in found if each.code.cause == cause)
    if cause == "dispatch":
        return {"working": "dispatch", "waiting": "each_result", "launched": "held"}[top.code.state]
    return _python_variant(top) if cause == "python" else cause


def _is_round_trip(culprit: Culprit, busy_ms: float) -> bool:
    """Whether it is the usual time for a result to come back, or for a launched run to start."""
    usual_ms = max(ROUND_TRIP_MS, LITTLE_HOST_WORK * busy_ms)
    code = culprit.code
    is_latency = code.state == "waiting" or (code.state, code.cause) == ("launched", "dispatch")
    return is_latency and culprit.time_ms < usual_ms


def _python_variant(culprit: Culprit) -> str:
    stack = culprit.stacks[0]
    if "$gc collect" in stack:
        return "garbage"
    # The innermost name that says anything decides, since `run_batches` may call `log_metrics`.
    users = users_frames(stack)
    for place in users[-2:][::-1]:
        function = read_frame(stack[place]).function
        if _SAVES.search(function):
            return "saving"
        if _READS_INPUT.search(function):
            return "input"
    if "$builtins next" in stack[max(users, default=0) :]:
        return "input"
    return "blocked" if any(map(_BLOCKS.search, stack)) else "python"


def _usual_run_ms(job: Job) -> float:
    return float(np.median(job.hosts[0].tables["runs"]["duration_ps"])) / 1e9
