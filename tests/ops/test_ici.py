"""In-slice collectives in each of their forms, on traces made by hand."""

import pytest
from pytest import approx

import megascale
from tests import traces
from tests.ops.support import analyze, by_name, findings, op, steps_of, sync
from tests.traces import Op

MB = 10**6
SHARD, WHOLE = "f32[1000000]", "f32[4000000]"
GROUPS = "replica_groups={{0,1,2,3}}"


@pytest.mark.parametrize(
    ("kind", "result", "operand", "sizes"),
    [
        ("all-reduce", WHOLE, WHOLE, (16 * MB, 24 * MB)),
        ("all-gather", WHOLE, SHARD, (16 * MB, 12 * MB)),
        ("reduce-scatter", SHARD, WHOLE, (16 * MB, 12 * MB)),
        ("all-to-all", WHOLE, WHOLE, (16 * MB, 12 * MB)),
    ],
)
def test_bytes_are_the_whole_array_and_wire_bytes_what_a_ring_sends(
    tmp_path, kind, result, operand, sizes
):
    events = [(sync("c.1", kind, result, operand), 0, 100)]
    [row] = analyze(tmp_path, events, events)["ici"]
    assert (row["bytes"], row["wire_bytes"], row["group_size"]) == (*sizes, 4)
    assert row["achieved_gb_per_s"] == approx(sizes[1] / 100e-6 / 1e9)
    assert (row["form"], row["rate_is_lower_bound"], row["link_gb_per_s"]) == ("sync", False, 300)


def asynchronous(start, done, category=""):
    return Op(start, category), Op(done, category)


# Each is written after a real profile's or a real dump's text.
FORMS = {
    ("async", "all-gather", 4, 12 * MB): asynchronous(
        f"%all-gather-start.1 = ({SHARD}, {WHOLE}) all-gather-start({SHARD} %x), {GROUPS}",
        f"%all-gather-done.7 = {WHOLE} all-gather-done(({SHARD}, {WHOLE}) %all-gather-start.1)",
    ),
    ("async", "collective-permute", 2, 16 * MB): asynchronous(
        f"%p-start = ({WHOLE}, {WHOLE}, u32[], u32[]) collective-permute-start({WHOLE} %x),"
        " source_target_pairs={{0,1},{1,0}}",
        f"%p-done = {WHOLE} collective-permute-done(({WHOLE}, {WHOLE}, u32[], u32[]) %p-start)",
    ),
    ("fused", "all-gather", 4, 12 * MB): asynchronous(
        f"%async-collective-start.3 = ({SHARD}, {WHOLE}, s32[2], u32[]) fusion({SHARD} %x),"
        " kind=kCustom, calls=%fused.1",
        f"%async-collective-done.3 = {WHOLE} fusion({SHARD} %gte.1, {WHOLE} %gte.2),"
        " kind=kCustom, calls=%fused.2",
        "custom fusion",
    ),
    ("sparsecore", "reduce-scatter", 4, 12 * MB): asynchronous(
        f"%reduce-scatter.4.cloned.1.call-start = (({WHOLE}, s32[32], token[]), {SHARD})"
        f' async-start({WHOLE} %x), async_execution_thread="sparsecore", calls=%async.1',
        f"%reduce-scatter.4.cloned.1.call-done = {SHARD}"
        f" async-done((({WHOLE}), {SHARD}) %reduce-scatter.4.cloned.1.call-start)",
    ),
}


@pytest.mark.parametrize(("expected", "ops"), FORMS.items())
def test_an_asynchronous_collective_is_exposed_in_its_ops_and_in_flight_between_them(
    tmp_path, expected, ops
):
    events = [(ops[0], 0, 10), (op("work"), 10, 300), (ops[1], 310, 90)]
    message = steps_of(events, events)
    del message.planes[0].lines[1].events[0]  # the capture began after this start op
    found = traces.analyze(tmp_path, message)
    done, start = found["ici"]
    assert (start["phase"], done["phase"], done["collective"]) == ("start", "done", start["name"])
    assert (start["per_step_ms"], done["per_step_ms"]) == approx((0.01, 0.09))
    for row in (start, done):
        assert (row["form"], row["kind"], row["group_size"], row["wire_bytes"]) == expected
        assert (row["exposed_ms"], row["in_flight_ms"]) == approx((0.1, 0.4))
        assert (row["bytes"], row["rate_is_lower_bound"]) == (16 * MB, True)
    [group] = found["ici_groups"]
    assert (group["per_step"], group["per_step_ms"]) == approx((1, 0.1))


