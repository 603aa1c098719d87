"""An event queue, and a link that the transfers in flight share."""

import heapq
import math
from collections.abc import Callable
from itertools import count

import numpy as np

from megascale._common.arrays import Array


class Clock:
    def __init__(self) -> None:
        self._events: list[tuple[float, int, Callable[[float], object]]] = []
        self._order = count()

    def at(self, time: float, action: Callable[[float], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def run(self, until: float = math.inf) -> None:
        events, pop = self._events, heapq.heappop
        while events and events[0][0] <= until:
            time, _, action = pop(events)
            action(time)


class Gate:
    """Opens at the latest of a known number of times."""

    __slots__ = ("missing", "time", "waiting")

    def __init__(self, missing: int = 0):
        self.missing, self.time = missing, -math.inf
        self.waiting: list[Callable[[float], object]] = []

    def reach(self, time: float) -> None:
        self.missing -= 1
        if time > self.time:
            self.time = time
        if not self.missing:
            for action in self.waiting:
                action(self.time)


class Link:
    """One direction of one host's link."""

    def __init__(self, clock: Clock, gbps: float, in_turn: bool):
        self._clock, self._ps_a_byte, self._in_turn = clock, 8e3 / gbps, in_turn
        self._now = -math.inf
        self._due = math.inf  # when the next transfer will be done
        self._alarm = math.inf  # when the clock will wake this link: then, or earlier
        self._served = 0.0  # what a transfer present from the start would have been given
        self._active: list[tuple[float, int, Gate]] = []
        self._order = count()

    def carry(self, size: float, gate: Gate, time: float) -> None:
        work = size * self._ps_a_byte
        if self._in_turn and work:
            self._now = max(self._now, time) + work
        if self._in_turn or not work:
            self._clock.at(self._now if work else time, gate.reach)
            return
        self._advance(time)
        heapq.heappush(self._active, (self._served + work, next(self._order), gate))
        self._set_alarm()

    def _advance(self, time: float) -> None:
        if time > self._now:
            if self._active:
                self._served += (time - self._now) / len(self._active)
            self._now = time

    def _set_alarm(self) -> None:
        """A new transfer mostly delays the others. An alarm that is too early then just stays."""
        left = self._active[0][0] - self._served
        due = self._now + left * len(self._active) if left > 0 else self._now
        self._due = due
        if due < self._alarm:
            self._alarm = due
            self._clock.at(due, self._wake)

    def _wake(self, time: float) -> None:
        if time != self._alarm:  # an earlier alarm took its place
            return
        self._alarm, active, done = math.inf, self._active, []
        if time >= self._due:
            self._advance(time)
            done.append(heapq.heappop(active)[2])
            while active and active[0][0] <= self._served + 1:
                done.append(heapq.heappop(active)[2])
        if active:
            self._set_alarm()
        for gate in done:
            gate.reach(self._now)


def carried_ps(start_ps: Array, size_bytes: Array, gbps: float) -> Array:
    """When one link would be done with each of these transfers, which are in order of start."""
    clock = Clock()
    link, gates = Link(clock, gbps, in_turn=False), [Gate(1) for _ in start_ps]
    for time, size, gate in zip(start_ps.tolist(), size_bytes.tolist(), gates, strict=True):
        clock.run(until=time)
        link.carry(size, gate, time)
    clock.run()
    return np.array([gate.time for gate in gates])
