"""A host is named only for its own fault. All timing is made up or simulated."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import megascale
import simulator as sim
from tests.diagnose import lockstep
from tests.diagnose.lockstep import named_hosts

JOB = sim.Job(
    sim.Synthetic(1, 8, buffer_bytes=16 << 20, fusion_cycles=2_000_000),
    slices=2,
    hosts_per_slice=2,
    host_records="transport",
    clock_error_ms=0.1,  # it has no tiny transfer to show a larger one by
)


def simulated(folder, **changes):
    sim.simulate(replace(JOB, **changes)).write(folder)
    return megascale.analyze(folder, cache=False, jobs=1)


def uneven_work(result):
    return next(finding for finding in result.findings if finding.kind == "uneven_work")


def problems(result):
    return {problem.kind: problem for problem in result.problems}


@pytest.mark.parametrize("runs", [3, 10])
def test_a_chip_that_is_slower_over_the_same_ops_is_named(tmp_path, runs):
    result = lockstep.analyze(tmp_path, runs=runs, load=lambda *at: 1 + 0.1 * (at[:2] == (2, 1)))
    assert (result.verdict.kind, result.verdict.hosts) == ("straggler", ["h2"])
    assert "TPU:1" in result.verdict.message and result.findings[0].cost_ms == approx(1, abs=0.05)


def test_a_chip_that_is_slower_over_one_op_has_more_work(tmp_path):
    hot_expert = [1, 1, 1, 4, 1, 1, 1, 1, 1, 1]
    result = lockstep.analyze(tmp_path, load=lambda *at: hot_expert if at[:2] == (2, 1) else 1)
    assert named_hosts(result) == set() and "fusion.3" in result.verdict.message
    assert uneven_work(result).cost_ms == approx(3 * 7 / 8, abs=0.05)


def test_hosts_that_run_different_ops_are_not_compared_by_their_totals(tmp_path):
    """As the stages of a pipeline, each with its own program."""
    lockstep.write(tmp_path, hosts=2, load=lambda host, core, run: 1 + host / 2)
    heavier = tmp_path / "h1.xplane.pb"
    heavier.write_bytes(heavier.read_bytes().replace(b"%fusion.", b"%stage2."))
    result = megascale.analyze(tmp_path, cache=False)
    assert named_hosts(result) == set() and "stage2" in uneven_work(result).evidence


@pytest.mark.parametrize("runs", [3, 4, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_load_that_moves_between_chips_names_no_host(tmp_path, runs, seed):
    chance = np.random.default_rng(seed)
    spread = chance.lognormal(0, 0.15, (4, 2, runs))
    one_hot = np.ones((8, runs))
    one_hot[chance.integers(8, size=runs), np.arange(runs)] = 1.4
    for loads in (spread, one_hot.reshape(4, 2, runs)):
        result = lockstep.analyze(tmp_path, runs=runs, load=lambda *at, loads=loads: loads[at])
        assert named_hosts(result) == set()
        assert "moves between chips" in uneven_work(result).evidence


def test_a_slow_chip_shows_through_uneven_experts(tmp_path):
    """Only the experts' ops vary, so the rest of the ops still show the chip's speed."""
    experts = np.random.default_rng(0).lognormal(0, 0.2, (4, 2, 10))

    def load(*at):
        return np.array([experts[at]] * 3 + [1] * 7) * (1.3 if at[:2] == (1, 0) else 1)

    assert lockstep.analyze(tmp_path, load=load).verdict.hosts == ["h1"]


def test_too_much_noise_to_see_a_slow_chip_is_said(tmp_path):
    loads = np.random.default_rng(0).lognormal(0, 0.2, (4, 2, 4))
    result = lockstep.analyze(tmp_path, runs=4, load=lambda *at: loads[at])
    assert "straggler" in result.verdict.untested and "noisy_compute" in problems(result)


def test_pauses_name_a_host_only_when_chance_cannot_explain_them(tmp_path):
    def paused(*pairs):
        return lockstep.analyze(tmp_path, runs=11, pause=lambda *at: 9000 * (at in pairs))

    assert paused((1, 3), (1, 6), (1, 9)).verdict.hosts == ["h1"]
    assert named_hosts(paused((1, 2), (0, 4), (1, 6), (3, 8), (1, 10))) == set()
    twice = paused((1, 4), (1, 8))
    assert named_hosts(twice) == set() and "straggler" in twice.verdict.untested


@pytest.mark.parametrize("short_every", [2, 3])
def test_long_pauses_of_one_host_show_through_everyones_short_ones(tmp_path, short_every):
    def pause(host, run):
        return 1000 * (run % short_every == host) + 9000 * (host == 1 and run % 4 == 2)

    assert lockstep.analyze(tmp_path, hosts=2, runs=16, pause=pause).verdict.hosts == ["h1"]


def test_pauses_in_every_fourth_step_name_a_host_though_an_eval_hides_one(tmp_path):
    def pause(host, run):
        return 9000 * ((host, run % 4) == (1, 2) or (host, run) == (2, 3))

    def before(run):
        return [("jit_eval(9)", 90_000)] * (run == 6)

    assert lockstep.analyze(tmp_path, runs=13, pause=pause, before=before).verdict.hosts == ["h1"]


def test_a_slow_chip_shows_beside_an_eval_that_recurs(tmp_path):
    def before(run):
        return [("jit_eval(9)", 20_000)] * (run % 3 == 1)

    result = lockstep.analyze(tmp_path, load=lambda *at: 1 + (at[:2] == (2, 1)), before=before)
    assert result.verdict.hosts == ["h2"]


def test_a_host_with_most_of_a_few_pauses_leaves_a_straggler_untested(tmp_path):
    pauses = {(1, 2), (1, 6), (1, 9), (0, 4)}
    result = lockstep.analyze(tmp_path, runs=11, pause=lambda *at: 9000 * (at in pauses))
    assert named_hosts(result) == set() and "straggler" in result.verdict.untested
    assert "most of the time of the 4 pauses" in problems(result)["few_pauses"].message


def test_more_work_on_a_slice_is_told_from_a_slow_chip_in_it(tmp_path):
    extra = (sim.ExtraWork(1, 3),)
    result = simulated(tmp_path, mess=extra)
    assert named_hosts(result) == set()
    assert "slice 1" in result.verdict.message and "extra_fusion" in result.verdict.message
    result = simulated(tmp_path, mess=extra, faults=(sim.SlowChip(2, 1.3),))
    assert named_hosts(result) == {"sim-slice1-w-0"} and uneven_work(result).hosts == []


def test_a_whole_slice_that_is_evenly_slower_has_more_work(tmp_path):
    faults = tuple(sim.SlowChip(host, 1.3, core) for host in (2, 3) for core in range(4))
    result = simulated(tmp_path, faults=faults)
    assert named_hosts(result) == set() and "slice 1" in uneven_work(result).evidence
    assert simulated(tmp_path, faults=faults[:4]).verdict.hosts == ["sim-slice1-w-0"]


@pytest.mark.parametrize(
    "faults",
    [
        (sim.SlowChip(0, 2), sim.LateLaunch(2, 3)),  # the chip hides the late launch
        (sim.SlowChip(0, 1.5), sim.SlowChip(2, 1.5)),
        (sim.LateLaunch(0, 6), sim.SlowLink(2, 0.3)),
        (sim.SlowChip(0, 1.8), sim.SlowLink(2, 0.3)),
    ],
)
def test_with_two_faults_both_hosts_get_a_finding(tmp_path, faults):
    result = simulated(tmp_path, slices=4, hosts_per_slice=1, faults=faults)
    assert {h for f in result.findings for h in f.hosts} == {"sim-slice0-w-0", "sim-slice2-w-0"}


@pytest.mark.parametrize(("slices", "doubted"), [(3, True), (4, False)])
def test_a_second_slow_link_that_could_not_show_is_said(tmp_path, slices, doubted):
    faults = (sim.SlowLink(0, 0.2),)
    verdict = simulated(tmp_path, slices=slices, hosts_per_slice=1, faults=faults).verdict
    assert verdict.hosts == ["sim-slice0-w-0"]
    assert ("second slow link" in verdict.message) == doubted


def test_two_slow_links_among_three_peers_name_none_of_them(tmp_path):
    result = simulated(tmp_path, slices=3, faults=(sim.SlowLink(0, 0.2), sim.SlowLink(2, 0.2)))
    assert result.verdict.kind == "undetermined" and named_hosts(result) == set()
    assert "between sim-slice0-w-0, sim-slice1-w-0 and sim-slice2-w-0" in result.verdict.message


@pytest.mark.parametrize(
    "other",
    [
        sim.OtherRun(3),
        sim.OtherRun(3, later_s=-3600, factor=1),
        sim.OtherRun(3, later_s=20),
        sim.OtherRun(3, later_s=0, recompiled=True),
    ],
)
def test_a_file_of_another_run_is_left_out(tmp_path, other):
    result = simulated(tmp_path, mess=(other,))
    assert "sim-slice1-w-1" in problems(result)["other_run"].file
    assert named_hosts(result) == set() and "straggler" in result.verdict.untested
    assert len(result.tables["hosts"]) == 3 and "missing_hosts" in problems(result)


def test_hosts_that_start_capturing_seconds_apart_are_one_run(tmp_path):
    result = simulated(tmp_path, mess=(sim.OtherRun(3, later_s=28, factor=1),))
    assert len(result.tables["hosts"]) == 4 and "other_run" not in problems(result)


@pytest.mark.parametrize("records", ["transport", "none"])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_copy_does_not_hide_a_missing_host(tmp_path, records, renamed):
    result = simulated(tmp_path, mess=(sim.CopiedFile(2, 0, renamed),), host_records=records)
    assert result.tables["hosts"]["host"].to_pylist() == [JOB.host_name(h) for h in (1, 2, 3)]
    assert {"duplicate_host", "missing_hosts"} <= set(problems(result))
    assert "straggler" in result.verdict.untested


def test_a_spare_copy_changes_nothing_else(tmp_path):
    plain = simulated(tmp_path)
    file = next(tmp_path.rglob("sim-slice0-w-0*"))
    shutil.copy(file, file.with_name("a-backup.xplane.pb"))
    result = megascale.analyze(tmp_path, cache=False)
    assert (result.step, result.verdict) == (plain.step, plain.verdict)
    assert "a-backup" in problems(result)["duplicate_host"].file


@pytest.mark.parametrize(
    "job",
    [
        {"mess": (sim.ExtraWork(1, 3), sim.Eval(3, 900))},
        {
            "mess": (sim.Checkpoint(3, 900), sim.TwoCompilations()),
            "faults": (sim.SlowChip(1, 1.3),),
        },
        {"barrier": "job", "faults": (sim.LateLaunch(1, 9, every=3),), "steps": 10},
    ],
)
@pytest.mark.parametrize("anonymize", [False, True])
def test_a_shrunk_fixture_keeps_the_verdict(tmp_path, job, anonymize):
    result = simulated(tmp_path / "capture", **job)
    result.shrink(tmp_path / "fixture", anonymize=anonymize)
    shrunk = megascale.analyze(tmp_path / "fixture", cache=False)
    assert (shrunk.step, shrunk.verdict.kind) == (result.step, result.verdict.kind)
    assert len(named_hosts(shrunk)) == len(named_hosts(result))
    assert [f.kind for f in shrunk.findings] == [f.kind for f in result.findings]


def test_a_host_that_is_always_late_by_a_varying_time_has_one_fault(tmp_path):
    result = lockstep.analyze(
        tmp_path, hosts=2, pause=lambda host, run: host * (9000 + 4000 * (run in (2, 3, 6, 8)))
    )
    assert result.verdict.hosts == ["h1"] and "few_pauses" not in problems(result)


def test_a_slow_pair_whose_third_partner_is_missing_names_neither_end(tmp_path):
    job = replace(JOB, slices=3, faults=(sim.SlowLink(2, 0.2),))
    sim.simulate(job).write(tmp_path, hosts=[0, 1, 2, 3, 5])
    result = megascale.analyze(tmp_path, cache=False, jobs=1)
    assert "sim-slice0-w-0" not in named_hosts(result)
    assert (result.verdict.kind, "slow_link" in result.verdict.untested) == ("undetermined", True)


def test_a_beat_that_other_hosts_keep_in_other_steps_names_no_host(tmp_path):
    def pause(host, run):
        return 9000 * (run % 4 == (1 if host == 1 else 3))

    assert named_hosts(lockstep.analyze(tmp_path, hosts=3, runs=15, pause=pause)) == set()
