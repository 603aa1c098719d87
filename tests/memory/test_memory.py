"""The peak of HBM, what holds it, and the advice near the limit."""

import json
import re
from collections import Counter
from dataclasses import replace

import pytest
from pytest import approx

import megascale
import simulator as sim
from megascale.analysis.memory.by_origin import by_origin
from megascale.diagnose.advice import without_more_memory
from megascale.diagnose.findings.finding import _files, _parsed
from megascale.hlo.assignment import Assignment, memory_report
from megascale.hlo.proto import parse_module
from simulator.program import load
from tests import traces
from tests.traces import FUSION, SAMPLES

CAPACITY = 1000
RUNS = [("jit_step(7)", 1000 * run, 900) for run in range(5)]
JOB = sim.Job("v6e_experts", slices=2, steps=3, compute_scale=0.3, other_arrays_gbytes=1)


def event(at_us, allocated, address, size=None, device=0, reserved=0, **stats):
    """An allocation if it has a size, or else a release."""
    stats |= {"index_on_host": device, "bytes_allocated": allocated, "bytes_reserved": reserved}
    stats |= {"bytes_available": CAPACITY - allocated - reserved, "addr": address}
    if size is None:
        return "MemoryDeallocation", at_us, 0, stats
    return "MemoryAllocation", at_us, 0, stats | {"allocation_bytes": size}


def write(folder, *threads, host="h0", ops=((FUSION, 0, 900),)):
    space = traces.space([(op, at + s, d) for _, at, _ in RUNS for op, s, d in ops], RUNS)
    plane = traces.Plane(space, "/host:CPU")
    for events in threads:
        plane.line("thread", events)
    traces.save(folder, space, host)


def analyze(folder, *threads, **options):
    write(folder, *threads, **options)
    return megascale.analyze(folder, cache=False)


def buffers(result):
    return result.tables["buffers"].to_pylist()


def held(result):
    return [(row["holds"], row["shape"], row["bytes"], row["count"]) for row in buffers(result)]


def test_the_peak_is_the_most_allocated_and_reserved_and_its_arrays_are_those_still_held(tmp_path):
    allocations = [
        event(10, 150, 1, size=50, shape="f32[8]{0:T(8)}"),
        event(20, 450, 2, size=300),
        event(40, 200, 2, size=50, shape="f32[8]{0:T(8)}"),
        event(50, 230, 3, size=30, reserved=400, fragmentation=0.25),
        event(70, 230, 3, size=30, reserved=400),
        event(80, 600, 9, size=600, device=1),
    ]
    result = analyze(tmp_path, allocations, [event(30, 150, 2), event(60, 200, 3, reserved=400)])
    assert result.to_dict()["memory"] == {
        "peak_bytes": 630,
        "capacity_bytes": CAPACITY,
        "fragmentation": 0.25,
        "host": "h0",
        "device": 0,
        "at_ms": 0.05,
        "reserved_bytes": 400,
        "module": None,
    }
    assert held(result) == [
        ("other array", "f32[8]", 50, 2),
        ("older", None, 100, 1),
        ("other array", None, 30, 1),
        ("unlisted", None, 400, 1),
    ]


def test_the_fullest_host_is_named(tmp_path):
    write(tmp_path, [event(10, 700, 1, size=700, device=2)], host="h1")
    write(tmp_path, host="h2")
    memory = analyze(tmp_path, [event(10, 100, 1, size=100)]).memory
    assert (memory.host, memory.device, memory.peak_bytes) == ("h1", 2, 700)
    assert memory.fragmentation is None


def test_no_record_is_null_and_not_zero(tmp_path):
    of_the_host = ("MemoryAllocation", 5, 0, {"allocator_name": "cpu", "bytes_allocated": 9})
    result = analyze(tmp_path, [of_the_host])
    assert result.memory is result.to_dict()["buffers"] is None
    assert result.tables["memory"].num_rows == 0
    assert "no record" in result.plot.memory().axes[0].texts[0].get_text()


