"""What-ifs, against steps that can be worked out by hand and against known answers."""

import json

import pytest
from pytest import approx

import megascale
from tests.summary.records import LARGE, action, host, receive, send
from tests.summary.test_waits import WHOLE
from tests.traces import command, save


@pytest.mark.parametrize(
    ("change", "step_ms"),
    [
        ({}, 100),
        ({"bandwidth": 2}, 100 - 17.8 / 2),  # 0.2 ms of the transfer is taken to be latency
        ({"bandwidth": 0.5}, 100 + 17.8),
        ({"copies": 2}, 100 - (4.9 + 3.9) / 2),
        ({"bandwidth": 3, "copies": 2}, 100 - 17.8 * 2 / 3 - 4.4),
        ({"perfect_overlap": True}, 60),
    ],
)
def test_a_change_shortens_its_own_part_of_the_wait(tmp_path, change, step_ms):
    result = megascale.analyze(save(tmp_path, host(WHOLE)))
    assert result.whatif(**change).predicted_step_ms == approx(step_ms, abs=0.01)


def test_a_hidden_transfer_gives_back_only_what_the_core_waited(tmp_path):
    message = host(WHOLE, send_done=(4000, 5000), wait=(37_000, 40_000))
    result = megascale.analyze(save(tmp_path, message))
    assert result.whatif(bandwidth=100).predicted_step_ms == approx(97, abs=0.01)
    assert result.whatif(copies=100).predicted_step_ms == approx(96, abs=0.01)


def test_copies_that_were_not_recorded_are_said_to_stay(tmp_path):
    found = megascale.analyze(save(tmp_path, host())).whatif(copies=4)
    assert found.predicted_step_ms == approx(100)
    assert "No host recorded its copies" in " ".join(found.assumptions)


def test_the_command_takes_a_factor_for_copies(tmp_path):
    save(tmp_path, host(WHOLE))
    assert "copies 2x as fast" in command("whatif", tmp_path, "--copies", 2).stdout
    for factor in ("0", "nan", "1e-320"):
        assert "--copies" in command("whatif", tmp_path, "--copies", factor).stderr


def test_explain_shows_one_occurrence_from_send_to_recv_done(tmp_path):
    result = megascale.analyze(save(tmp_path, host(WHOLE, wait=(20_000, 40_000))))
    chain = result.explain("ar").to_dict()["chain"]
    assert [list(stage.values()) for stage in chain["stages"]] == [
        ["to_host", 0, 5, 0],
        ["peer", 5, 12, 0],
        ["network", 12, 30, 10],
        ["reduce", 30, 36, 6],
        ["to_device", 36, 39.9, 4],
    ]
    assert (chain["late_peer"], chain["recv_done_from_ms"]) == (None, 20)
    assert "the wire 10.0 ms (50%)" in " ".join(repr(result).split())


@pytest.mark.parametrize(("other", "named"), [(6000, "slice 1, device 0's host"), (11_000, None)])
def test_explain_names_a_late_peer_only_if_it_stands_out(tmp_path, other, named):
    result = megascale.analyze(save(tmp_path, host([*WHOLE, receive(other, 30_000, 300000)])))
    assert result.explain("ar").to_dict()["chain"]["late_peer"] == named


def test_explain_has_no_chain_where_nothing_was_received(tmp_path):
    elsewhere = [action("DeviceToHost", 0, 5), send(5, 9), receive(0, 9, rendezvous="other")]
    for graph in ((), elsewhere):
        result = megascale.analyze(save(tmp_path, host(graph)), cache=False)
        assert result.explain("ar").to_dict()["chain"] is None


def test_predictions_for_reference_captures(shared):
    for file in sorted((shared / "captures").glob("*.json")):
        truth = json.loads(file.read_text())
        result = megascale.analyze(file.with_suffix(""), link_gbps=truth["link_gbps"])
        doubled_ms = result.whatif(bandwidth=2).predicted_step_ms
        assert doubled_ms == approx(truth["step_ms_with_double_bandwidth"], rel=0.04), file.stem
        fixed_ms = result.whatif(fix=truth["host"] or ()).predicted_step_ms
        assert fixed_ms == approx(truth["step_ms_without_fault"], rel=0.04), file.stem


def test_chunks_let_the_wire_hide_behind_a_slow_copy(tmp_path):
    """Four chunks take 9 ms each to leave the chip, 2 ms to cross and 1 ms to come back."""
    graph = []
    for done in range(9000, 36_001, 9000):
        graph += [action("DeviceToHost", done - 9000, done)]
        graph += [f(done, done + 2000, size=LARGE // 4) for f in (send, receive)]
        graph += [action("HostToDevice", done + 2000, done + 3000)]
    result = megascale.analyze(save(tmp_path, host(graph, kind="ONE_TO_ONE", wait=(0, 39_000))))
    assert result.whatif(bandwidth=2).predicted_step_ms == approx(100 - 1, abs=0.1)
    assert result.whatif(copies=2).predicted_step_ms == approx(100 - 18 - 0.5, abs=0.1)


def test_a_copy_back_that_the_core_starts_late_is_no_time_on_the_wire(tmp_path):
    graph = [*WHOLE[:3], action("HostToDevice", 60_000, 64_000)]
    result = megascale.analyze(save(tmp_path, host(graph, wait=(60_000, 64_000))))
    assert result.whatif(bandwidth=0.5).predicted_step_ms == approx(100)
    assert result.whatif(copies=4).predicted_step_ms == approx(97)


@pytest.mark.parametrize("barrier", ["slice", "job"])
def test_a_wait_in_a_barrier_goes_with_the_late_host(shared, barrier):
    result = megascale.analyze(shared / f"messy/late_host_{barrier}_barrier")
    plain_ms = json.loads((shared / "messy/answers.json").read_text())["captures"]["plain"][
        "step_ms"
    ]
    assert result.whatif(fix="sim-slice1-w-1").predicted_step_ms == approx(plain_ms, rel=0.02)


def test_a_replay_that_misses_the_recorded_step_says_that_it_is_rough(tmp_path):
    """The replay can't begin a copy back before the data has come, as this record does."""
    for copy_from, is_rough in ((36_000, False), (15_000, True)):
        graph = [*WHOLE[:4], action("HostToDevice", copy_from, 39_900)]
        found = megascale.analyze(save(tmp_path, host(graph)), cache=False).whatif(bandwidth=2)
        assert found.assumptions[0].startswith("This is rough") == is_rough
