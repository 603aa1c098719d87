"""Encode XSpace messages. Events are encoded a column at a time, with no object per event."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

_BLOCK = 1 << 14  # rows; small enough to stay in the CPU's cache
_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)[:, None]  # to each byte of a varint
Value = int | float | str | bytes
# Each byte position of a field for all rows, and whether a row has that byte (None: all do).
_Columns = list[tuple[np.ndarray | int, np.ndarray | None]]


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def _header(number: int, size: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(size)


def encode(number: int, value: Value) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return _header(number, len(data)) + data


def _nested(number: int, parts: list[bytes]) -> list[bytes]:
    return [_header(number, sum(map(len, parts))), *parts]


class Unsigned(int):
    """A stat that is stored as uint64."""


# Every device's plane repeats these two.
@lru_cache(maxsize=1 << 12, typed=True)
def _stat(stat_id: int, value: Value) -> bytes:
    number = {float: 2, Unsigned: 3, int: 4, str: 5, bytes: 6}[type(value)]
    return encode(1, stat_id) + encode(number, value)


@lru_cache(maxsize=1 << 12)
def _event_metadata(key: int, name: str, display_name: str, *stats: bytes) -> bytes:
    parts = [encode(1, key), encode(2, name)]
    parts += [encode(4, display_name)] if display_name else []
    parts += [encode(5, stat) for stat in stats]
    return encode(4, encode(1, key) + encode(2, b"".join(parts)))


@dataclass
class Events:
    """Events of one layout. A stat is one value for all, or an int64, uint64 or bytes array."""

    metadata_id: np.ndarray | int
    offset_ps: np.ndarray
    duration_ps: np.ndarray | int
    stats: Mapping[str, np.ndarray | Value] = field(default_factory=dict)


class Plane:
    def __init__(self, number: int, name: str, stats: Mapping[str, Value] | None = None):
        self.events = 0
        self._stat_ids: dict[str, int] = {}
        self._event_ids: dict[tuple[str, Value | None], int] = {}
        self._lines = [encode(1, number), encode(2, name)]
        self._metadata = [encode(6, self._stat(*stat)) for stat in (stats or {}).items()]

    def _stat_id(self, name: str) -> int:
        return self._stat_ids.setdefault(name, len(self._stat_ids) + 1)

    def _stat(self, name: str, value: Value) -> bytes:
        return _stat(self._stat_id(name), value)

    def event_id(
        self,
        name: str,
        display_name: str = "",
        stats: Mapping[str, Value] | None = None,
    ) -> int:
        known = name, (stats or {}).get("program_id")  # two programs may have ops of one name
        if known not in self._event_ids:
            self._event_ids[known] = key = len(self._event_ids) + 1
            encoded = (self._stat(*stat) for stat in (stats or {}).items())
            self._metadata.append(_event_metadata(key, name, display_name, *encoded))
        return self._event_ids[known]

    def add_line(self, number: int, name: str, *tables: Events, timestamp_ns: int = 0) -> None:
        """The tables' events are merged in order of time."""
        parts = [encode(1, number), encode(2, name)]
        parts += [encode(3, timestamp_ns)] if timestamp_ns else []
        offsets = np.concatenate([table.offset_ps for table in tables])
        self.events += len(offsets)
        order = np.argsort(offsets, kind="stable")
        for begin in range(0, len(order), _BLOCK):
            parts.append(self._block(tables, order[begin : begin + _BLOCK]))
        self._lines += _nested(3, parts)

    def _block(self, tables: Iterable[Events], chosen: np.ndarray) -> bytes:
        """Lay each event out as a row of bytes, then drop the bytes that a row doesn't have."""
        encoded, first = [], 0
        for table in tables:
            rows = np.flatnonzero((chosen >= first) & (chosen < first + len(table.offset_ps)))
            if len(rows):
                columns = self._columns(table, chosen[rows] - first)
                encoded.append((rows, *_matrices(columns, len(rows))))
            first += len(table.offset_ps)
        if len(encoded) == 1:
            _, data, present = encoded[0]
        else:
            shape = len(chosen), max(part.shape[1] for _, part, _ in encoded)
            data, present = np.empty(shape, np.uint8), np.zeros(shape, bool)
            for rows, part, has in encoded:
                data[rows, : part.shape[1]], present[rows, : part.shape[1]] = part, has
        return data.ravel()[present.ravel()].tobytes()

    def _columns(self, table: Events, rows: np.ndarray) -> _Columns:
        def number_field(number: int, value: np.ndarray | int) -> _Columns:
            if isinstance(value, int):
                return _constant(encode(number, value))
            return [(number << 3, None), *_varints(value[rows])]

        columns = number_field(1, table.metadata_id)
        columns += number_field(2, table.offset_ps) + number_field(3, table.duration_ps)
        for name, value in table.stats.items():
            if not isinstance(value, np.ndarray):
                columns += _constant(encode(4, self._stat(name, value)))
                continue
            stat = _constant(encode(1, self._stat_id(name)))
            if value.dtype.kind == "S":
                letters = value[rows].view(np.uint8).reshape(len(rows), -1).T
                stat += _delimited(5, [(c, None if c.all() else c > 0) for c in letters], len(rows))
            else:
                stat += number_field(3 if value.dtype.kind == "u" else 4, value)
            columns += _delimited(4, stat, len(rows))
        return _delimited(4, columns, len(rows))

    def encoded(self) -> list[bytes]:
        """As a field of an XSpace, in pieces."""
        names = [
            encode(5, encode(1, key) + encode(2, encode(1, key) + encode(2, name)))
            for name, key in self._stat_ids.items()
        ]
        return _nested(1, [*self._lines, b"".join(self._metadata + names)])


def _constant(data: bytes) -> _Columns:
    return [(byte, None) for byte in data]


def _varints(values: np.ndarray) -> _Columns:
    values = values.astype(np.uint64)
    length = max(1, -(-int(values.max()).bit_length() // 7))
    always = max(1, -(-int(values.min()).bit_length() // 7))  # bytes that every row has
    rests = values >> _SHIFTS[:length]
    data, present = rests.astype(np.uint8) & 127, rests > 0
    data[:-1] |= present[1:].view(np.uint8) << 7
    return [(data[n], present[n] if n >= always else None) for n in range(length)]


def _delimited(number: int, columns: _Columns, count: int) -> _Columns:
    sizes = np.full(count, sum(present is None for _, present in columns), np.uint16)
    for _, present in columns:
        if present is not None:
            sizes += present
    return [(number << 3 | 2, None), *_varints(sizes), *columns]


def _matrices(columns: _Columns, count: int) -> tuple[np.ndarray, np.ndarray]:
    data, present = np.empty((count, len(columns)), np.uint8), np.ones((count, len(columns)), bool)
    data[:] = [byte if isinstance(byte, int) else 0 for byte, _ in columns]
    for position, (byte, has) in enumerate(columns):
        if not isinstance(byte, int):
            data[:, position] = byte
        if has is not None:
            present[:, position] = has
    return data, present
