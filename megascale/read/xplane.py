"""Read XSpace messages (`*.xplane.pb`) through a scanner."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native import xspace
from megascale._native.scan import Cells, LineHeader, MalformedError, Sink, Wanted, scanner, signed
from megascale._native.texts import Texts
from megascale.model.problems import Problem
from megascale.read.errors import cut_short, unusable
from megascale.read.trace import (
    ALL_TIME,
    ENVIRONMENT_PLANE,
    METADATA_STATS,
    MOST_PS,
    THREAD_STAT,
    Events,
    Plane,
    Stat,
    Trace,
    Values,
)

MOST_STAT_BYTES = 1 << 20  # of one gzip-compressed stat, once unpacked
_EPOCH_NS = 10**15  # a timestamp above this counts from 1970, not from the capture's start
_NO_IDS = np.zeros(0, np.int64)


def read_xspace(file: str, data: Any, careful: bool) -> Trace:
    """Find the planes, whose events are read only on demand.

    `data` may be several XSpaces end to end, which protobuf reads as one.
    """
    top = scanner().fields(data, 0, len(data))
    planes = [_XPlane(data, start, end, careful) for start, end in top.numbered(1).tolist()]
    named = any(plane.name.startswith(("/", ENVIRONMENT_PLANE)) for plane in planes)
    if top.ending == "malformed" or not named:
        raise unusable(file, data, cut=top.ending == "cut")
    trace = Trace.of(file, planes, careful)
    if top.ending == "cut":
        trace.problems.append(cut_short(file))
    for start, end in top.numbered(2).tolist()[:3]:
        said = bytes(data[start : min(end, start + 300)]).decode(errors="replace")
        trace.problems.append(Problem("profiler_error", file, f"The profiler recorded: {said}"))
    for start, end in top.numbered(4).tolist()[:1]:
        trace.recorded_host = bytes(data[start : min(end, start + 300)]).decode(errors="replace")
    stamps = [line.timestamp_ns for plane in planes for line in plane.lines]
    origin_ns = min((stamp for stamp in stamps if stamp > _EPOCH_NS), default=0)
    if environment := trace.planes.get(ENVIRONMENT_PLANE):
        start_ns = environment.stats().get("profile_start_time")
        origin_ns = start_ns if isinstance(start_ns, int) and start_ns > _EPOCH_NS else origin_ns
    for plane in planes:
        plane.origin_ns = origin_ns
    return trace


class _XPlane(Plane):
    origin_ns = 0

    def __init__(self, data: Any, start: int, end: int, careful: bool):
        self._data, self._scanner, self._whole_headers = data, scanner(), careful
        self._fields = self._scanner.fields(data, start, end)
        if self._fields.ending != "whole":
            raise MalformedError
        self.size_bytes = end - start
        name_start, name_end = [(0, 0), *self._fields.numbered(2).tolist()][-1]
        self.name = bytes(data[name_start:name_end]).decode(errors="replace")

    @cached_property
    def lines(self) -> list[LineHeader]:
        return [
            self._scanner.line_header(self._data, start, end, self._whole_headers)
            for start, end in self._fields.numbered(3).tolist()
        ]

    def threads(self) -> dict[int, str]:
        # A thread keeps its id from one record to the next, but not every writer sets ids.
        ids = [line.id for line in self.lines]
        keys = ids if len(set(ids)) == len(ids) else range(len(ids))
        names = (line.name.decode(errors="replace") for line in self.lines)
        return dict(zip(keys, names, strict=True))

    def _entries(self, stats: Sequence[str]) -> tuple[Array, list[Cells], Array]:
        """The sorted ids of the kinds of event, their cells, and each id's place in the cells.

        If an id has several entries, the last one counts.
        """
        spans = self._fields.numbered(4)
        keys, cells = self._scanner.metadata(self._data, spans, self._stat_ids(stats))
        ids, from_end = np.unique(keys[::-1], return_index=True)
        return ids, cells, len(keys) - 1 - from_end

    @cached_property
    def _stat_names(self) -> dict[int, str]:
        """By id, in order. If an id has several entries, the last one counts."""
        keys, (names, _) = self._scanner.metadata(self._data, self._fields.numbered(5), _NO_IDS)
        by_id = dict(zip(keys.tolist(), names.text.to_pylist(), strict=True))
        return {key: by_id[key].decode(errors="replace") for key in sorted(by_id)}

    def _stat_ids(self, stats: Sequence[str]) -> Array:
        return np.array([self._id_of_stat.get(stat, MISSING) for stat in stats], np.int64)

    @cached_property
    def _id_of_stat(self) -> dict[str, int]:
        return {name: key for key, name in self._stat_names.items()}

    @cached_property
    def _event_entries(self) -> tuple[Array, list[Cells], Array]:
        return self._entries(METADATA_STATS)

    def _metadata(self) -> dict[str, Values]:
        _, cells, _ = self._event_entries
        return self._by_kind((*METADATA_STATS, "name", "display_name"), cells)

    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        _, cells, _ = self._entries(stats)
        return self._by_kind(stats, cells[: len(stats)])

    def stat_names(self) -> list[str]:
        return list(filter(None, self._stat_names.values()))

    def _by_kind(self, names: Sequence[str], cells: list[Cells]) -> dict[str, Values]:
        # The extra row is for events whose id has no entry.
        none = Values.empty(1)
        return {
            name: Values.concat([self._values(column), none])
            if column.kind.any()
            else Values.empty(len(column.kind) + 1)
            for name, column in zip(names, cells, strict=True)
        }

    def stats(self) -> dict[str, Stat]:
        return self._stats

    @cached_property
    def _stats(self) -> dict[str, Stat]:
        found: dict[str, Stat] = {}
        for start, end in self._fields.numbered(6).tolist():
            try:
                stat = xspace.MESSAGES["XStat"].FromString(bytes(self._data[start:end]))
            except DecodeError as error:
                raise MalformedError from error
            kind, name = stat.WhichOneof("value"), self._stat_names.get(stat.metadata_id, "")
            if kind in ("uint64_value", "int64_value"):
                found[name] = getattr(stat, kind)
            elif kind == "double_bits":
                found[name] = float(np.int64(stat.double_bits).view(np.float64))
            elif kind == "ref_value":
                found[name] = self._stat_names.get(stat.ref_value, "")
            elif kind in ("str_value", "bytes_value", "gzip_value"):
                raw = _gunzip(stat.gzip_value) if kind == "gzip_value" else getattr(stat, kind)
                found[name] = raw.decode(errors="replace")
        return found

    @cached_property
    def _referable(self) -> tuple[Array, Values]:
        """A stat may store its text as the id of a stat's name. These are the ids and names."""
        names = self._stat_names
        return np.array([*names, 0], np.int64), Values.of_text([*names.values(), ""])

    def _referred_to(self, stat_ids: Array) -> Values:
        ids, names = self._referable  # the last is for any other id
        place = np.searchsorted(ids[:-1], stat_ids)
        return names.take(np.where(ids[place] == stat_ids, place, len(ids) - 1))

    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
        sink: Sink | None = None,
    ) -> Iterator[Events]:
        ids, cells, place = self._event_entries
        rows = np.append(place, len(cells[0].kind)).astype(np.int32)
        if keep is not None:
            rows[~keep[rows]] = -1
        lines = {
            key: (header.start, header.end, self._timestamp_ps(header.timestamp_ns))
            for (key, name), header in zip(self.threads().items(), self.lines, strict=True)
            if line in (None, name, key)
        }
        spans = np.array([*lines.values()], np.int64).reshape(-1, 3)
        wanted = Wanted(ids, rows, ends_ps, self._stat_ids(stats), sink)
        for b in self._scanner.events(self._data, spans, wanted, self._whole_headers):
            if max(-int(b.start_ps.min()), b.start_ps.max(), b.duration_ps.max()) > MOST_PS:
                raise MalformedError
            if b.duration_ps.min() < 0:
                np.maximum(b.duration_ps, 0, out=b.duration_ps)
            values = {name: self._values(c) for name, c in zip(stats, b.stats, strict=True)}
            if THREAD_STAT in values:
                values[THREAD_STAT] = Values.of_numbers(np.repeat([*lines], b.line_sizes))
            yield Events(b.row, b.start_ps, b.duration_ps, values)

    def _batches_past(self, sink: Sink, line: str, stats: Sequence[str]) -> Iterator[Events]:
        return self.batches(line, stats=stats, sink=sink)

    def _timestamp_ps(self, timestamp_ns: int) -> int:
        return signed((timestamp_ns - self.origin_ns * (timestamp_ns > _EPOCH_NS)) * 1000)

    def _values(self, cells: Cells | Array) -> Values:
        if not isinstance(cells, Cells):
            return Values.of_numbers(cells)
        kind, value, text = cells
        number = np.where((kind == xspace.UINT64) | (kind == xspace.INT64), value, MISSING)
        present, real = kind.tobytes(), None  # bytes are quicker to search than an array
        if xspace.DOUBLE in present:
            doubles = np.flatnonzero(kind == xspace.DOUBLE)
            real = Values.of_numbers(number).reals()
            real[doubles] = value[doubles].view(np.float64)
            fitting = doubles[np.abs(real[doubles]) < 2**62]
            number[fitting] = np.rint(real[fitting])
        if xspace.REFERENCE in present or xspace.GZIP in present:
            references, packed = np.flatnonzero(kind == xspace.REFERENCE), kind == xspace.GZIP
            unpacked = [_gunzip(text[row].as_py()) for row in np.flatnonzero(packed).tolist()]
            named = self._referred_to(value[references]).text
            index = np.arange(len(kind))
            index[references] = len(kind) + np.arange(len(named))
            index[packed] = len(kind) + len(named) + np.arange(len(unpacked))
            every = pa.concat_arrays([text, named, arrays.byte_strings(unpacked)])
            text = Texts.of(every).take(index).packed()
        return Values(number, text, real)


def _gunzip(data: bytes) -> bytes:
    try:
        return zlib.decompressobj(wbits=47).decompress(data, MOST_STAT_BYTES)
    except zlib.error as error:
        raise MalformedError from error