def test_absurd_figures_are_left_out(tmp_path):
    events = [
        event(10, 100, 1, size=2**62, fragmentation=float("inf")),
        event(20, 2**62, 2, size=1),
    ]
    events[1][3]["bytes_available"] = 0
    result = analyze(tmp_path, events)
    assert (result.memory.peak_bytes, result.memory.fragmentation) == (100, None)
    assert held(result) == [("older", None, 100, 1)]


def test_a_long_record_is_thinned_but_keeps_a_brief_peak(tmp_path):
    events = [event(n, 800 if n == 1234 else 100 + n % 7, n, size=1) for n in range(4000)]
    result = analyze(tmp_path, events)
    table = result.tables["memory"].to_pydict()
    assert len(table["at_ms"]) <= 500 and table["at_ms"] == sorted(table["at_ms"])
    assert (result.memory.peak_bytes, result.memory.at_ms) == (800, 1.234)
    assert (max(table["allocated_bytes"]), table["at_ms"][-1]) == (800, 3.999)
    assert sum(row["bytes"] * row["count"] for row in buffers(result)) == 800


@pytest.mark.parametrize(("peak", "costs_ms"), [(899, []), (950, [0.3])])
def test_near_the_limit_the_cost_is_the_compilers_own_recomputation(tmp_path, peak, costs_ms):
    by_the_user = traces.Op(FUSION, "loop fusion", "jit(step)/checkpoint/rematted_computation/mul")
    by_the_compiler = traces.Op(FUSION.replace("fusion.1", "fusion.1.remat2"), "loop fusion")
    ops = [(by_the_user, 0, 600), (by_the_compiler, 600, 300)]
    result = analyze(tmp_path, [event(10, peak, 1, size=peak)], ops=ops)
    found = {finding.kind: finding for finding in result.findings}
    assert [f.cost_ms for f in result.findings if f.kind == "near_memory_limit"] == approx(costs_ms)
    assert ("keep more values" in found["rematerialization"].remedy) == (not costs_ms)


def test_near_the_limit_no_advice_asks_for_more_memory(tmp_path):
    advice = {}
    for gbytes in (1, 33):
        sim.simulate(replace(JOB, other_arrays_gbytes=gbytes)).write(tmp_path)
        result = megascale.analyze(tmp_path, cache=False)
        advice[gbytes] = " ".join([result.verdict.message, *(f.remedy for f in result.findings)])
    assert "raise the batch" in advice[1]
    assert "Free some HBM" in advice[33] and "raise the batch" not in advice[33]


def test_every_remedy_that_needs_memory_says_so():
    needs_memory = re.compile(r"(raise the|larger) batch|keep more|offload fewer|save more", re.I)

    def remedies(entry):
        for name, value in entry.items():
            if isinstance(value, dict):
                yield from remedies(value)
            elif name == "remedy":
                yield value

    every = (text for file in _files() for text in remedies(_parsed(file)["remedies"]))
    asking = [text for text in every if needs_memory.search(text)]
    assert len(asking) > 5
    assert [text for text in asking if needs_memory.search(without_more_memory(text))] == []


def test_a_programs_arrays_are_traced_to_their_lines(tmp_path):
    sim.simulate(JOB).write(tmp_path)
    result = megascale.analyze(tmp_path, cache=False)
    assert result.memory.module == "jit_train_step"
    sizes = Counter()
    for row in buffers(result):
        sizes[row["holds"]] += row["bytes"] * row["count"]
    assert sizes.total() == result.memory.peak_bytes
    assert sizes["state"] + sizes["batch"] == 69_206_016  # the module's parameters
    assert sizes["output"] == 18_874_912 and "other array" not in sizes
    assert sizes["older"] == 10**9 and sizes["unlisted"] < 10**6
    temporaries = [each for each in by_origin(buffers(result)) if each.holds == "temporary"]
    assert re.search(r"compile_programs\.py:\d+$", temporaries[0].name)
    assert result.plot.memory().axes[0].get_ylim()[1] > 32


