"""Sum a thread's time by call stack. Stacks with little time are merged into their callers."""

from collections.abc import Iterable

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.scan import OutOfOrderError
from megascale._native.stack_pass import StackPass
from megascale.model import intervals
from megascale.read.trace import Events
from megascale.summary.host.threads import HostThreads

# A stack's time goes to its caller unless it has this share of all, or this much in one group.
_LEAST_SHARE, _LONG_PS = 1 / 2000, 5 * 10**9


def time_by_stack(
    host: HostThreads, thread: int, pieces: Array
) -> tuple[list[tuple[str, ...]], Columns]:
    """The stacks, and a table of `group`, `stack` and `weighted_ps`.

    Only time in `pieces` counts. They are rows of start, end, weight and group: see StackPass.
    """
    try:
        rows = _passed(host, pieces, host.batches(thread))
    except OutOfOrderError:
        rows = _passed(host, pieces, [_sorted_events(host, thread, pieces)])
    total, parent = rows["total"], rows["parent"]
    _, first, path = np.unique(rows["path"], return_index=True, return_inverse=True)
    is_kept = arrays.sums_by(path, total, len(first)) >= _LEAST_SHARE * total[parent < 0].sum()
    is_kept[path[(total >= _LONG_PS * pieces[:, 2].max()) | (parent < 0)]] = True
    # A caller has all the time of what it calls, so a kept stack's callers are kept too.
    stacks: dict[int, tuple[str, ...]] = {}
    for row in np.sort(first[is_kept]).tolist():
        caller = stacks[path[parent[row]]] if parent[row] >= 0 else None
        stacks[path[row]] = () if caller is None else (*caller, host.names[rows["name"][row]])
    callees = np.flatnonzero(is_kept[path] & (parent >= 0))
    own_ps = total - arrays.sums_by(parent[callees], total[callees], len(total))
    place = np.zeros(len(first), np.int64)
    place[[*stacks]] = np.arange(len(stacks))
    found = {"group": rows["group"], "stack": place[path], "weighted_ps": own_ps}
    return [*stacks.values()], arrays.select(found, is_kept[path] & (own_ps > 0))


def _passed(host: HostThreads, pieces: Array, batches: Iterable[Events]) -> Columns:
    stack_pass = StackPass(pieces)
    for batch in batches:
        stack_pass.add(host.name_of_row[batch.row], batch.start_ps, batch.end_ps)
    return stack_pass.finish()


def _sorted_events(host: HostThreads, thread: int, pieces: Array) -> Events:
    """For a thread whose events are out of order. Only those in a piece are held."""
    spans = intervals.merge(pieces[:, 0], pieces[:, 1])
    events = Events.concat(
        [
            batch.take(np.flatnonzero(intervals.overlaps(batch.start_ps, batch.end_ps, *spans)))
            for batch in host.batches(thread)
        ]
    )
    return events.take(np.lexsort((-events.duration_ps, events.start_ps)))
