"""One host's trace, as every reader presents it: planes that yield events in batches."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native.scan import ALL_TIME as ALL_TIME
from megascale._native.scan import MOST_PS as MOST_PS
from megascale._native.scan import Sink, signed
from megascale._native.texts import Dictionary, Texts
from megascale.model.problems import Problem

OPS_LINE = "XLA Ops"
MODULES_LINE = "XLA Modules"
TRACEME_LINE = "XLA TraceMe"
BARRIER_EVENT = "barrier-cores"
DROPPED_EVENT = "Trace Buffers Dropped"
ACTION_PLANE = "/device:CUSTOM:Megascale Trace"
HOST_PLANE = "/host:CPU"
METADATA_PLANE = "/host:metadata"
ENVIRONMENT_PLANE = "Task Environment"
LOSS_PLANE = "/lost"  # our own mark, where a damaged record was
HLO_STAT = "Hlo Proto"
SHRINK_STAT, SHRINK_VERSION = "megascale_shrink_version", 3
SHRUNK_OPS_STAT = "megascale_ops"  # of a fixture: the sums for each op, in place of their events
SHRUNK_HOST_STAT = "megascale_host"  # of a fixture: its host's idle time, compilations and memory
SHRUNK_RUN_STAT = "megascale_run_ops"  # of a fixture's run: how many ops it had
SECOND_CORE = "\x18\x01"  # in the stat `core_details`, XProf's CoreDetails message: core_num = 1
PEAK_FLOPS_STAT = "peak_teraflops_per_second"
PEAK_HBM_STAT = "peak_hbm_bw_gigabytes_per_second"
ACTION_STATS = (
    *("buffer_sizes", "network_transport_latency_us", "action_duration_ns"),
    *("graph_key", "compute_operation"),
)
THREAD_STAT = "megascale_thread"  # every event has it: its line's key in `Plane.threads`
CPU_PLANE = "/device:CPU:"  # and a number. read/cpu.py makes these
CORE_PLANE = re.compile(r"/device:[TC]PU:([0-9]{1,6})")
TRANSPORT_STATS = (
    *("dcn_label", "duration_us", "payload_size_bytes"),
    *("dcn_source_slice_id", "dcn_source_per_slice_device_id"),
    *("dcn_destination_slice_id", "dcn_destination_per_slice_device_id"),
)
# An op's times by the chip's own clock. The event's times were moved onto the host's clock.
DEVICE_TIME_STATS = ("device_offset_ps", "device_duration_ps")
COST_STATS = ("flops", "model_flops", "bytes_accessed")
METADATA_STATS = (
    *("hlo_category", "program_id", "tf_op", "source", HLO_STAT),
    *(*COST_STATS, "memory_access_breakdown"),
)

Stat = int | float | str


class Values(Struct):
    """A stat (an event's attribute) for each row, which may be a number, text or absent."""

    number: Array  # int64; MISSING where there is none
    text: pa.Array  # large_binary; empty where there is none
    real: Array | None = None  # the numbers unrounded, if any was stored as a double

    @classmethod
    def empty(cls, rows: int) -> "Values":
        return cls.of_numbers(np.full(rows, MISSING))

    @classmethod
    def of_numbers(cls, numbers: Array) -> "Values":
        return cls(numbers, arrays.empty_bytes(len(numbers)))

    @classmethod
    def of_text(cls, values: Sequence[str]) -> "Values":
        text = arrays.byte_strings([value.encode(errors="replace") for value in values])
        return cls(np.full(len(values), MISSING), text)

    @classmethod
    def concat(cls, parts: Sequence["Values"]) -> "Values":
        if len(parts) < 2:
            return parts[0] if parts else cls.empty(0)
        numbers = np.concatenate([part.number for part in parts])
        joined = cls(numbers, pa.concat_arrays([part.text for part in parts]))
        if any(part.real is not None for part in parts):
            joined.real = np.concatenate([part.reals() for part in parts])
        return joined

    @property
    def has_text(self) -> bool:
        data = self.text.buffers()[2]
        return data is not None and data.size > 0

    @property
    def texts(self) -> Texts:
        return Texts.of(self.text)

    def take(self, index: Array) -> "Values":
        number = self.number[index]
        has_text = len(number) and self.has_text
        text = self.texts.take(index).packed() if has_text else arrays.empty_bytes(len(number))
        return Values(number, text, None if self.real is None else self.real[index])

    def reals(self) -> Array:
        """The numbers as floats, with NaN where there is none."""
        if self.real is None:
            return np.where(self.number == MISSING, np.nan, self.number)
        return self.real

    def string(self, row: int) -> str:
        return str(self.text[row].as_py().decode(errors="replace"))

    def strings(self) -> list[str]:
        return [value.decode(errors="replace") for value in self.text.to_pylist()]

    def encoded(self) -> tuple[list[str], Array]:
        """The distinct texts, and each row's place among them."""
        distinct, codes = self._encoded()
        return [text.decode(errors="replace") for text in distinct], codes

    def _encoded(self) -> tuple[list[bytes], Array]:
        if not self.has_text:
            return [b""][: len(self.number)], np.zeros(len(self.number), np.int32)
        dictionary = Dictionary()
        codes = dictionary.encode(self.texts)
        return dictionary.texts.to_list(), codes

    def matching(self, pattern: str) -> Array:
        """Which rows' text holds a match. The next three methods are quicker on long texts."""
        distinct, codes = self._encoded()
        matches = map(re.compile(pattern.encode()).search, distinct)
        return np.fromiter(map(bool, matches), bool, len(distinct))[codes]

    def containing(self, *words: str) -> Array:
        return self.texts.containing([word.encode() for word in words])

    def starting_with(self, prefix: str) -> Array:
        return self.texts.starting_with(prefix.encode())

    def equal_to(self, text: str) -> Array:
        return self.texts.equal_to(text.encode())

    def sizes(self) -> Array:
        """The bytes in each row's text."""
        return self.texts.sizes

    def integers(self) -> Array:
        """Each row as an integer, even if it was stored as text. A uint64 wraps into int64."""
        if not self.has_text:
            return self.number
        texts = self.texts
        parsed = texts.integers()
        if len(odd := np.flatnonzero((parsed == MISSING) & (texts.sizes > 0))):
            names, codes = self.take(odd).encoded()
            parsed[odd] = np.array([parse_integer(name) for name in names], np.int64)[codes]
        return np.where(self.number == MISSING, parsed, self.number)


def parse_integer(text: str) -> int:
    """MISSING if the text is no number."""
    match = re.fullmatch(r"(-?[0-9]{1,20})(?:\.[0-9]*)?", text)
    return signed(int(match[1])) if match else int(MISSING)


def exactly(*names: str) -> str:
    """The pattern for `Values.matching` that takes these names alone."""
    return f"^(?:{'|'.join(map(re.escape, names))})\\Z"


class Events(Struct):
    """Some of a plane's events, as columns."""

    row: Array  # into the plane's metadata
    start_ps: Array
    duration_ps: Array
    stats: dict[str, Values] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def end_ps(self) -> Array:
        return self.start_ps + self.duration_ps

    def take(self, index: Array) -> "Events":
        stats = {name: values.take(index) for name, values in self.stats.items()}
        return Events(
            self.row.take(index), self.start_ps.take(index), self.duration_ps.take(index), stats
        )

    def within(self, window_ps: tuple[int, int]) -> "Events":
        """Those that start in the window."""
        if window_ps == ALL_TIME:
            return self
        first, end = window_ps
        return self.take(np.flatnonzero((self.start_ps >= first) & (self.start_ps < end)))

    def in_order(self) -> "Events":
        return self.take(np.argsort(self.start_ps, kind="stable"))

    @classmethod
    def concat(cls, parts: Sequence["Events"], stats: Sequence[str] = ()) -> "Events":
        nothing = [np.zeros(0, np.int64)]
        return cls(
            np.concatenate([part.row for part in parts] or nothing),
            np.concatenate([part.start_ps for part in parts] or nothing),
            np.concatenate([part.duration_ps for part in parts] or nothing),
            {name: Values.concat([part.stats[name] for part in parts]) for name in stats},
        )


class Plane(ABC):
    """One device's or the host's part of a trace, with a line of events for each thread.

    What all events of a kind share, such as an op's name and HLO text, is held once in `metadata`.
    """

    name: str
    careful = False  # whether to allow for events and fields that are out of order
    after_loss = False  # whether a record was lost since the last plane of this name
    size_bytes = 0  # in the file, where that is known without reading it

    @cached_property
    def metadata(self) -> dict[str, Values]:
        """`name`, `display_name` and METADATA_STATS, a row for each kind of event."""
        return self._metadata()

    @abstractmethod
    def _metadata(self) -> dict[str, Values]: ...

    @abstractmethod
    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        """Other stats than `metadata` has, with the same rows."""

    @abstractmethod
    def stat_names(self) -> list[str]:
        """Every stat that an event, or a row of the metadata, may have."""

    @abstractmethod
    def stats(self) -> dict[str, Stat]: ...

    @abstractmethod
    def threads(self) -> dict[int, str]:
        """Each line's name, by a unique key. A host's threads may share a name."""

    def line_names(self) -> list[str]:
        return list(dict.fromkeys(self.threads().values()))

    @abstractmethod
    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
    ) -> Iterator[Events]:
        """Yield the events of some lines.

        `line` is a name, a key of `threads`, or None for all lines. `keep` has a flag for each
        metadata row. Only events that end within `ends_ps` are given.
        """

    def events(
        self, line: str | None = None, keep: Array | None = None, stats: Sequence[str] = ()
    ) -> Events:
        if keep is not None and not keep.any():
            return Events.concat([], stats)
        return Events.concat(list(self.batches(line, keep, stats)), stats)

    def lost_spans_ps(self) -> list[tuple[int, int]]:
        """Stretches of a core's time whose records were damaged."""
        return []

    def ordered_batches(self, line: str, stats: Sequence[str], sink: Sink) -> Iterator[Events]:
        """The line's events in order of start, but for those that the scanner gave to `sink`.

        Files are nearly always in that order already, so only a `careful` plane sorts them.
        """
        if self.careful:
            return iter([self.events(line, stats=stats).in_order()])
        return self._batches_past(sink, line, stats)

    def _batches_past(self, sink: Sink, line: str, stats: Sequence[str]) -> Iterator[Events]:
        return self.batches(line, stats=stats)


