"""The right answers for a simulated job, from what the simulator knows and a capture doesn't."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from simulator.job import Job, LateLaunch, SlowChip, SlowLink
from simulator.plan import link_gbps, routes
from simulator.program import Program
from simulator.timeline import Timeline
from simulator.units import MS, NS
from simulator.windows import Window

MATERIAL = 0.05  # of the step
_DCN_ROLES = ("send", "recv", "send-done", "recv-done")


@dataclass(frozen=True)
class Truth:
    """Times are simulated: means a step, over the regular steps of every traced core."""

    kind: str
    hosts: tuple[str, ...]
    margin: float | None  # how far, as a share, the nearest figure is from changing the verdict
    nearest: str  # that figure and its threshold
    step_ms: float
    fault_costs_ms: tuple[float, ...]  # of each of `job.faults`, the others left in
    dcn_stall_ms: float
    in_flight_ms: float
    wire_ms: float  # what a host's bytes need at the link's full rate
    host_bytes: int  # sent by one host in a step
    link_gbps: float
    cores_per_host: int
    clock_offsets_ms: dict[str, float]  # the host's clock less the true one
    capture_starts_ms: dict[str, float]  # the true time of offset 0 in the host's file
    lost_hosts: tuple[str, ...]  # whose file is replaced by a copy, or by one of another run
    job: Job = field(repr=False)
    step_ms_of: Callable[[Job], float] = field(repr=False, compare=False)

    # Each of these simulates the job again, so it waits until it is asked for.
    @property
    def step_ms_without_fault(self) -> float:
        return self.step_ms_of(replace(self.job, faults=()))

    @property
    def step_ms_with_double_bandwidth(self) -> float:
        return self.step_ms_of(replace(self.job, link_gbps=2 * self.link_gbps))


class _Test(NamedTuple):
    name: str
    ratio: float  # it holds from 1 up
    kind: str
    hosts: tuple[int, ...] = ()


def step_ms(timeline: Timeline, weights: np.ndarray) -> float:
    return float(np.average(np.diff(timeline.run_start, axis=1), weights=weights) / MS)


def find_truth(
    job: Job,
    program: Program,
    timeline: Timeline,
    windows: list[Window],
    weights: np.ndarray,
    step_ms_of: Callable[[Job], float],
) -> Truth:
    """`weights` says how much each step counts, and `step_ms_of` times them in a changed job."""
    cores, link = program.chip.devices_per_host, link_gbps(job, program)
    step = step_ms(timeline, weights)
    costs = tuple(
        step - step_ms_of(replace(job, faults=job.faults[:n] + job.faults[n + 1 :]))
        for n in range(len(job.faults))
    )
    dcn = [slot.role in _DCN_ROLES for slot in program.slots]
    stalls = (timeline.op_end - timeline.op_start)[:, :-1, dcn].sum(axis=2)
    stall = float(np.average(stalls, weights=weights) / MS)
    host_bytes = cores * sum(route.size_bytes for route in routes(program, job.slices))
    wire = host_bytes * 8 / link * NS / MS
    in_flight = _in_flight_ms(timeline, weights > 0, cores)

    tests, otherwise = _host_tests(job, costs, step), "no_dcn"
    if program.exchanges:
        otherwise, rest = "bandwidth_bound", step - stall
        tests += [
            _Test("stall against 5% of the step", MATERIAL * step / stall, "healthy"),
            _Test("time at line rate against the rest", wire / rest, "bandwidth_bound"),
            _Test("time in flight against the rest", rest / in_flight, "poor_overlap"),
            _Test("rate against half the link", in_flight / wire / 2, "slow_network"),
        ]

    def verdict(flipped: _Test | None = None) -> tuple[str, tuple[int, ...]]:
        holding = (test for test in tests if (test.ratio >= 1) != (test is flipped))
        return next(((test.kind, test.hosts) for test in holding), (otherwise, ()))

    kind, hosts = verdict()
    distances = [
        (1 - max(min(test.ratio, 1 / test.ratio if test.ratio > 0 else 0), 0), test.name)
        for test in tests
        if verdict(test) != (kind, hosts)
    ]
    margin, nearest = min(distances) if distances else (None, "")
    names = [job.host_name(host) for host in range(job.hosts)]
    return Truth(
        kind=kind,
        hosts=tuple(names[host] for host in hosts),
        margin=margin,
        nearest=nearest,
        step_ms=step,
        fault_costs_ms=costs,
        dcn_stall_ms=stall,
        in_flight_ms=in_flight,
        wire_ms=wire,
        host_bytes=host_bytes,
        link_gbps=link,
        cores_per_host=cores,
        clock_offsets_ms={n: w.clock_offset_ps / MS for n, w in zip(names, windows, strict=True)},
        capture_starts_ms={n: w.start_ps / MS for n, w in zip(names, windows, strict=True)},
        lost_hosts=tuple(names[host] for host in sorted(job.lost_hosts)),
        job=job,
        step_ms_of=step_ms_of,
    )


def _host_tests(job: Job, costs_ms: tuple[float, ...], step: float) -> list[_Test]:
    """Stragglers, then slow links, the costliest first. Each needs others to be slower than."""
    stragglers, links = [], []
    for fault, cost_ms in zip(job.faults, costs_ms, strict=True):
        name = f"{type(fault).__name__}'s cost against 5% of the step"
        ratio = cost_ms / (MATERIAL * step)
        if isinstance(fault, SlowChip | LateLaunch) and job.hosts > 1:
            stragglers.append(_Test(name, ratio, "straggler", (fault.host,)))
        elif isinstance(fault, SlowLink) and job.slices > 1 and job.hosts > 2:
            twin = (fault.host + job.hosts_per_slice) % job.hosts
            hosts = sorted({fault.host, twin}) if job.slices == 2 else [fault.host]
            links.append(_Test(name, ratio, "slow_link", tuple(hosts)))
    return [test for tests in (stragglers, links) for test in sorted(tests, key=lambda t: -t.ratio)]


def _in_flight_ms(timeline: Timeline, whole: np.ndarray, cores: int) -> float:
    """How long a host has a transfer under way. The directions are separate: take the busier."""
    per_step = []
    for host in range(len(whole) // cores):
        own, runs = timeline.of_host(host, cores), np.flatnonzero(whole[host * cores])
        if not len(runs):
            continue
        directions = (own.sent_start, own.sent_end), (own.received_start, own.received_end)
        busy_ps = max(_union_ps(start[:, runs], end[:, runs]) for start, end in directions)
        per_step.append(busy_ps / len(runs) / MS)
    return float(np.mean(per_step))


def _union_ps(start: np.ndarray, end: np.ndarray) -> int:
    order = np.argsort(start, axis=None)
    start, reach = start.ravel()[order], np.maximum.accumulate(end.ravel()[order])
    return int((reach - np.maximum(start, np.concatenate([start[:1], reach[:-1]]))).sum())
