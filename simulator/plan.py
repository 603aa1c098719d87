"""Everything that a run takes as given: who sends what, and each cost with its noise and faults.

Each source of noise has its own stream, so a job run again without a fault meets the same noise.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simulator import job as jobs
from simulator import mess
from simulator.job import Job
from simulator.program import Exchange, Program
from simulator.units import MS, US


class Route(NamedTuple):
    """One transfer that every device makes in a step, to its twin `shift` slices on."""

    exchange: int
    phase: int
    shift: int
    size_bytes: int


@dataclass
class Plan:
    """Arrays are [device, run, ...]; devices count through the hosts in order."""

    routes: list[Route]
    idle_ps: np.ndarray  # before the run
    op_ps: np.ndarray  # [..., slot], without waits
    overhead_ps: np.ndarray  # [..., exchange], on the host before staging
    effort: np.ndarray  # [..., exchange]: the link time of its transfers, over the usual
    latency_ps: np.ndarray  # [..., route]
    link_bytes_per_ps: np.ndarray  # [host]


def stream(job: Job, name: str) -> np.random.Generator:
    return np.random.default_rng([job.seed, zlib.crc32(name.encode())])


def link_gbps(job: Job, program: Program) -> float:
    return job.link_gbps or program.chip.link_gbps


def routes(program: Program, slices: int) -> list[Route]:
    """Direct exchange between all peers. An all-reduce is a reduce-scatter, then an all-gather."""
    found = []
    for number, exchange in enumerate(program.exchanges):
        kind, size = exchange.transfer_type, exchange.received_bytes
        if kind not in ("ONE_TO_ONE", "REDUCE_SCATTER"):
            size //= slices
        shifts = [exchange.shift % slices] if kind == "ONE_TO_ONE" else range(1, slices)
        for phase in range(2 if kind == "ALL_REDUCE" else 1):
            found += [Route(number, phase, shift, size) for shift in shifts]
    return found


def input_bytes(exchange: Exchange, slices: int) -> int:
    """What the device hands to its host."""
    size = exchange.received_bytes
    sizes = {"ALL_GATHER": size // slices, "REDUCE_SCATTER": size * slices}
    return sizes.get(exchange.transfer_type, size)


def make_plan(job: Job, program: Program) -> Plan:
    cores, paths = program.chip.devices_per_host, routes(program, job.slices)
    shape = job.hosts * cores, job.runs

    def noise(name: str, sigma: float, count: int) -> np.ndarray:
        return np.exp(sigma * stream(job, name).standard_normal((*shape, count)))

    computes = np.array([slot.role == "compute" for slot in program.slots])
    op_ps = np.array([slot.cost_ps for slot in program.slots]) * noise(
        "ops", job.op_noise, len(computes)
    )
    # Independent noise averages out over a step, so a part of it is common to a device's run.
    op_ps[..., computes] *= job.compute_scale * noise("runs", job.op_noise / 4, 1)
    idle_ps = job.launch_us * US * noise("launches", job.op_noise, 1)[..., 0]
    overhead_ps = np.zeros((*shape, len(program.exchanges)))
    effort = noise("effort", job.transfer_noise, len(program.exchanges))
    latency_ps = job.latency_us * US * noise("latency", 2 * job.transfer_noise, len(paths))
    rates = np.full(job.hosts, link_gbps(job, program) * job.link_efficiency / 8000)

    _add_mess(job, program, op_ps, idle_ps)
    for fault in job.faults:
        chance = stream(job, type(fault).__name__)
        match fault:
            case jobs.SlowChip(host, factor, core):
                op_ps[host * cores + core % cores][:, computes] *= factor
            case jobs.LateLaunch(host, delay_ms, every):
                idle_ps[host * cores : (host + 1) * cores, ::every] += delay_ms * MS
            case jobs.SlowLink(host, factor):
                rates[host] *= factor
            case jobs.MovingPauses(pause_ms, every):
                turns = chance.permutation(job.hosts)
                for turn, run in enumerate(range(0, job.runs, every)):
                    host = turns[turn % job.hosts]
                    idle_ps[host * cores : (host + 1) * cores, run] += pause_ms * MS
            case jobs.TailLatency(delay_ms, share):
                latency_ps += delay_ms * MS * (chance.random(latency_ps.shape) < share)
            case jobs.HostOverhead(delay_ms, share):
                overhead_ps += delay_ms * MS * (chance.random(overhead_ps.shape) < share)

    return Plan(
        routes=paths,
        idle_ps=idle_ps.astype(np.int64),
        op_ps=np.maximum(op_ps, 1).astype(np.int64),
        overhead_ps=overhead_ps.astype(np.int64),
        effort=np.maximum(effort, job.link_efficiency),  # luck never beats the line rate
        latency_ps=latency_ps.astype(np.int64),
        link_bytes_per_ps=rates,
    )


def _add_mess(job: Job, program: Program, op_ps: np.ndarray, idle_ps: np.ndarray) -> None:
    """Change the ops' times and the idle time before each run, in place."""
    cores = program.chip.devices_per_host
    computes = np.array([slot.role == "compute" for slot in program.slots])
    hosts = np.arange(len(op_ps)) // cores
    for item in job.mess:
        chance = stream(job, type(item).__name__)
        match item:
            case mess.Checkpoint(run, pause_ms, only_host, spread):
                pauses_ps = pause_ms * MS * (1 - spread * chance.random(job.hosts))
                if only_host is not None:
                    pauses_ps[np.arange(job.hosts) != only_host] = 0
                idle_ps[:, run] += pauses_ps[hosts]
            case mess.Eval():
                idle_ps[:, item.runs(job.runs)] += item.total_ms * MS
            case mess.TwoCompilations(factor):
                op_ps[:, 1::2, computes] *= factor
            case mess.UnevenLoad(sigma, share):
                loaded = chance.random(len(program.ops)) < share
                stretched = computes & loaded[[slot.op for slot in program.slots]]
                load = np.exp(sigma * chance.standard_normal((*idle_ps.shape, 1)))
                op_ps[..., stretched] *= load
    # `with_extra_op` has put that op first, with no cost of its own.
    for extra in job.mess_of(mess.ExtraWork):
        op_ps[hosts // job.hosts_per_slice == extra.slice_id, :, 0] += extra.op_ms * MS
