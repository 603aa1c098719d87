"""Gather the lines around each keyword that came from the same process.

Only these lines are ever decoded or parsed. Other hosts' lines between them are stepped over.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from haltdecode.model.clock import gap_s
from haltdecode.model.events import Record
from haltdecode.read.limits import LINE_PIECE_BYTES as PIECE
from haltdecode.read.lines import Lines

LINES_BEFORE = 4
LINES_AFTER = 24
_MAX_LINES = 256
_MAX_BYTES = 4 * PIECE

_FLOOD_LINES = 256
_COPIES_KEPT = 8
_MAX_FALSE_ALARMS, _MAX_SHAPES = 64, 4096
_CLOCK_DIGITS = re.compile(rb"\d[\d:]*[:.]\d\d+(?: +\d+ )?")


class Passages:
    """The state of one file. A record's weight is 0 where an earlier passage has counted it."""

    def __init__(self) -> None:
        self._counted: set[int] = set()  # offsets in the file
        self._false_alarms: dict[bytes, int] = {}  # by a line's shape; negative if it ever told
        self._shapes: list[bytes] = []  # of the lines with keywords in the latest passage

    def of(self, lines: Lines, hits: list[int]) -> Iterator[list[Record]]:
        block = lines.block
        weights = _thin(lines, _starts(lines, hits))
        self._counted = {at for at in self._counted if at >= block.offset}
        for start, weight in weights.items():
            is_new = weight and block.offset + start not in self._counted
            if is_new and self._false_alarms.get(lines.shape(start), 0) < _MAX_FALSE_ALARMS:
                yield self._passage(lines, start, weights)

    def learn(self, was_fault: bool) -> None:
        """Of the latest passage. A line that a job prints at every step is soon passed over."""
        for shape in self._shapes:
            seen = self._false_alarms.get(shape, 0)
            if seen or len(self._false_alarms) < _MAX_SHAPES:
                self._false_alarms[shape] = -1 if was_fault or seen < 0 else seen + 1

    def _passage(self, lines: Lines, hit: int, weights: dict[int, int]) -> list[Record]:
        block, first = lines.block, lines.records(hit)[0]
        behind = LINES_AFTER if first.is_export else LINES_BEFORE
        starts = [hit]
        while len(starts) <= behind and (at := lines.before(starts[0], first.stream)) is not None:
            starts.insert(0, at)
            if lines.end(at) - at >= PIECE:
                break
        quiet, size, context_from = 0, 0, block.end
        while quiet < LINES_AFTER and (at := lines.after(starts[-1], first.stream)) is not None:
            size += lines.end(at) - at
            if len(starts) >= _MAX_LINES or size > _MAX_BYTES:
                context_from = min(context_from, at)
            starts.append(at)
            quiet = 0 if weights.get(at) and at < context_from else quiet + 1
            if size > _MAX_BYTES + 2 * PIECE:
                break
        self._shapes = [lines.shape(at) for at in starts if weights.get(at)]
        entries = []
        for at in starts:
            # A line that runs into the next block may have its keyword there, so it can wait.
            is_due = at in weights or lines.end(at) <= block.end
            is_new = at < context_from and is_due and block.offset + at not in self._counted
            if is_new:
                self._counted.add(block.offset + at)
            weight = weights.get(at, 1) if is_new else 0
            entries.append([replace(record, weight=weight) for record in lines.records(at)])
        if first.is_export:
            began, ended = entries[0][0].time, entries[-1][0].time
            if began and ended and began > ended:  # `gcloud logging read` puts the newest first
                entries.reverse()
        return [record for entry in entries for record in entry]


def _thin(lines: Lines, starts: list[int]) -> dict[int, int]:
    """Each line's weight. In a flood, the last copy of a line stands for most of the others."""
    weights = dict.fromkeys(starts, 1)
    if len(starts) > _FLOOD_LINES:
        copies = defaultdict(list)
        for start in starts:
            line = lines.raw(start)
            copies[_CLOCK_DIGITS.sub(b"", line[:100]) + line[100:]].append(start)
        for same in (part for own in copies.values() for part in _by_minute(lines, own)):
            if dropped := same[_COPIES_KEPT:-1]:
                weights.update(dict.fromkeys(dropped, 0))
                weights[same[-1]] += len(dropped)
    return weights


def _by_minute(lines: Lines, starts: list[int]) -> list[list[int]]:
    """Split the copies of a line until each part spans a minute at most, so no pause is lost."""
    if len(starts) > _COPIES_KEPT + 1:
        first, last = (lines.records(at)[0].time for at in (starts[0], starts[-1]))
        if abs(gap_s(first, last) or 0) > 60:
            half = len(starts) // 2
            return _by_minute(lines, starts[:half]) + _by_minute(lines, starts[half:])
    return [starts]


def _starts(lines: Lines, hits: list[int]) -> list[int]:
    """Where the lines with keywords start. Pieces of a long line that repeat others are skipped."""
    starts: dict[int, None] = {}
    seen: set[bytes] = set()
    start = end = 0
    for at in hits:
        if at >= end:
            end = lines.end(start := lines.start(at))
        if end - start < PIECE:
            starts[start] = None
        elif (around := _CLOCK_DIGITS.sub(b"", lines.block.data[at - 60 : at + 140])) not in seen:
            seen.add(around)
            starts[start] = None
    return list(starts)
