"""Pair each send with its recv-done. The definitions are in docs/metrics.md."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.pairing import STALLED_PS as STALLED_PS
from megascale._native.pairing import pair_transfers
from megascale.model import intervals
from megascale.model.tables.summary import OP_TIMES


def occurrences(
    start: Array, duration: Array, role: Array, collective: Array, dropped: tuple[Array, Array]
) -> tuple[Columns, int]:
    """As `pair_transfers`, with a role and a collective for each event."""
    found, unfinished = pair_transfers(np.arange(len(start)), start, duration, role, collective)
    return outside(found, dropped), unfinished


def outside(found: Columns, dropped: tuple[Array, Array]) -> Columns:
    """The occurrences that touch no stretch of time in which events were lost."""
    if not len(dropped[0]):
        return found
    return arrays.select(found, ~intervals.overlaps(found["start_ps"], found["end_ps"], *dropped))


def totals(found: Columns) -> Columns:
    """A row for each collective."""
    starts = arrays.run_starts(found["collective"])
    summed = {name: found[name] for name in ("slack_ps", *OP_TIMES)}
    summed["observed_ps"] = found["end_ps"] - found["start_ps"]
    summed["occurrences"] = np.ones(len(found["start_ps"]), np.int64)
    sums = {name: np.add.reduceat(values, starts) for name, values in summed.items()}
    return {"collective": found["collective"][starts], **sums}
