"""Pair the ops that start and end each collective. docs/metrics.md has the definitions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns, running_total
from megascale._native import c_extension

SEND, RECV, SEND_DONE, RECV_DONE = range(4)  # a host transfer's roles
SYNCHRONOUS, START, UPDATE, DONE = range(4)  # an ICI op's
# A done op that finds its data ready takes a few microseconds.
STALLED_PS = 20_000_000

# In the order in which pairing.c writes them.
_DCN_COLUMNS = (
    *("start_ps", "staged_ps", "wait_ps", "end_ps", "stall_ps", "slack_ps"),
    *("send_ps", "send_done_ps", "recv_ps", "recv_done_ps"),
)
_ICI_COLUMNS = ("end_ps", "exposed_ps", "in_flight_ps")
_STATE_WORDS = 8


def pair_transfers(
    op: Array, start: Array, duration: Array, role: Array, collective: Array
) -> tuple[Columns, int]:
    """A row for each send and its recv-done, by collective and then time; and how many had no pair.

    The first three are a core's events in order, and the last two have a value for each op. An op
    that is no host transfer has role -1, and a callback has collective -1.
    """
    if extension := c_extension():
        events = _contiguous(op, start, duration)
        pair = partial(extension.pair_transfers, *events, STALLED_PS)
        found, edges = _in_c(pair, role, collective, _DCN_COLUMNS)
    else:
        own = np.flatnonzero(role[op] >= 0)
        found, edges = _transfers(start[own], duration[own], role[op[own]], collective[op[own]])
    return found, edges - 2 * arrays.rows_of(found)


def pair_ici(
    op: Array, start: Array, duration: Array, end: Array, role: Array, collective: Array
) -> Columns:
    """A row for each time that a whole ICI collective ran, by collective and then time.

    `start` and `duration` are by the chip's clock, and `end` by the host's. The rest are as for
    `pair_transfers`.
    """
    if extension := c_extension():
        events = _contiguous(op, start, duration, end)
        pair = partial(extension.pair_ici, *events)
        return _in_c(pair, role, collective, _ICI_COLUMNS)[0]
    own = np.flatnonzero(role[op] >= 0)
    own = own[arrays.stable_order(collective[op[own]])]
    return _ici(start[own], duration[own], end[own], role[op[own]], collective[op[own]])


def _contiguous(op: Array, *times: Array) -> list[Array]:
    return [np.ascontiguousarray(op, np.int32), *(np.ascontiguousarray(t, np.int64) for t in times)]


def _in_c(
    pair: Callable[..., int], role: Array, collective: Array, names: Sequence[str]
) -> tuple[Columns, int]:
    """Count each collective's rows first, so that the second pass can write them in order."""
    roles = np.stack([role, collective], axis=1).astype(np.int32)
    counts = np.zeros(collective.max(initial=-1) + 1, np.int64)
    state = np.zeros((2, len(counts), _STATE_WORDS), np.int64)
    pair(roles, state[0], counts, np.empty(0, np.int64))
    cells = np.empty((len(names), counts.sum()), np.int64)
    result = pair(roles, state[1], running_total(counts)[:-1], cells)
    found = {"collective": np.repeat(np.arange(len(counts)), counts)}
    return found | dict(zip(names, cells, strict=True)), result


def _transfers(
    start: Array, duration: Array, role: Array, collective: Array
) -> tuple[Columns, int]:
    """The twin of pair_transfers in pairing.c. Every argument has a value for each event."""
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

    waited = (own_role == SEND_DONE) & (own_duration > STALLED_PS)
    latest = np.maximum.accumulate(np.where(waited, np.arange(len(own)), 0))[last]
    staged = np.where(latest > first, start[own[latest]] + own_duration[latest], start[send])
    times = (duration[send], inside(SEND_DONE), inside(RECV), duration[done])
    # Ops that overlap could otherwise make it negative.
    slack = np.maximum(start[done] - start[send] - (busy[done] - busy[send]), 0)
    end, stall = start[done] + duration[done], sum(times[1:], times[0])
    columns = (start[send], staged, start[done], end, stall, slack, *times)
    found = dict(zip(_DCN_COLUMNS, columns, strict=True))
    return {"collective": collective[send].astype(np.int64), **found}, len(edges)


def _ici(start: Array, duration: Array, end: Array, role: Array, collective: Array) -> Columns:
    """The twin of pair_ici in pairing.c, for events that are sorted by collective."""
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
    return {"collective": collective[first].astype(np.int64), **found}
