"""How each send crosses the hosts' links, and when its data has arrived."""

from functools import partial

import numpy as np

from megascale._common import arrays
from megascale.analysis.replay.event_queue import Clock, Gate, Link
from megascale.analysis.replay.record import Links, Record


class Exchanges:
    def __init__(self, record: Record, clock: Clock, links: Links):
        self._clock, self._start = clock, links.start
        rates = links.gbps.tolist()
        self._links = [[Link(clock, gbps, links.in_turn) for gbps in rates] for _ in ("out", "in")]
        # Groups wait for their slowest member, and cores drift apart, only if transfers vary.
        luck = (
            np.random.default_rng(0).normal(0, record.spread, record.sends_to.shape)
            if record.spread
            else 0
        )
        sizes = record.link_bytes * np.exp(np.zeros(record.sends_to.shape) + luck)
        self._link, self._sizes = record.link.tolist(), sizes.tolist()
        self._sends_to = record.sends_to.tolist()
        gates: dict[tuple[int, int], Gate] = {}
        self._starts: dict[tuple[int, int], Gate] = {}
        for row in self._sends_to:
            for i, to in enumerate(row):
                gate = gates.get((i, to)) or gates.setdefault((i, to), Gate())
                gate.missing += 1 if to >= 0 else 2  # one-to-one needs the receiver's link too
        self._gates = gates
        self.arrival = [
            [gates[i, to if to >= 0 else -1 - core] for i, to in enumerate(row)]
            for core, row in enumerate(self._sends_to)
        ]
        self._peers: dict[tuple[int, int], list[int]] = {}
        self._scattered: dict[tuple[int, int], Gate] = {}
        self._spike_ps = record.first_round_spike_ps
        if links.direct:
            self._pair_up(record)

    def send(self, core: int, i: int, time: float) -> None:
        to = self._sends_to[core][i]
        if (core, i) in self._peers:
            self._clock.at(time, partial(self._round, core, i, (core, i) not in self._scattered))
        elif to >= 0:
            carry = self._links[0][self._link[core]].carry
            held = time + self._spike_ps.item(core, i)
            self._clock.at(held, partial(carry, self._sizes[core][i], self._gates[i, to]))
        elif self._start == "sender":
            self._start_pair(core, i, time)
        else:
            everyone = self._start == "all"
            keys = [(i, 0)] if everyone else [(i, -1 - to), (i, core)]
            size, starts = len(self._link) if everyone else 2, self._starts
            gates = [starts.get(key) or starts.setdefault(key, Gate(size)) for key in keys]
            gates[0].waiting.append(partial(self._start_pair, core, i))
            for gate in gates:
                gate.reach(time)

    def _start_pair(self, core: int, i: int, time: float) -> None:
        to = self._sends_to[core][i]
        self._clock.at(time, partial(self._carry_pair, core, i, to))

    def _carry_pair(self, core: int, i: int, to: int, time: float) -> None:
        size, gate = self._sizes[core][i], self._gates[i, to]
        self._links[0][self._link[core]].carry(size, gate, time)
        self._links[1][self._link[-1 - to]].carry(size, gate, time)

    def _pair_up(self, record: Record) -> None:
        """Give each member of a group its own gates. A piece counts once for each of its links."""
        for i, column in enumerate(record.sends_to.T):
            for rows in arrays.groups(column).values() if column[0] >= 0 else ():
                group = rows.tolist()
                for core in group if len(group) > 1 else ():
                    self._peers[core, i] = [peer for peer in group if peer != core]
                    self.arrival[core][i] = Gate(2 * len(group) - 1)
                    if record.two_rounds[i]:
                        self._scattered[core, i] = gate = Gate(2 * len(group) - 1)
                        gate.waiting.append(partial(self._gather, core, i))

    def _gather(self, core: int, i: int, time: float) -> None:
        self._clock.at(time + self._spike_ps.item(core, i), partial(self._round, core, i, True))

    def _round(self, core: int, i: int, is_last: bool, time: float) -> None:
        peers, size = self._peers[core, i], self._sizes[core][i]
        size /= 2 if (core, i) in self._scattered else 1
        gates = [self.arrival[peer][i] if is_last else self._scattered[peer, i] for peer in peers]
        sent = Gate(1)
        sent.waiting += [gate.reach for gate in gates]
        if is_last:
            self.arrival[core][i].reach(time)
        else:
            sent.waiting.append(self._scattered[core, i].reach)
        self._links[0][self._link[core]].carry(size, sent, time)
        for peer, gate in zip(peers, gates, strict=True):
            self._links[1][self._link[peer]].carry(size / len(peers), gate, time)
