"""Play a record: turn it into tasks that wait for each other, and see when each step ends."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale._native.task_graph import NO_RESOURCE, TaskGraph
from megascale.analysis.replay.record import Record, Stretches


def step_ps(record: Record, with_dcn: bool = True) -> float:
    """The mean step."""
    graph = TaskGraph(links=2 * len(arrays.distinct(record.hosts)))
    ready, begun, done = _add_devices(graph, record.stretches)
    if with_dcn:
        _add_exchanges(graph, record, ready, begun, done)
    ends_ps = graph.play()[done[:, record.stretches.step_ends]].mean(axis=0)
    return float(np.diff(ends_ps, prepend=0) @ record.stretches.weights)


def _add_devices(graph: TaskGraph, own: Stretches) -> tuple[Array, Array, Array]:
    """For each device and event: when it has done its own work, has met the others, and goes on."""
    own_ps = own.compute_ps + own.launch_ps + own.in_slice_ps
    ready, begun, done = graph.tasks(np.zeros((3, *own_ps.shape)))
    graph.edges(graph.tasks(0, earliest=0), ready[:, 0], own_ps[:, 0])
    graph.edges(done[:, :-1], ready[:, 1:], own_ps[:, 1:])
    graph.edges(ready, begun)
    graph.edges(begun, done)

    meets = own.meeting >= 0
    meetings = graph.tasks(np.zeros((own.meeting.max(initial=0) + 1, own_ps.shape[1])))
    meeting = np.take_along_axis(meetings, own.meeting, axis=0)[meets]
    graph.edges(ready[meets], meeting, -own.leeway_ps[meets])
    # As far as a device has more to compute than others, it does that after they have met.
    after_ps = np.minimum(own.leeway_ps, own.compute_ps - own.compute_ps.min(axis=0))
    graph.edges(meeting, begun[meets], after_ps[meets])
    return ready, begun, done


def _add_exchanges(
    graph: TaskGraph, record: Record, ready: Array, begun: Array, done: Array
) -> None:
    own, sent = record.exchanges, record.transfers
    copy_out, reduce, copy_back = graph.links + np.arange(3 * len(ready)).reshape(3, -1, 1)

    # A task for each chunk: before each round, when it can be sent, and once after the last.
    of_stage, number = arrays.spread(own.chunks * (own.rounds + 1))
    chunks = own.chunks[of_stage]
    is_copy, is_sum = number < chunks, number // chunks == 1
    work_ps = (
        own.copy_out_ps[:, of_stage] * is_copy + own.reduce_ps[:, of_stage] * is_sum
    ) / chunks
    work_ps[:, number == 0] += own.setup_ps
    queue = np.where(is_copy, copy_out, np.where(work_ps > 0, reduce, NO_RESOURCE))
    stages = graph.tasks(work_ps, queue)
    graph.edges(begun[:, own.send[of_stage[is_copy]]], stages[:, is_copy])
    later = np.flatnonzero(~is_copy & own.needs_own_data[of_stage])
    graph.edges(stages[:, later - chunks[later]], stages[:, later])

    # A transfer is over when both the sender's link and the receiver's have carried it.
    first = np.flatnonzero(number == 0)
    stage = first[sent.occurrence] + sent.stage
    crossings = graph.tasks(_link_work_ps(record), _links(record), share=sent.share)
    gates = graph.tasks(np.zeros((own.together.max() + 1, len(number))))[own.together]
    graph.edges(stages, gates)
    graph.edges(gates[sent.sender, stage], crossings, sent.late_ps)
    graph.edges(crossings, stages[sent.receiver, stage + chunks[stage]], sent.delay_ps)

    # The copy back waits for `recv` as well, and a `send-done` for the last chunk to leave.
    last = np.flatnonzero(number // chunks == own.rounds[of_stage])
    of_copy = of_stage[last]
    copies = graph.tasks(own.copy_back_ps[:, of_copy] / chunks[last], copy_back)
    graph.edges(stages[:, last], copies)
    after_recv = np.take_along_axis(begun, own.after_recv, axis=1)
    graph.edges(after_recv[:, of_copy], copies, -own.after_recv_ps[:, of_copy])
    graph.edges(copies, done[:, own.recv_done[of_copy]], own.delay_ps[:, of_copy])
    device, waited = np.nonzero(own.after_send_done >= 0)
    graph.edges(
        stages[device, (first + own.chunks - 1)[waited]],
        ready[device, own.after_send_done[device, waited]],
        own.after_send_done_ps[device, waited],
    )


def _links(record: Record) -> Array:
    """For each transfer, the number of its sender's outward link, and of its receiver's inward."""
    host, sent = arrays.numbered(record.hosts)[1], record.transfers
    return np.stack([2 * host[sent.sender], 2 * host[sent.receiver] + 1])


def _link_work_ps(record: Record) -> Array:
    """What each transfer needs of the sender's link, and of the receiver's."""
    sent, rates = record.transfers, record.gbps
    sending = np.minimum(rates[sent.host], rates[record.hosts[sent.sender]])
    work_ps: Array = sent.bytes * 8e3 / np.stack([sending, rates[record.hosts[sent.receiver]]])
    return work_ps


def overlapped_step_ps(record: Record) -> float:
    """With perfect overlap, a step takes as long as its busiest device or its busiest link."""
    own = record.stretches
    busy_ps = own.a_step_ps(own.compute_ps + own.launch_ps + own.in_slice_ps).max()
    return max(float(busy_ps), _on_the_busiest_link(record, _link_work_ps(record)))


def busiest_link_bytes(record: Record) -> float:
    return _on_the_busiest_link(record, np.stack([record.transfers.bytes] * 2))


def _on_the_busiest_link(record: Record, amounts: Array) -> float:
    """In the mean step. `amounts` has each transfer's on the sender's link, and the receiver's."""
    own, sent = record.stretches, record.transfers
    weight = own.weights[np.searchsorted(own.step_ends, record.exchanges.send)][sent.occurrence]
    return float(np.bincount(_links(record).ravel(), (amounts * weight).ravel()).max(initial=0))