class MergedPlane(Plane):
    """Several planes of one name as one. Continuous profiling writes a plane in each record."""

    def __init__(self, parts: list[Plane]):
        self.name, self._parts = parts[0].name, parts
        self.size_bytes = sum(part.size_bytes for part in parts)

    def _metadata(self) -> dict[str, Values]:
        names = self._parts[0].metadata
        return {n: Values.concat([part.metadata[n] for part in self._parts]) for n in names}

    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        parts = [part.metadata_stats(stats) for part in self._parts]
        return {stat: Values.concat([part[stat] for part in parts]) for stat in stats}

    def stat_names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in part.stat_names()))

    def stats(self) -> dict[str, Stat]:
        # The first value holds: the capture starts when its first record does.
        return {k: v for part in reversed(self._parts) for k, v in part.stats().items()}

    def lost_spans_ps(self) -> list[tuple[int, int]]:
        spans = []
        for before, after in pairwise(self._parts):
            for line in (OPS_LINE, MODULES_LINE) if after.after_loss else ():
                old, new = before.events(line), after.events(line)
                if len(old) and len(new):
                    spans.append((int(old.start_ps.max()), int(new.start_ps.min())))
        return spans

    def threads(self) -> dict[int, str]:
        return {key: name for part in self._parts for key, name in part.threads().items()}

    def line_names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in part.line_names()))

    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
    ) -> Iterator[Events]:
        first = 0
        for part in self._parts:
            rows = len(part.metadata["name"].number)
            part_keep = None if keep is None else keep[first : first + rows]
            for batch in part.batches(line, part_keep, stats, ends_ps):
                yield Events(batch.row + first, batch.start_ps, batch.duration_ps, batch.stats)
            first += rows


class Trace(Struct):
    file: str
    planes: dict[str, Plane]
    problems: list[Problem] = field(default_factory=list)
    recorded_host: str | None = None
    platform: str = "tpu"  # or "cpu"
    is_part: bool = False  # chosen by --steps or --window, so that none of its runs is cut

    @classmethod
    def of(cls, file: str, planes: Sequence[Plane], careful: bool) -> "Trace":
        by_name: dict[str, list[Plane]] = {}
        intact: set[str] = set()
        for plane in planes:
            plane.after_loss = plane.name not in intact
            intact.add(plane.name)
            if plane.name == LOSS_PLANE:
                intact.clear()
            by_name.setdefault(plane.name, []).append(plane)
        merged = {n: MergedPlane(p) if len(p) > 1 else p[0] for n, p in by_name.items()}
        for plane in merged.values():
            plane.careful = careful
        return cls(file, merged)

    def cores(self) -> dict[int, Plane]:
        """TensorCore or CPU planes by number. A SparseCore's has a longer name."""
        named = ((CORE_PLANE.fullmatch(name), plane) for name, plane in self.planes.items())
        return dict(sorted(((int(m[1]), plane) for m, plane in named if m), key=lambda x: x[0]))
