"""Jobs that are written out in full, each with a cause that is easy to mistake. All are simulated."""

from dataclasses import replace

import pytest
from pytest import approx

import megascale
import simulator as sim
from megascale.diagnose.advice import without_more_memory
from tests.diagnose.lockstep import named_hosts
from tests.traces import SAMPLES

EXPERTS = sim.Job("v6e_experts", slices=4, steps=5, link_efficiency=0.5, clock_error_ms=2)
PIPELINE = sim.Job("v5p_pipeline", slices=4, steps=3)
NO_TINY_TRANSFERS = sim.Job(sim.Synthetic(1, 8, buffer_bytes=48 << 20), slices=4, steps=6)


def analyzed(folder, job, only=None, **changes):
    run = sim.simulate(replace(job, **changes))
    run.write(folder, hosts=only)
    return run.truth, megascale.analyze(folder, cache=False, jobs=1)


def findings(result):
    return {finding.kind: finding for finding in result.findings}


@pytest.mark.parametrize("records", ["action_graph", "transport"])
@pytest.mark.parametrize("job", [EXPERTS, NO_TINY_TRANSFERS], ids=["experts", "no_tiny_transfers"])
@pytest.mark.parametrize("error_ms", [2, 9])
def test_a_clock_offset_makes_no_link_slow_and_hides_none(tmp_path, records, job, error_ms):
    job = replace(job, host_records=records, clock_error_ms=error_ms)
    assert named_hosts(analyzed(tmp_path, job)[1]) == set()
    verdict = analyzed(tmp_path, job, faults=(sim.SlowLink(1, 0.4),))[1].verdict
    assert (verdict.kind, verdict.hosts) == ("slow_link", ["sim-slice1-w-0"])


@pytest.mark.parametrize("has_offset", [False, True])
def test_a_links_rate_is_the_same_whether_latencies_hold_the_offset_or_not(tmp_path, has_offset):
    truth, result = analyzed(tmp_path, EXPERTS, latency_has_offset=has_offset)
    links = result.tables["host_scores"].to_pandas().query("measure == 'link'")
    assert links.own_ms.tolist() == approx([truth.wire_ms / 0.5] * 4, rel=0.08)
    assert not links.stands_out.any()


@pytest.mark.parametrize("records", ["action_graph", "transport"])
@pytest.mark.parametrize("fault", [sim.LateLaunch(2, 12), sim.SlowCopies(2, 0.2)])
def test_a_host_that_sends_late_has_no_slow_link(tmp_path, records, fault):
    result = analyzed(tmp_path, EXPERTS, faults=(fault,), host_records=records)[1]
    assert "slow_link" not in findings(result) and named_hosts(result) <= {"sim-slice2-w-0"}


def test_a_missing_host_that_sends_late_gets_no_other_host_blamed(tmp_path):
    result = analyzed(tmp_path, EXPERTS, [0, 1, 3], faults=(sim.LateLaunch(2, 30),))[1]
    assert (result.verdict.kind, named_hosts(result)) == ("undetermined", set())
    assert "late_peer" in findings(result) and "every host" in result.verdict.message


def test_two_slow_links_in_one_slice_do_not_hide_each_other(tmp_path):
    faults = sim.SlowLink(0, 0.3), sim.SlowLink(1, 0.4)
    result = analyzed(tmp_path, EXPERTS, slices=3, hosts_per_slice=2, faults=faults)[1]
    assert result.verdict.hosts == ["sim-slice0-w-0", "sim-slice0-w-1"]


def test_a_host_whose_two_neighbours_are_slow_is_not_blamed(tmp_path):
    faults = sim.SlowLink(0, 0.3), sim.SlowLink(2, 0.3)
    result = analyzed(tmp_path, PIPELINE, slices=6, faults=faults)[1]
    assert named_hosts(result) == {"sim-slice0-w-0", "sim-slice2-w-0"}
    assert "second slow link" in result.verdict.message


def test_slow_copies_on_one_host_make_it_a_straggler(tmp_path):
    truth, result = analyzed(tmp_path, EXPERTS, faults=(sim.SlowCopies(1, 0.1),))
    assert (result.verdict.kind, result.verdict.hosts) == ("straggler", ["sim-slice1-w-0"])
    found = result.findings[0]
    assert (found.kind, found.hosts) == (
        "slow_copies",
        ["sim-slice1-w-0"],
    ) and "PCIe" in found.remedy
    assert found.cost_ms == approx(truth.fault_costs_ms[0], rel=0.2)


