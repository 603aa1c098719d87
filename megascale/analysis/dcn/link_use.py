"""How much one direction of a link carried while it had transfers of each peer in flight.

A transfer waits for one of its two links, and that link is full for as long as it does. So what a
link carried during a pair's transfers, for anyone, is its rate if it held them up, and less if not.
"""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns

_MOST = 0.9  # of a period's bytes. Fewer than the rest are ever held up by lost packets


def busy_periods(peer: Array, start_ps: Array, end_ps: Array, size_bytes: Array) -> Columns:
    """A row for each time that a peer had transfers in flight without a break, by peer and time.

    Other peers' transfers overlap it, and how much of them crossed just then is not recorded.
    `bytes` takes each to keep a steady rate, and `equal_bytes` to go as fast as this peer's.
    """
    order = np.lexsort((start_ps, peer))
    peer, size_bytes = peer[order], size_bytes[order]
    start_ps, end_ps = (ps[order] - float(start_ps.min()) for ps in (start_ps, end_ps))
    # Lay the peers end to end, so that one pass does them all.
    apart_ps = peer * (end_ps.max() + 1)
    reached_ps = np.maximum.accumulate(end_ps + apart_ps)
    first = np.flatnonzero(np.append(True, (start_ps + apart_ps)[1:] > reached_ps[:-1]))
    end_ps = _without_tails(first, start_ps, end_ps, size_bytes)
    edges_ps = np.stack([start_ps[first], np.maximum.reduceat(end_ps, first)])

    times_ps = np.append(start_ps, end_ps)
    order = np.argsort(times_ps)

    def carried(amounts: Array) -> Array:
        """In each period, if each transfer's amount is spread evenly over its time."""
        rates = amounts / (end_ps - start_ps)
        level = np.cumsum(np.append(rates, -rates)[order])[:-1]
        so_far = arrays.running_total(level * np.diff(times_ps[order]))
        within: Array = np.diff(np.interp(edges_ps, times_ps[order], so_far), axis=0)[0]
        return within

    own_bytes, own_ps = (np.add.reduceat(each, first) for each in (size_bytes, end_ps - start_ps))
    return {
        "peer": peer[first],
        "length_ps": edges_ps[1] - edges_ps[0],
        "bytes": np.maximum(carried(size_bytes), own_bytes),
        "equal_bytes": own_bytes * carried(end_ps - start_ps) / own_ps,
    }


def _without_tails(first: Array, start_ps: Array, end_ps: Array, size_bytes: Array) -> Array:
    """Cut short any transfer that ends long after its link could have carried it.

    Periods begin at the rows `first`. Once most of one's bytes have come, the rest need no longer
    than the same rate takes.
    """
    period = arrays.spread(np.diff(first, append=len(end_ps)))[0]
    order = np.lexsort((end_ps, period))
    so_far = arrays.running_total(size_bytes[order])
    total = np.add.reduceat(size_bytes, first)
    most = np.searchsorted(so_far[1:], so_far[first] + _MOST * total)
    come_ps, come_bytes = end_ps[order][most], so_far[most + 1] - so_far[first]
    rest_ps = (come_ps - start_ps[first]) * (total / come_bytes - 1)
    latest_ps: Array = np.maximum(come_ps[period], start_ps) + rest_ps[period]
    return np.minimum(end_ps, latest_ps)
