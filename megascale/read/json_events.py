"""Read a JSON trace as a stream, into columns. No event becomes a Python object."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from typing import BinaryIO

import numpy as np
from msgspec import Struct, field

from megascale._common import arrays, streams
from megascale._common.arrays import MISSING, Array, Columns
from megascale._common.errors import InputError
from megascale._common.text import encoding_of
from megascale._common.threads import one_ahead
from megascale._native.json_members import ARG, EVENT, FIELD, Members, json_members
from megascale._native.texts import Dictionary, Texts, first_uses
from megascale.read.errors import COPY_AGAIN, GIVE_PROFILE
from megascale.read.trace import COST_STATS, METADATA_STATS, MOST_PS

MOST_EVENT_BYTES = 16 << 20
MOST_NESTING = 256
_BLOCK_BYTES = 1 << 20
_LIST_START = re.compile(rb'^(?:\xef\xbb\xbf)?\s*\[|"traceEvents"\s*:\s*\[')
_DECODER = json.JSONDecoder(strict=False)
# JSON repeats an op's description in each of its events. These are kept for its first alone.
_DESCRIPTION = frozenset(METADATA_STATS).union(
    ("long_name", "deduplicated_name", "shape_with_layout", "source_stack", "raw_bytes_accessed")
)

Thread = tuple[str, str]  # its pid and tid


class Args(Struct):
    """The `args` of all events, or of all kinds of event, with a row for each key of each."""

    # A table for each block: `key`, `owner` (an event or a kind, ascending) and `text`. Events also
    # have `number`, which holds a whole number in place of its text.
    blocks: list[Columns] = field(default_factory=list)
    _by_key: dict[int, Columns] = field(default_factory=dict)

    def with_key(self, key: int) -> Columns:
        if key not in self._by_key:
            parts = [arrays.select(block, block["key"] == key) for block in self.blocks]
            self._by_key[key] = arrays.concat(parts, ["owner"])
        return self._by_key[key]


class JsonEvents(Struct):
    """A trace's events. Those of one kind share a process, a name, HLO text and a program.

    Each distinct text is held once, in `texts`, and columns hold its place there.
    """

    texts: Texts
    events: Columns  # kind, thread, start_ps, duration_ps
    kind_names: Array
    event_args: Args
    kind_args: Args
    keys: dict[str, int]
    threads: dict[Thread, int]
    thread_names: dict[Thread, str]
    process_names: dict[str, str]
    unusable: int  # events that lack a name or a time
    is_cut: bool


def read_events(file: str, stream: BinaryIO) -> JsonEvents:
    reader = _Reader()
    try:
        for members in one_ahead(_blocks(file, _in_utf8(stream))):
            if len(members.level):
                reader.add(members)
    except InputError as error:
        if error.kind != "truncated_file":
            raise
        return reader.result(is_cut=True)
    return reader.result(is_cut=False)


def _in_utf8(stream: BinaryIO) -> Iterator[bytes]:
    head, stream = streams.peek(stream)
    chunks, encoding = streams.chunks_of(stream, _BLOCK_BYTES), encoding_of(head)
    if encoding == "utf-8":  # its texts are decoded one by one, and only if they are needed
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))


def _blocks(file: str, chunks: Iterator[bytes]) -> Iterator[Members]:
    rest, in_list = b"", False
    for more in chunks:
        rest += more
        if not in_list and (start := _LIST_START.search(rest)):
            rest, in_list = rest[start.end() :], True
        if in_list:
            members = json_members(rest)
            if members.ending == "malformed":
                raise InputError(file, "this is not valid JSON", COPY_AGAIN, "damaged_file")
            yield members
            if members.ending == "whole":
                for _ in chunks:  # a checksum is tested at the end
                    pass
                return
            rest = rest[members.used :]
        if len(rest) > MOST_EVENT_BYTES or b"[" * MOST_NESTING in rest:
            cause = f"one JSON value is over {MOST_EVENT_BYTES >> 20} MB, or nests too deep"
            raise InputError(file, cause, GIVE_PROFILE, "over_limit")
    if in_list or not rest.rstrip().endswith(b"}"):
        raise streams.truncated(file)


class _Keys:
    """Numbers the keys of JSON objects. One key may be spelt with escapes and without."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._spellings = Dictionary()
        self._number_of_spelling = np.zeros(0, np.int32)

    def encode(self, keys: Texts) -> Array:
        codes = self._spellings.encode(keys)
        if len(new := np.arange(len(self._number_of_spelling), len(self._spellings))):
            names = _strings(self._spellings.texts.take(new))
            numbers = [self.numbers.setdefault(name, len(self.numbers)) for name in names]
            self._number_of_spelling = np.append(self._number_of_spelling, numbers).astype(np.int32)
        return self._number_of_spelling.take(codes)


