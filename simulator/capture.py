"""Write one host's xplane file."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path

from simulator.action_graph import action_graph
from simulator.cpu_plane import cpu_plane
from simulator.device_planes import device_planes, program_ids
from simulator.job import Job
from simulator.program import Program
from simulator.targets import retarget_proto
from simulator.timeline import Timeline
from simulator.units import NS
from simulator.windows import Window
from simulator.wire import Plane, Unsigned, Value, encode

EPOCH_NS = 1_790_000_000 * 10**9  # the true time of the simulation's zero
STAMP = "2026_09_21_14_13_20"  # the same instant, as JAX names a run's folder
_retargeted = lru_cache(maxsize=4)(retarget_proto)


def write_host(
    folder: Path,
    job: Job,
    program: Program,
    host: int,
    timeline: Timeline,
    window: Window,
    compress: bool = False,
) -> tuple[Path, int]:
    """The file, and how many events it holds. `timeline` is this host's alone."""
    name = job.host_name(host)
    path = folder / "plugins" / "profile" / STAMP / f"{name}.xplane.pb{'.gz' * compress}"
    path.parent.mkdir(parents=True, exist_ok=True)
    events = 0
    with (
        path.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) if compress else nullcontext(raw) as file,
    ):
        for plane in _planes(job, program, host, timeline, window):
            file.writelines(plane.encoded())
            events += plane.events
        file.write(encode(4, name))
    return path, events


def _planes(
    job: Job, program: Program, host: int, timeline: Timeline, window: Window
) -> Iterator[Plane]:
    metadata = Plane(0, "/host:metadata")
    for program_id in program_ids(job, program):
        stats: dict[str, Value] = {"program_id": Unsigned(program_id)}
        # On one slice the proto would hold DCN ops that never ran.
        if job.embed_hlo and job.slices > 1:
            devices = job.hosts_per_slice * program.chip.devices_per_host
            stats["Hlo Proto"] = _retargeted(program.proto, job.slices, devices)
        metadata.event_id(f"{program.name}({program_id})", "", stats)
    yield metadata
    yield from device_planes(job, program, host, timeline, window)
    yield action_graph(job, program, host, timeline, window)
    yield cpu_plane(job, program, host, timeline, window)
    start_ns, stop_ns = (
        Unsigned(EPOCH_NS + (time_ps + window.clock_offset_ps) // NS)
        for time_ps in (window.start_ps, window.stop_ps)
    )
    times = {"profile_start_time": start_ns, "profile_stop_time": stop_ns}
    yield Plane(0, "Task Environment", times)
