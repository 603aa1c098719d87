"""Pair the ops that start and end each collective, with NumPy. collective_pass.c does it in C."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns, running_total

SEND, RECV, SEND_DONE, RECV_DONE = range(4)  # a host transfer's roles
SYNCHRONOUS, START, UPDATE, DONE = range(4)  # an ICI op's
# A done op that finds its data ready takes a few microseconds.
STALLED_PS = 20_000_000

_DCN_COLUMNS = (
    *("start_ps", "staged_ps", "posted_ps", "wait_ps", "end_ps", "stall_ps", "slack_ps"),
    *("send_ps", "send_done_ps", "recv_ps", "recv_done_ps"),
)
_ICI_COLUMNS = ("end_ps", "exposed_ps", "in_flight_ps")


def pair_transfers(
    start: Array, duration: Array, role: Array, collective: Array
) -> tuple[Columns, int]:
    """A row for each send and its recv-done, by collective and then time; and how many had no pair.

    Every argument has a value for each of a core's host transfer events, in order.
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
    send, done = own[first], own[last]

    def inside(wanted: int) -> Array:
        total = running_total(own_duration * (own_role == wanted))
        return total[last + 1] - total[first]

    def of_the_last(wanted: Array, times: Array) -> Array:
        """The time of the last wanted op of each occurrence, or else of its send."""
        latest = np.maximum.accumulate(np.where(wanted, np.arange(len(own)), 0))[last]
        return np.where(latest > first, times[own[latest]], start[send])

    staged = of_the_last((own_role == SEND_DONE) & (own_duration > STALLED_PS), start + duration)
    posted = of_the_last(own_role == RECV, start)
    times = (duration[send], inside(SEND_DONE), inside(RECV), duration[done])
    # Ops that overlap could otherwise make it negative.
    slack = np.maximum(start[done] - start[send] - (busy[done] - busy[send]), 0)
    end, stall = start[done] + duration[done], sum(times[1:], times[0])
    columns = (start[send], staged, posted, start[done], end, stall, slack, *times)
    unfinished = len(edges) - 2 * len(send)
    found = dict(zip(_DCN_COLUMNS, columns, strict=True))
    return {"collective": collective[send].astype(np.int64), **found}, unfinished


def pair_ici(start: Array, duration: Array, end: Array, role: Array, collective: Array) -> Columns:
    """A row for each time that a whole ICI collective ran, from events sorted by collective.

    `start` and `duration` are by the chip's clock, and `end` by the host's.
    """
    edges = np.flatnonzero(role != UPDATE)
    following = np.append(edges[1:], edges[-1:])
    alone = role[edges] == SYNCHRONOUS
    paired = (role[edges] == START) & (role[following] == DONE)
    paired &= collective[edges] == collective[following]
    first, last = edges[alone | paired], np.where(alone, edges, following)[alone | paired]
    held = running_total(duration)
    exposed = held[last + 1] - held[first]
    in_flight = np.maximum(start[last] + duration[last] - start[first], exposed)
    found = dict(zip(_ICI_COLUMNS, (end[last], exposed, in_flight), strict=True))
    return {"op": collective[first].astype(np.int64), **found}
