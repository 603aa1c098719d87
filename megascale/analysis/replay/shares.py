"""Find what share of its links each transfer got, and how long it was held up off them.

Given when each transfer began, the links' rates say when it would have ended with an equal share.
One that took longer had less. A small rest is its *effort*: a factor on its bytes, for how the rate
varied. A large rest is a delay, as after a lost packet, which a faster link would not mend.
"""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._native.task_graph import TaskGraph
from megascale.analysis.dcn.link_fit import MOST_NOISE
from megascale.analysis.dcn.network import Network

_USUAL = {"share": 1.0, "effort": 1.0, "delay_ps": 0.0}
_CORRECTIONS = 2  # of the shares. More would fit the error of the links' rates
_SHARES = 1e-7, 10  # a tiny transfer behind large ones gets next to nothing


def shares_and_delays(network: Network, gbps: Array, hosts: Array, rows: Array) -> Columns:
    """How these hosts' rows of `transfers` fared. One with no time fared as usual.

    `gbps` has the rate of every link.
    """
    of_hosts, wanted, first = arrays.groups(hosts), np.full(len(rows), -1), {}
    tables = [network.received[host] for host in of_hosts]
    starts = arrays.running_total(np.array([arrays.rows_of(table) for table in tables], int))
    for (host, own), table, start in zip(of_hosts.items(), tables, starts.tolist(), strict=False):
        place, first[host] = arrays.lookup(table["row"], rows[own]), start
        wanted[own] = np.where(place < 0, -1, start + place)
    if (wanted < 0).all() or not np.isfinite(gbps).all():
        return {name: np.full(len(rows), usual) for name, usual in _USUAL.items()}
    names = ("peer", "start_ps", "end_ps", "bytes")
    every = arrays.concat([{name: table[name] for name in names} for table in tables])
    found = _fared(network, gbps, every, _crossings(network, gbps, first, wanted))
    return {name: np.append(found[name], usual)[wanted] for name, usual in _USUAL.items()}


def _fared(network: Network, gbps: Array, transfers: Columns, crossings: Columns) -> Columns:
    took_ps = np.maximum(transfers["end_ps"] - transfers["start_ps"] - network.likely_latency_ps, 1)

    def longest_ps(least_ps: Array, ends_ps: Array) -> Array:
        """For each transfer, the time until the last of its crossings' ends."""
        found_ps = np.append(least_ps, 0)
        np.maximum.at(found_ps, crossings["transfer"], ends_ps - crossings["start_ps"])
        return found_ps[:-1]

    def played_ps(share: Array) -> Array:
        graph = TaskGraph(links=int(crossings["link"].max(initial=0)) + 1)
        own = np.append(share, 1)[crossings["transfer"]]
        graph.tasks(crossings["work_ps"], crossings["link"], crossings["start_ps"], own)
        # The sender's link may not be among these, but it can't carry a transfer in no time.
        return longest_ps(transfers["bytes"] * 8e3 / gbps[transfers["peer"]], graph.play())

    share = np.ones(len(took_ps))
    for _ in range(_CORRECTIONS):
        share = np.clip(share * played_ps(share) / took_ps, *_SHARES)
    on_links_ps = played_ps(share)
    effort = np.maximum(took_ps / np.maximum(on_links_ps, 1), 1 / MOST_NOISE)
    is_held_up = effort > MOST_NOISE
    # For as long as its links had work, a smaller share still would explain it.
    busy_ps = longest_ps(on_links_ps, crossings["drained_ps"])
    return {
        "share": share,
        "effort": np.where(is_held_up, 1, effort),
        "delay_ps": np.maximum(took_ps - busy_ps, 0) * is_held_up,
    }


def _crossings(network: Network, gbps: Array, first: dict[int, int], wanted: Array) -> Columns:
    """A row for each transfer on each direction of these hosts' links, beside a `wanted` one.

    `transfer` counts through the hosts' receives, from each one's `first`. It is -1 for any other.
    """
    first_of = np.full(len(network.names), -1)
    first_of[list(first)] = list(first.values())
    wanted, parts = arrays.distinct(wanted[wanted >= 0]), []
    for place, host in enumerate(first):
        got, inward, outward = network.received[host], 2 * place, 2 * place + 1
        # A host with no file has no record of what this one sent it. Take that to mirror its own.
        unseen = arrays.select(got, got["peer"] >= len(network.received))
        loads = [
            (inward, got, first[host] + np.arange(arrays.rows_of(got))),
            (outward, unseen, np.full(arrays.rows_of(unseen), -1)),
        ]
        if sent := network.outward.get(host):
            receiver = first_of[sent["peer"]]
            loads.append((outward, sent, np.where(receiver < 0, -1, receiver + sent["place"])))
        for link, table, transfer in loads:
            work_ps = table["bytes"] * network.scale(host) * 8e3 / gbps[host]
            part = {"transfer": transfer, "start_ps": table["start_ps"], "work_ps": work_ps}
            parts.append(part | {"link": np.full(len(transfer), link)})
    every = arrays.concat(parts)
    links = (arrays.select(every, rows) for rows in arrays.groups(every["link"]).values())
    return arrays.concat([_busy_spells(link, wanted) for link in links])


def _busy_spells(crossings: Columns, wanted: Array) -> Columns:
    """One link's spells of work that hold a wanted transfer. `drained_ps` is when each one ends."""
    own = arrays.select(crossings, np.argsort(crossings["start_ps"], kind="stable"))
    done_ps = arrays.running_total(own["work_ps"])
    # The link's idle time so far. Transfers of one spell all have the same, whatever their shares.
    idle_ps = np.maximum.accumulate(own["start_ps"] - done_ps[:-1])
    spell_end = np.searchsorted(idle_ps, idle_ps, "right")
    is_kept = arrays.among(spell_end, spell_end[arrays.among(own["transfer"], wanted)])
    return arrays.select(own | {"drained_ps": idle_ps + done_ps[spell_end]}, is_kept)
