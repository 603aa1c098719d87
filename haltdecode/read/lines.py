"""Step through the lines of a block, one process at a time, and parse only those asked for."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b

from haltdecode.model.events import Record, Stream
from haltdecode.read.blocks import Block
from haltdecode.read.limits import LINE_PIECE_BYTES as PIECE
from haltdecode.read.wrappers import plain, unwrap

_MAX_STRANGERS = 600  # lines of other processes to step over in search of the next one
_MAX_UNPREFIXED = 40  # lines of one entry that may follow its only prefix
# With thousands of hosts, searching for each one's next line costs more than indexing them all.
_SEARCH_BUDGET_BYTES = 200 << 20
_DIGITS = b"0123456789"
_TASK_LABEL = re.compile(rb" *\d+:")


class Lines:
    """The lines of a block, by the offsets at which they start.

    A very long line is cut at multiples of PIECE in the file, so every block cuts it alike.
    """

    def __init__(self, block: Block):
        self.block, self._data = block, block.data
        self._parsed: dict[int, list[Record]] = {}
        self._searched_bytes = 0
        self._numbers = [(block.start, block.line)]

    def start(self, at: int) -> int:
        grid = at - (self.block.offset + at) % PIECE
        newline = self._data.rfind(b"\n", max(0, grid - PIECE), at)
        return newline + 1 if newline >= 0 or grid < PIECE else grid

    def end(self, start: int) -> int:
        grid = start + PIECE + -(self.block.offset + start) % PIECE
        newline = self._data.find(b"\n", start, grid)
        return newline + 1 if newline >= 0 else min(grid, len(self._data))

    def raw(self, start: int) -> bytes:
        return self._data[start : self.end(start)]

    def shape(self, start: int) -> bytes:
        """A digest of the line without its digits. A lone 0 stays: "0 errors" is not "2 errors"."""
        kept = self.raw(start).replace(b" 0 ", b"O").translate(None, _DIGITS)
        return blake2b(kept, digest_size=12).digest()

    @cached_property
    def is_newest_first(self) -> bool:
        """`gcloud logging read` lists its entries in this order."""
        first, last = self.start(self.block.start), self.start(len(self._data) - 1)
        times = []
        # The block's edges may cut an entry, so its neighbour is asked too.
        for start in (first, self.end(first), self.start(max(0, last - 1)), last):
            record = unwrap(_text(self.raw(start)), 0)[0]
            if record.is_export and record.time:
                times.append(record.time)
        return len(times) > 1 and times[0] > times[-1]

    def later(self, record: Record) -> Iterator[Record]:
        """What the process that printed `record` printed after it."""
        start = self.start_of(record)
        yield from self.records(start)[record.position[1] + 1 :]
        step = self.before if self._is_reversed(record) else self.after
        at: int | None = start
        while at is not None and (at := step(at, record.stream)) is not None:
            yield from self.records(at)

    def earlier(self, record: Record) -> Iterator[Record]:
        """What that process printed before `record`, starting with the nearest."""
        start = self.start_of(record)
        yield from reversed(self.records(start)[: record.position[1]])
        step = self.after if self._is_reversed(record) else self.before
        at: int | None = start
        while at is not None and (at := step(at, record.stream)) is not None:
            yield from reversed(self.records(at))

    def start_of(self, record: Record) -> int:
        return abs(record.position[0]) - self.block.offset

    def _is_reversed(self, record: Record) -> bool:
        return record.is_export and self.is_newest_first

    def after(self, start: int, stream: Stream) -> int | None:
        """Where the next line of that process starts, if it is within reach."""
        if stream and self._searched_bytes > _SEARCH_BUDGET_BYTES:
            starts = self._starts_by_stream[stream]
            index = bisect_right(starts, start)
            return starts[index] if index < len(starts) else None
        at, marker = self.end(start), _marker(stream)
        for _ in range(_MAX_STRANGERS):
            if at >= len(self._data):
                break
            if self.records(at)[0].stream == stream:
                return at
            at = self.end(at)
            if marker:
                found = self._data.find(marker, at)
                self._searched_bytes += (found if found >= 0 else len(self._data)) - at
                if found < 0:
                    break
                at = max(at, self.start(found))
        return None

    def before(self, start: int, stream: Stream) -> int | None:
        if stream and self._searched_bytes > _SEARCH_BUDGET_BYTES:
            starts = self._starts_by_stream[stream]
            index = bisect_left(starts, start)
            return starts[index - 1] if index else None
        at, marker = start, _marker(stream)
        for _ in range(_MAX_STRANGERS):
            if at <= 0:
                break
            at = self.start(at - 1)
            if self.records(at)[0].stream == stream:
                return at
            if marker:
                found = self._data.rfind(marker, 0, at)
                self._searched_bytes += at - found
                if found < 0:
                    break
                at = self.end(self.start(found))
        return None

    @cached_property
    def _starts_by_stream(self) -> dict[Stream, list[int]]:
        starts, at = defaultdict(list), 0
        while at < len(self._data):
            starts[self.records(at)[0].stream].append(at)
            at = self.end(at)
        return starts

    def records(self, start: int, depth: int = 0) -> list[Record]:
        if start not in self._parsed:
            raw = self.raw(start)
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
            offset = self.block.offset + start
            for index, record in enumerate(records):
                record.position = (-offset if self._is_reversed(record) else offset, index)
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
    """A line with no prefix takes the host and the process of the line above it."""
    return replace(
        above,
        text=record.text,
        line=record.line,
        width=record.width,
        is_cut=record.is_cut,
        header=record.header,
        level=record.level,
        stamp=above.stamp or record.stamp,
    )


def _marker(stream: Stream) -> bytes:
    return max(stream, key=len, default="").encode(errors="replace")


def _text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.replace(b" \xa0", b"  ").decode(errors="replace")
