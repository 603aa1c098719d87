"""One pass over a host's threads, for the few events that say how runs were launched."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale.model import frames
from megascale.read.trace import THREAD_STAT, Events, Plane, Values

_KINDS = {
    "call": frames.CALL,
    "execute": frames.EXECUTE,
    "enqueue": r"^DoEnqueueProgram$",
    "completion": r"^CompleteCallbacks$",
    "compile": frames.COMPILE,
    "wait": frames.WAIT,
    "make_room": frames.MAKE_ROOM,
    "load_program": frames.LOAD_PROGRAM,
    "to_device": frames.TO_DEVICE,
}
_COLUMNS = ("name", "thread", "start_ps", "end_ps", "produces", "consumes", "run_id", "device")


class HostThreads(Struct):
    plane: Plane | None
    names: list[str]
    name_of_row: Array  # for each row of the plane's metadata, a place in `names`
    has_python_tracer: bool
    events: dict[str, Columns]  # for each of _KINDS, in order of start

    @classmethod
    def read(cls, plane: Plane | None) -> "HostThreads":
        texts = plane.metadata["name"] if plane else Values.empty(0)
        names, name_of_row = texts.encoded()
        keep = texts.matching("|".join(_KINDS.values()))
        stats = (THREAD_STAT, "run_id", "device_ordinal", "_p", "_pt", "_c", "_ct")
        found = plane.events(keep=keep, stats=stats) if plane else Events.concat([], stats)
        found = found.take(np.lexsort((-found.duration_ps, found.start_ps)))
        columns = (
            *(name_of_row[found.row], found.stats[THREAD_STAT].number),
            *(found.start_ps, found.end_ps, link(found, "_p"), link(found, "_c")),
            *(found.stats[stat].integers() for stat in ("run_id", "device_ordinal")),
        )
        table = dict(zip(_COLUMNS, columns, strict=True))
        codes, place = np.unique(table["name"], return_inverse=True)
        kinds = np.array([_kind(names[code]) for code in codes.tolist()], np.int64)[place]
        events = {kind: arrays.select(table, kinds == code) for code, kind in enumerate(_KINDS)}
        waits = events["wait"]  # some are recorded as two linked instants, a start and an end
        ending = arrays.lookup(waits["consumes"], waits["produces"])
        waits["end_ps"] = np.where(ending >= 0, waits["end_ps"][ending], waits["end_ps"])
        return cls(plane, names, name_of_row, bool(texts.starting_with("$").any()), events)

    def batches(self, thread: int) -> Iterator[Events]:
        return self.plane.batches(thread) if self.plane else iter(())


@lru_cache(maxsize=1 << 12)
def _kind(name: str) -> int:
    return next((code for code, own in enumerate(_KINDS.values()) if re.search(own, name)), -1)


def link(events: Events, side: str) -> Array:
    """An id for each event's link to an event on another thread, or MISSING.

    The profiler marks the event that hands work on with the stat `_p` (producer), and the one that
    takes it up with `_c` (consumer). `side` is one of those, and both give the same id.
    """
    number, kind = (events.stats[stat].integers() for stat in (side, f"{side}t"))
    return np.where(number == MISSING, MISSING, number ^ np.maximum(kind, 0) << 56)


def is_outermost(events: Columns) -> Array:
    """Which events are not nested in another of these events on the same thread."""
    found = np.ones(arrays.rows_of(events), bool)
    for rows in by_thread(events["thread"]).values():
        reached_ps = np.maximum.accumulate(events["end_ps"][rows])
        found[rows[1:]] = events["start_ps"][rows[1:]] >= reached_ps[:-1]
    return found


def enclosing(events: Columns, thread: Array, time_ps: Array) -> Array:
    """For each moment on a thread, the innermost of the events that it lies in, or -1."""
    found, events_of = np.full(len(time_ps), -1), by_thread(events["thread"])
    for key, asked in by_thread(thread).items():
        if (rows := events_of.get(key)) is None:
            continue
        end_ps, at_ps = events["end_ps"][rows], time_ps[asked]
        place = np.searchsorted(events["start_ps"][rows], at_ps, side="right") - 1
        if (end_ps[place] < at_ps).any():
            place = _last_open(end_ps, place, at_ps)
        found[asked] = np.where(place >= 0, rows[np.maximum(place, 0)], -1)
    return found


def _last_open(end_ps: Array, place: Array, at_ps: Array) -> Array:
    """For each time in `at_ps`, the last event up to `place` that has not yet ended.

    The result is negative if there is none. It is a binary search, done for all times at once.
    """
    latest = [end_ps]  # latest[k][i] is the latest end of the 2**k events up to i
    while (stride := 1 << len(latest) - 1) < len(end_ps):
        latest.append(
            np.maximum(latest[-1], np.append(end_ps[:1].repeat(stride), latest[-1][:-stride]))
        )
    for level in reversed(range(len(latest))):
        place = place - (((place >= 0) & (latest[level][np.maximum(place, 0)] < at_ps)) << level)
    return place


def by_thread(thread: Array) -> dict[int, Array]:
    """The rows of each thread, in order."""
    order = np.argsort(thread, kind="stable")
    return {int(thread[order[rows.start]]): order[rows] for rows in arrays.slices(thread[order])}
