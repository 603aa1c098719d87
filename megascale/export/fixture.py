"""`megascale shrink`: choose the steps, and write a small file for each host."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale.analysis.evidence import Evidence
from megascale.export.shrink import Keep, shrunk
from megascale.read.discover import Capture, HostFiles
from megascale.read.files import use_trace
from megascale.summary.modules import ModuleFacts
from megascale.summary.run.one_host import modules_of


def write_fixture(
    capture: Capture,
    evidence: Evidence,
    dump: list[ModuleFacts],
    folder: Path,
    steps: int | None,
    anonymize: bool,
) -> Iterator[tuple[str, str, int, int]]:
    """Yields each host's name, its new file's name, and its size before and after."""
    job, by_name = evidence.job, {host.name: host for host in capture.hosts}
    if steps and not job.step:
        raise InputError(capture.label, "it holds no whole step to choose", "Leave --steps out.")
    for index, summary in enumerate(job.hosts):
        host = by_name[summary.host]
        chosen = _steps(evidence, index, steps) if steps else None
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


def _steps(evidence: Evidence, host: int, count: int) -> dict[int, tuple[int, int]]:
    """The same steps on every host, as far as their captures overlap."""
    job, clocks = evidence.job, evidence.clocks
    latest_first = max(
        job.core_steps(h, c)["start_ps"][0] + clocks.shift_ps(h) for h, c in job.stepping_cores
    )
    found = {}
    for core in job.hosts[host].cores:
        own = job.core_steps(host, core)
        if size := arrays.rows_of(own):
            nearest = int(np.argmin(np.abs(own["start_ps"] + clocks.shift_ps(host) - latest_first)))
            first = max(min(nearest, size - count), 0)
            last = min(first + count, size) - 1
            found[core] = (
                int(own["start_ps"][first]),
                int(own["start_ps"][last] + own["step_ps"][last]),
            )
    return found


def refuse_other_hosts(folder: str, names: set[str]) -> None:
    """Files of an earlier fixture would be read as hosts of this one."""
    others = sorted(file.name for file in Path(folder).glob("*.xplane.*") if file.name not in names)
    if others:
        cause = f"it already holds {others[0]}, which would be read as a host of this capture"
        raise InputError(folder, cause, "Empty it, or choose another folder.", "bad_output")
