"""Find how much of a receive's recorded latency is only the offset between two hosts' clocks.

The latency may be the receiver's time less the sender's. A send's duration is by one clock, so
the quickest receive from a peer should take about as long as the quickest send of the same size.
What is left over is the offset. The smallest transfers show it best, as no link slows them much.
"""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns

BULK_BYTES = 1 << 17  # below this, a transfer's time is latency and tells nothing of the rate
PATH_PS = 2 * 10**8  # a usual path through a data centre takes this long, and two differ as much
_MOST_FROM_BULK_PS = 10**10  # past what time servers allow: a slow link is the likelier cause
_NEVER = np.iinfo(np.int64).max


def clock_offsets_ps(transfers: Columns) -> tuple[Array, Array]:
    """For each transfer, what to take off its length; and whether the offset is proven.

    Tiny transfers prove one, and so does a latency of 0, which is a negative one cut off. With
    only large transfers, a link that is slow in one direction would look the same.
    """
    outgoing, peer = transfers["outgoing"], transfers["peer"]  # peers count from 0
    peers = int(peer.max()) + 1
    # Sizes within 4% of each other count as one, or a ragged collective would have thousands.
    sizes, size = arrays.numbered(
        (16 * np.log2(np.maximum(transfers["bytes"], 1))).astype(np.int64)
    )
    took_ps = transfers["end_ps"] - transfers["start_ps"]
    quickest_ps = np.full((2, peers, len(sizes)), _NEVER)
    cell = (outgoing * peers + peer) * len(sizes) + size
    np.minimum.at(
        quickest_ps.reshape(-1), cell, np.where(outgoing & (took_ps == 0), _NEVER, took_ps)
    )
    received_ps, sent_ps = quickest_ps

    is_tiny, is_cut = sizes < 16 * np.log2(BULK_BYTES), (received_ps == 0).any(axis=1)
    # Where this host never sends that size to the peer, its sends to others stand in.
    to_anyone_ps = np.where(is_tiny | is_cut[:, None], sent_ps.min(axis=0), _NEVER)
    expected_ps = np.where(sent_ps == _NEVER, to_anyone_ps, sent_ps)
    expected_ps = np.where(is_tiny & (expected_ps == _NEVER), 0, expected_ps)
    excess_ps = received_ps - expected_ps
    usable = (received_ps > 0) & (received_ps < _NEVER) & (expected_ps < _NEVER)
    usable &= is_tiny | (np.abs(excess_ps) < _MOST_FROM_BULK_PS)

    smallest = usable.argmax(axis=1)
    offset_ps = np.where(usable.any(axis=1), excess_ps[np.arange(peers), smallest], 0)
    offset_ps = np.minimum(offset_ps, received_ps.min(axis=1))  # nothing arrives before it is sent
    offset_ps[np.abs(offset_ps) < PATH_PS] = 0
    is_proven = is_tiny[smallest] | is_cut
    # A latency of 0 says nothing of the transfer's time, so it stays unknown.
    return offset_ps[peer] * (~outgoing & (took_ps > 0)), is_proven[peer]
