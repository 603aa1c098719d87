"""The right answers for a simulated job, from what the simulator knows and a capture doesn't."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from simulator.job import Fault, Job, LateLaunch, SlowChip, SlowLink
from simulator.plan import link_gbps, routes
from simulator.program import Program
from simulator.timeline import Timeline
from simulator.units import MS, NS
from simulator.windows import Window

MATERIAL = 0.05  # of the step
_HostFault = SlowChip | LateLaunch | SlowLink
_DCN_ROLES = ("send", "recv", "send-done", "recv-done")


@dataclass(frozen=True)
class Truth:
    """Times are simulated: means a step, over the regular steps of every traced core."""

    kind: str
    hosts: tuple[str, ...]
    finding_hosts: tuple[str, ...]  # whose fault would cost 5% of the step if it were the only one
    margin: float | None  # how far, as a share, the nearest figure is from changing the verdict
    nearest: str  # that figure and its threshold
    step_ms: float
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
    def fault_costs_ms(self) -> tuple[float, ...]:
        """Of each of `job.faults`, with the others left in."""
        faults = self.job.faults
        fewer = (faults[:n] + faults[n + 1 :] for n in range(len(faults)))
        return tuple(self.step_ms - self.step_ms_of(replace(self.job, faults=f)) for f in fewer)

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
    dcn = [slot.role in _DCN_ROLES for slot in program.slots]
    stalls = (timeline.op_end - timeline.op_start)[:, :-1, dcn].sum(axis=2)
    stall = float(np.average(stalls, weights=weights) / MS)
    host_bytes = cores * sum(route.size_bytes for route in routes(program, job.slices))
    wire = host_bytes * 8 / link * NS / MS
    in_flight = _in_flight_ms(timeline, weights > 0, cores)

    tests, faulty = _host_tests(job, step_ms_of)
    otherwise = "no_dcn"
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
        finding_hosts=tuple(names[host] for host in faulty),
        margin=margin,
        nearest=nearest,
        step_ms=step,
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


def _host_tests(job: Job, step_ms_of: Callable[[Job], float]) -> tuple[list[_Test], list[int]]:
    """The tests that name hosts, in the verdict's order, and the hosts that deserve a finding."""
    step = step_ms_of(job)
    # Each kind of fault needs other hosts, or other links, to be slower than.
    late = [f for f in job.faults if isinstance(f, SlowChip | LateLaunch) and job.hosts > 1]
    links = [f for f in job.faults if isinstance(f, SlowLink) and job.slices > 1 and job.hosts > 2]
    faults = [*late, *links]

    def without(fixed: Sequence[Fault]) -> float:
        return step_ms_of(replace(job, faults=tuple(f for f in job.faults if f not in fixed)))

    # One fault can hide behind another, so each is judged with the others fixed.
    costly = [
        fault
        for fault in faults
        if without([f for f in faults if f != fault]) - without(faults) >= MATERIAL * step
    ]

    def test(name: str, kind: str, fixed: Sequence[Fault], blamed: Sequence[_HostFault]) -> _Test:
        hosts = {fault.host for fault in [f for f in blamed if f in costly] or blamed}
        if kind == "slow_link" and job.slices == 2:  # its partner's link looks just as slow
            hosts |= {(host + job.hosts_per_slice) % job.hosts for host in hosts}
        ratio = (step - without(fixed)) / (MATERIAL * step)
        return _Test(f"{name} against 5% of the step", ratio, kind, tuple(sorted(hosts)))

    tests = []
    if late:
        tests.append(test("late hosts' cost", "straggler", late, late))
    if links:
        tests.append(test("slow links' cost", "slow_link", links, links))
    if late and links:
        tests.append(test("all faults' cost", "straggler", faults, late))
    return tests, sorted({fault.host for fault in costly})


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
