"""Read `*.trace.json.gz` as a stream, for hosts that have no usable xplane."""

import array
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from msgspec import Struct, field

from megascale._common import streams
from megascale._common.arrays import MISSING, Array
from megascale._common.errors import InputError
from megascale.model.problems import Problem
from megascale.read.errors import COPY_AGAIN, GIVE_PROFILE, cut_short
from megascale.read.trace import (
    ACTION_STATS,
    ALL_TIME,
    COST_STATS,
    DEVICE_TIME_STATS,
    METADATA_STATS,
    MOST_PS,
    TRANSPORT_STATS,
    Events,
    Plane,
    Stat,
    Trace,
    Values,
    parse_integer,
)

MOST_EVENT_BYTES = 16 << 20
MOST_NESTING = 256
_EVENT_STATS = frozenset((*ACTION_STATS, *TRANSPORT_STATS))
_EVENT_CAPS = (1_000_000, 5_000_000)
_PLANE = re.compile(r"/(?:device|host):.*")


class _Thread(Struct):
    name: str = ""
    row: array.array = field(default_factory=lambda: array.array("q"))
    times_us: array.array = field(default_factory=lambda: array.array("d"))  # start, duration
    stats: dict[str, tuple[list[int], list[str]]] = field(default_factory=dict)  # events, values
    # Stats that nearly every op has are packed, as pairs of event and number.
    numbers: dict[str, array.array] = field(default_factory=dict)

    def add_numbers(self, stats: Sequence[str], args: dict[str, Any]) -> None:
        for stat in stats:
            if stat in args:
                pairs = self.numbers.get(stat) or self.numbers.setdefault(stat, array.array("q"))
                try:
                    pairs.fromlist([len(self.row), int(args[stat])])
                except (OverflowError, TypeError, ValueError):
                    pairs.fromlist([len(self.row), parse_integer(str(args[stat]))])


class _JsonPlane(Plane):
    def __init__(self) -> None:
        self.name = ""
        self.threads: dict[Any, _Thread] = {}
        self.kinds: dict[tuple[Any, Any, Any], tuple[int, dict[str, Any]]] = {}

    def add(self, event: dict[str, Any]) -> None:
        start, duration = float(event["ts"]), float(event.get("dur", 0))
        if not (abs(start) < MOST_PS / 1e6 and 0 <= duration < MOST_PS / 1e6):
            raise ValueError("time out of range")
        args = event.get("args") or {}
        key = (event["name"], args.get("long_name"), args.get("program_id"))
        kind = self.kinds.get(key) or self.kinds.setdefault(key, (len(self.kinds), args))
        tid = event.get("tid")
        thread = self.threads.get(tid) or self.threads.setdefault(tid, _Thread())
        if not _EVENT_STATS.isdisjoint(args):
            for stat in _EVENT_STATS.intersection(args):
                rows, values = thread.stats.setdefault(stat, ([], []))
                rows.append(len(thread.row))
                values.append(str(args[stat]))
        thread.add_numbers(DEVICE_TIME_STATS, args)
        if args.get("hlo_category") == "custom-call":  # a kernel's cost may vary with its input
            thread.add_numbers(COST_STATS, args)
        thread.row.append(kind[0])
        thread.times_us.extend((start, duration))

    def _metadata(self) -> dict[str, Values]:
        found = {
            stat: [str(args.get(stat, "")) for _, args in self.kinds.values()]
            for stat in METADATA_STATS
        }
        found["name"] = [str(long_name or name) for name, long_name, _ in self.kinds]
        found["display_name"] = [
            str(name) if long_name else "" for name, long_name, _ in self.kinds
        ]
        return {name: Values.of_text(values) for name, values in found.items()}

    def stats(self) -> dict[str, Stat]:
        return {}

    def line_names(self) -> list[str]:
        return list(dict.fromkeys(thread.name for thread in self.threads.values()))

    def batches(
        self,
        line: str | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
    ) -> Iterator[Events]:
        for thread in self.threads.values():
            if thread.row and line in (None, thread.name):
                row = np.frombuffer(thread.row, np.int64)
                times = np.rint(np.frombuffer(thread.times_us) * 1e6).astype(np.int64)
                values = {stat: _column(thread, stat) for stat in stats}
                events = Events(row, times[0::2], times[1::2], values)
                wanted = (events.end_ps >= ends_ps[0]) & (events.end_ps <= ends_ps[1])
                yield events.take(np.flatnonzero(wanted if keep is None else wanted & keep[row]))


