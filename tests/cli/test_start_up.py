"""On a small capture, imports are most of the wait. Each module here would add 10 ms or more."""

import os
import subprocess
import sys

import pytest

from megascale.cli import megascale as group
from tests.traces import SAMPLES, command

HEAVY = {"pandas", "matplotlib", "pyarrow.compute", "numpy.ma", "numpy.random", "duckdb", "fsspec"}


def imported_by_analyze(path):
    done = command("analyze", path, "--no-cache", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "numpy" in imported
    return imported


@pytest.mark.parametrize("name", ["", *group.commands])
def test_help_imports_nothing_heavy(name):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "megascale", *name.split(), "--help"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Usage: megascale" in done.stdout
    assert not any(f" {module}\n" in done.stderr for module in ("numpy", "pyarrow", "rich"))


@pytest.mark.parametrize("sample", ["slow_link", "late_host", "cpu_slow_input"])
def test_analyze_imports_nothing_heavy(sample):
    assert imported_by_analyze(SAMPLES / sample) & (HEAVY | {"megascale.cost.work"}) == set()


@pytest.mark.parametrize("name", ["two_cores.trace.json.gz", "v6e_4_chips.xplane.pb"])
def test_analyze_imports_nothing_heavy_for_a_real_capture(shared, name):
    assert imported_by_analyze(shared / "public" / name) & HEAVY == set()