def test_a_fused_reduce_scatter_takes_its_size_from_its_operand(tmp_path):
    text = (
        f"%fusion.6 = {SHARD}{{0}} fusion({WHOLE}{{0}} %x), kind=kCustom, calls=%all-reduce-scatter"
    )
    [row] = analyze(tmp_path, [(Op(text, "all-reduce-scatter fusion"), 0, 100)])["ici"]
    assert (row["kind"], row["form"]) == ("reduce-scatter", "fused")
    assert (row["bytes"], row["group_size"]) == (16 * MB, 4)


def arriving_at(start):
    return [(op("work"), 0, start), (sync("psum.1", "all-reduce", WHOLE), start, 600 - start)]


def test_waiting_for_a_late_chip_is_not_moving_bytes(tmp_path):
    folder = traces.save(tmp_path, steps_of(*map(arriving_at, (100, 100, 100, 500))))
    found = megascale.analyze(folder, cache=False).to_dict()
    [row] = found["ici"]
    assert (row["exposed_ms"], row["peer_late_ms"]) == approx((0.4, 0.3))
    assert row["achieved_gb_per_s"] == approx(240)
    assert findings(found)["ici_late_chip"]["cost_ms"] == approx(0.3)
    assert "slow_ici_rate" not in findings(found)
    rows = megascale.analyze(folder, cache=False, by="core").to_dict()["ici"]
    assert {r["core"]: r["peer_late_ms"] for r in rows} == approx({0: 0.4, 1: 0.4, 2: 0.4, 3: 0})
    assert {r["core"]: r["per_step_ms"] for r in rows} == approx({0: 0.5, 1: 0.5, 2: 0.5, 3: 0.1})


def test_chips_that_are_late_in_turn_are_seen_though_their_means_are_equal(tmp_path):
    def core(late_steps):
        return [
            (name, step * 1000 + start, duration)
            for step in range(6)
            for name, start, duration in arriving_at(500 if step in late_steps else 100)
        ]

    runs = traces.repeated([], 1000, 6)[1]
    message = traces.space_of_cores([core((0, 2, 4)), core((1, 3, 5))], runs)
    assert traces.analyze(tmp_path, message)["ici"][0]["peer_late_ms"] == approx(0.2)


def test_a_late_chip_on_another_host_is_seen_and_one_chip_alone_cant_tell(tmp_path):
    [row] = analyze(tmp_path, arriving_at(100))["ici"]
    assert (row["peer_late_ms"], row["rate_is_lower_bound"]) == (None, True)
    traces.save(tmp_path, steps_of(arriving_at(500)), "other")
    [row] = megascale.analyze(tmp_path, cache=False).to_dict()["ici"]
    assert row["peer_late_ms"] == approx(0.2)


def test_exposed_gathers_small_collectives_and_a_slow_rate_are_found(tmp_path):
    events = [(sync("gather", "all-gather", WHOLE, SHARD, scope="jit(f)/mlp/w"), 0, 400)]
    events += [(sync(f"psum.{i}", "all-reduce", "f32[8]"), 400 + 5 * i, 4) for i in range(60)]
    document = analyze(tmp_path, events, events)
    found = findings(document)
    assert found["exposed_ici_gathers"]["cost_ms"] == approx(0.4)
    assert found["many_small_ici_collectives"]["cost_ms"] == approx(0.24)
    assert found["slow_ici_rate"]["cost_ms"] == approx(0.32)  # from 10% of the links to 50%
    assert found["slow_ici_rate"]["collectives"] == ["gather"]
    assert document["bottleneck"]["part"] == "ici"
    assert [group["collectives"] for group in document["ici_groups"]] == [1, 60]
    assert by_name(document["ops"])["gather"]["part"] == "ici"
    quick = [(events[0][0], 0, 45), (op("work"), 45, 900)]
    assert not analyze(tmp_path, quick, quick)["findings"]


def test_an_offloaded_collective_is_known_by_jaxs_name_for_it_and_a_gather_is_not_one(tmp_path):
    def start(name):
        text = f"%{name}.cloned.1.call-start = (({WHOLE}), {WHOLE}) async-start({WHOLE} %x)"
        return Op(text, "async-start")

    found = analyze(tmp_path, [(start("psum.2"), 0, 10), (start("gather_fusion"), 10, 20)])
    assert [(row["kind"], row["bytes"]) for row in found["ici"]] == [("all-reduce", 16 * MB)]
    assert [row["work"] for row in found["ops"]] == ["sparse_core", "ici"]
