"""The fast scanner: gives the C extension its buffers."""

import importlib
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native.scan import (
    BATCH_EVENTS,
    Batch,
    Cells,
    Fields,
    LineHeader,
    MalformedError,
    OutOfOrderError,
    Wanted,
)

_c = importlib.import_module("megascale._native._scanner")
_DONE, _MORE, _MALFORMED, _CUT_SHORT, _LATE_HEADER, _NOT_NUMBERS = 0, 1, -1, -2, -3, -4
_BATCH_BYTES = 8 << 20
_HUGE_PAGE_BYTES = 2 << 20
_DIRECT_IDS = 1 << 20
_MOST_REFUSALS = 2
_SINK_EVENTS = 256  # offered to a sink at a time: few enough to stay in the CPU's first cache
_ABSENT = np.broadcast_to(np.int64(MISSING), BATCH_EVENTS)


def _check(status: int) -> None:
    if status == _LATE_HEADER:
        raise OutOfOrderError
    if status < 0:
        raise MalformedError


def _release_pages(data: Any, start: int, end: int) -> None:
    """Hand back a mapped file's pages once they are read, or they would count as our memory."""
    start -= start % _HUGE_PAGE_BYTES  # the kernel maps up to this much around each page touched
    if start < end and isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED, start, end - start)


def fields(data: Any, start: int, end: int) -> Fields:
    parts, status = [], _MORE
    while status == _MORE:
        out = np.empty((4096, 3), np.int64)
        status, count, start = _c.fields(data, start, end, out)
        parts.append(out[:count])
    ending = {_DONE: "whole", _CUT_SHORT: "cut", _MALFORMED: "malformed"}[status]
    return Fields(np.concatenate(parts), ending)


def line_header(data: Any, start: int, end: int, careful: bool) -> LineHeader:
    status, *header = _c.line_header(data, start, end, careful)
    name_start, name_end, timestamp_ns, events, line_id = header
    _check(status)
    if careful:  # the whole line was read
        _release_pages(data, start, end)
    return LineHeader(bytes(data[name_start:name_end]), timestamp_ns, events, end, line_id)


def metadata(data: Any, spans: Array, stat_ids: Array) -> tuple[Array, list[Cells]]:
    keys = np.empty(len(spans), np.int64)
    cells = np.empty((len(stat_ids) + 2, 3, len(spans)), np.int64)
    _check(_c.metadata(data, spans, stat_ids, keys, cells))
    return keys, _cells(data, cells, len(spans))


def events(data: Any, lines: Array, wanted: Wanted, careful: bool) -> Iterator[Batch]:
    ids, rows, ends_ps, stat_ids, sink = wanted
    small = (ids >= 0) & (ids < _DIRECT_IDS)
    direct = np.full(ids[small].max(initial=-1) + 1, rows[-1], np.int32)
    direct[ids[small]] = rows[:-1][small]
    row_map = (direct, ids, rows[:-1], int(rows[-1]), *ends_ps)
    cursors = np.column_stack([lines, np.zeros(len(lines), np.int64)])  # a `Line` each
    line, status = 0, _MORE if len(lines) else _DONE
    as_numbers = True  # much quicker, so it is tried until some stat is not an integer
    refusals = 0  # by the sink, in a row
    while status in (_MORE, _NOT_NUMBERS):
        # What a sink refuses comes back in small batches, so rest one that keeps refusing.
        buffers = sink.buffers(BATCH_EVENTS) if sink and refusals < _MOST_REFUSALS else None
        size = _SINK_EVENTS if buffers and as_numbers else BATCH_EVENTS
        out = [np.empty(size, kind) for kind in (np.int32, np.int64, np.int64)]
        if as_numbers:  # a batch keeps these, where it copies the others
            cells = np.empty((len(stat_ids), size), np.int64)
        cursors[:, 3] = 0
        read_from = int(cursors[line, 0])
        wants = (*row_map, stat_ids, as_numbers)
        status, count, line, seen = _c.events(
            data, cursors, line, careful, _BATCH_BYTES, *wants, *out, cells, buffers
        )
        if status != _NOT_NUMBERS:
            _check(status)
        refusals = refusals + 1 if buffers and count else 0
        if count:
            stats = _numbers(cells, count, seen) if as_numbers else _cells(data, cells, count)
        # Only now, since copying the texts would bring the pages back.
        _release_pages(data, read_from, int(cursors[min(line, len(lines) - 1), 0]))
        if count:
            row, start_ps, duration_ps = (column[:count] for column in out)
            cursors[line:, 3] = count
            yield Batch(row, start_ps, duration_ps, stats, np.diff(cursors[:, 3], prepend=0))
        if status == _NOT_NUMBERS:
            as_numbers, cells = False, np.empty((len(stat_ids), 3, BATCH_EVENTS), np.int64)


def _numbers(cells: Array, count: int, seen: int) -> list[Array]:
    return [
        cells[slot, :count] if seen >> slot & 1 else _ABSENT[:count] for slot in range(len(cells))
    ]


def _cells(data: Any, cells: Array, count: int) -> list[Cells]:
    found = []
    for kind, value, size in cells[:, :, :count]:
        text = np.empty(size.sum(), np.uint8)
        _check(_c.gather(data, value, size, text) if len(text) else _DONE)
        found.append(Cells(kind.astype(np.uint8), value.copy(), arrays.packed_bytes(size, text)))
    return found
