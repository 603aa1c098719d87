"""Pair each send with its recv-done. The definitions are in docs/metrics.md."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns, running_total
from megascale.model import intervals
from megascale.model.tables.summary import OP_TIMES
from megascale.summary.op_kinds import RECV, RECV_DONE, SEND, SEND_DONE

# A done op that finds its data ready takes a few microseconds.
STALLED_PS = 20_000_000


def occurrences(
    start: Array, duration: Array, role: Array, collective: Array, dropped: tuple[Array, Array]
) -> tuple[Columns, int]:
    """From all of a core's host-transfer ops, in order. Callbacks have collective -1.

    Returns the occurrences, by collective and then time, and how many were left unfinished.
    """
    busy = running_total(duration)
    own = np.flatnonzero(collective >= 0)
    own = own[arrays.stable_order(collective[own])]
    own_role, own_duration = role[own], duration[own]
    edges = np.flatnonzero((own_role == SEND) | (own_role == RECV_DONE))
    first, last = edges[:-1], edges[1:]
    paired = (own_role[first] == SEND) & (own_role[last] == RECV_DONE)
    paired &= collective[own[first]] == collective[own[last]]
    first, last = first[paired], last[paired]
    unfinished = len(edges) - 2 * len(first)
    if len(dropped[0]):
        ends = start[own[last]] + duration[own[last]]
        whole = ~intervals.overlaps(start[own[first]], ends, *dropped)
        first, last = first[whole], last[whole]
    send, done = own[first], own[last]

    def inside(wanted: int) -> Array:
        total = running_total(own_duration * (own_role == wanted))
        return total[last + 1] - total[first]

    times = (duration[send], inside(SEND_DONE), inside(RECV), duration[done])
    found = {
        "collective": collective[send],
        "start_ps": start[send],
        "wait_ps": start[done],
        "end_ps": start[done] + duration[done],
        "stall_ps": sum(times[1:], times[0]),
        # Ops that overlap could otherwise take it below nothing.
        "slack_ps": np.maximum(start[done] - start[send] - (busy[done] - busy[send]), 0),
        **dict(zip(OP_TIMES, times, strict=True)),
    }
    waited = (own_role == SEND_DONE) & (own_duration > STALLED_PS)
    latest = np.maximum.accumulate(np.where(waited, np.arange(len(own)), 0))[last]
    left_chip = start[own[latest]] + own_duration[latest]
    found["staged_ps"] = np.where(latest > first, left_chip, found["start_ps"])
    return found, unfinished


def totals(found: Columns) -> Columns:
    """A row for each collective."""
    starts = arrays.run_starts(found["collective"])
    summed = {name: found[name] for name in ("slack_ps", *OP_TIMES)}
    summed["observed_ps"] = found["end_ps"] - found["start_ps"]
    summed["occurrences"] = np.ones(len(found["start_ps"]), np.int64)
    sums = {name: np.add.reduceat(values, starts) for name, values in summed.items()}
    return {"collective": found["collective"][starts], **sums}
