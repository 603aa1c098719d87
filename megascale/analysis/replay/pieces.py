"""List the pieces of data that each device of a sample receives in each occurrence.

`times` has a row for each device, with the columns of `stretches.read_device`.
"""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.network import Network
from megascale.model import topology


def list_pieces(network: Network, hosts: Array, ids: Array, times: Columns) -> Columns:
    """A row for each recorded receive, or where none is recorded, each that the HLO implies.

    `row` is the receiver's row of `transfers`, or -1. `start_ps` is NaN where it is not known.
    """
    job = network.job
    recorded = _recorded(network, hosts, times["row"])
    # Devices that were not traced share their host's link too.
    devices = np.bincount(hosts)[hosts]
    scale = np.maximum(min(job.link.cores, job.link.machine_cores) / devices, 1)
    recorded["bytes"] = recorded["bytes"] * scale[recorded["receiver"]]
    recorded["sender"] = _senders(ids, recorded)

    # A device may sit a collective out, but no collective is sat out by all.
    is_unheard = np.bincount(recorded["occurrence"], minlength=times["row"].shape[1]) == 0
    has_no_record = np.array([not job.hosts[host].transfer_record for host in hosts.tolist()])
    receiver, occurrence = np.nonzero(is_unheard | has_no_record[:, None])
    code = times["collective"][0][occurrence]
    twins, count = _twins(ids)
    is_one_to_one = np.array([c.is_one_to_one for c in job.collectives], bool)[code]
    senders = np.where(is_one_to_one, 1, count[receiver])
    size_bytes = np.nan_to_num(job.traffic.link_bytes[code]) / devices[receiver] / senders
    cell, place = arrays.spread(senders)
    sender = twins[receiver[cell], place]
    assumed = {
        **{
            "receiver": receiver[cell],
            "sender": sender,
            "source": ids[sender],
            "host": hosts[sender],
        },
        **{"occurrence": occurrence[cell], "bytes": size_bytes[cell]},
        **{"number": np.zeros_like(cell), "row": np.full(len(cell), -1)},
        **dict.fromkeys(("start_ps", "end_ps"), np.full(len(cell), np.nan)),
    }
    return arrays.concat([recorded, assumed])


def _recorded(network: Network, hosts: Array, occurrences: Array) -> Columns:
    parts = []
    for host, devices in arrays.groups(hosts).items():
        table = network.job.hosts[host].tables["transfers"]
        rows = np.flatnonzero(~table["outgoing"] & (table["occurrence"] >= 0))
        rows = rows[arrays.stable_order(table["occurrence"][rows])]
        wanted = occurrences[devices].ravel()
        first, stop = np.searchsorted(table["occurrence"][rows], [wanted, wanted + 1])
        cell, place = arrays.spread(stop - first)
        rows = rows[first[cell] + place]
        part = {n: table[n][rows] for n in ("source", "number", "bytes", "start_ps", "end_ps")}
        part["host"] = network.owners(part["source"])
        added_ps = network.offsets.added_ps(host, part["host"])
        added_ps = np.where(np.isnan(added_ps), table["clock_offset_ps"][rows], added_ps)
        is_timed = part["end_ps"] > part["start_ps"]
        part["start_ps"] = np.where(is_timed, part["start_ps"] + added_ps, np.nan)
        # The network has more of the first transfers' times, as it also reads their sends.
        place = arrays.lookup(network.received[host]["row"], rows)
        part["start_ps"][place >= 0] = network.received[host]["start_ps"][place[place >= 0]]
        device, occurrence = np.divmod(cell, max(occurrences.shape[1], 1))
        parts.append(part | {"receiver": devices[device], "occurrence": occurrence, "row": rows})
    return arrays.concat(parts)


def _senders(ids: Array, pieces: Columns) -> Array:
    """Each piece's sender among the devices. A twin of the receiver stands in for any other.

    The twins take turns, so that each link carries as much as it did in the whole job.
    """
    twins, count = _twins(ids)
    receiver, sender = pieces["receiver"], arrays.lookup(ids, pieces["source"])
    apart = topology.slice_of(ids[receiver]) - topology.slice_of(pieces["source"])
    return np.where(sender < 0, twins[receiver, (apart - 1) % count[receiver]], sender)


def _twins(ids: Array) -> tuple[Array, Array]:
    """A device's twins have its place in the other slices. Returns them, and how many they are.

    They count back from its own slice. A device with none is its own twin.
    """
    groups = arrays.groups(topology.index_in_slice(ids)).values()
    twins = np.zeros((len(ids), max(map(len, groups))), np.int64)
    count = np.zeros(len(ids), np.int64)
    for rows in groups:
        rows, places = rows[np.argsort(ids[rows])], np.arange(len(rows))
        twins[rows, : len(rows)] = rows[places[:, None] - places - 1]
        count[rows] = max(len(rows) - 1, 1)
    return twins, count
