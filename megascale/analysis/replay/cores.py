"""Run each core through its recorded work, and make it wait for its slice and the network."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from megascale._common.arrays import Array
from megascale.analysis.replay.event_queue import Clock, Gate
from megascale.analysis.replay.exchanges import Exchanges
from megascale.analysis.replay.record import STEP_END, Links, Record


def delivered_ps(record: Record, links: Links) -> tuple[Array, Array]:
    """For a record of one core: when the link would deliver each occurrence, and when it ended.

    The sends stay at their recorded times.
    """
    size, events = len(record.collective), record.events
    waits = np.where(events >= size, record.wait_ps[0, events % size], 0)
    times = np.empty(2 * size + 1)
    times[events] = np.cumsum(record.own_ps[0] + record.ici_ps[0] + waits)
    clock = Clock()
    network = Exchanges(record, clock, links)
    for i, time in enumerate((times[:size] + record.lag_ps[0]).tolist()):
        network.send(0, i, time)
    clock.run()
    return np.array([gate.time for gate in network.arrival[0]]), times[size:-1]


class Replay:
    """One run of a record. `delay_ps` is how long delivered data takes to reach its core."""

    def __init__(self, record: Record, links: Links, delay_ps: Array):
        self._record, self._delay_ps = record, delay_ps
        self._clock = Clock()
        self._network = Exchanges(record, self._clock, links)
        self._slice_sizes = np.bincount(record.slices).tolist()
        self._barriers: dict[tuple[int, int], Gate] = {}
        # The slice's last core waits for nobody, so its time is that of the collectives themselves.
        self._ici_ps = np.full((len(self._slice_sizes), len(record.events)), np.inf)
        np.minimum.at(self._ici_ps, record.slices, record.ici_ps)
        self._synced = (record.ici_ps.max(axis=0) > 0).tolist()
        # In the same way, the least wait in barrier-cores is for cores that are not replayed.
        self._group_sizes = np.bincount(record.barrier_groups).tolist()
        self._barrier_ps = np.full((len(self._group_sizes), record.barrier_ps.shape[1]), np.inf)
        np.minimum.at(self._barrier_ps, record.barrier_groups, record.barrier_ps)
        self._starts: dict[tuple[int, int], Gate] = {}
        self._took_ps = np.full(len(record.link), np.nan)
        self.waits_ps = np.zeros(record.wait_ps.shape)
        for core in range(len(record.link)):
            self._start(self._core(core))
        self._clock.run()
        self.step_ps = float(self._took_ps.mean()) / record.steps

    def _start(self, process: Iterator[Gate]) -> None:
        def resume(_: float) -> None:
            if gate := next(process, None):
                gate.waiting.append(wake)

        # Through the clock, so that one core's waking doesn't nest inside another's.
        wake = partial(self._clock.at, action=resume)
        resume(0)

    def _core(self, core: int) -> Iterator[Gate]:
        """Runs ahead of the clock, and yields each gate that it has to wait at."""
        record, size, own_slice = (
            self._record,
            len(self._record.collective),
            int(self._record.slices[core]),
        )
        waits = np.where(record.stalled[core], 0, record.wait_ps[core]).tolist()
        lag, delay = record.lag_ps[core].tolist(), self._delay_ps[core].tolist()
        own, ici = record.own_ps[core].tolist(), self._ici_ps[own_slice].tolist()
        now, step_ends = 0.0, [0.0]
        group, has_barrier = int(record.barrier_groups[core]), bool(record.barrier_ps.any())
        at_start = True
        for place, event in enumerate(record.events.tolist()):
            if at_start and has_barrier:
                step = len(step_ends) - 1
                start = self._starts.setdefault((group, step), Gate(self._group_sizes[group]))
                start.reach(now)
                if start.missing:
                    yield start
                now = start.time + self._barrier_ps.item(group, step)
            at_start = event == STEP_END
            now += own[place]
            if self._synced[place]:
                barrier = self._barriers.setdefault(
                    (own_slice, place), Gate(self._slice_sizes[own_slice])
                )
                barrier.reach(now)
                if barrier.missing:
                    yield barrier
                now = barrier.time + ici[place]
            if event >= size:
                i, gate = event - size, self._network.arrival[core][event - size]
                if gate.missing:
                    yield gate
                waits[i] = max(waits[i], gate.time + delay[i] - now)
                now += waits[i]
            elif event == STEP_END:
                step_ends.append(now)
            else:
                self._network.send(core, event, now + lag[event])
        self._took_ps[core] = now - step_ends[record.warm_up]
        self.waits_ps[core] = waits
