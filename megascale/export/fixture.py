"""`megascale shrink`: choose the steps, and write a small file for each host."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from megascale._common import arrays, text
from megascale._common.errors import InputError
from megascale._common.output import StrPath, staged_folder
from megascale._common.units import size
from megascale.analysis.clocks import Clocks
from megascale.analysis.job import Job
from megascale.export.inputs import Inputs
from megascale.export.shrink import Keep, shrunk
from megascale.read.discover import Capture, HostFiles
from megascale.read.files import use_trace
from megascale.summary.modules import ModuleFacts
from megascale.summary.run.all_hosts import dump_facts
from megascale.summary.run.one_host import modules_of


def write_fixture(
    out: StrPath, inputs: Inputs, job: Job, clocks: Clocks, steps: int | None, anonymize: bool
) -> list[str]:
    """Write the folder, and return what to tell the user."""
    with inputs.capture() as capture, staged_folder(out) as stage:
        dump = dump_facts(inputs.hlo)[0]
        written = list(_write_hosts(capture, job, clocks, dump, stage, steps, anonymize))
        _refuse_other_hosts(out, {name for _, name, _, _ in written})
    before, after = sum(row[2] for row in written), sum(row[3] for row in written)
    renamed = [f"{host} is now {name}" for host, name, _, _ in written] if anonymize else []
    return [
        *renamed,
        f"Wrote {text.count(len(written), 'host')} to {out}: {size(before)} became {size(after)},"
        f" {before / after:.0f}x smaller.",
    ]


def _write_hosts(
    capture: Capture,
    job: Job,
    clocks: Clocks,
    dump: list[ModuleFacts],
    folder: Path,
    steps: int | None,
    anonymize: bool,
) -> Iterator[tuple[str, str, int, int]]:
    """Yields each host's name, its new file's name, and its size before and after."""
    by_name = {host.name: host for host in capture.hosts}
    if steps and not job.step:
        raise InputError(capture.label, "it holds no whole step to choose", "Leave --steps out.")
    for index, summary in enumerate(job.hosts):
        host = by_name[summary.host]
        chosen = _steps(job, clocks, index, steps) if steps else None
        data, before = _shrink(
            host, summary.file, dump, Keep(anonymize, chosen, job.step.module if job.step else "")
        )
        name = f"{f'host-{index}' if anonymize else host.name}.xplane.pb.gz"
        yield host.name, name, before, (folder / name).write_bytes(gzip.compress(data, mtime=0))


def _shrink(host: HostFiles, label: str, dump: list[ModuleFacts], keep: Keep) -> tuple[bytes, int]:
    file = next(file for file in host.files if file.label == label)
    return use_trace(
        file, lambda trace: shrunk(trace, modules_of(host, trace, dump), keep)
    ), file.size


def _steps(job: Job, clocks: Clocks, host: int, count: int) -> dict[int, tuple[int, int]]:
    """The same steps on every host, as far as their captures overlap."""
    latest_first = max(
        job.core_steps(h, c)["start_ps"][0] + clocks.shift_ps(h) for h, c in job.stepping_cores
    )
    found = {}
    for core in job.hosts[host].cores:
        own = job.core_steps(host, core)
        if total := arrays.rows_of(own):
            nearest = int(np.argmin(np.abs(own["start_ps"] + clocks.shift_ps(host) - latest_first)))
            first = max(min(nearest, total - count), 0)
            last = min(first + count, total) - 1
            found[core] = (
                int(own["start_ps"][first]),
                int(own["start_ps"][last] + own["step_ps"][last]),
            )
    return found


def _refuse_other_hosts(folder: StrPath, names: set[str]) -> None:
    """Files of an earlier fixture would be read as hosts of this one."""
    others = sorted(file.name for file in Path(folder).glob("*.xplane.*") if file.name not in names)
    if others:
        cause = f"it already holds {others[0]}, which would be read as a host of this capture"
        raise InputError(folder, cause, "Empty it, or choose another folder.", "bad_output")
