"""Large captures for benchmarks. A few steps are simulated, and then repeated."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from simulator.capture import write_host
from simulator.job import Job, Synthetic
from simulator.run import Run, simulate
from simulator.targets import retarget_text
from simulator.windows import choose_window

_Folder = str | os.PathLike[str]
_BASE = Job("v5e_scan_overlap", slices=2, steps=4, stagger_steps=0)
FUSIONS = 1000  # in a synthetic module of scale 1


class Written(NamedTuple):
    files: list[Path]
    events: int
    size_bytes: int


def many_ops(folder: _Folder, events: int = 10_000_000) -> Written:
    """One host's file with about this many events, most of them XLA Ops."""
    run = simulate(replace(_BASE, program="v4_data_parallel", host_records="transport"))
    return _repeat(run, folder, _steps_for(run, events, lambda written: written.events), 1)


def many_actions(folder: _Folder, events: int = 3_000_000) -> Written:
    """One host's file with about this many events, most of them in the action graph."""
    run = simulate(replace(_BASE, program="v6e_experts", slices=8, chunk_bytes=1 << 20))
    return _repeat(run, folder, _steps_for(run, events, lambda written: written.events), 1)


def many_hosts(folder: _Folder, hosts: int = 12, megabytes: float = 200) -> Written:
    """A whole job, in up to 4 slices, with files of about this size and of 2 steps at least."""
    slices = next((count for count in (4, 3, 2) if hosts % count == 0), hosts)
    # The larger module's op names alone take megabytes.
    program = "v4_data_parallel" if megabytes >= 10 else "old_v5e_scatter"
    job = replace(_BASE, program=program, slices=slices, hosts_per_slice=hosts // slices)
    run = simulate(replace(job, steps=2 if hosts > 32 else 4))
    steps = _steps_for(run, megabytes * 1e6, lambda written: written.size_bytes)
    return _repeat(run, folder, steps, hosts)


def dense_hosts(folder: _Folder, megabytes: float = 210) -> Written:
    """12 hosts in 3 slices, running a scanned model that reduces over DCN in every layer.

    No host records its transfers, so nearly all of each file is ops.
    """
    run = simulate(replace(_BASE, slices=3, hosts_per_slice=4, host_records="none"))
    steps = _steps_for(run, megabytes * 1e6, lambda written: written.size_bytes)
    return _repeat(run, folder, steps, run.job.hosts)


def many_steps(folder: _Folder, hosts: int = 1000, steps: int = 2640) -> Written:
    """Hosts in two slices that run a tiny program, as often as one with 500 MB of ops would run.

    So the files are small, and their summaries are as large as those of a long capture.
    Only the first hosts' files are filled. `benchmarks.driver` uses their summaries for the rest.
    """
    job = replace(_BASE, program=Synthetic(2, 2, 8 << 20), hosts_per_slice=hosts // 2, steps=3)
    run = simulate(replace(job, host_records="none", embed_hlo=False))
    written = _repeat(run, folder, steps, min(hosts, 10))
    for host in range(len(written.files), hosts):
        written.files[0].with_name(f"{job.host_name(host)}.xplane.pb").touch()
    return written


def many_collectives(
    folder: _Folder, collectives: int = 50, hlo_scale: float = 1, steps: int = 10
) -> Written:
    """Two hosts that run synthetic HLO, whose text goes to `folder/hlo/` as a dump's would."""
    program = Synthetic(collectives, round(FUSIONS * hlo_scale), buffer_bytes=8 << 20)
    run = simulate(replace(_BASE, program=program, steps=2))
    dump = Path(folder, "hlo", f"module_0000.{run.program.name}.after_codegen.txt")
    dump.parent.mkdir(parents=True, exist_ok=True)
    dump.write_text(retarget_text(run.program.text, 2, run.program.chip.devices_per_host))
    return _repeat(run, folder, steps, run.job.hosts)


def _steps_for(run: Run, wanted: float, measure: Callable[[Written], int]) -> int:
    """From two short files, since a file grows in line with its steps."""
    with tempfile.TemporaryDirectory() as scratch:
        short, long = (measure(_repeat(run, scratch, steps, 1)) for steps in (8, 40))
    return max(2, 8 + round((wanted - short) * 32 / (long - short)))


def _repeat(run: Run, folder: _Folder, steps: int, hosts: int) -> Written:
    job, period_ps = replace(run.job, steps=steps), run.timeline.period_ps()
    files, events = [], 0
    for host in range(hosts):
        own = run.timeline.of_host(host, run.program.chip.devices_per_host)
        own = own.repeated(job.runs, period_ps)
        window = choose_window(job, host, own)
        file, count = write_host(Path(folder), job, run.program, host, own, window)
        files.append(file)
        events += count
    return Written(files, events, sum(file.stat().st_size for file in files))
