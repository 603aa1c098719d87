"""The step is what repeats. All timing is made up or simulated."""

import numpy as np
import pytest
from pytest import approx

import megascale
import simulator as sim
from megascale.analysis.steps import cycles
from megascale.analysis.steps.parts import CoreSteps
from tests import traces
from tests.diagnose import lockstep

PLAIN_MS = approx(10.2, abs=0.03)
EVAL = "jit_eval(9)"
SMALL = {"program": sim.Synthetic(1, 8, fusion_cycles=2_000_000), "host_records": "transport"}


def interruptions(result):
    return [
        (found["kind"], round(found["duration_ms"]), found["hosts"], found["modules"])
        for found in result.to_dict()["interruptions"]
    ]


@pytest.mark.parametrize("pause_ms", [3, 900])
@pytest.mark.parametrize("paused", [["h2"], ["h0", "h1", "h2", "h3"]])
def test_one_pause_is_left_out_and_listed(tmp_path, pause_ms, paused):
    result = lockstep.analyze(
        tmp_path, pause=lambda host, run: 1000 * pause_ms * (run == 5 and f"h{host}" in paused)
    )
    assert result.step.step_ms == PLAIN_MS and result.step.uncertainty_ms < 0.02
    assert interruptions(result) == [("pause", pause_ms, paused, [])]
    assert result.to_dict()["interruptions"][0]["start_ms"] == approx(51, abs=0.2)
    assert lockstep.named_hosts(result) == set()
    steps = result.tables["steps"].to_pydict()
    parts = (steps[f"{p}_ps"] for p in ("dcn_stall", "host_transfer", "ici", "compute", "idle"))
    assert list(map(sum, zip(*parts, strict=True))) == steps["step_ps"]


def test_the_wait_for_a_pause_on_a_host_that_was_not_captured_is_left_out(tmp_path):
    lockstep.write(tmp_path, pause=lambda host, run: 50_000 * (run == 5 and host == 2))
    result = megascale.analyze(next(tmp_path.glob("h0*")))
    assert result.step.step_ms == PLAIN_MS
    assert interruptions(result) == [("long_run", 50, ["h0"], ["jit_step"])]


@pytest.mark.parametrize("runs", [13, 14, 15])
def test_a_pause_that_recurs_stays_in_wherever_the_capture_ends(tmp_path, runs):
    result = lockstep.analyze(tmp_path, runs=runs, pause=lambda _, run: 30_000 * (run % 3 == 0))
    assert result.step.step_ms == approx(20.2, abs=0.03) and result.step.uncertainty_ms < 0.02
    assert interruptions(result) == [] and lockstep.named_hosts(result) == set()
    assert {f.kind: f.cost_ms for f in result.findings}["moving_pauses"] == approx(10, abs=0.1)


def test_a_checkpoint_is_told_from_the_pauses_that_recur_beside_it(tmp_path):
    result = lockstep.analyze(
        tmp_path,
        runs=17,
        pause=lambda host, run: 6000 * (run % 3 == 0 and host == 1) + 500_000 * (run == 8),
    )
    assert [found[:2] for found in interruptions(result)] == [("pause", 500)]
    assert result.verdict.hosts == ["h1"] and result.step.step_ms == approx(12.2, abs=0.05)


def test_checkpoints_that_are_many_steps_apart_are_each_left_out(tmp_path):
    result = lockstep.analyze(
        tmp_path, hosts=1, runs=70, pause=lambda _, run: 200_000 * (run % 20 == 10)
    )
    assert result.step.step_ms == PLAIN_MS and len(interruptions(result)) == 3


@pytest.mark.parametrize(
    ("at", "batches"),
    [(4, [(EVAL, 900_000)]), (4, [(EVAL, 9000)] * 40), (4, [(EVAL, 3000)]), (1, [(EVAL, 900_000)])],
)
def test_an_eval_is_not_the_step(tmp_path, at, batches):
    result = lockstep.analyze(tmp_path, hosts=2, before=lambda run: batches if run == at else ())
    assert (result.step.module, result.step.step_ms) == ("jit_step", PLAIN_MS)
    length_ms = round(sum(length for _, length in batches) / 1000)
    assert interruptions(result) == [("module", length_ms, ["h0", "h1"], ["jit_eval"])]


def test_an_eval_in_every_third_step_stays_in(tmp_path):
    result = lockstep.analyze(
        tmp_path, hosts=2, runs=14, before=lambda run: [(EVAL, 45_000)] if run % 3 == 0 else ()
    )
    assert (result.step.module, result.step.step_ms) == ("jit_step", approx(25.2, abs=0.03))


@pytest.mark.parametrize("name", ["jit_helper(3)", "jit_step(3)"])
def test_small_modules_in_every_step_are_not_the_step(tmp_path, name):
    result = lockstep.analyze(tmp_path, hosts=1, before=lambda run: [(name, 90)] * 10)
    assert (result.step.module, result.step.step_ms) == ("jit_step", approx(11.2, abs=0.03))


@pytest.mark.parametrize("runs", [5, 9, 10])
def test_two_compilations_are_one_step(tmp_path, runs):
    result = lockstep.analyze(
        tmp_path,
        runs=runs,
        module=lambda run: f"jit_step({7 + run % 2})",
        load=lambda host, core, run: 1 + 2 * (run % 2),
    )
    assert result.step.step_ms == approx(20.2, abs=0.1)
    assert interruptions(result) == [] and "uneven_work" not in {f.kind for f in result.findings}
    assert megascale.analyze(tmp_path, step_module="step").step == result.step


