"""Cut each device's steps at its sends and recv-dones, and find where devices met in between."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.pairing import STALLED_PS
from megascale.analysis.job import Job
from megascale.analysis.replay.record import Stretches
from megascale.analysis.steps.parts import Core, own_gaps_ps


def read_device(job: Job, core: Core, chosen: Array) -> Columns:
    """One device's stretches and occurrences in the chosen steps. Moments are on its own clock."""
    every = job.detailed_steps(*core)
    steps = arrays.select(every, chosen)
    found, step = _occurrences(job, core, steps)
    first_ps, last_ps = steps["start_ps"], steps["start_ps"] + steps["step_ps"]
    # Lay the steps end to end, so that one sort puts all their events in order.
    moved_ps = arrays.running_total(steps["step_ps"] + 1)[:-1] - first_ps
    event_moved_ps = np.concatenate([moved_ps, moved_ps[step], moved_ps[step], moved_ps])
    reached_ps = np.concatenate([first_ps, found["start_ps"], found["wait_ps"], last_ps])
    order = np.argsort(reached_ps + event_moved_ps, kind="stable")
    event = np.empty_like(order)
    event[order] = np.arange(len(order))
    launch, send, recv_done, step_end = np.split(
        event, np.cumsum([len(chosen), len(step), len(step)])
    )

    left_ps = np.concatenate([first_ps, found["start_ps"], found["end_ps"], last_ps])[order]
    reached_ps = reached_ps[order]
    length_ps = np.append(0.0, reached_ps[1:] - left_ps[:-1])
    length_ps[launch] = 0
    ici_before_ps = steps["ici_at_start_ps"]
    ici_at_ps = (
        ici_before_ps,
        found["ici_at_start_ps"],
        found["ici_at_wait_ps"],
        ici_before_ps + steps["ici_ps"],
    )
    in_slice_ps = np.clip(np.diff(np.concatenate(ici_at_ps)[order], prepend=0), 0, length_ps)

    def next_event(time_ps: Array) -> tuple[Array, Array]:
        after = np.searchsorted(reached_ps + event_moved_ps[order], time_ps + moved_ps[step])
        after = np.clip(after, send, recv_done)
        return after, reached_ps[after] - time_ps

    waited = found["staged_ps"] > found["start_ps"]
    send_done_ps = (found["stall_ps"] - (found["end_ps"] - found["wait_ps"])) * waited
    after_send_done, after_send_done_ps = next_event(found["staged_ps"])
    # A runtime may leave the copy back until the core waits for it.
    on_demand = np.abs(found["returned_ps"] - found["copy_back_ps"] - found["wait_ps"]) < STALLED_PS
    after_recv, after_recv_ps = next_event(
        np.where(on_demand, found["wait_ps"], found["posted_ps"])
    )
    compute_ps = length_ps - in_slice_ps - np.bincount(after_send_done, send_done_ps, len(order))

    # A step ends with the gap before the next, and a barrier may be on either side of its start.
    # Both are played before the step that they delay, so that they are weighed with it.
    compute_ps[launch + 1] -= steps["run_barrier_ps"]
    compute_ps[step_end] -= steps["barrier_ps"] - steps["run_barrier_ps"]
    in_slice_ps[launch] = steps["barrier_ps"]
    launch_ps = np.zeros(len(order))
    gaps_ps = np.maximum(own_gaps_ps(every), 0)
    launch_ps[launch] = gaps_ps[chosen - 1]
    compute_ps[step_end] -= gaps_ps[chosen]
    return found | {
        "match": job.matching_codes[found["collective"]],
        "moved_ps": moved_ps[step],
        "step_ps": steps["step_ps"],
        **{"launch": launch, "send": send, "recv_done": recv_done, "step_end": step_end},
        **{"reached_ps": reached_ps, "compute_ps": compute_ps, "launch_ps": launch_ps},
        "in_slice_ps": in_slice_ps,
        "send_done_ps": send_done_ps,
        "after_send_done": np.where(waited, after_send_done, -1),
        "after_send_done_ps": after_send_done_ps,
        "after_recv": after_recv,
        "after_recv_ps": after_recv_ps,
    }


def _occurrences(job: Job, core: Core, steps: Columns) -> tuple[Columns, Array]:
    """Those wholly inside each of the steps, in the order of their sends; and each one's step."""
    every, tables = job.core_occurrences(*core), job.hosts[core[0]].tables
    order = np.argsort(every["start_ps"], kind="stable")
    last_ps = steps["start_ps"] + steps["step_ps"]
    first, stop = np.searchsorted(every["start_ps"][order], [steps["start_ps"], last_ps])
    step, place = arrays.spread(stop - first)
    rows = order[first[step] + place]
    inside = every["end_ps"][rows] <= last_ps[step]
    rows, step = rows[inside], step[inside]
    found = arrays.select(every, rows)
    found["row"] = rows + np.searchsorted(tables["occurrences"]["core"], core[1])
    for name, column in tables["waits"].items():
        found[name] = column[found["row"]] if len(column) else np.full(len(rows), -1)
    # The older record does not say whose a copy is, so there only a send-done that waited is sure.
    is_named = job.hosts[core[0]].transfer_record == "action_graph"
    found["is_copied_sure"] = (found["staged_ps"] > found["start_ps"]) | is_named
    return found, step


def join_stretches(
    job: Job, times: Columns, hosts: Array, slices: Array, weights: Array
) -> Stretches:
    """Work out where the devices waited for each other, and leave those waits out.

    `times` has a row for each device. `hosts` and `slices` say where each is.
    """
    slices = arrays.numbered(slices)[1]
    held_ps = times["in_slice_ps"]
    meeting = np.tile(slices[:, None], held_ps.shape[1])
    # If a whole slice waited in `barrier-cores`, the barrier is the job's.
    launch = times["launch"][0]
    of_slices_ps = _least_by(slices, held_ps[:, launch])
    if (of_slices_ps - of_slices_ps.min(axis=0) > STALLED_PS).any():
        meeting[:, launch] = 0
    # The last to come waited for nobody.
    in_slice_ps = _least_by(slices, held_ps)
    # But a slice that is not all here also waits for hosts that a change would reach.
    hosts_here = np.bincount(arrays.distinct(slices + hosts * len(slices)) % len(slices))
    is_part = hosts_here * (job.topology.slice_count or 1) < (job.topology.host_count or 1)
    in_slice_ps[is_part[slices]] = held_ps.min(axis=0)
    in_slice_ps[:, launch] = _least_by(meeting[:, launch[0]], held_ps[:, launch])

    # Devices leave a meeting together. Only a host's own devices are sure to share a clock.
    behind_ps = times["reached_ps"] - _least_by(hosts, times["reached_ps"])
    behind_ps[:, launch] = 0
    return Stretches(
        weights=weights,
        step_ends=times["step_end"][0],
        compute_ps=times["compute_ps"],
        launch_ps=times["launch_ps"],
        in_slice_ps=in_slice_ps,
        meeting=np.where(held_ps.max(axis=0) > STALLED_PS, meeting, -1),
        leeway_ps=behind_ps.astype(float),
    )


def _least_by(groups: Array, times_ps: Array) -> Array:
    """In place of each row, the least of the rows in its group."""
    least_ps = np.empty_like(times_ps)
    for rows in arrays.groups(groups).values():
        least_ps[rows] = times_ps[rows].min(axis=0)
    return least_ps
