"""Rates between hosts, from each host's own record of the transfers that it sent and received."""

from functools import cached_property

import numpy as np
from msgspec import Struct, field

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.dcn.latencies import correct_latencies
from megascale.analysis.dcn.offsets import Offsets, find_offsets
from megascale.analysis.dcn.shared_transfers import MOST_LATENCY_PS, with_collectives
from megascale.analysis.job import Job
from megascale.model import intervals, topology
from megascale.model.hardware import achieved
from megascale.summary.host.clock_offsets import BULK_BYTES as BULK_BYTES

_SPIKE_FACTOR = 4  # times the usual time. In XProf's example, 1 wait in 100 reaches 3 times
_SPIKE_PS = 5 * 10**9  # and this much longer, since a brief transfer's time varies far more
_MOST_TRANSFERS, _FEWEST_A_HOST = 100_000, 5000  # rates settle long before these


def gbps(transfers: Columns, rows: Array | slice = slice(None)) -> float:
    """The transfers' bytes over the time that at least one was in flight, or NaN with none."""
    busy_ps = intervals.length(transfers["start_ps"][rows], transfers["end_ps"][rows])
    return float(transfers["bytes"][rows].sum()) * 8e3 / busy_ps if busy_ps else np.nan


def on_one_clock(transfers: Columns) -> Columns:
    """Move each receive's start from its sender's clock onto the receiver's."""
    start_ps = transfers["start_ps"] + transfers["clock_offset_ps"]
    return transfers | {"start_ps": np.minimum(start_ps, transfers["end_ps"])}


