"""An event queue, and the network between hosts.

Megascale's replay divides a link among its transfers as a fluid. This network must not: it would
then agree with the replay by construction.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any


class Clock:
    def __init__(self) -> None:
        self._events: list[tuple[int, int, Callable[[int, Any], None], Any]] = []
        self._order = count()

    def at(self, time_ps: int, action: Callable[[int, Any], None], argument: Any = 0) -> None:
        heappush(self._events, (time_ps, next(self._order), action, argument))

    def run(self) -> None:
        while self._events:
            time_ps, _, action, argument = heappop(self._events)
            action(time_ps, argument)


Flow = tuple[int, int, int, int, int]  # transfer, sender, receiver, bytes left, bytes in a burst


class Network:
    """Each direction of a host's link carries one burst at a time, first come first served.

    A transfer queues its next burst when both its links have carried the last one. So one with
    larger bursts gets a larger share, a short one waits behind long ones, and a busy receiver
    holds its senders back.
    """

    def __init__(self, clock: Clock, bytes_per_ps: list[float], done: Callable[[int, int], None]):
        """`done(time_ps, transfer)` is told when a transfer will end, as soon as that is known."""
        self._clock, self._rates, self._done = clock, bytes_per_ps, done
        self._outward_free_ps = [0] * len(bytes_per_ps)
        self._inward_free_ps = [0] * len(bytes_per_ps)

    def carry(self, now_ps: int, flow: Flow) -> None:
        transfer, sender, receiver, left_bytes, burst_bytes = flow
        size = min(left_bytes, burst_bytes)
        sent_ps = max(now_ps, self._outward_free_ps[sender]) + round(size / self._rates[sender])
        taken_ps = max(now_ps, self._inward_free_ps[receiver]) + round(size / self._rates[receiver])
        self._outward_free_ps[sender], self._inward_free_ps[receiver] = sent_ps, taken_ps
        if size == left_bytes:
            self._done(max(sent_ps, taken_ps), transfer)
        else:
            rest = transfer, sender, receiver, left_bytes - size, burst_bytes
            self._clock.at(max(sent_ps, taken_ps), self.carry, rest)
