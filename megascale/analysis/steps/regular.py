"""Find the regular step: what the job does again and again, without its one-off interruptions."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from megascale.analysis.steps import cycles
from megascale.analysis.steps.cut import cut_steps, run_steps
from megascale.analysis.steps.interruptions import Interruption, find_interruptions
from megascale.analysis.steps.parts import CoreSteps, Step, Steps, mean_step, steps_where
from megascale.analysis.steps.step_module import step_module
from megascale.model.summary import HostSummary


class RegularSteps(Struct, frozen=True):
    steps: Steps  # CORE_STEPS: those that the mean is taken over
    mean: Step | None
    interruptions: list[Interruption]
    # Hosts are compared on more than the regular steps, since every sample helps.
    all_gaps: Steps  # CORE_STEPS from each start of the module to the next, with `is_interrupted`
    whole_runs: Steps  # WHOLE_RUNS: each run that was captured from start to end
    cores_without_module: int
    cycle_length: int  # the steps repeat in a pattern of this many, or 1


def regular_steps(hosts: Sequence[HostSummary], wanted: str | None) -> RegularSteps:
    """`wanted` names the step's module. By default it is found from what repeats."""
    module = step_module(hosts, wanted)
    spans = cut_steps(hosts, module)
    interrupted, interruptions = find_interruptions(hosts, spans.start_to_start)
    all_gaps = {
        core: CoreSteps(own | {"is_interrupted": interrupted[core]})
        for core, own in spans.start_to_start.items()
    }
    whole_runs = {core: CoreSteps(own) for core, own in spans.whole_runs.items()}
    steps = steps_where(all_gaps, lambda own: ~own["is_interrupted"] & (own["step"] >= 0))
    basis = "start_to_start"
    if not steps:
        steps, basis = run_steps(hosts, module), "run"
    length = cycles.cycle_length(steps)
    uncertainty_ms = cycles.uncertainty_ms(steps, length)
    if length > 1:
        steps = steps_where(steps, lambda own: cycles.in_whole_cycles(own, length))
    mean = mean_step(steps, module.module, basis, uncertainty_ms) if module else None
    if mean and any(host.compute_is_merged for host in hosts):  # such a fixture keeps no barriers
        mean = replace(mean, barrier_ms=None)
    without = spans.cores_without_module
    return RegularSteps(steps, mean, interruptions, all_gaps, whole_runs, without, length)
