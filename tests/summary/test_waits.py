"""What each DCN stall was waiting for."""

import json
from functools import partial

import numpy as np
import pytest
from pytest import approx

import megascale
from megascale.analysis.dcn.stall_parts import copies, divided, stall_parts
from megascale.model.tables.summary import WAIT_PARTS
from megascale.read.trace import ACTION_PLANE
from tests.summary.records import LARGE, PERIOD, action, host, older_receive, receive, send
from tests.traces import Plane, collective, repeated, save, space

OUT, BACK = action("DeviceToHost", 100, 5000), action("HostToDevice", 36_000, 39_900)
ADD = action("Add", 30_000, 36_000, compute_operation="SUM")
WHOLE = [OUT, send(5000, 23_000), receive(12_000, 30_000), ADD, BACK]
WHOLE_MS = {"to_host": 5, "peer": 7, "network": 18, "reduce": 6, "to_device": 4}


def job_of(path):
    return megascale.analyze(path, cache=False)._measured.job


def split(folder, *arguments, **options):
    """The step's parts that are not 0."""
    job = job_of(save(folder, host(*arguments, **options)))
    parts = stall_parts(job).step
    assert sum(parts.values()) == job.step.dcn_stall_ms
    return {part: round(ms, 6) for part, ms in parts.items() if round(ms, 6)}


def test_each_instant_goes_to_the_action_under_way(tmp_path):
    assert split(tmp_path, WHOLE) == WHOLE_MS
    [row] = megascale.analyze(tmp_path).tables["collectives"].to_pylist()
    assert {part: row[f"{part}_ms"] for part in WHOLE_MS} == approx(WHOLE_MS)
    assert row["peer_late_ms"] == approx(7)
    found = copies(job_of(tmp_path))
    assert (found["to_host_bytes"][0], found["to_host_ps"][0]) == (LARGE, 4.9e9)


def test_what_other_work_hides_is_no_stall(tmp_path):
    found = split(tmp_path, WHOLE, send_done=(4000, 5000), wait=(25_000, 40_000))
    assert found == {"to_host": 1, "network": 5, "reduce": 6, "to_device": 4}


def test_the_last_peer_to_begin_is_waited_for_though_others_are_on_the_wire(tmp_path):
    peers = [receive(5000, 23_000, 300000), receive(12_000, 30_000)]
    assert (
        split(tmp_path, [OUT, send(5000, 23_000, (200000, 300000)), *peers, ADD, BACK]) == WHOLE_MS
    )
    assert set(job_of(tmp_path).hosts[0].tables["transfers"]["fanout"]) == {1, 2}


@pytest.mark.parametrize("second_peer", [200000, 300000])
def test_a_second_round_is_no_late_peer(tmp_path, second_peer):
    first = [send(5000, 18_000), receive(5000, 18_000), action("Reduce", 18_000, 23_000)]
    second = [send(23_000, 36_000, (second_peer,)), receive(23_000, 36_000, second_peer)]
    found = split(tmp_path, [OUT, *first, *second, BACK])
    assert found == {"to_host": 5, "network": 26, "reduce": 5, "to_device": 4}


@pytest.mark.parametrize("offset", [-6000, -300, 2000, 9000])
@pytest.mark.parametrize("with_tiny", [True, False])
def test_a_clock_offset_in_the_latency_changes_nothing(tmp_path, offset, with_tiny):
    tiny = {"size": 64, "rendezvous": "other"}
    graph = [OUT, send(5000, 23_000), receive(12_000, 30_000, offset=offset), ADD, BACK]
    if with_tiny:
        graph += [send(50_000, 50_100, **tiny), receive(50_000, 50_100, offset=offset, **tiny)]
    assert split(tmp_path, graph) == WHOLE_MS


def test_waiting_behind_another_collectives_copy_back_is_the_copys(tmp_path):
    ours, other = collective(), collective("other", n=1)
    ops = [(op, 0, 0) for op in (*ours[:2], *other[:2])]
    ops += [(ours[3], 1, 39_999), (other[3], 40_000, 0)]
    message = space(*repeated(ops, PERIOD))
    graph = [*WHOLE[:3], action("HostToDevice", 20_000, 36_000, "other"), BACK]
    Plane(message, ACTION_PLANE).line("any", repeated(graph, PERIOD)[0])
    assert stall_parts(job_of(save(tmp_path, message))).step["to_device"] == approx(10)


