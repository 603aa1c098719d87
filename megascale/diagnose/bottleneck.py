"""Name the largest part of the step, and what is behind it."""

from megascale._common import arrays
from megascale._common.arrays import Columns
from megascale._common.units import listing, ms, percent
from megascale.analysis.compute.ops import NO_SCOPE, Ops
from megascale.analysis.gaps.culprits import culprits, phrase
from megascale.analysis.gaps.idle import step_idle
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import job_mean
from megascale.model.results.findings import Bottleneck, Contributor
from megascale.model.results.steps import Step
from megascale.model.scopes import short_scope
from megascale.model.tables.summary import STEP_PARTS

_PART_NAMES = {
    "dcn_stall": "Waiting on DCN",
    "host_transfer": "Waiting on host transfers",
    "ici": "Waiting on in-slice (ICI) collectives",
    "compute": "Compute",
    "idle": "Idle time",
}
_HOST_WORK = {"offload": "host offload", "callback": "host callbacks"}
_UNTRACED = "waiting for the host to launch a module"
_MOST_CONTRIBUTORS = 3
_WORTH_NAMING = 0.03  # of the part


def find_bottleneck(job: Job, ops: Ops) -> Bottleneck | None:
    """None when the capture holds no step."""
    step = job.step
    if not step or not step.step_ms:
        return None
    part = max(STEP_PARTS, key=lambda name: getattr(step, f"{name}_ms"))
    part_ms, subject = getattr(step, f"{part}_ms"), _PART_NAMES[part]
    if part == "ici" and job.platform == "cpu":
        subject = "Waiting on collectives"
    own = arrays.select(ops.columns, ops.columns["part"] == part)
    if part == "host_transfer" and len(kinds := set(own["work"][own["per_step_ms"] > 0])) == 1:
        subject = f"Waiting on {_HOST_WORK[kinds.pop()]}"
    times = _idle_causes(job, step) if part == "idle" else _by_scope_or_op(own)
    ranked = sorted(times.items(), key=lambda item: -item[1])[:_MOST_CONTRIBUTORS]
    contributors = [
        Contributor(name, time_ms, time_ms / step.step_ms)
        for name, time_ms in ranked
        if time_ms >= _WORTH_NAMING * part_ms
    ]
    share = part_ms / step.step_ms
    message = f"{subject} takes {ms(part_ms)}, {percent(share)} of the {ms(step.step_ms)} step."
    if part == "compute" and any(host.compute_is_merged for host in job.hosts):
        return Bottleneck(
            part, share, part_ms, f"{message} This fixture doesn't say which ops.", []
        )
    if contributors and part == "idle":
        message += f" Of that: {listing([f'{ms(c.per_step_ms)} {c.name}' for c in contributors])}."
    elif contributors:
        named = [f"{short_scope(c.name)} ({percent(c.share)})" for c in contributors]
        message += f" The most goes to {listing(named)}."
    return Bottleneck(part, share, part_ms, message, contributors)


def _by_scope_or_op(ops: Columns) -> dict[str, float]:
    """Time by scope. An op with no scope goes by its own name."""
    times: dict[str, float] = {}
    columns = (ops[name].tolist() for name in ("name", "scope_group", "per_step_ms"))
    for name, group, time_ms in zip(*columns, strict=True):
        key = name if group.startswith(NO_SCOPE) else group
        times[key] = times.get(key, 0) + time_ms
    return times


def _idle_causes(job: Job, step: Step) -> dict[str, float]:
    barrier_ms = step.barrier_ms or 0.0
    launch_ms = job_mean(job.steps, "launch_gap_ps") / 1e9
    idle = step_idle(job.hosts, job.steps)
    # Each host's gaps are measured over its first core's steps, so they are scaled to add up.
    times: dict[str, float] = {}
    for each in culprits(idle.times):
        name = _UNTRACED if each.code.cause == "unknown" else phrase(each.code)
        times[name] = times.get(name, 0) + each.time_ms * launch_ms / idle.total_ms
    return times | {
        "waiting for other cores in barrier-cores": barrier_ms,
        "in gaps between ops": step.idle_ms - launch_ms - barrier_ms,
    }