class _Block:
    """About a megabyte of whole events, with a row for each of their keys."""

    def __init__(self, members: Members, keys: _Keys):
        key_start, key_end, start, end = members.spans.T
        self.key = keys.encode(Texts(members.data, key_start.copy(), key_end - key_start))
        self.values = Texts(members.data, start.copy(), end - start)
        self.level, self._numbers = members.level.astype(np.int8), keys.numbers
        self._key_and_level = 3 * self.key + self.level
        self.event = np.cumsum(self.level == EVENT, dtype=np.int32) - 1
        self.size = int(self.event[-1]) + 1

    def has_key(self, names: Collection[str]) -> Array:
        is_wanted = np.zeros(len(self._numbers), bool)
        is_wanted[[self._numbers[name] for name in names if name in self._numbers]] = True
        return is_wanted.take(self.key)

    def column(self, level: int, key: str, events: Array | slice = slice(None)) -> Texts:
        """Each event's value for a key, as it is spelt. It is empty where an event lacks it."""
        rows = np.flatnonzero(self._key_and_level == 3 * self._numbers.get(key, -1) + level)
        place = np.zeros(self.size, np.int64)  # the first row marks an event's start: it is empty
        place[self.event[rows]] = rows
        return self.values.take(place[events])

    def args(self, events: Array, first: int, wanted: Array | bool = True) -> tuple[Array, Array]:
        """The rows of these events' wanted args, and their events as numbered from `first`."""
        owners = np.full(self.size, -1, np.int32)
        owners[events] = first + np.arange(len(events))
        owner = owners.take(self.event)
        rows = np.flatnonzero((self.level == ARG) & (owner >= 0) & wanted)
        return rows, owner[rows]


