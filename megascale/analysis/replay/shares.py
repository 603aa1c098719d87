"""Find what share of its links each transfer got, and how long it was held up off them.

Given when each transfer began, the links' rates say when it would have ended with an equal share.
One that took longer had less. A small rest is its *effort*: a factor on its bytes, for how the rate
varied. A large rest is a delay, as after a lost packet, which a faster link would not mend.
"""

from itertools import pairwise

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.task_graph import TaskGraph
from megascale.analysis.dcn.link_fit import MOST_NOISE
from megascale.analysis.dcn.network import Network

USUAL = {"share": 1.0, "effort": 1.0, "delay_ps": 0.0}
_CORRECTIONS = 2  # of the shares. More would fit the error of the links' rates
_SHARES = 1e-7, 10  # a tiny transfer behind large ones gets next to nothing


def shares_and_delays(network: Network, hosts: Array, gbps: Array) -> dict[int, Columns]:
    """For each of these hosts, columns beside its `received`. `gbps` has the rate of every link."""
    tables = [network.received[host] for host in hosts.tolist()]
    edges = arrays.running_total(np.array([arrays.rows_of(table) for table in tables]))
    every = arrays.concat(
        [{n: t[n] for n in ("peer", "start_ps", "end_ps", "bytes")} for t in tables]
    )
    crossings = _crossings(network, hosts, gbps, edges)
    took_ps = np.maximum(every["end_ps"] - every["start_ps"] - network.likely_latency_ps, 1)

    def played_ps(share: Array) -> Array:
        graph = TaskGraph(links=2 * len(hosts))
        own = np.append(share, 1)[crossings["transfer"]]
        graph.tasks(crossings["work_ps"], crossings["link"], crossings["start_ps"], own)
        # The sender's link may not be among these, but it can't carry a transfer in no time.
        longest_ps = np.append(every["bytes"] * 8e3 / gbps[every["peer"]], 0)
        np.maximum.at(longest_ps, crossings["transfer"], graph.play() - crossings["start_ps"])
        return longest_ps[:-1]

    share = np.ones(len(took_ps))
    for _ in range(_CORRECTIONS):
        share = np.clip(share * played_ps(share) / took_ps, *_SHARES)
    on_links_ps = played_ps(share)
    effort = np.maximum(took_ps / np.maximum(on_links_ps, 1), 1 / MOST_NOISE)
    is_held_up = effort > MOST_NOISE
    # For as long as its links had work, a smaller share still would explain it.
    busy_ps = np.append(on_links_ps, 0)
    np.maximum.at(busy_ps, crossings["transfer"], _until_drained_ps(crossings))
    found = {
        "share": share,
        "effort": np.where(is_held_up, 1, effort),
        "delay_ps": np.maximum(took_ps - busy_ps[:-1], 0) * is_held_up,
    }
    rows = (slice(*own) for own in pairwise(edges.tolist()))
    return {host: arrays.select(found, own) for host, own in zip(hosts.tolist(), rows, strict=True)}


def _crossings(network: Network, hosts: Array, gbps: Array, edges: Array) -> Columns:
    """A row for each transfer on each direction of these hosts' links.

    `transfer` counts through the hosts' receives, which begin at `edges`. It is -1 for any other.
    """
    first = np.full(len(network.names), -1)
    first[hosts] = edges[:-1]
    parts = []
    for place, host in enumerate(hosts.tolist()):
        got, inward, outward = network.received[host], 2 * place, 2 * place + 1
        # A host with no file has no record of what this one sent it. Take that to mirror its own.
        unseen = arrays.select(got, got["peer"] >= len(network.received))
        loads = [
            (inward, got, np.arange(edges[place], edges[place + 1])),
            (outward, unseen, np.full(arrays.rows_of(unseen), -1)),
        ]
        if sent := network.outward.get(host):
            receiver = first[sent["peer"]]
            loads.append((outward, sent, np.where(receiver < 0, -1, receiver + sent["place"])))
        for link, table, transfer in loads:
            work_ps = table["bytes"] * network.scale(host) * 8e3 / gbps[host]
            part = {"transfer": transfer, "start_ps": table["start_ps"], "work_ps": work_ps}
            parts.append(part | {"link": np.full(len(transfer), link)})
    return arrays.concat(parts)


def _until_drained_ps(crossings: Columns) -> Array:
    """From each start until its link has nothing left to carry, whatever the shares."""
    found_ps = np.zeros(len(crossings["link"]))
    for rows in arrays.groups(crossings["link"]).values():
        rows = rows[np.argsort(crossings["start_ps"][rows], kind="stable")]
        start_ps, done_ps = (
            crossings["start_ps"][rows],
            arrays.running_total(crossings["work_ps"][rows]),
        )
        # The link's idle time so far. Transfers of one busy spell all have the same.
        idle_ps = np.maximum.accumulate(start_ps - done_ps[:-1])
        found_ps[rows] = idle_ps + done_ps[np.searchsorted(idle_ps, idle_ps, "right")] - start_ps
    return found_ps
