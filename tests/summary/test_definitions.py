"""Each definition of the table and the step, on traces small enough to check by hand."""

import pytest
from pytest import approx

import megascale
from tests import traces
from tests.traces import CALLBACK, FUSION, PSUM, analyze, collective, problem_kinds, space

SEND, RECV, SEND_DONE, RECV_DONE = collective()
ONE = [(SEND, 0, 2), (RECV, 2, 3), (FUSION, 5, 100), (SEND_DONE, 105, 5), (RECV_DONE, 110, 40)]


def test_one_occurrence(tmp_path):
    [row] = analyze(tmp_path, space(ONE))["collectives"]
    identity = {
        "module": "jit_step",
        "program_id": "7",
        "name": "ar",
        "send_op": "send.0",
        "recv_op": "recv-done.0",
        "group_size": 2,
    }
    assert identity.items() <= row.items()
    times = {
        "observed": 150,
        "stall": 50,
        "slack": 100,
        "send": 2,
        "recv": 3,
        "send_done": 5,
        "recv_done": 40,
    }
    assert {name: row[f"{name}_ms"] * 1000 for name in times} == approx(times)
    assert (row["bytes"], row["required_gbps"], row["host_required_gbps"]) == approx(
        (4000, 0.32, 1.28)
    )
    assert (row["over_link_limit"], row["min_exposed_ms"]) == (False, 0)


def test_slack_leaves_out_every_host_transfer_in_between(tmp_path):
    send, _, _, done = collective("other", n=1)
    ops = [
        (SEND, 0, 2),
        (send, 10, 4),
        (CALLBACK, 20, 8),
        (done, 30, 16),
        (RECV, 50, 1),
        (RECV_DONE, 100, 10),
    ]
    rows = {row["name"]: row for row in analyze(tmp_path, space(ops))["collectives"]}
    assert rows["ar"]["slack_ms"] == approx((100 - 2 - 4 - 8 - 16 - 1) / 1000)
    assert rows["ar"]["stall_ms"] == approx(0.013)
    assert "2" not in rows  # the callback's rendezvous


def test_ops_outside_the_occurrence_are_not_its_stall(tmp_path):
    ops = [(RECV, 0, 7), (SEND, 10, 1), (RECV_DONE, 20, 2), (SEND_DONE, 30, 9)]
    assert analyze(tmp_path, space(ops))["collectives"][0]["stall_ms"] == approx(0.003)


def test_a_pipelined_done_finds_its_start_by_channel_across_iterations(tmp_path):
    done = RECV_DONE.replace("%recv.0", "%loop_state").replace("%recv-done.0", "%recv-done.9")
    ops = [
        op
        for at in (0, 100, 200)
        for op in ((done, at, 10), (SEND, at + 50, 1), (RECV, at + 51, 1))
    ]
    document = analyze(tmp_path, space(ops))
    [row] = document["collectives"]
    assert (row["recv_op"], row["occurrences"], row["observed_ms"]) == (
        "recv-done.9",
        2,
        approx(0.06),
    )
    assert any(p["message"].startswith("2 occurrences had only") for p in document["problems"])


def test_a_done_with_no_channel_or_attributes_falls_back_on_its_operand(tmp_path):
    done = RECV_DONE.partition(", channel_id")[0] + ", is_host_transfer=true"
    assert (
        analyze(tmp_path, space([*ONE[:4], (done, 110, 40)]))["collectives"][0]["occurrences"] == 1
    )


@pytest.mark.parametrize(
    ("kind", "shape", "target", "expected"),
    [
        ("ALL_REDUCE", "f32[128]", "{1,2,3}x{0:7}", 682),
        ("ALL_GATHER", "bf16[10,10]", "{1:4}x{0:3}", 150),
        ("ALL_TO_ALL", "s4[16]", "{{100000,200000},{100001,200001}}", 4),
        ("REDUCE_SCATTER", "f8e4m3fn[10]", "{1,2,3,4}x{0:3}", 30),
        ("ONE_TO_ONE", "pred[9]", "{{100000->200000},{200000->100000}}", 9),
        ("RAGGED_ALL_TO_ALL", "f32[10]", "{1,2}x{0:3}", 40),
        ("BROADCAST", "f32[10]", "{1,2}x{0:3}", None),
    ],
)
def test_bytes(tmp_path, kind, shape, target, expected):
    send, recv, _, done = collective("c", kind, shape, target)
    document = analyze(tmp_path, space([(send, 0, 1), (recv, 1, 1), (done, 50, 1)]))
    [row] = document["collectives"]
    assert (row["bytes"], row["bytes_is_upper_bound"]) == (expected, kind == "RAGGED_ALL_TO_ALL")
    assert ("unknown_transfer_type" in problem_kinds(document)) == (expected is None)
    assert (row["over_link_limit"] is None) == (expected is None)