class _Reader:
    """Gathers the columns of one block after another."""

    def __init__(self) -> None:
        self._keys, self._texts = _Keys(), Dictionary(1 << 16, 4 << 20)
        self._texts.encode(Texts.of_list([b""]))  # so that code 0 is no text
        self._kinds, self._id_pairs = Dictionary(), Dictionary()
        self._thread_of_pair: list[int] = []
        self._events: list[Columns] = []
        self._kind_names = [np.zeros(0, np.int32)]
        self._event_args, self._kind_args = Args(), Args()
        self._threads: dict[Thread, int] = {}
        self._thread_names: dict[Thread, str] = {}
        self._process_names: dict[str, str] = {}
        self._count = self._unusable = 0

    def add(self, members: Members) -> None:
        block = _Block(members, self._keys)
        phase = block.column(FIELD, "ph")
        if len(naming := np.flatnonzero(phase.equal_to(b"M"))):
            self._add_names(block, naming)
        self._add_events(block, np.flatnonzero(phase.equal_to(b"X")))

    def _add_names(self, block: _Block, events: Array) -> None:
        """Events of phase M name the processes and threads."""
        members = ((FIELD, "name"), (FIELD, "pid"), (FIELD, "tid"), (ARG, "name"))
        columns = (_strings(block.column(*member, events)) for member in members)
        for what, pid, tid, name in zip(*columns, strict=True):
            if what == "process_name":
                self._process_names[pid] = name
            elif what == "thread_name":
                self._threads.setdefault((pid, tid), len(self._threads))
                self._thread_names[pid, tid] = name

    def _add_events(self, block: _Block, timed: Array) -> None:
        """Events of phase X have a start and a length."""
        starts, durations, names = (block.column(FIELD, k, timed) for k in ("ts", "dur", "name"))
        start_ps = _time_ps(starts)
        duration_ps = np.where(durations.sizes == 0, 0, _time_ps(durations))
        is_usable = (abs(start_ps) < MOST_PS) & (duration_ps >= 0) & (duration_ps < MOST_PS)
        is_usable &= names.sizes > 0
        events = timed[is_usable]
        self._unusable += len(timed) - len(events)

        pid, tid = (self._texts.encode(block.column(FIELD, key, events)) for key in ("pid", "tid"))
        self._events.append(
            {
                "kind": self._kind_numbers(block, events, pid),
                "thread": self._thread_numbers(pid, tid),
                "start_ps": start_ps[is_usable].astype(np.int64),
                "duration_ps": duration_ps[is_usable].astype(np.int64),
            }
        )
        # A kernel's cost may vary with its input.
        is_kernel = block.column(ARG, "hlo_category").equal_to(b"custom-call").take(block.event)
        varies = ~block.has_key(_DESCRIPTION) | (is_kernel & block.has_key(COST_STATS))
        rows, owner = block.args(events, self._count, varies)
        values = block.values.take(rows)
        number = values.integers()  # the profiler writes every number as text
        values.sizes[number != MISSING] = 0
        args = {"owner": owner, "number": number, "text": self._texts.encode(values)}
        self._event_args.blocks.append(args | {"key": block.key[rows]})
        self._count += len(events)

    def _thread_numbers(self, pid: Array, tid: Array) -> Array:
        codes = self._id_pairs.encode(Texts.of_rows(pid, tid))
        if len(firsts := first_uses(codes, len(self._thread_of_pair))):
            pids, tids = (_strings(self._texts.texts.take(ids[firsts])) for ids in (pid, tid))
            for thread in zip(pids, tids, strict=True):
                self._thread_of_pair.append(self._threads.setdefault(thread, len(self._threads)))
        return np.array(self._thread_of_pair, np.int32)[codes]

    def _kind_numbers(self, block: _Block, events: Array, pid: Array) -> Array:
        """Each event's kind. A new kind takes its name and args from its first event."""
        members = ((FIELD, "name"), (ARG, "long_name"), (ARG, "program_id"))
        name, *described = (self._texts.encode(block.column(*m, events)) for m in members)
        known = len(self._kinds)
        kind = self._kinds.encode(Texts.of_rows(pid, name, *described))
        if len(firsts := first_uses(kind, known)):
            self._kind_names.append(name[firsts])
            rows, owner = block.args(events[firsts], known)
            args = {"owner": owner, "text": self._texts.encode(block.values.take(rows))}
            self._kind_args.blocks.append(args | {"key": block.key[rows]})
        return kind

    def result(self, is_cut: bool) -> JsonEvents:
        place = np.arange(len(self._texts))
        escaped = np.flatnonzero(self._texts.texts.starting_with(b'"'))
        plain = [text.encode() for text in _strings(self._texts.texts.take(escaped))]
        place[escaped] = self._texts.encode(Texts.of_list(plain))
        return JsonEvents(
            self._texts.texts.take(place),
            arrays.concat(self._events),
            np.concatenate(self._kind_names),
            self._event_args,
            self._kind_args,
            self._keys.numbers,
            self._threads,
            self._thread_names,
            self._process_names,
            self._unusable,
            is_cut,
        )


def _strings(spelt: Texts) -> list[str]:
    """A string that has escapes still has its quotes, and here loses both."""
    texts = [text.decode(errors="replace") for text in spelt.to_list()]
    return [_unescaped(text) if text.startswith('"') else text for text in texts]


def _unescaped(text: str) -> str:
    try:
        # Half of a surrogate pair can't be written out again, so it becomes "?".
        return str(_DECODER.raw_decode(text)[0]).encode(errors="replace").decode()
    except ValueError:
        return text[1:-1]


def _time_ps(times_us: Texts) -> Array:
    """NaN where it is no number."""
    return np.rint(np.clip(times_us.reals(), -MOST_PS, MOST_PS) * 1e6)
