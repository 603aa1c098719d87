import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grimp
import pytest

import megascale
import simulator
from megascale.summary.run import cache, one_host
from tests import traces
from tests.traces import SAMPLES

SLOW = SAMPLES / "slow_link"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "megascale"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Four hosts that are quick to analyse."""
    capture = tmp_path_factory.mktemp("small")
    job = simulator.Job(simulator.Synthetic(2, 2), steps=2, host_records="none", one_chip=True)
    simulator.simulate(job).write(capture)
    return capture


def test_a_second_run_reads_no_trace_and_gives_the_same(folder, monkeypatch):
    first = megascale.analyze(SLOW, cache=False)
    assert not folder.exists()
    megascale.analyze(SLOW)
    monkeypatch.setattr(one_host, "use_trace", None)
    again = megascale.analyze(SLOW)
    assert again.to_dict() == first.to_dict()
    assert again.explain("ppermute.12_0").to_dict() == first.explain("ppermute.12_0").to_dict()
    assert all(table.equals(first.tables[name]) for name, table in again.tables.items())


def test_a_changed_file_is_read_again_even_with_its_old_size_and_time(tmp_path):
    for duration in (5, 6):
        file = (
            traces.save(tmp_path / "in", traces.space([(traces.PSUM, 0, duration)]))
            / "host.xplane.pb"
        )
        os.utime(file, ns=(1, 1))
        assert megascale.analyze(file).to_dict()["ici"][0]["total_ms"] == duration / 1000


def test_the_key_changes_with_every_file_that_helps_to_make_a_summary(tmp_path):
    package = tmp_path / "megascale"
    shutil.copytree(
        Path(megascale.__file__).parent, package, ignore=shutil.ignore_patterns("*.pyc")
    )
    imports = grimp.build_graph("megascale", cache_dir=None)
    modules = imports.find_upstream_modules("megascale.summary.run.all_hosts") - {"megascale"}
    layers = {module.split(".")[1] for module in modules}
    files = [file for layer in layers for file in (package / layer).rglob("*") if file.is_file()]
    assert {".py", ".c", ".h", ".toml"} <= {file.suffix for file in files}
    seen = {cache.code_identity.__wrapped__(package)}
    for file in files:
        file.write_bytes(file.read_bytes() + b" ")
        identity = cache.code_identity.__wrapped__(package)
        assert identity not in seen, file
        seen.add(identity)


def test_changed_code_finds_nothing_in_the_cache(small, folder, monkeypatch):
    megascale.analyze(small)
    monkeypatch.setattr(cache, "code_identity", lambda: "upgraded")
    megascale.analyze(small)
    assert len(list(folder.iterdir())) == 8


def test_a_damaged_or_unwritable_cache_changes_nothing(small, folder):
    expected = megascale.analyze(small).to_dict()
    damages = (
        lambda d: b"",
        lambda d: d[: len(d) // 2],
        lambda d: b"junk" * 99,
        lambda d: d[:200] + b"\xa5" * 8 + d[208:],
    )
    for file, damage in zip(folder.iterdir(), damages, strict=True):
        file.write_bytes(damage(file.read_bytes()))
    assert not any(cache.load(file.stem) for file in folder.iterdir())
    assert megascale.analyze(small).to_dict() == expected
    assert all(cache.load(file.stem) for file in folder.iterdir())
    shutil.rmtree(folder)
    folder.write_text("a file in its way")
    assert megascale.analyze(small).to_dict() == expected


def test_it_is_bounded_and_clears_what_a_kill_left(small, folder, monkeypatch):
    folder.mkdir(parents=True)
    for name, size in (("old.npz", 1 << 20), ("killed.partial", 10)):
        (folder / name).write_bytes(bytes(size))
        os.utime(folder / name, (1, 1))
    monkeypatch.setenv("MEGASCALE_CACHE_MB", "1")
    megascale.analyze(small)
    assert sorted(len(file.name) for file in folder.iterdir()) == [44] * 4


def test_it_is_pruned_once_a_run_and_not_for_each_host(small, folder, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    megascale.analyze(small)
    assert listed.count(folder) == 1


def test_runs_side_by_side_agree(small):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: megascale.analyze(small).to_dict(), range(4)))
    assert runs == [megascale.analyze(small, cache=False).to_dict()] * 4
