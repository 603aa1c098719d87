"""Gather the lines around each keyword that came from the same process.

Only these lines are ever decoded or parsed. Other hosts' lines between them are stepped over.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise

from haltdecode.model.clock import Time, gap_s
from haltdecode.model.events import Record
from haltdecode.read.limits import LINE_PIECE_BYTES as PIECE
from haltdecode.read.lines import Lines
from haltdecode.read.wrappers import unwrap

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
        self._flood_starts: dict[int, Time | None] = {}  # by the line that stands for the flood

    def of(self, lines: Lines, hits: list[int]) -> Iterator[list[Record]]:
        block = lines.block
        weights, self._flood_starts = _thin(lines, _starts(lines, hits))
        self._counted = {at for at in self._counted if at >= block.offset}
        for start, weight in weights.items():
            is_new = weight and block.offset + start not in self._counted
            if is_new and self._false_alarms.get(lines.shape(start), 0) < _MAX_FALSE_ALARMS:
                yield self._passage(lines, start, weights)

    def learn(self, was_fault: bool) -> None:
        """Record whether the latest passage held a fault. A line that never does is skipped."""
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
            since = self._flood_starts.get(at)
            entries.append(
                [replace(r, weight=weight, flood_start=since) for r in lines.records(at)]
            )
        if first.is_export:
            began, ended = entries[0][0].time, entries[-1][0].time
            if began and ended and began > ended:  # `gcloud logging read` puts the newest first
                entries.reverse()
        return [record for entry in entries for record in entry]


def _thin(lines: Lines, starts: list[int]) -> tuple[dict[int, int], dict[int, Time | None]]:
    """Let the last copy of a line in a flood stand for most of the others.

    Returns each line's weight, and for those last copies the time of the first that they replace.
    """
    weights, flood_starts = dict.fromkeys(starts, 1), {}
    if len(starts) > _FLOOD_LINES:
        copies = defaultdict(list)
        for start in starts:
            line = lines.raw(start)
            copies[_CLOCK_DIGITS.sub(b"", line[:100]) + line[100:]].append(start)
        floods = (own for own in copies.values() if len(own) > _COPIES_KEPT + 1)
        for run in (run for own in floods for run in _runs(lines, own)):
            if dropped := run[_COPIES_KEPT:-1]:
                weights.update(dict.fromkeys(dropped, 0))
                weights[run[-1]] += len(dropped)
                flood_starts[run[-1]] = _time(lines, dropped[0])
    return weights, flood_starts


def _runs(lines: Lines, starts: list[int]) -> list[list[int]]:
    """Split copies of a line at each pause of over a minute. Bisection spares parsing most."""
    cuts, spans = [], [(0, len(starts) - 1)]
    time_of = cache(lambda index: _time(lines, starts[index]))
    while spans:
        first, last = spans.pop()
        if abs(gap_s(time_of(first), time_of(last)) or 0) <= 60:
            continue
        if last == first + 1:
            cuts.append(last)
        else:
            spans += [((first + last) // 2, last), (first, (first + last) // 2)]
    return [starts[start:end] for start, end in pairwise([0, *cuts, len(starts)])]


def _time(lines: Lines, start: int) -> Time | None:
    """Cheaper than `lines.records`, which also parses the lines above to find the host."""
    return unwrap(lines.raw(start).decode(errors="replace"), 0)[0].time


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