class Network(Struct, dict=True):
    job: Job
    devices: list[Array]  # each host's device ids, sorted as its cores are; empty if unrecorded
    names: list[str]  # the captured hosts, then the peers that were not captured
    # Each host's incoming transfers, with more columns. `row` is the one in its summary, and `peer`
    # the sender's place in `names`. `excess_ps` is how much longer than usual a latency spike took.
    received: list[Columns]
    untimed_ps: list[Array]  # for each host, when large transfers with no time arrived, in order
    offsets: Offsets = field(default_factory=Offsets.unknown)
    # For each host, the senders for which some times are only assumed.
    assumed: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job) -> "Network":
        hosts = range(len(job.hosts))
        received = [with_collectives(job, h, _first(job, h, outgoing=False)) for h in hosts]
        devices = [arrays.distinct(table["destination"]) for table in received]
        network = cls(job, devices, list(job.names), received, [])
        for table in received:
            table["peer"] = network.owners(table["source"])
        network.offsets = find_offsets(job, received, len(network.names))
        network.assumed = correct_latencies(job, received, network.offsets)
        for host, table in enumerate(received):
            is_untimed = table["start_ps"] + table["clock_offset_ps"] >= table["end_ps"]
            is_untimed &= table["bytes"] >= BULK_BYTES
            network.untimed_ps.append(np.sort(table["end_ps"][is_untimed]))
            received[host] = _timed(table)
            received[host]["excess_ps"] = _spikes_ps(received[host])
        return network

    @cached_property
    def _owner(self) -> dict[int, int]:
        return {device: host for host, ids in enumerate(self.devices) for device in ids.tolist()}

    @cached_property
    def _first_sibling(self) -> dict[int, int]:
        """Slices are laid out alike, so a captured host shows which devices share a host."""
        local = [topology.index_in_slice(ids).tolist() for ids in self.devices]
        return {device: ids[0] for ids in local for device in ids}

    def owners(self, device_ids: Array) -> Array:
        """Each device's host, as a place in `names`."""
        ids, place = arrays.numbered(device_ids)
        for device in ids.tolist():
            if device not in self._owner:
                local = topology.index_in_slice(device)
                first = self._first_sibling.get(local, local)
                name = f"slice {topology.slice_of(device)}, device {first}'s host"
                if name not in self.names:
                    self.names.append(name)
                self._owner[device] = self.names.index(name)
        return np.array([self._owner[device] for device in ids.tolist()], np.int64)[place]

    @property
    def is_recorded(self) -> bool:
        return any(len(ids) for ids in self.devices)

    @property
    def timed_share(self) -> float:
        """Of the large receives, those that have a time. It is 1 if there are none."""
        timed = sum(int((table["bytes"] >= BULK_BYTES).sum()) for table in self.received)
        untimed = sum(map(len, self.untimed_ps))
        return timed / (timed + untimed) if untimed else 1

    def scale(self, host: int) -> float:
        """The factor from the recorded devices' traffic to that of all the host's devices."""
        link, recorded = self.job.link, len(self.devices[host])
        return max(1.0, min(link.cores, link.machine_cores) / recorded) if recorded else 1.0

    @cached_property
    def latency_ps(self) -> float:
        """The path's own, which is no time on a link. NaN if nothing shows it.

        The quickest tiny transfers do, or else the time by which sends outlast their receives.
        """
        took_ps = ((t["end_ps"] - t["start_ps"])[t["bytes"] < BULK_BYTES] for t in self.received)
        shown_ps = [ps.min() for ps in took_ps if len(ps)] + [self.offsets.latency_ps]
        return arrays.median([ps for ps in shown_ps if ps < MOST_LATENCY_PS])

    @cached_property
    def likely_latency_ps(self) -> float:
        if np.isfinite(self.latency_ps):
            return self.latency_ps
        took_ps = [(t["end_ps"] - t["start_ps"]).min() for t in self.received if len(t["peer"])]
        return float(min(achieved().dcn_latency_us * 1e6, min(took_ps, default=0) / 2))

    @cached_property
    def outward(self) -> dict[int, Columns]:
        """`received` by sender, on one clock. `peer` is the receiver, and `place` its row there.

        A sender's own record has one duration for a send to several peers, if it has sends at all.
        """
        parts, group = [], self.offsets.group
        for host, table in enumerate(self.received):
            shift_ps = self.offsets.shift_ps[host]
            place = np.flatnonzero((group[table["peer"]] == group[host]) & np.isfinite(shift_ps))
            part = {name: table[name][place] + shift_ps for name in ("start_ps", "end_ps")}
            part |= {"sender": table["peer"][place], "bytes": table["bytes"][place]}
            parts.append(part | {"peer": np.full(len(place), host), "place": place})
        every = arrays.concat(parts)
        return {h: arrays.select(every, rows) for h, rows in arrays.groups(every["sender"]).items()}

    @cached_property
    def received_gbps(self) -> Array:
        return np.array([gbps(t) * self.scale(h) for h, t in enumerate(self.received)])

    def sent(self, host: int) -> Columns:
        """The host's outgoing transfers. `peer` is the receiver's place in `names`."""
        table = _timed(_first(self.job, host, outgoing=True))
        return table | {"peer": self.owners(table["destination"])}

    @cached_property
    def sent_gbps(self) -> Array:
        hosts = range(len(self.received))
        return np.array([gbps(self.sent(h)) * self.scale(h) for h in hosts])

    def recorded_steps(self, host: int) -> Columns:
        """The host's whole steps that `received` covers."""
        steps = self.job.detailed_steps(host, self.job.first_core(host))
        table = self.received[host]
        if not arrays.rows_of(table):
            return arrays.select(steps, slice(0))
        covered = (steps["start_ps"] + steps["step_ps"] > table["start_ps"][0]) & (
            steps["start_ps"] < table["start_ps"][-1]
        )
        if (~self.job.hosts[host].tables["transfers"]["outgoing"]).sum() > _most_transfers(
            self.job
        ):
            covered &= steps["start_ps"] + steps["step_ps"] < table["start_ps"][-1]
        return arrays.select(steps, covered)

    @cached_property
    def in_flight_ms(self) -> Array:
        """For each host, the time in a step when at least one transfer to it is in flight."""
        found = np.full(len(self.received), np.nan)
        for host, table in enumerate(self.received):
            steps = self.recorded_steps(host)
            if arrays.rows_of(steps):
                spans = steps["start_ps"], steps["start_ps"] + steps["step_ps"]
                busy = intervals.covered_within(table["start_ps"], table["end_ps"], *spans)
                found[host] = busy.mean() / 1e9
        return found

    def pairs(self) -> list[dict[str, object]]:
        return [
            {
                "source_host": self.names[peer],
                "destination_host": self.names[host],
                "transfers": len(rows),
                "bytes": int(table["bytes"][rows].sum()),
                # Small transfers alone show the latency, and nothing of the rate.
                "achieved_gbps": gbps(table, rows) * self.scale(host)
                if table["bytes"][rows].max() >= BULK_BYTES
                else None,
            }
            for host, table in enumerate(self.received)
            for peer, rows in arrays.groups(table["peer"]).items()
        ]

    def over_time(self, host: int, edges_ps: Array) -> Columns:
        """The host's mean traffic between each pair of edges, which are on its own clock."""
        table = on_one_clock(self.job.hosts[host].tables["transfers"])
        start, end, size = table["start_ps"], table["end_ps"], table["bytes"] * self.scale(host)
        # A transfer is taken to move at a constant rate, as in XProf's viewer.
        rate = size * 8e3 / np.maximum(end - start, 1)

        def mean(outgoing: bool, weight: Array) -> Array:
            rows = (table["outgoing"] == outgoing) & (end > start)
            if not rows.any():
                return np.full(len(edges_ps) - 1, np.nan)
            return intervals.mean_level(start[rows], end[rows], weight[rows], edges_ps)

        own = self.job.core_occurrences(host, self.job.first_core(host))
        ones = np.ones(arrays.rows_of(own))
        return {
            "received_gbps": mean(False, rate),
            "sent_gbps": mean(True, rate),
            "bytes_in_flight": mean(False, size),
            "collectives_in_flight": intervals.mean_level(
                own["start_ps"], own["end_ps"], ones, edges_ps
            ),
        }


