"""The `/host:CPU` plane: the launching thread, the allocator, and Megascale's threads."""

from collections.abc import Iterator

import numpy as np

from megascale.hlo.assignment import Assignment
from megascale.hlo.proto import parse_module
from simulator.device_planes import step_numbers
from simulator.job import HostOverhead, Job
from simulator.plan import pauses
from simulator.program import Program
from simulator.records import Routes, Stats, in_window, join, latency_us
from simulator.timeline import Timeline
from simulator.traffic import Traffic, traffic
from simulator.units import NS, US
from simulator.windows import Window
from simulator.wire import Plane

_THREAD_START_NS = 200  # host lines have a timestamp of their own
_RECEIVE = "MegaScale: Communication Transport Receive"
_Span = tuple[str, np.ndarray, np.ndarray, Stats]  # a name, its events' starts and ends, and stats
_Thread = tuple[int, str, list[_Span]]


def cpu_plane(job: Job, program: Program, host: int, timeline: Timeline, window: Window) -> Plane:
    plane = Plane(0, "/host:CPU")
    threads = [_launcher(job, program, host, timeline)]
    if job.other_arrays_gbytes is not None:
        threads.append(_allocator(job, program, timeline, round(job.other_arrays_gbytes * 1e9)))
    if program.exchanges:
        plane.event_id(_RECEIVE)  # XProf and xprof-rs look for such a name, even if it is unused
        threads += _transport(job, program, host, timeline)
        threads += _overhead(job, program, timeline)
    for number, thread, spans in threads:
        tables = [
            in_window(plane.event_id(name), start, end, window, stats, _THREAD_START_NS)
            for name, start, end, stats in spans
        ]
        plane.add_line(number, f"{thread}/{number}", *tables, timestamp_ns=_THREAD_START_NS)
    return plane


def _launcher(job: Job, program: Program, host: int, timeline: Timeline) -> _Thread:
    """Each launch lies in the idle time before the first of the host's devices starts."""
    started = timeline.run_start.min(axis=0)
    cores, runs = timeline.run_start.shape
    run_ids = 2 * np.array([step_numbers(host, core, runs) for core in range(cores)])
    ordinals = np.arange(cores)[:, None]

    def before(share: float | np.ndarray) -> np.ndarray:
        return started - np.round(share * job.launch_us * US).astype(np.int64)

    def launch(function: str, lead: float, ids: np.ndarray) -> list[_Span]:
        enqueued = lead - 0.1 - 0.1 * ordinals / cores
        stats: Stats = {"run_id": ids, "device_ordinal": ordinals}
        return [
            (f"PjitFunction({function})", before(lead), before(lead - 0.21), {}),
            ("DoEnqueueProgram", before(enqueued), before(enqueued - 0.01), stats),
        ]

    spans = launch(program.name.removeprefix("jit_"), 0.25, run_ids)
    if job.second_module:
        spans += launch("fold_in", 0.75, run_ids - 1)
    end = before(0.8)
    for annotation, pause_ps in pauses(job):
        start = end - pause_ps[host].astype(np.int64)
        spans.append((annotation, start[start < end], end[start < end], {}))
        end = start
    return 4000, "python3", spans


def _allocator(job: Job, program: Program, timeline: Timeline, other_bytes: int) -> _Thread:
    """A step's outputs are allocated just before its launch, and released at its end."""
    module = parse_module(program.proto)
    assert module is not None
    assignment, capacity = Assignment(module), program.chip.hbm_gibibytes << 30
    sizes = np.array(
        [array.bytes for array in assignment.arrays() if array.role == "output"], np.int64
    )
    reserved, most = assignment.temporary_bytes, assignment.passed_bytes + other_bytes
    if reserved + most > capacity:
        raise ValueError("the step and the other arrays don't fit in HBM")

    inputs = most - sizes.sum()

    def levels(allocated: np.ndarray) -> Stats:
        return {
            "index_on_host": np.arange(len(timeline.launch))[:, None, None],
            "bytes_allocated": allocated,
            "bytes_reserved": reserved,
            "bytes_available": capacity - reserved - allocated,
            "fragmentation": 0.0,
            "addr": capacity - inputs - sizes.cumsum(),
        }

    turns_ps = np.arange(len(sizes)) * NS
    made = timeline.launch - round(0.3 * job.launch_us * US) + turns_ps
    freed = timeline.run_end[..., None] + turns_ps
    allocating = levels(inputs + sizes.cumsum()) | {"allocation_bytes": sizes}
    spans: list[_Span] = [
        ("MemoryAllocation", made, made, allocating),
        ("MemoryDeallocation", freed, freed, levels(most - sizes.cumsum())),
    ]
    return 4001, "tfrt-dynamic-queue", spans


def _transport(job: Job, program: Program, host: int, timeline: Timeline) -> Iterator[_Thread]:
    """The older record. A transfer ends where its event starts."""
    if job.host_records not in ("transport", "older", "both"):
        return
    sent = traffic(program, job.slices, job.chunk_bytes)
    routes = Routes.of(sent)
    slice_id, worker = divmod(host, job.hosts_per_slice)
    labels = join(np.array([exchange.rendezvous for exchange in program.exchanges]))
    iterations = np.array([exchange.iteration for exchange in program.exchanges])
    durations_us = latency_us(job, host, routes, timeline, with_offset=True)
    for core, end in enumerate(timeline.received_end):
        device = worker * program.chip.devices_per_host + core
        stats: Stats = {
            "dcn_label": labels[routes.exchange],
            "dcn_source_slice_id": (slice_id - routes.shift) % job.slices,
            "dcn_source_per_slice_device_id": device,
            "dcn_destination_slice_id": slice_id,
            "dcn_destination_per_slice_device_id": device,
            "dcn_chunk": routes.chunk_number,
            "dcn_loop_index": iterations[routes.exchange],
            "duration_us": durations_us[core],
            "payload_size_bytes": routes.size_bytes,
        }
        spans = [(_RECEIVE, end, end + 2 * US, stats)]
        if job.host_records == "older":
            spans += _older_actions(timeline, core, sent)
        yield 4100 + core, "megascale_transport", spans


def _older_actions(timeline: Timeline, core: int, sent: Traffic) -> Iterator[_Span]:
    """One brief event begins an action, and another says that it has finished.

    No source gives their stats, so nothing ties them to a device or a collective.
    """
    reduced = [chunk.reduce_bytes > 0 for chunk in sent.chunks]
    for name, at in {
        "Device to Host Action": timeline.to_host_start[core],
        "Device to Host Transfer Finished": timeline.to_host_end[core],
        "Reduction": timeline.reduce_start[core][:, reduced],
        "Reduction Finished": timeline.reduce_end[core][:, reduced],
        "Host to Device Action": timeline.to_device_start[core],
        "Host to Device Transfer Finished": timeline.to_device_end[core],
    }.items():
        yield f"MegaScale: {name}", at, at + US, {}


def _overhead(job: Job, program: Program, timeline: Timeline) -> Iterator[_Thread]:
    fault = next((fault for fault in job.faults if isinstance(fault, HostOverhead)), None)
    if not fault:
        return
    names = ["MapDmaBuffer"]
    if fault.copy:
        names = ["Communication Transport", "Megascale: Memory Copy"]
    firsts = [chunk.number == 0 for chunk in traffic(program, job.slices, job.chunk_bytes).chunks]
    for core, start in enumerate(timeline.overhead_start):
        end = timeline.to_host_start[core][:, firsts]
        spans: list[_Span] = [(name, start[end > start], end[end > start], {}) for name in names]
        yield 4200 + core, "megascale_worker", spans