@pytest.mark.parametrize("program", ["v5e_scan_overlap", "old_v5e_scatter", "tpu7x_data_parallel"])
def test_the_buffer_assignment_reads_as_in_xprofs_memory_viewer(tmp_path, program):
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    run = sim.simulate(sim.Job(program, slices=2, steps=1, one_chip=True, host_records="none"))
    paths = [str(path) for path in run.write(tmp_path, hosts=[0])]
    convert.xspace_to_tool_names(paths)  # this writes the modules' files
    name = f"{run.program.name}({run.program.program_id})"
    options = {"module_name": name, "memory_space": "0", "view_memory_allocation_timeline": False}
    theirs = json.loads(convert.xspace_to_tool_data(paths, "memory_viewer", options)[0])
    report = memory_report(parse_module(run.program.proto))
    assert report.hbm_bytes == approx(theirs["totalBufferAllocationMib"] * 2**20, rel=1e-4)
    assert sum(slot.bytes for slot in report.slots) == approx(
        theirs["peakHeapMib"] * 2**20, rel=1e-4
    )


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b""])
def test_a_damaged_assignment_holds_nothing(damage):
    module = parse_module(load("v6e_experts").proto)
    module.buffer_assignment = damage(module.buffer_assignment)
    assert Assignment(module).arrays() == [] and memory_report(module) is None


def test_a_real_capture(shared):
    pytest.importorskip("xprof")
    result = megascale.analyze(shared / "public" / "v6e_4_chips.xplane.pb", cache=False)
    memory = result.memory
    assert (memory.peak_bytes, memory.capacity_bytes) == (21_492_671_104, 33_550_237_696)
    assert held(result)[:4] == [("temporary", "f32[5,1024,1024,256]", 5 << 30, 1)] * 4
    verified = result.verify()
    assert "all 4 peaks" in verified["message"]


def test_an_array_of_an_earlier_program_gets_that_programs_line(shared):
    """Before jit_f is loaded, the peak is _psum's argument and output, and one more such array."""
    path = shared / "public" / "v6e_4_chips.xplane.pb"
    result = megascale.analyze(path, cache=False, window="0-9000")
    assert result.memory.module == "jit__psum"
    assert sorted(row["holds"] for row in buffers(result)[:3]) == ["batch", "other array", "output"]


def test_a_program_with_no_collective_is_opened_too(shared):
    result = megascale.analyze(
        shared / "public" / "v4_matmuls" / "matmul_01.xplane.pb", cache=False
    )
    assert result.memory.module == "jit_validation_matrix_multiply"
    assert [row["runs"] for row in result.to_dict()["modules"]] == [10]


def test_modules(tmp_path):
    runs = [("jit_prefill(1)", 0, 300), ("jit_prefill(2)", 400, 500)]
    runs += [("jit_decode(3)", 1000 + 200 * n, 100) for n in range(10)]
    traces.save(
        tmp_path, traces.space([(FUSION, at, us) for _, at, us in runs], runs, cores=2), "h"
    )
    result = megascale.analyze(tmp_path, cache=False)
    assert result.to_dict()["modules"] == [
        {"module": "jit_decode", "runs": 10, "mean_ms": 0.1, "total_ms": 1.0, "programs": 1},
        {"module": "jit_prefill", "runs": 2, "mean_ms": 0.4, "total_ms": 0.8, "programs": 2},
    ]
    assert "Modules (ms" in repr(result)


def test_a_cut_run_does_not_shorten_a_modules_mean():
    result = megascale.analyze(SAMPLES / "healthy")
    assert result.to_dict()["modules"][0]["mean_ms"] == approx(result.step.step_ms, rel=0.01)
    assert "Modules (ms" not in repr(result)