def test_no_slack(tmp_path):
    send, recv, _, done = collective(shape="f32[250000]")
    [row] = analyze(tmp_path, space([(send, 0, 1), (recv, 1, 1), (done, 2.5, 9)]))["collectives"]
    assert (row["required_gbps"], row["over_link_limit"]) == (None, True)
    assert row["min_exposed_ms"] == approx(1e6 * 4 * 8 / 200e6 - 0.0005)


def test_two_modules_with_the_same_names_stay_apart(tmp_path):
    ops = ONE + [(name, 1000 + 2 * start, 2 * length) for name, start, length in ONE]
    rows = analyze(tmp_path, space(ops, [("jit_a(1)", 0, 500), ("jit_b(-2)", 1000, 500)]))[
        "collectives"
    ]
    found = [(row["module"], row["program_id"], row["stall_ms"]) for row in rows]
    assert found == [("jit_b", str(2**64 - 2), approx(0.1)), ("jit_a", "1", approx(0.05))]
    with pytest.raises(megascale.InputError, match="2 modules have such a collective"):
        megascale.analyze(tmp_path).explain("ar")
    assert (
        megascale.analyze(tmp_path).explain("jit_a/ar").to_dict()["collective"]["module"] == "jit_a"
    )


def test_rows_are_means_over_cores_unless_asked_otherwise(tmp_path):
    traces.save(tmp_path, space(ONE, cores=2), "a")
    traces.save(tmp_path, space(*traces.repeated([*ONE[:4], (RECV_DONE, 110, 90)], 300, 2)), "b")
    [row] = megascale.analyze(tmp_path).to_dict()["collectives"]
    assert (row["occurrences"], row["stall_ms"], row["total_stall_ms"]) == approx(
        (4 / 3, 0.075, 0.1)
    )
    assert (row["stall_p50_ms"], row["stall_p99_ms"]) == approx((0.075, 0.1))
    rows = megascale.analyze(tmp_path, by="core").to_dict()["collectives"]
    assert [(r["host"], r["core"], r["occurrences"]) for r in rows] == [
        ("b", 0, 2),
        ("a", 0, 1),
        ("a", 1, 1),
    ]


OFFLOAD = "%copy-done = f32[8]{0:S(5)} copy-done((f32[8]{0:S(5)}, f32[8]{0}, u32[]) %copy-start)"
LOOP = "%while.1 = (s32[]) while((s32[]) %t), condition=%c, body=%b"


@pytest.mark.parametrize("in_order", [True, False])
def test_each_instant_of_a_step_goes_to_the_first_part_that_covers_it(tmp_path, in_order):
    step = [
        (LOOP, 0, 80),
        (PSUM, 10, 20),
        (SEND, 25, 1),
        (RECV, 26, 1),
        (CALLBACK, 28, 4),
        (RECV_DONE, 31, 9),
        (OFFLOAD, 85, 5),
    ]
    ops, runs = traces.repeated(step, 100)
    found = analyze(tmp_path, space(ops if in_order else ops[::-1], runs))["step"]
    expected = {
        "step": 100,
        "dcn_stall": 11,
        "host_transfer": 8,
        "ici": 16,
        "compute": 50,
        "idle": 15,
    }
    assert {name: found[f"{name}_ms"] * 1000 for name in expected} == approx(expected)
    assert (found["count"], found["dcn_bytes"]) == (3, 4000)  # five starts, less the first


def test_a_dropped_buffer_takes_out_its_step_and_occurrence_and_is_not_idle(tmp_path):
    ops, runs = traces.repeated(ONE, 200)
    ops = [op for op in ops if op[:2] != (FUSION, 405)]
    document = analyze(tmp_path, space(ops, runs, dropped=[(405, 100)]))
    assert (document["collectives"][0]["occurrences"], document["step"]["count"]) == (4, 2)
    assert document["step"]["idle_ms"] == approx(0.05)
    assert "dropped_buffers" in problem_kinds(document)