@pytest.mark.parametrize("runs", [1, 2])
def test_one_or_two_runs_are_measured_as_runs(tmp_path, runs):
    result = lockstep.analyze(tmp_path, hosts=1, runs=runs)
    assert (result.step.basis, result.step.count) == ("run", runs)
    assert result.step.step_ms == approx(10.1, abs=0.03)
    assert "runs_only" in {problem.kind for problem in result.problems}


def test_a_capture_whose_only_step_is_interrupted_is_measured_as_runs(tmp_path):
    result = lockstep.analyze(tmp_path, runs=3, pause=lambda _, run: 900_000 * (run == 2))
    assert (result.step.basis, result.step.step_ms) == ("run", approx(10.1, abs=0.03))


def test_runs_that_the_capture_cuts_are_not_measured(tmp_path):
    def capture(*runs):
        ops = [(traces.FUSION, at + n, 1) for at, length in runs for n in range(length)]
        message = traces.space(ops, [("jit_f(1)", *run) for run in runs])
        stop_ns = lockstep.START_NS + 1000 * sum(runs[-1])
        traces.Plane(
            message,
            "Task Environment",
            profile_start_time=lockstep.START_NS,
            profile_stop_time=stop_ns,
        )
        return megascale.analyze(traces.save(tmp_path, message), cache=False)

    result = capture((0, 60), (70, 30))
    assert result.step is None and "no_whole_step" in {p.kind for p in result.problems}
    assert capture((5, 100), (110, 30)).step.step_ms == approx(0.1)


@pytest.mark.parametrize("barrier", ["slice", "job"])
def test_a_late_host_is_found_behind_either_barrier(tmp_path, barrier):
    job = sim.Job(
        **SMALL, slices=2, hosts_per_slice=2, faults=(sim.LateLaunch(3, 4),), barrier=barrier
    )
    run = sim.simulate(job)
    files = run.write(tmp_path)
    result = megascale.analyze(tmp_path, cache=False)
    assert (result.verdict.kind, result.verdict.hosts) == ("straggler", ["sim-slice1-w-1"])
    waiting_hosts = {"slice": 1, "job": 3}[barrier]
    assert result.step.barrier_ms == approx(4 * waiting_hosts / 4, abs=0.1)
    fixed_ms = result.whatif(fix="sim-slice1-w-1").predicted_step_ms
    assert fixed_ms == approx(run.truth.step_ms_without_fault, abs=0.6)
    # Its neighbour alone shows that some host is late, and not which.
    alone = megascale.analyze(files[2], cache=False)
    assert alone.verdict.kind == "undetermined" and "barrier-cores" in alone.verdict.message
    assert lockstep.named_hosts(alone) == set()


def test_one_long_wait_is_not_in_any_findings_cost(tmp_path):
    costs = []
    for mess in ((), (sim.Checkpoint(4, 5000, only_host=1),)):
        job = sim.Job(sim.Synthetic(1, 2, buffer_bytes=32 << 20), slices=3, steps=8, mess=mess)
        sim.simulate(job).write(tmp_path)
        costs.append({f.kind: f.cost_ms for f in megascale.analyze(tmp_path, cache=False).findings})
    assert len(costs[0]) > 1 and costs[1] == approx(costs[0], rel=0.1)


def steps_of(step_ms, run_end_ms=None):
    """One core's steps. Unless they are given, runs end as the next step starts."""
    ends = np.cumsum(step_ms) if run_end_ms is None else np.array(run_end_ms)
    numbers = np.arange(len(step_ms))
    table = {"step": numbers, "run": numbers, "compilation": numbers * 0}
    table |= {"step_ps": np.array(step_ms) * 1e9, "run_end_ps": ends * 1e9}
    return {(0, 0): CoreSteps(table)}


def test_a_noisy_cycle_is_found_once_the_capture_is_long_enough():
    step_ms = [50, 34, 54, 40, 46, 36, 52, 41, 46, 35, 53, 38]
    assert cycles.cycle_length(steps_of(step_ms)) == 2
    assert cycles.cycle_length(steps_of(step_ms[:5])) == 1


@pytest.mark.parametrize("count", [6, 9, 14, 30])
def test_noise_is_seldom_taken_for_a_cycle(count):
    noisy = np.random.default_rng(count).normal(100, 10, (300, count))
    assert np.mean([cycles.cycle_length(steps_of(step_ms)) > 1 for step_ms in noisy]) < 0.05


def test_runs_that_end_at_an_even_pace_make_the_step_more_certain():
    step_ms = [130, 70, 100, 130, 70]
    even = cycles.uncertainty_ms(steps_of(step_ms, [100, 200, 305, 400, 500]), 1)
    assert even < cycles.uncertainty_ms(steps_of(step_ms), 1) / 2


def test_an_uneven_loader_interrupts_nothing(tmp_path):
    """These are a real loader's times, in a job whose runs were short beside them."""
    loads_us = [8010, 6280, 6570, 9480, 7390, 6130, 6150, 6990, 10090, 8160, 8800, 8850, 6600, 8380]
    result = lockstep.analyze(tmp_path, runs=14, pause=lambda _, run: 5 * loads_us[run])
    assert interruptions(result) == [] and result.step.count == 12


def test_a_pause_recurs_though_a_checkpoint_hides_one_of_three(tmp_path):
    def pause(host, run):
        return 9000 * (host == 2 and run % 3 == 0) + 30_000 * (run == 3)

    result = lockstep.analyze(tmp_path, runs=11, pause=pause)
    assert [round(each.duration_ms) for each in result.interruptions] == [39]
    assert result.step.step_ms > 12
    assert "straggler" in (result.verdict.kind, *result.verdict.untested)
