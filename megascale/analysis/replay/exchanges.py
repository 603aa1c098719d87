"""Read what each host did for each occurrence, from its send to its recv-done.

`times` has a row for each device, with the columns of `stretches.read_device`.
"""

import numpy as np

from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job
from megascale.analysis.replay.record import Exchanges, Stretches
from megascale.analysis.replay.stages import Stages


def read_exchanges(
    job: Job, times: Columns, stretches: Stretches, stages: Stages, together: Array
) -> Exchanges:
    code = times["collective"][0]
    copied_ps = np.where(times["copied_ps"] < 0, times["staged_ps"], times["copied_ps"])
    copied_ps = np.clip(copied_ps, times["start_ps"], times["end_ps"])
    turn_ps = copied_ps - _turns_ps(times, copied_ps)
    # Copies that ran side by side took only what each added to the one before.
    most_ps = np.where(times["is_copied_sure"], turn_ps, np.inf)
    copy_out_ps = np.where(
        times["copy_out_ps"] < 0, turn_ps, np.minimum(times["copy_out_ps"], most_ps)
    )

    recorded_ps = [times[f"{name}_ps"] for name in ("wait", "arrived", "reduced", "returned")]
    rest_ps = np.maximum(times["end_ps"] - np.max([copied_ps, *recorded_ps], axis=0), 0)
    # With no record, the rest is the time of the transfers that the collective's size implies.
    is_implied = (times["arrived_ps"] < 0) & np.isfinite(job.traffic.link_bytes[code])
    return Exchanges(
        together=together,
        collective=code,
        send=times["send"][0],
        recv_done=times["recv_done"][0],
        chunks=stages.chunks,
        rounds=stages.rounds,
        needs_own_data=np.array([not c.is_one_to_one for c in job.collectives], bool)[code],
        setup_ps=np.maximum(turn_ps - copy_out_ps, 0),
        copy_out_ps=copy_out_ps,
        reduce_ps=np.maximum(times["reducing_ps"], 0),
        copy_back_ps=np.maximum(times["copy_back_ps"], 0),
        delay_ps=rest_ps * ~is_implied,
        after_recv=times["after_recv"],
        after_recv_ps=times["after_recv_ps"],
        after_send_done=times["after_send_done"],
        after_send_done_ps=_own_work_after_send_done_ps(times, stretches),
    )


def _turns_ps(times: Columns, copied_ps: Array) -> Array:
    """When each copy off the chip could begin, as a device makes one at a time."""
    turns_ps = times["start_ps"].copy()
    ended_ps = np.maximum.accumulate(copied_ps + times["moved_ps"], axis=1)
    turns_ps[:, 1:] = np.maximum(turns_ps[:, 1:], ended_ps[:, :-1] - times["moved_ps"][:, 1:])
    return np.minimum(turns_ps, copied_ps)


def _own_work_after_send_done_ps(times: Columns, stretches: Stretches) -> Array:
    """From each send-done until the next event, less the device's waits in between."""
    after = times["after_send_done"]
    waits_ps = np.take_along_axis(times["in_slice_ps"] - stretches.in_slice_ps, after, axis=1)
    for device, stalls_ps in enumerate(times["send_done_ps"]):
        order = np.lexsort((times["staged_ps"][device], after[device]))
        so_far_ps, stretch = np.cumsum(stalls_ps[order]), after[device, order]
        last = np.searchsorted(stretch, stretch, "right") - 1
        waits_ps[device, order] += so_far_ps[last] - so_far_ps
    own_ps: Array = np.maximum(times["after_send_done_ps"] - waits_ps, 0)
    return own_ps