@pytest.mark.parametrize("only", [None, [0]])
def test_slow_copies_on_every_host_lead_the_verdict_and_name_none(tmp_path, only):
    truth, result = analyzed(tmp_path, EXPERTS, only, faults=(sim.SlowCopies(None, 0.1),))
    assert "Copies between chip and host are slow" in result.verdict.message
    assert named_hosts(result) == set()
    assert findings(result)["slow_copies"].cost_ms == approx(truth.fault_costs_ms[0], rel=0.2)
    assert "slow_copies" not in findings(analyzed(tmp_path, EXPERTS, only)[1])


@pytest.mark.parametrize(
    ("link", "delay_ms", "kind", "first"),
    [(0.2, 15, "slow_link", "sim-slice0-w-0"), (0.5, 60, "straggler", "sim-slice2-w-0")],
)
def test_the_costlier_of_two_faults_leads(tmp_path, link, delay_ms, kind, first):
    faults = sim.SlowLink(0, link), sim.LateLaunch(2, delay_ms)
    verdict = analyzed(tmp_path, EXPERTS, faults=faults)[1].verdict
    assert (verdict.kind, verdict.hosts[0]) == (kind, first)
    assert set(verdict.hosts) == {"sim-slice0-w-0", "sim-slice2-w-0"}


def test_a_bad_hosts_symptoms_go_under_it_and_ask_for_no_change_of_program():
    result = megascale.analyze(SAMPLES / "slow_link")
    first, *rest = result.findings
    assert (first.kind, first.explained_by) == ("slow_link", None) and len(rest) > 2
    assert {finding.explained_by for finding in rest} == {"slow_link"}
    assert all(finding.remedy.startswith(f"Fix {first.hosts[0]} first") for finding in rest)
    assert "shard" not in repr(result) and "Hosts against their peers" in repr(result)
    assert not any(f.explained_by for f in megascale.analyze(SAMPLES / "poor_overlap").findings)


def test_the_scores_show_the_verdicts_host_and_no_other(tmp_path):
    job = sim.Job("v5p_two_hosts_a_slice", 2, 2, steps=5, faults=(sim.SlowChip(3, 1.25, 2),))
    first, *rest = analyzed(tmp_path, job)[1].to_dict()["host_scores"]
    assert (first["host"], first["core"], first["measure"]) == ("sim-slice1-w-1", 2, "compute")
    assert first["excess_ms"] == approx(first["own_ms"] / 5, abs=4 * first["uncertainty_ms"])
    assert first["stands_out"] and first["score"] > first["needed_score"]
    assert len(rest) > 12 and not any(row["stands_out"] for row in rest)


def test_a_late_launch_and_a_pause_say_what_the_host_was_doing(tmp_path):
    faults, mess = (sim.LateLaunch(1, 12),), (sim.Checkpoint(3, 900),)
    result = analyzed(tmp_path, EXPERTS, steps=7, faults=faults, mess=mess)[1]
    assert "It spends that time in " in result.verdict.message
    assert "checkpoint" in result.interruptions[0].activity


def test_advice_that_needs_memory_is_taken_out_whole():
    advice = "Send less. If memory allows, raise the batch to 1.5 times. Try --flag=1."
    assert without_more_memory(advice) == "Send less. Try --flag=1."
    assert "Free some" in without_more_memory("If memory allows, use jax.checkpoint less.")


def test_copies_that_the_older_record_gives_to_the_wrong_chip_blame_no_host(tmp_path):
    job = sim.Job(sim.Synthetic(1, 24, buffer_bytes=8 << 20), slices=4, host_records="older")
    assert named_hosts(analyzed(tmp_path, job, faults=(sim.SlowCopies(None, 0.1),))[1]) == set()
    result = analyzed(tmp_path, job, faults=(sim.SlowCopies(1, 0.03),))[1]
    assert result.verdict.hosts == ["sim-slice1-w-0"]


def test_the_copies_of_dropped_steps_are_not_added_to_the_next(tmp_path):
    job = sim.Job(sim.Synthetic(1, 24, buffer_bytes=48 << 20), 4, steps=3, dropped_buffers=(2,))
    scores = analyzed(tmp_path, job)[1].tables["host_scores"].to_pandas()
    own_ms = scores.query("measure == 'copies'").own_ms
    assert len(own_ms) == 4 and own_ms.max() < 1.15 * own_ms.min()


def test_perfect_overlap_is_no_slower_where_devices_do_not_wait_for_each_other(tmp_path):
    """With no ICI collective, only a slow chip's twins keep its pace."""
    job = sim.Job(sim.Synthetic(1, 24, fusion_cycles=4_000_000), 2, faults=(sim.SlowChip(0, 1.6),))
    result = analyzed(tmp_path, job)[1]
    assert result.whatif(perfect_overlap=True).predicted_step_ms == approx(result.step.step_ms)
