"""Present `*.trace.json.gz` as planes, for hosts that have no usable xplane."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import BinaryIO

import numpy as np

from megascale._common import arrays, streams
from megascale._common.arrays import MISSING, Array
from megascale._common.errors import InputError
from megascale.model.problems import Problem
from megascale.read.errors import GIVE_PROFILE, cut_short
from megascale.read.json_events import Args, JsonEvents, read_events
from megascale.read.trace import (
    ALL_TIME,
    METADATA_STATS,
    THREAD_STAT,
    Events,
    Plane,
    Stat,
    Trace,
    Values,
)

_EVENT_CAPS = (1_000_000, 5_000_000)
_PLANE = re.compile(r"/(?:device|host):.*")


class _JsonPlane(Plane):
    def __init__(self, name: str, found: JsonEvents, lines: list[tuple[str, Array]]):
        """`lines` has each thread's name, and which rows of `found.events` are on it."""
        # XProf's own export puts the host's name in front.
        known = _PLANE.search(name)
        self.name = re.sub(r" \(pid \d+\)$", "", known[0]) if known else name
        self._found, self._events, self._lines = found, found.events, lines

    @cached_property
    def _rows(self) -> Array:
        return np.concatenate([rows for _, rows in self._lines])

    @cached_property
    def _kinds(self) -> Array:
        return arrays.distinct(self._events["kind"][self._rows])

    def _metadata(self) -> dict[str, Values]:
        name = self._found.kind_names[self._kinds]
        long_name = self._arg(self._found.kind_args, "long_name", self._kinds)[1]
        none = np.full(len(name), MISSING)
        return self.metadata_stats(METADATA_STATS) | {
            "name": self._values(none, np.where(long_name, long_name, name)),
            "display_name": self._values(none, np.where(long_name, name, 0)),
        }

    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        args = self._found.kind_args
        return {stat: self._values(*self._arg(args, stat, self._kinds)) for stat in stats}

    def stat_names(self) -> list[str]:
        found, used = self._found, set[int]()
        for args, own in ((found.kind_args, self._kinds), (found.event_args, self._rows)):
            for block in args.blocks:
                used.update(arrays.distinct(block["key"][np.isin(block["owner"], own)]).tolist())
        return [name for name, key in found.keys.items() if key in used]

    def _arg(self, args: Args, name: str, owners: Array) -> tuple[Array, Array]:
        """Each owner's value for a key: its number or MISSING, and its text's code or 0."""
        number, text = np.full(len(owners), MISSING), np.zeros(len(owners), np.int32)
        key = self._found.keys.get(name)
        if key is not None and arrays.rows_of(held := args.with_key(key)):
            # If an event repeats a key, the last one counts.
            row = np.searchsorted(held["owner"], owners.astype(np.int32), side="right") - 1
            has_it = held["owner"][row] == owners
            text = np.where(has_it, held["text"][row], text)
            if "number" in held:
                number = np.where(has_it, held["number"][row], number)
        return number, text

    def _values(self, number: Array, text: Array) -> Values:
        if not text.any():
            return Values.of_numbers(number)
        return Values(number, self._found.texts.take(text).packed())

    def stats(self) -> dict[str, Stat]:
        return {}

    def threads(self) -> dict[int, str]:
        return {key: name for key, (name, _) in enumerate(self._lines)}

    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
    ) -> Iterator[Events]:
        for key, (name, rows) in enumerate(self._lines):
            if line not in (None, name, key):
                continue
            kind, start_ps, duration_ps = (
                self._events[column][rows] for column in ("kind", "start_ps", "duration_ps")
            )
            events = Events(np.searchsorted(self._kinds, kind), start_ps, duration_ps)
            is_wanted = (events.end_ps >= ends_ps[0]) & (events.end_ps <= ends_ps[1])
            wanted = np.flatnonzero(is_wanted if keep is None else is_wanted & keep[events.row])
            if len(wanted):
                events = events.take(wanted)
                args, owners = self._found.event_args, rows[wanted]
                events.stats = {
                    stat: self._values(*self._arg(args, stat, owners)) for stat in stats
                }
                if THREAD_STAT in stats:
                    events.stats[THREAD_STAT] = Values.of_numbers(np.full(len(wanted), key))
                yield events


def read_json_trace(file: str, stream: BinaryIO) -> Trace:
    found = read_events(file, stream)
    planes = _planes(found) if arrays.rows_of(found.events) else []
    if not planes and found.is_cut:
        raise streams.truncated(file)
    if not planes:
        raise InputError(file, "this JSON holds no trace events", GIVE_PROFILE, "not_a_profile")
    trace = Trace.of(file, planes, careful=True)
    trace.problems += _problems(file, found)
    return trace


def _planes(found: JsonEvents) -> list[Plane]:
    events = found.events
    rows = arrays.groups(events["thread"])
    lines: dict[str, list[tuple[str, Array]]] = {}
    for thread, number in found.threads.items():
        own = rows.get(number, np.zeros(0, np.int64))
        lines.setdefault(thread[0], []).append((found.thread_names.get(thread, ""), own))
    if found.is_cut:  # the plane of the last event is incomplete, so leave it out
        del lines[list(found.threads)[events["thread"][-1]][0]]
    return [
        _JsonPlane(found.process_names.get(pid, ""), found, own_lines)
        for pid, own_lines in lines.items()
        if any(len(own) for _, own in own_lines)
    ]


def _problems(file: str, found: JsonEvents) -> Iterator[Problem]:
    if found.is_cut:
        yield cut_short(file)
    if found.unusable:
        message = f"Events that lack a name or a usable time were left out ({found.unusable:,})."
        yield Problem("damaged_file", file, message)
    own_cap = os.environ.get("TF_PROFILER_TRACE_VIEWER_MAX_EVENTS", "")
    caps = (*_EVENT_CAPS, int(own_cap)) if own_cap.isdecimal() else _EVENT_CAPS
    count = arrays.rows_of(found.events)
    if any(0.99 * cap <= count <= 1.001 * cap for cap in caps):
        message = (
            f"This JSON trace has {count:,} events, which is the profiler's cap, so its end "
            "is missing. Use the xplane file, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS."
        )
        yield Problem("event_cap", file, message)
