"""Find the rate of a link from when its transfers started and ended.

`Network.shares` assumes that a transfer uses a full share of the link for as long as it lasts. That
is quick, but wrong for one that was held up at its sender. This search makes no such assumption.
"""

from collections.abc import Mapping

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.dcn.network import BULK_BYTES, Network
from megascale.analysis.replay.event_queue import carried_ps

_MOST_CARRIED, _HALVINGS = 1500, 7


def fitted_gbps(network: Network, senders: Mapping[int, Array], quantile: float) -> float | None:
    """The rate at which a `quantile` of the transfers would end no later than they did.

    `senders` has, for each receiving host to look at, the peers whose transfers count. Only the
    quickest transfers tell of the receiver's link, as the rest were also held up at the sender's.
    """
    samples, rates = [], []
    for host, peers in senders.items():
        table, shares = network.received[host], network.shares[host]
        table = arrays.select(table, np.flatnonzero(table["bytes"] >= BULK_BYTES)[:_MOST_CARRIED])
        counted = np.isin(table["peer"], peers) & (table["excess_ps"] == 0)
        counted &= table["bytes"] >= table["bytes"].max(initial=0) / 8
        if counted.any():
            samples.append((table, table["bytes"] * network.scale(host), counted))
            rates.append(shares["gbps"][np.isin(shares["peer"], peers)])
    if not sum(map(len, rates)):
        return None
    middle, high = np.quantile(np.concatenate(rates), [0.5, quantile]).tolist()
    low = middle / 2
    for _ in range(_HALVINGS):
        gbps, ratios = (low * high) ** 0.5, []
        for table, size, counted in samples:
            took = carried_ps(table["start_ps"], size, gbps) - table["start_ps"]
            ratios.append((took / (table["end_ps"] - table["start_ps"]))[counted])
        is_too_slow = np.quantile(np.concatenate(ratios), quantile) > 1
        low, high = (gbps, high) if is_too_slow else (low, gbps)
    return float(high)
