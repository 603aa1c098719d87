"""Other people's real captures and dumps in ../shared, against their known figures."""

import gzip
import importlib.util
import json
import re
from collections import Counter

import pytest
from pytest import approx

import megascale
from megascale.hlo.dump import load_dump
from megascale.hlo.ici import ici_collective
from megascale.model.collective import Program
from tests import traces
from tests.ops.support import by_name, findings
from tests.traces import Op


@pytest.fixture(scope="module")
def offloading(shared):
    return megascale.analyze(shared / "public/v6e_4_chips.xplane.pb", cache=False)


def test_the_v6e_job_waits_on_host_offload(offloading):
    found = offloading.to_dict()
    assert found["bottleneck"]["part"] == "host_transfer"
    assert by_name(found["ops"])["copy-done.4"]["total_ms"] == approx(19443.3, abs=0.05)
    [row] = found["ici"]
    assert (row["bytes"], row["group_size"]) == (5_368_709_120, 2)
    assert findings(found)["host_transfers"]["evidence"].startswith("Host offload")
    assert repr(offloading).startswith("Bottleneck: host transfers")


@pytest.mark.skipif(not importlib.util.find_spec("xprof"), reason="XProf is not installed")
def test_xprof_agrees_on_every_op_and_a_wrong_time_is_caught(offloading):
    times = offloading._job.hosts[0].tables["ops"]["self_ps"]
    right, worst = times.copy(), times.argmax()
    times[worst] *= 1.002
    try:
        found = offloading.verify()
    finally:
        times[:] = right
    assert found["ops_compared"] == 17
    assert [(row["name"], row["column"]) for row in found["differences"]] == [
        ("copy-done.4", "total_ms")
    ]


def test_the_serving_job_is_bound_by_kernels_of_unknown_cost(shared):
    found = megascale.analyze(shared / "public/two_cores.trace.json.gz", cache=False).to_dict()
    assert found["bottleneck"]["part"] == "compute"
    assert found["step"]["step_ms"] == approx(65.6, rel=0.015)
    kernels = [row for row in found["ops"] if row["category"] == "custom-call"]
    assert sum(row["total_ms"] for row in kernels) == approx(46.05, rel=0.01)
    assert {row["flops"] for row in kernels} == {None}
    assert len(found["ici_groups"]) < 10 < len(found["ici"])
    named = [f["evidence"].split()[2] for f in found["findings"] if f["kind"] == "dominant_kernel"]
    assert [name[:3] for name in named] == ["qua", "RPA"]


def test_every_op_of_a_real_training_run_falls_into_a_sensible_group(shared, tmp_path):
    """XProf's table of that run is replayed as a trace, with each op's self time."""
    table = json.loads(gzip.decompress((shared / "public/xprof_hlo_stats.json.gz").read_bytes()))
    table = table[0] if isinstance(table, list) else table
    names = [column["id"] for column in table["cols"]]
    theirs = [dict(zip(names, (c["v"] for c in row["c"]), strict=True)) for row in table["rows"]]
    theirs = [row for row in theirs if "train_step" in row["tf_op_name"] or not row["tf_op_name"]]
    events, start = [], 0
    for row in {row["hlo_op_name"]: row for row in theirs}.values():
        op = Op(row["hlo_op_expression"], row["category"], row["tf_op_name"])
        events.append((op, start, row["total_self_time"]))
        start += int(row["total_self_time"]) + 1
    found = traces.analyze(tmp_path, traces.space(*traces.repeated(events, start + 2, 4)))
    ops = by_name(found["ops"])
    work = {(row["category"], row["work"]) for row in ops.values()}
    assert not [pair for pair in work if pair[1] == "other"]
    assert {category for category, kind in work if kind == "ici"} == {
        *("all-gather", "all-reduce", "all-to-all", "all-reduce-scatter fusion", "custom fusion")
    }
    remat = {row["hlo_op_name"] for row in theirs if row["hlo_rematerialization"] == "Yes"}
    gradients = {name for name in remat if re.match(r"vmap_splash_mha_d(?:q|kv)_", name)}
    assert {ops[name]["pass"] for name in gradients} == {"backward"}
    assert {name for name, row in ops.items() if row["pass"] == "remat"} == remat - gradients
    assert not [row for row in found["scopes"] if re.search(r"jvp|jit|while/|=|\d", row["name"])]
    assert {row["group_size"] for row in found["ici"]} == {4}
    assert None not in {row["wire_bytes"] for row in found["ici"]}
    assert {"rematerialization", "copies", "exposed_ici_gathers"} <= findings(found).keys()


def test_sparsecore_collectives_have_the_same_size_with_and_without_their_module(shared):
    [module] = load_dump(shared / "public/llama_v6e.after_optimizations.txt.gz").modules
    program, kinds = Program(module.name, None), Counter()
    for _, op in module.scheduled():
        if op.opcode == "async-start" and (match := ici_collective(op, module)):
            known, guessed = (m.collective(program, op) for m in (match, ici_collective(op)))
            assert (known.form, known.array_bytes) == ("sparsecore", guessed.array_bytes)
            assert guessed.group_size in (known.group_size, None)
            kinds[known.kind, guessed.group_size] += 1
    assert kinds["all-gather", 8] and kinds["reduce-scatter", 8]
