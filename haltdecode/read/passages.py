"""Gather the lines around each keyword that came from the same process.

Only these lines are ever decoded or parsed. Other hosts' lines between them are stepped over.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from hashlib import blake2b

from haltdecode.model.events import Record
from haltdecode.read.blocks import Block
from haltdecode.read.limits import LINE_PIECE_BYTES as PIECE
from haltdecode.read.wrappers import plain, unwrap

LINES_BEFORE = 4
LINES_AFTER = 24
_MAX_LINES = 256
_MAX_BYTES = 4 * PIECE
_MAX_STRANGERS = 600  # lines of other processes to step over in search of the next one
_MAX_UNPREFIXED = 40  # lines of one entry that may follow its only prefix

_FLOOD_LINES = 256
_COPIES_KEPT = 8
_MAX_FALSE_ALARMS, _MAX_SHAPES = 64, 4096
_DIGITS = b"0123456789"
_TASK_LABEL = re.compile(rb" *\d+:")
_CLOCK_DIGITS = re.compile(rb"\d[\d:]*[:.]\d\d+(?: +\d+ )?")

_Stream = tuple[str, ...]


class Passages:
    """The state of one file. A record's weight is 0 where an earlier passage has counted it."""

    def __init__(self) -> None:
        self._counted: set[int] = set()  # offsets in the file
        self._false_alarms: dict[bytes, int] = {}  # by a line's shape; negative if it ever told
        self._shapes: list[bytes] = []  # of the lines with keywords in the latest passage

    def of(self, block: Block, hits: list[int]) -> Iterator[list[Record]]:
        lines = _Lines(block)
        weights = _thin(lines, lines.starts(hits))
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

    def _passage(self, lines: "_Lines", hit: int, weights: dict[int, int]) -> list[Record]:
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


def _thin(lines: "_Lines", starts: list[int]) -> dict[int, int]:
    """Each line's weight. In a flood, the last copy of a line stands for most of the others."""
    weights = dict.fromkeys(starts, 1)
    if len(starts) > _FLOOD_LINES:
        copies = defaultdict(list)
        for start in starts:
            line = lines.block.data[start : lines.end(start)]
            copies[_CLOCK_DIGITS.sub(b"", line[:100]) + line[100:]].append(start)
        for same in copies.values():
            if dropped := same[_COPIES_KEPT:-1]:
                weights.update(dict.fromkeys(dropped, 0))
                weights[same[-1]] += len(dropped)
    return weights


class _Lines:
    """The lines of a block, by the offsets at which they start.

    A very long line is cut at multiples of PIECE in the file, so every block cuts it alike.
    """

    def __init__(self, block: Block):
        self.block, self._data = block, block.data
        self._parsed: dict[int, list[Record]] = {}
        self._numbers = [(block.start, block.line)]

    def start(self, at: int) -> int:
        grid = at - (self.block.offset + at) % PIECE
        newline = self._data.rfind(b"\n", max(0, grid - PIECE), at)
        return newline + 1 if newline >= 0 or grid < PIECE else grid

    def end(self, start: int) -> int:
        grid = start + PIECE + -(self.block.offset + start) % PIECE
        newline = self._data.find(b"\n", start, grid)
        return newline + 1 if newline >= 0 else min(grid, len(self._data))

    def shape(self, start: int) -> bytes:
        """The line less its digits, but for a lone 0: "0 errors" is not "2 errors"."""
        line = self._data[start : self.end(start)]
        return blake2b(line.replace(b" 0 ", b"O").translate(None, _DIGITS), digest_size=12).digest()

    def starts(self, hits: list[int]) -> list[int]:
        """Of the lines with keywords, less the pieces of a long line that only repeat others."""
        starts: dict[int, None] = {}
        seen: set[bytes] = set()
        start = end = 0
        for at in hits:
            if at >= end:
                end = self.end(start := self.start(at))
            if end - start < PIECE:
                starts[start] = None
            elif (around := _CLOCK_DIGITS.sub(b"", self._data[at - 60 : at + 140])) not in seen:
                seen.add(around)
                starts[start] = None
        return list(starts)

    def after(self, start: int, stream: _Stream) -> int | None:
        at, marker = self.end(start), _marker(stream)
        for _ in range(_MAX_STRANGERS):
            if at >= len(self._data):
                break
            if self.records(at)[0].stream == stream:
                return at
            at = self.end(at)
            if marker:
                if (found := self._data.find(marker, at)) < 0:
                    break
                at = max(at, self.start(found))
        return None

    def before(self, start: int, stream: _Stream) -> int | None:
        at, marker = start, _marker(stream)
        for _ in range(_MAX_STRANGERS):
            if at <= 0:
                break
            at = self.start(at - 1)
            if self.records(at)[0].stream == stream:
                return at
            if marker:
                if (found := self._data.rfind(marker, 0, at)) < 0:
                    break
                at = self.end(self.start(found))
        return None

    def records(self, start: int, depth: int = 0) -> list[Record]:
        if start not in self._parsed:
            raw = self._data[start : self.end(start)]
            records = unwrap(_text(raw), self._line_number(start))
            if records[0].stream == (f"{records[0].task}:",) and self._is_alone(start):
                text = plain(_text(raw)).rstrip("\r\n")
                records = [Record(text, records[0].line, width=len(text))]
            records[-1].is_cut = not raw.endswith(b"\n")
            goes_on = start > 0 and self._data[start - 1] != ord("\n")
            is_bare = start > 0 and not records[0].stream and not records[0].is_export
            if is_bare and depth < _MAX_UNPREFIXED:
                above = self.records(self.start(start - 1), depth + 1)[0]
                # Ray's driver prints its own errors with no prefix, between its actors' lines.
                is_own = records[0].stamp or records[0].text.startswith("Traceback")
                if goes_on or (above.covers_next and (above.is_export or not is_own)):
                    records = [_under(above, record) for record in records]
            self._parsed[start] = records
        return self._parsed[start]

    def _is_alone(self, start: int) -> bool:
        """Slurm labels every line. Between two with none, `0: ` is only how a line begins."""
        if start == 0 or (end := self.end(start)) >= len(self._data):
            return False
        return not any(_TASK_LABEL.match(self._data, at) for at in (self.start(start - 1), end))

    def _line_number(self, start: int) -> int:
        """Counted from the nearest line whose number is known."""
        at = bisect_left(self._numbers, (start, 0))
        known, number = min(
            self._numbers[max(0, at - 1) : at + 1], key=lambda pair: abs(pair[0] - start)
        )
        number += self._data.count(b"\n", known, start) - self._data.count(b"\n", start, known)
        self._numbers.insert(at, (start, number))
        return number


def _under(above: Record, record: Record) -> Record:
    own = {"text": record.text, "line": record.line, "width": record.width, "is_cut": record.is_cut}
    return replace(above, header=record.header, stamp=above.stamp or record.stamp, **own)  # type: ignore[arg-type]


def _marker(stream: _Stream) -> bytes:
    return max(stream, key=len, default="").encode(errors="replace")


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.replace(b" \xa0", b"  ").decode(errors="replace")