def test_a_slow_sender_is_no_clock_offset(tmp_path):
    graph = [OUT, send(5000, 15_000, (300000,)), receive(12_000, 30_000), ADD, BACK]
    assert split(tmp_path, graph) == WHOLE_MS


def test_what_is_not_recorded_is_unknown(tmp_path):
    assert split(tmp_path) == {"unknown": 40}
    expected = {"to_host": 5, "peer": 7, "network": 18, "to_device": 4, "unknown": 6}
    assert split(tmp_path, [*WHOLE[:3], BACK]) == expected
    assert split(tmp_path, [*WHOLE[:3], action("Mystery", 30_000, 36_000), BACK]) == expected
    elsewhere = [action("DeviceToHost", 0, 5000, "ar2"), receive(0, 30_000, rendezvous="ar2")]
    assert split(tmp_path, elsewhere) == {"unknown": 40}


def test_the_older_record_gives_what_it_has(tmp_path):
    older = [older_receive(12_000, 30_000)]
    assert split(tmp_path, older=older) == {"network": 18, "unknown": 22}
    found = split(tmp_path, older=older, send_done=(0, 5000), wait=(5000, 40_000))
    assert found == {"to_host": 5, "peer": 7, "network": 18, "unknown": 10}
    marks = {
        "Device to Host Action": 100,
        "Device to Host Transfer Finished": 5000,
        "Reduction": 30_000,
        "Reduction Finished": 36_000,
        "Host to Device Action": 36_000,
        "Host to Device Transfer Finished": 39_900,
    }
    older += [(f"MegaScale: {name}", at, 0) for name, at in marks.items()]
    assert split(tmp_path, older=older) == WHOLE_MS


def test_parts_sum_exactly_in_any_order():
    random = np.random.default_rng(0)
    total = np.append(random.lognormal(0, 5, 500), 0)
    weights = random.random((6, 501)) * (random.random((6, 501)) < 0.5)
    parts = np.array(list(divided(total, weights).values()))
    assert (parts >= 0).all()
    assert (sum(parts) == total).all()
    assert (sum(parts[::-1]) == total).all()


def test_the_shares_of_reference_captures(shared):
    for name, answer in json.loads((shared / "waits/answers.json").read_text()).items():
        job = job_of(shared / "waits" / name)
        parts = stall_parts(job)
        shares = {part: ms / job.step.dcn_stall_ms for part, ms in parts.step.items()}
        assert shares == approx(dict.fromkeys(WAIT_PARTS, 0) | answer["shares"], abs=0.03), name
        assert {p: ms.sum() for p, ms in parts.by_collective.items()} == approx(parts.step)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_any_record_gives_parts_that_sum_and_a_finite_prediction(tmp_path, seed):
    """Actions come in any order, and their stats may be missing or absurd."""
    random, graph = np.random.default_rng(seed), []
    for _ in range(random.integers(1, 14)):
        start, end = sorted(random.integers(1, 60_000, 2).tolist())
        name = random.choice(["DeviceToHost", "HostToDevice", "Reduce", "?", "send", "receive"])
        make = {"send": send, "receive": receive}.get(name, partial(action, name))
        *event, stats = make(start, end)
        for key in [key for key in stats if random.random() < 0.15]:
            stats[key] = [0, -5, 2**62, "", "$", "device_7_gid_"][random.integers(6)]
        graph.append((*event, stats))
    result = megascale.analyze(save(tmp_path / "in", host([*graph, receive(9, 99)])), cache=False)
    found = result.to_dict()
    for row, total in ((found["step"], "dcn_stall_ms"), (found["collectives"][0], "stall_ms")):
        parts = row["dcn_stall_parts"].values()
        assert min(parts) >= 0 and sum(parts) == row[total]
    assert 0 < result.whatif(bandwidth=2, copies=2).predicted_step_ms <= 100.001
    assert repr(result.explain("ar")) and result.export(tmp_path / "trace.json")