def _column(thread: _Thread, stat: str) -> Values:
    if stat in thread.numbers:
        pairs = np.frombuffer(thread.numbers[stat], np.int64)
        numbers = np.full(len(thread.row), MISSING)
        numbers[pairs[0::2]] = pairs[1::2]
        return Values.of_numbers(numbers)
    rows, values = thread.stats.get(stat, ([], []))
    place = np.zeros(len(thread.row), np.int64)
    place[rows] = np.arange(1, len(rows) + 1)
    return Values.of_text(["", *values]).take(place)


class _Source:
    """Feeds the parser, and stops a value or a nesting that would take all the memory."""

    def __init__(self, file: str, stream: BinaryIO):
        self._file, self._stream = file, stream
        self.since_event = 0
        self.ended = False

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.ended = size > 0 and not data
        self.since_event += len(data)
        if self.since_event > MOST_EVENT_BYTES or b"[" * MOST_NESTING in data:
            cause = f"one JSON value is over {MOST_EVENT_BYTES >> 20} MB, or nests too deep"
            raise InputError(self._file, cause, GIVE_PROFILE, "over_limit")
        return data


def read_json_trace(file: str, stream: BinaryIO) -> Trace:
    import ijson

    head, stream = streams.peek(stream)
    stream.read(3 * head.startswith(b"\xef\xbb\xbf"))
    bare_list = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    source = _Source(file, stream)
    planes: dict[Any, _JsonPlane] = {}
    problems, count, odd, latest = [], 0, 0, None
    try:
        for event in ijson.items(
            source, "item" if bare_list else "traceEvents.item", use_float=True
        ):
            source.since_event = 0
            try:
                if event.get("ph") == "X":
                    latest = event.get("pid")
                    (planes.get(latest) or planes.setdefault(latest, _JsonPlane())).add(event)
                    count += 1
                elif event.get("ph") == "M":
                    _name(planes.setdefault(event.get("pid"), _JsonPlane()), event)
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
                odd += 1
    except (ijson.JSONError, UnicodeDecodeError, InputError) as error:
        if isinstance(error, InputError) and error.kind != "truncated_file":
            raise
        if not (source.ended or isinstance(error, InputError)):
            raise InputError(file, "this is not valid JSON", COPY_AGAIN, "damaged_file") from error
        planes.pop(latest, None)  # the plane that the cut runs through
        problems.append(cut_short(file))
    whole = [plane for plane in planes.values() if plane.kinds]
    if not whole and problems:
        raise streams.truncated(file)
    if not whole:
        raise InputError(file, "this JSON holds no trace events", GIVE_PROFILE, "not_a_profile")
    if odd:
        message = f"{odd:,} events lack a name or a usable time, and were left out."
        problems.append(Problem("damaged_file", file, message))
    own_cap = os.environ.get("TF_PROFILER_TRACE_VIEWER_MAX_EVENTS", "")
    caps = (*_EVENT_CAPS, int(own_cap)) if own_cap.isdecimal() else _EVENT_CAPS
    if any(0.99 * cap <= count <= 1.001 * cap for cap in caps):
        message = (
            f"This JSON trace has {count:,} events, which is the profiler's cap, so its end is "
            "missing. Use the xplane file, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS."
        )
        problems.append(Problem("event_cap", file, message))
    trace = Trace.of(file, whole, careful=True)
    trace.problems += problems
    return trace


def _name(plane: _JsonPlane, event: dict[str, Any]) -> None:
    if event.get("name") == "process_name":
        name = str(event["args"]["name"])
        found = _PLANE.search(name)  # XProf's own export puts the host's name in front
        plane.name = re.sub(r" \(pid \d+\)$", "", found[0]) if found else name
    elif event.get("name") == "thread_name":
        plane.threads.setdefault(event.get("tid"), _Thread()).name = str(event["args"]["name"])
