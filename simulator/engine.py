"""Run a program on every device, with its waits for the slice and for the network.

A device runs ahead of the clock until it needs something that is not yet known. All that it sets
in motion lies in the clock's future, so the links still see transfers in time order.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from simulator.job import Job
from simulator.network import Clock, Link
from simulator.plan import Plan, input_bytes
from simulator.program import Program
from simulator.timeline import Timeline
from simulator.units import NS

_UNKNOWN = -1


@dataclass(slots=True)
class _Barrier:
    missing: int
    last_ps: int = 0
    waiting: list[int] = field(default_factory=list)


def execute(job: Job, program: Program, plan: Plan) -> Timeline:
    return _Engine(job, program, plan).run()


class _Engine:
    """An `execution` numbers (device, run, exchange), and a `transfer` (device, run, route)."""

    def __init__(self, job: Job, program: Program, plan: Plan):
        self.job, self.program, self.plan = job, program, plan
        self.cores = program.chip.devices_per_host
        self.devices, self.slice_size = job.hosts * self.cores, job.hosts_per_slice * self.cores
        self.clock = Clock()
        rates = plan.link_bytes_per_ps.tolist()
        self.egress = [Link(self.clock, rate, self._carried) for rate in rates]
        self.ingress = [Link(self.clock, rate, self._carried) for rate in rates]

        self.phases: list[list[list[int]]] = [[[], []] for _ in program.exchanges]
        for number, route in enumerate(plan.routes):
            self.phases[route.exchange][route.phase].append(number)
        self.exchanges, self.routes = len(program.exchanges), len(plan.routes)
        self.overhead_ps = plan.overhead_ps.ravel().tolist()
        self.effort = plan.effort.ravel().tolist()
        self.latency_ps = plan.latency_ps.ravel().tolist()

        # A gate opens when all its inputs are in. Gate 2e starts an all-reduce's second phase:
        # it needs the peers' pieces, and queues behind its own. Gate 2e + 1 starts the copy to the
        # device: it needs the last pieces, its own share unless one-to-one, and the recv op.
        inputs = []
        for exchange, (first, _) in zip(program.exchanges, self.phases, strict=True):
            inputs += [2 * len(first), len(first) + 1 + (exchange.transfer_type != "ONE_TO_ONE")]
        self.gate_missing = inputs * (self.devices * job.runs)
        self.gate_ps = [0] * len(self.gate_missing)

        executions, transfers = len(self.effort), len(self.latency_ps)
        self.to_host_start, self.to_host_end = [0] * executions, [0] * executions
        self.to_device_start, self.to_device_end = [0] * executions, [_UNKNOWN] * executions
        self.sent_start, self.sent_end = [0] * transfers, [0] * transfers
        self.destination_gate, self.links_left = [0] * transfers, [2] * transfers
        self.to_device_free_ps = [0] * self.devices
        self.awaited = [_UNKNOWN] * self.devices
        self.barriers: dict[tuple[int, int, int], _Barrier] = defaultdict(
            lambda: _Barrier(self.slice_size)
        )

        # Only these slots involve others; the ops between two of them are one sum.
        alone = ("compute", "callback", "while")
        self.meetings = [n for n, slot in enumerate(program.slots) if slot.role not in alone]
        self.waits_ps = np.zeros_like(plan.op_ps)
        self.start_waits_ps = np.zeros_like(plan.idle_ps)
        self.start_span = self.devices if job.barrier == "job" else self.slice_size
        self.start_barriers: dict[tuple[int, int], _Barrier] = defaultdict(
            lambda: _Barrier(self.start_span)
        )
        self.finished = 0
        self.processes = [self._device(device) for device in range(self.devices)]

    def run(self) -> Timeline:
        for device in range(self.devices):
            self.clock.at(0, self._resume, device)
        self.clock.run()
        if self.finished < self.devices:
            raise ValueError("the schedule deadlocks")
        return self._timeline()

    def _resume(self, now_ps: int, device: int) -> None:
        next(self.processes[device], None)

    def _device(self, device: int) -> Iterator[int]:
        """Yields whenever it has to wait for what is not yet known."""
        slots = [self.program.slots[number] for number in self.meetings]
        elapsed_ps = self.plan.op_ps[device].cumsum(axis=1) + self.plan.idle_ps[device][:, None]
        base_ps = free_ps = 0
        for run in range(self.job.runs):
            if self.job.barrier != "none":
                launch_ps = base_ps + int(self.plan.idle_ps[device, run])
                barrier = self.start_barriers[device // self.start_span, run]
                self._join(barrier, launch_ps)
                if barrier.missing:
                    barrier.waiting.append(device)
                    yield device
                self.start_waits_ps[device, run] = barrier.last_ps - launch_ps
                base_ps += barrier.last_ps - launch_ps
            first, waits_ps = (device * self.job.runs + run) * self.exchanges, []
            for slot, end_ps in zip(slots, elapsed_ps[run, self.meetings].tolist(), strict=True):
                now_ps = ready_ps = base_ps + end_ps
                role, execution = slot.role, first + slot.link
                if role == "send":
                    free_ps = self._stage_to_host(max(now_ps, free_ps), execution)
                elif role == "recv":
                    self._reach(2 * execution + 1, now_ps)
                elif role == "send-done":
                    ready_ps = self.to_host_end[execution]
                elif role == "recv-done":
                    if self.to_device_end[execution] == _UNKNOWN:
                        self.awaited[device] = execution
                        yield device
                    ready_ps = self.to_device_end[execution]
                else:
                    barrier = self.barriers[device // self.slice_size, run, slot.link]
                    if role != "ici-done":
                        self._join(barrier, now_ps)
                    if role != "ici-start":
                        if barrier.missing:
                            barrier.waiting.append(device)
                            yield device
                        ready_ps = barrier.last_ps + self.program.ici_ps[slot.link]
                waits_ps.append(ready_ps - now_ps if ready_ps > now_ps else 0)
                base_ps += waits_ps[-1]
            self.waits_ps[device, run, self.meetings] = waits_ps
            base_ps += int(elapsed_ps[run, -1])
        self.finished += 1

    def _join(self, barrier: _Barrier, now_ps: int) -> None:
        barrier.missing -= 1
        barrier.last_ps = max(barrier.last_ps, now_ps)
        if not barrier.missing:
            for device in barrier.waiting:
                self.clock.at(barrier.last_ps, self._resume, device)

    def _staging_ps(self, size_bytes: int) -> int:
        return round(size_bytes / self.job.staging_gbytes_per_s * NS)

    def _stage_to_host(self, now_ps: int, execution: int) -> int:
        exchange = self.program.exchanges[execution % self.exchanges]
        start_ps = now_ps + self.overhead_ps[execution]
        end_ps = start_ps + self._staging_ps(input_bytes(exchange, self.job.slices))
        self.to_host_start[execution], self.to_host_end[execution] = start_ps, end_ps
        self.clock.at(end_ps, self._send, 2 * execution)
        if exchange.transfer_type not in ("ONE_TO_ONE", "ALL_REDUCE"):
            self._reach(2 * execution + 1, end_ps)
        return end_ps

    def _send(self, now_ps: int, execution_and_phase: int) -> None:
        execution, phase = divmod(execution_and_phase, 2)
        device_run, exchange = divmod(execution, self.exchanges)
        device, run = divmod(device_run, self.job.runs)
        routes = self.phases[exchange][phase]
        is_last = phase == 1 or not self.phases[exchange][1]
        size_bytes = self.plan.routes[routes[0]].size_bytes * self.effort[execution]
        transfers = [device_run * self.routes + route for route in routes]
        self.egress[device // self.cores].carry(now_ps, size_bytes, transfers)
        for route, transfer in zip(routes, transfers, strict=True):
            peer = (device + self.plan.routes[route].shift * self.slice_size) % self.devices
            theirs = (peer * self.job.runs + run) * self.exchanges + exchange
            self.sent_start[transfer] = now_ps
            self.destination_gate[transfer] = 2 * theirs + is_last
            self.ingress[peer // self.cores].carry(now_ps, size_bytes, (transfer,))

    def _carried(self, now_ps: int, transfer: int) -> None:
        """A transfer needs its share of both hosts' links, and then the latency."""
        self.links_left[transfer] -= 1
        if self.links_left[transfer]:
            return
        self.sent_end[transfer] = end_ps = now_ps + self.latency_ps[transfer]
        self._reach(self.destination_gate[transfer], end_ps)
        if self.destination_gate[transfer] % 2 == 0:
            device_run, route = divmod(transfer, self.routes)
            execution = device_run * self.exchanges + self.plan.routes[route].exchange
            self._reach(2 * execution, now_ps)

    def _reach(self, gate: int, time_ps: int) -> None:
        if time_ps > self.gate_ps[gate]:
            self.gate_ps[gate] = time_ps
        self.gate_missing[gate] -= 1
        if self.gate_missing[gate]:
            return
        if gate % 2:
            self.clock.at(self.gate_ps[gate], self._stage_to_device, gate // 2)
        else:
            self.clock.at(self.gate_ps[gate], self._send, gate + 1)
            self._reach(gate + 1, self.gate_ps[gate])

    def _stage_to_device(self, now_ps: int, execution: int) -> None:
        device = execution // (self.exchanges * self.job.runs)
        size_bytes = self.program.exchanges[execution % self.exchanges].received_bytes
        self.to_device_start[execution] = start_ps = max(now_ps, self.to_device_free_ps[device])
        self.to_device_end[execution] = start_ps + self._staging_ps(size_bytes)
        self.to_device_free_ps[device] = self.to_device_end[execution]
        if self.awaited[device] == execution:
            self._resume(now_ps, device)

    def _timeline(self) -> Timeline:
        def array(values: list[int]) -> np.ndarray:
            shape = self.devices, self.job.runs, len(values) // (self.devices * self.job.runs)
            return np.array(values, np.int64).reshape(shape)

        durations = self.plan.op_ps + self.waits_ps
        advances = durations.copy()
        advances[:, :, 0] += self.plan.idle_ps + self.start_waits_ps
        op_end = advances.reshape(self.devices, -1).cumsum(axis=1).reshape(advances.shape)
        sent = array(self.sent_start), array(self.sent_end)
        shifts = np.array([route.shift for route in self.plan.routes], np.int64)
        senders = (np.arange(self.devices)[:, None, None] - shifts * self.slice_size) % self.devices
        return Timeline(
            launch=(op_end - durations)[:, :, :1] - self.start_waits_ps[:, :, None],
            op_start=op_end - durations,
            op_end=op_end,
            overhead_start=array(self.to_host_start) - self.plan.overhead_ps,
            to_host_start=array(self.to_host_start),
            to_host_end=array(self.to_host_end),
            to_device_start=array(self.to_device_start),
            to_device_end=array(self.to_device_end),
            sent_start=sent[0],
            sent_end=sent[1],
            received_start=np.take_along_axis(sent[0], senders, axis=0),
            received_end=np.take_along_axis(sent[1], senders, axis=0),
        )
