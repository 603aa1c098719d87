"""What the commands write is also written from Python, and a dump reads as a table."""

import gzip
import json

import pytest

import megascale
from megascale.model.tables import PUBLIC
from tests.traces import SAMPLES

LOOP = """HloModule jit_f, is_scheduled=true

%square (x: f32[8]) -> f32[8] {
  %x = f32[8] parameter(0)
  ROOT %product = f32[8] multiply(%x, %x)
}

%body (state: f32[8]) -> f32[8] {
  %state = f32[8] parameter(0)
  %squared = f32[8] fusion(%state), kind=kLoop, calls=%square, metadata={op_name="jit(f)/layer" source_file="model.py" source_line=7}
  ROOT %shared = f32[8] all-reduce(%squared), replica_groups=[2,2]<=[4]
}

%more (seen: f32[8]) -> pred[] {
  ROOT %yes = pred[] constant(true)
}

ENTRY %main (input: f32[8]) -> f32[8] {
  %input = f32[8] parameter(0)
  ROOT %loop = f32[8] while(%input), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"5"}}
}
"""


@pytest.fixture(scope="module")
def result():
    return megascale.analyze(SAMPLES / "slow_link", by="host")


@pytest.mark.parametrize("give_folder", [True, False])
def test_a_dump_gives_a_row_for_each_instruction(tmp_path, give_folder):
    file = tmp_path / "module_0000.jit_f.after_optimizations.txt"
    file.write_text(LOOP)
    table = megascale.load(tmp_path if give_folder else file).instructions()
    assert table.schema.equals(PUBLIC["instructions"])
    rows = {row["name"]: row for row in table.to_pylist()}
    assert len(rows) == 8
    assert rows["loop"]["loop_trips"] == 5
    assert [rows[name]["per_step"] for name in ("loop", "shared", "product")] == [1, 5, 5]
    assert [rows[name]["schedule_index"] for name in ("shared", "product")] == [2, None]
    shared, squared = rows["shared"], rows["squared"]
    assert (shared["computation"], shared["bytes"], shared["group_size"]) == ("body", 32, 2)
    assert (squared["scope"], squared["source"]) == ("jit(f)/layer", "model.py:7")


def test_a_loop_of_unknown_length_has_no_count(tmp_path):
    (tmp_path / "f.hlo").write_text(LOOP.replace("known_trip_count", "other"))
    rows = megascale.load(tmp_path).instructions().to_pylist()
    assert {row["per_step"] for row in rows if row["computation"] != "main"} == {None}


def test_a_dump_has_no_events():
    with pytest.raises(megascale.InputError, match="is an HLO dump"):
        megascale.load(SAMPLES / "dumps/v6e_experts").events()


def test_export_and_shrink(result, tmp_path):
    notes = result.export(tmp_path / "trace.json.gz", steps=1, hosts="*slice1*")
    events = json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))["traceEvents"]
    assert notes[0].startswith("Wrote 1 host")
    assert {event["pid"] for event in events if event["ph"] == "X"} == {2}
    result.shrink(tmp_path / "fixture")
    assert megascale.analyze(tmp_path / "fixture").verdict == result.verdict


@pytest.mark.parametrize("method", ["save", "report", "export", "shrink"])
def test_nothing_is_written_among_the_input(result, method):
    with pytest.raises(megascale.InputError):
        getattr(result, method)(SAMPLES / "slow_link/out")
    assert not (SAMPLES / "slow_link/out").exists()
