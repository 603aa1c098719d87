"""Programs written against a release keep working, and what it stored still opens whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pyarrow.parquet
import pytest
from pytest import approx

import haltdecode
import megascale

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
STORED = HERE / "megascale"


def test_all_that_was_public_is_still_there():
    now = subprocess.run(
        [sys.executable, "-m", "tests.released.surface"],
        cwd=ROOT,
        env=os.environ | {"MEGASCALE_TRACEBACK": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    promised = (HERE / "surface-0.1.0.txt").read_text()
    assert len(promised.splitlines()) > 1500
    lost = sorted(set(promised.splitlines()) - set(now.splitlines()))
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    ("file", "schema"),
    [
        ("megascale/result_1.json", "analyze"),
        ("megascale/result_by_host_1.json", "analyze"),
        ("megascale/baseline_1.json", "analyze"),
        ("megascale/dump_1.json", "hlo"),
        ("haltdecode/site_result_1.json", "result"),
    ],
)
def test_stored_json_is_valid_by_todays_schema(file, schema):
    schema = ROOT / Path(file).parent / "schemas" / f"{schema}.json"
    jsonschema.validate(json.loads((HERE / file).read_text()), json.loads(schema.read_text()))


@pytest.mark.parametrize("name", ["result_1", "result_by_host_1", "baseline_1"])
def test_stored_budgets_measure_a_stored_result(name):
    file = STORED / f"{name}.json"
    step = json.loads(file.read_text())["step"]
    outcome = megascale.check(file, config=STORED / "budgets_1.toml").to_dict()
    gates = {gate["name"]: gate for gate in outcome["gates"]}
    assert [name for name, gate in gates.items() if gate["passed"]] == ["forbid straggler"]
    assert len(gates) == 6
    assert gates["max_step_ms"]["value"] == approx(step["step_ms"])
    assert gates["max_stall_share"]["value"] == approx(step["dcn_stall_ms"] / step["step_ms"])
    assert gates["max_bytes_per_step"]["value"] == step["dcn_bytes"]


@pytest.mark.parametrize("name", ["result_1", "result_by_host_1"])
def test_a_stored_result_matches_the_stored_fixture_that_it_came_from(name):
    comparison = megascale.compare(STORED / f"{name}.json", STORED / "shrunk_1")
    assert not comparison.regressed
    assert list(comparison.collectives.status) == ["matched"] * 3
    assert comparison.step["step_ms"]["change"] == approx(0, abs=1e-9)


def test_stored_parquet_can_be_joined_with_todays():
    tables = megascale.analyze(STORED / "shrunk_1").tables
    files = list((STORED / "tables_1").iterdir())
    assert len(files) == 6
    for file in files:
        old = pyarrow.parquet.read_table(file)
        new = tables[file.stem].select(old.column_names)
        assert new.schema.types == old.schema.types
        assert new.num_rows == old.num_rows, file.name


def test_a_users_signatures_find_what_they_found(monkeypatch):
    monkeypatch.chdir(HERE / "haltdecode")
    before = json.loads(Path("site_result_1.json").read_text())["findings"]
    now = haltdecode.decode("site_logs", signatures=["signatures_1.toml"]).to_dict()["findings"]
    assert [f["kind"] for f in now] == ["site.disk_full", "site.quota", "site.loader_gone"]
    for old, new in zip(before, now, strict=True):
        assert {key: new[key] for key in old} == old