def test_another_module_can_mark_the_step(tmp_path):
    ops, runs = traces.repeated(ONE, 200, 12)
    message = space(ops, runs + [("jit_apply(8)", at, 1) for at in range(199, 2400, 600)])
    assert analyze(tmp_path, message, step_module="jit_apply")["step"]["step_ms"] == approx(0.6)
    with pytest.raises(megascale.InputError, match="These did: jit_step, jit_apply"):
        analyze(tmp_path, message, step_module="nope")


def test_ici_is_told_by_opcode_and_category_not_by_name(tmp_path):
    message = space([(PSUM, 0, 5), (FUSION.replace("fusion.1", "all-reduce.9"), 10, 7)])
    plane = traces.Plane(message, "/device:TPU:0")
    plane.line("XLA Ops", [(FUSION, 20, 3)], hlo_category="all-reduce-scatter fusion")
    plane.line(
        "XLA Ops", [("%slice-start = (f32[8]) async-start(%x), calls=%async_computation", 30, 1)]
    )
    document = analyze(tmp_path, message)
    assert [(r["name"], r["kind"], r["total_ms"]) for r in document["ici"]] == [
        ("psum.3", "all-reduce", 0.005),
        ("fusion.1", "reduce-scatter", 0.003),
    ]
    assert document["verdict"]["kind"] == "no_dcn"


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ({"device": "TPU v4", "has_megacore": 1}, {}, (50, 4)),
        ({"device": "TPU v4", "has_megacore": 0}, {}, (50, 8)),
        ({"device": "TPU v5 Lite"}, {}, (100, 4)),
        ({"device": "TPU v5p"}, {}, (200, 4)),
        ({"device": "TPU v6 Lite", "has_megacore": 0}, {}, (400, 4)),
        ({"device": "TPU v6 Lite", "cores": 8}, {}, (200, 8)),
        ({"device": "TPU v7x"}, {}, (400, 8)),
        ({"device": "TPU v5 Lite", "cores": 8}, {}, (None, 8)),
        ({"device": "TPU v9"}, {}, (None, 1)),
        ({"device": "TPU v9"}, {"link_gbps": 800, "cores_per_host": 2}, (800, 2)),
        ({"device": "TPU v6 Lite"}, {"machine": "ct6e-standard-1t"}, (50, 1)),
    ],
)
def test_link(tmp_path, host, options, expected):
    document = analyze(tmp_path, space(ONE, **host), **options)
    assert (document["capture"]["link_gbps"], document["capture"]["cores_per_host"]) == expected
    unknown = expected[0] is None
    assert (
        "unknown_link" in problem_kinds(document),
        document["collectives"][0]["over_link_limit"] is None,
    ) == (unknown, unknown)
    assert bool(document["capture"]["link_dispute"]) == (expected in ((50, 4), (50, 8), (400, 4)))


def test_missing_hosts_and_cores_are_problems(tmp_path):
    assert problem_kinds(analyze(tmp_path, space(ONE))) == {
        "missing_hosts",
        "missing_cores",
        "runs_only",
    }


def test_transfers_with_no_hlo_are_never_called_no_dcn_and_a_dump_explains_them(tmp_path):
    ops, runs = traces.repeated([(text[1:].split()[0], *rest) for text, *rest in ONE], 200)
    assert analyze(tmp_path / "p", space(ops, runs))["verdict"]["kind"] == "undetermined"
    (tmp_path / "ops.txt").write_text("\n".join(collective()))
    assert (
        analyze(tmp_path / "p", space(ops, runs), hlo=tmp_path / "ops.txt")["collectives"][0][
            "bytes"
        ]
        == 4000
    )


def test_a_dump_of_another_build_is_not_used(tmp_path):
    (tmp_path / "ops.txt").write_text("\n".join(collective(shape="f32[5]")))
    document = analyze(tmp_path / "p", space(ONE), hlo=tmp_path / "ops.txt")
    assert (document["collectives"][0]["bytes"], "hlo_mismatch" in problem_kinds(document)) == (
        4000,
        True,
    )
