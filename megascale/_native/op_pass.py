"""The one pass over a core's ops: it sums them all, and keeps those that are not compute."""

import numpy as np

from megascale._common.arrays import Array, Columns
from megascale._native import c_extension
from megascale._native.cover import Coverage
from megascale._native.scan import MOST_PS
from megascale._native.self_time import SelfTimes

DROP, KEEP, KEEP_AS_ICI = range(3)
_COLUMNS = ("op", "start_ps", "duration_ps", "device_start_ps", "device_duration_ps")


class Kept:
    """Columns of events that grow at their end."""

    def __init__(self, columns: int, room: int):
        self.cells, self.count = np.empty((columns, room), np.int64), 0

    def make_room(self, more: int) -> None:
        if self.count + more > self.cells.shape[1]:
            old = self.cells[:, : self.count]
            self.cells = np.empty((len(old), 2 * self.count + more), np.int64)
            self.cells[:, : self.count] = old

    def append(self, columns: list[Array], chosen: Array) -> None:
        for cells, column in zip(self.cells, columns, strict=False):
            cells[self.count : self.count + len(chosen)] = column[chosen]
        self.count += len(chosen)

    def columns(self) -> Columns:
        return dict(zip(_COLUMNS, self.cells[:, : self.count], strict=False))


class OpPass:
    """Takes events in batches, in order of start. `room` is a guess at how many will be kept."""

    def __init__(self, marks_ps: Array, room: int):
        self.self_times, self.busy = SelfTimes(), Coverage(marks_ps)
        self.kept, self.ici = Kept(3, room), Kept(5, room)
        self._c = c_extension()

    def add(self, events: list[Array], flags: Array) -> None:
        """`events` are the five columns in _COLUMNS, and `flags` says which ops to keep.

        Self time goes by the chip's own clock where an event has it, as in XProf. The other times
        were fitted to the host's clock, which in real captures stretches some ops by 100 ms and
        shrinks others to nothing.
        """
        self.self_times.make_room(len(flags))
        self.kept.make_room(len(events[0]))
        self.ici.make_room(len(events[0]))
        if not self._c:
            self._add_with_numpy(events, flags)
            return
        times, busy, kept, ici = self.self_times, self.busy, self.kept, self.ici
        events = [np.ascontiguousarray(events[0], np.int32), *map(np.ascontiguousarray, events[1:])]
        while len(events[0]):
            times.make_depth()
            state = np.array([times.depth, busy.reached, kept.count, ici.count], np.int64)
            buffers = (times.open, times.totals, busy.marks, busy.added, kept.cells, ici.cells)
            taken = self._c.pass_ops(*events, flags, state, *buffers)
            times.depth, busy.reached, kept.count, ici.count = state.tolist()
            if not taken:
                raise ValueError("an op is out of range")
            events = [column[taken:] for column in events]

    def _add_with_numpy(self, events: list[Array], flags: Array) -> None:
        op, start, duration, *device = events
        usable = (np.minimum(*device) >= 0) & (np.maximum(*device) <= MOST_PS)
        device = [np.where(usable, device[0], start), np.where(usable, device[1], duration)]
        self.self_times.add(op, *device)
        self.busy.add(start, duration)
        self.kept.append(events, np.flatnonzero(flags[op] != DROP))
        self.ici.append([op, start, duration, *device], np.flatnonzero(flags[op] == KEEP_AS_ICI))