def _spikes_ps(table: Columns) -> Array:
    """Each transfer's extra time if it was far slower than usual on a link with room, else 0."""
    start, end = table["start_ps"], table["end_ps"]
    like = arrays.numbered(table["bytes"] * 2**20 + table["label"])[1]
    keys, like = arrays.numbered(like * 2**20 + table["peer"])
    usual = arrays.quantiles(like, end - start, len(keys), [0.5])[0][like]
    slow = (end - start > _SPIKE_FACTOR * usual) & (end - start > usual + _SPIKE_PS)
    excess = np.where(slow, end - start - usual, 0).astype(np.int64)
    if slow.any():
        busy = intervals.covered_within(start[~slow], end[~slow], (end - excess)[slow], end[slow])
        # Transfers that were slow together and filled the link were queueing, not spikes.
        crowd = intervals.peak_level(start[slow], end[slow], (table["bytes"] / (end - start))[slow])
        full = crowd * 8e3 > np.nan_to_num(gbps(table, ~slow)) / _SPIKE_FACTOR
        excess[slow] *= (busy < (1 - 1 / _SPIKE_FACTOR) * excess[slow]) & ~full
    return excess


def _most_transfers(job: Job) -> int:
    return max(_MOST_TRANSFERS // len(job.hosts), _FEWEST_A_HOST)


def _first(job: Job, host: int, outgoing: bool) -> Columns:
    """A copy of the host's first transfers in one direction, as they were recorded."""
    table = job.hosts[host].tables["transfers"]
    rows = np.flatnonzero(table["outgoing"] == outgoing)
    rows = rows[np.argsort(table["start_ps"][rows], kind="stable")[: _most_transfers(job)]]
    return arrays.select(table, rows) | {"row": rows}


def _timed(transfers: Columns) -> Columns:
    """On the host's clock and by start, without those of no duration, which give no rate."""
    table = on_one_clock(transfers)
    rows = np.flatnonzero(table["end_ps"] > table["start_ps"])
    return arrays.select(table, rows[np.argsort(table["start_ps"][rows], kind="stable")])


def typical(values: Array) -> float | None:
    """The median over the hosts that have a figure."""
    known = values[np.isfinite(values)]
    return arrays.median(known) if len(known) else None
