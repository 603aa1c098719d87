"""Columns as NumPy arrays, and their way to and from Arrow.

`pa.array`, `pa.scalar` and `to_numpy` all import pandas, which takes longer than scanning 500 MB.
`take` and `is_null` import `pyarrow.compute`, which takes longer than reading a small profile.
These functions work on the buffers instead.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, count, pairwise, repeat
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from megascale._native import c_extension

T = TypeVar("T")
Array = NDArray[Any]
Columns = dict[str, Array]

# An unknown integer, inside NumPy only: it leaves as null. An unknown float is NaN.
MISSING = np.iinfo(np.int64).min
_MANY_ROWS = 1 << 18  # from here on, Arrow's own `take` is worth importing: it needs less memory
# The Arrow types whose buffers are handled here, by id: Arrow is slow to hash a type.
_OFFSET_TYPES = {pa.string().id: np.int32, pa.large_binary().id: np.int64}
_VALUE_TYPES = {pa.from_numpy_dtype(t).id: t for t in (np.int32, np.int64, np.float64, bool)}


def rows_of(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def select(columns: Columns, index: Array | slice) -> Columns:
    """The chosen rows. Don't change them: they may be the table's own arrays."""
    if isinstance(index, np.ndarray) and index.dtype == bool:
        # NumPy would otherwise search the mask again for each column.
        index = slice(None) if index.all() else index.nonzero()[0]
    return {name: values[index] for name, values in columns.items()}


def concat(parts: Sequence[Columns], names: Iterable[str] = ()) -> Columns:
    """Join tables end to end. If there are none, the result has the empty columns `names`."""
    if not parts:
        return {name: np.zeros(0, np.int64) for name in names}
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def running_total(values: Array) -> Array:
    """Sums of the first 0, 1, ... n values."""
    total = np.zeros(len(values) + 1, np.promote_types(values.dtype, np.int64))
    values.cumsum(out=total[1:])
    return total


def spread(counts: Array) -> tuple[Array, Array]:
    """Give each owner `count` rows. Returns each row's owner, and its place among that one's."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - running_total(counts)[owner]


def sums_by(code: Array, values: Array, size: int) -> Array:
    """For each code below `size`, the exact sum of its values. `np.bincount` would round."""
    total = np.zeros(size, np.int64)
    # The view gives an unpickled array NumPy's own dtype object, without which this is slow.
    np.add.at(total, code, values.astype(np.int64, copy=False).view(np.int64))
    return total


def distinct(values: Array) -> Array:
    """As `np.unique`, which is slower on a long column, and spends 10 ms to import `numpy.ma`."""
    ordered = np.sort(values, axis=None)
    return ordered[run_starts(ordered)]


def median(values: ArrayLike) -> float:
    """As `np.median`, which for floats imports `numpy.ma` too."""
    ordered = np.sort(values, axis=None)
    if not len(ordered) or np.isnan(ordered[-1]):
        return np.nan
    return float(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean())


def among(values: Array, wanted: ArrayLike) -> Array:
    """As `np.isin` for integers, which may import `numpy.ma` too."""
    return lookup(np.array(wanted, np.int64), values) >= 0


def numbered(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each value's place among them."""
    found = distinct(values)
    return found, np.searchsorted(found, values)


def coded(values: Iterable[T]) -> tuple[list[T], list[int]]:
    """The distinct Python values in the order that they come, and each value's place among them."""
    code_of: defaultdict[T, int] = defaultdict(count().__next__)
    codes = list(map(code_of.__getitem__, values))
    return list(code_of), codes


def objects(values: Iterable[object]) -> Array:
    """A column of Python objects, such as text. Rows that are chosen from it share them."""
    return np.fromiter(values, object)


def mapped(function: Callable[..., object], *columns: Iterable[Hashable]) -> Array:
    """The function's result for each row, as objects. It is called once for equal rows."""
    return objects(map(cache(function), *columns))


def stable_order(codes: Array) -> Array:
    """A stable argsort of codes from 0 up. NumPy's radix sort is for 16 bits only."""
    small = len(codes) > 0 and codes.max() < 2**16
    return np.argsort(codes.astype(np.uint16) if small else codes, kind="stable")


def run_starts(ordered: Array) -> Array:
    """Where each run of equal values starts."""
    is_start = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def slices(*keys: Array) -> list[slice]:
    """A slice for each stretch of rows in which no key changes."""
    changes = np.flatnonzero(np.any([key[1:] != key[:-1] for key in keys], axis=0)) + 1
    edges = [0, *changes.tolist(), len(keys[0])] if len(keys[0]) else []
    return [slice(*pair) for pair in pairwise(edges)]


def groups(codes: Array) -> dict[int, Array]:
    """For each code (0 or more), the numbers of the rows that have it, in ascending order."""
    order = stable_order(codes)
    starts = run_starts(codes[order])
    rows = (order[start:end] for start, end in pairwise([*starts.tolist(), len(order)]))
    return dict(zip(codes[order[starts]].tolist(), rows, strict=True))


def to_arrow(values: Array, valid: Array | None = None) -> pa.Array:
    if valid is None and values.dtype.kind == "f":
        valid = np.isfinite(values)
    elif valid is None and values.dtype == np.int64:
        valid = values != MISSING
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None or valid.all() else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(bits: pa.Buffer) -> Array:
    return np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little").view(bool)


def from_arrow(array: pa.Array, dtype: type) -> Array:
    """An Arrow array of numbers or flags that has no nulls. Numbers are viewed, not copied."""
    if not len(array):
        return np.zeros(0, dtype)
    data = array.buffers()[1]
    values = _flags(data) if dtype is bool else np.frombuffer(data, dtype)
    return values[array.offset : array.offset + len(array)]


def as_floats(values: Array) -> Array:
    """A numeric column as floats, with NaN for unknown."""
    return np.where(values == MISSING, np.nan, values) if values.dtype == np.int64 else values


def to_list(values: Array) -> list[Any]:
    """A column as Python values, with None for unknown."""
    if values.dtype.kind in "if":
        known = np.isfinite(values) if values.dtype.kind == "f" else values != MISSING
        if not known.all():
            values = np.where(known, values.astype(object), np.array(None))
    return list(values.tolist())


def to_rows(columns: Columns) -> list[dict[str, Any]]:
    rows = zip(*map(to_list, columns.values()), strict=True)
    return list(map(dict, map(zip, repeat(tuple(columns)), rows)))


def _validity(array: pa.Array) -> Array:
    return _flags(array.buffers()[0])[array.offset : array.offset + len(array)]


def _in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])


def floats(column: pa.ChunkedArray) -> Array:
    """A numeric column as new floats, with NaN for null."""
    array = _in_one_piece(column)
    values = from_arrow(array, _VALUE_TYPES[array.type.id]).astype(float)
    if array.null_count:
        values[~_validity(array)] = np.nan
    return values


def stretches(texts: pa.Array) -> tuple[Any, Array, Array]:
    """An Arrow array of text as its buffer, and each text's start and size in that."""
    _, offsets, data = texts.buffers()
    if not len(texts):
        return b"", np.zeros(0, np.int64), np.zeros(0, np.int64)
    edges = np.frombuffer(offsets, _OFFSET_TYPES[texts.type.id], texts.offset + len(texts) + 1)
    edges = edges[texts.offset :].astype(np.int64, copy=False)
    return data or b"", edges[:-1], edges[1:] - edges[:-1]


def gathered(data: Any, starts: Array, sizes: Array) -> Array:
    """These stretches of a buffer, end to end. `starts` and `sizes` are contiguous int64."""
    if extension := c_extension():
        out = np.empty(sizes.sum(), np.uint8)
        if extension.gather(data, starts, sizes, out):
            raise IndexError("a stretch lies outside its buffer")
        return out
    view, ends = memoryview(data), starts + sizes
    pieces = map(view.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return np.frombuffer(b"".join(pieces), np.uint8)


def packed_bytes(sizes: Array, data: Any) -> pa.Array:
    """Byte strings that lie end to end in `data`."""
    if not len(data):
        return empty_bytes(len(sizes))
    buffers = [None, pa.py_buffer(running_total(sizes)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)


@lru_cache(maxsize=8)  # most stats have no text, and nearly all batches are of one size
def empty_bytes(rows: int) -> pa.Array:
    buffers = [None, pa.py_buffer(np.zeros(rows + 1, np.int64)), pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_binary(), rows, buffers)


def byte_strings(values: Sequence[bytes]) -> pa.Array:
    return packed_bytes(np.array([len(value) for value in values], np.int64), b"".join(values))


def strings(values: Sequence[str | None]) -> pa.Array:
    raw = [value.encode("utf-8", "replace") if value else b"" for value in values]
    valid = _bits(np.frombuffer(bytes([value is not None for value in values]), bool))
    offsets = np.fromiter(accumulate(map(len, raw), initial=0), np.int32)
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(raw))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def labels(names: Sequence[str], codes: Array) -> pa.Array:
    """`names[code]` for each row; null where the code is negative."""
    return take(strings([*names, None]), np.where(codes < 0, len(names), codes))


def column(values: Sequence[Any], kind: type) -> pa.Array:
    """Make an Arrow array from Python values. None becomes null."""
    if kind is str:
        return strings(values)
    if kind is list:  # of text
        offsets = running_total(np.array([len(texts) for texts in values], np.int64))
        every = strings([text for texts in values for text in texts])
        return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), every)
    valid = np.array([value is not None for value in values], bool)
    filled: Array = np.array([0 if value is None else value for value in values], kind)
    return to_arrow(filled, valid & np.isfinite(filled))


def table(columns: Mapping[str, Array | pa.Array]) -> pa.Table:
    arrays = [to_arrow(v) if isinstance(v, np.ndarray) else v for v in columns.values()]
    return pa.Table.from_arrays(arrays, names=list(columns))


def quantiles(codes: Array, times_ps: Array, size: int, wanted: Sequence[float]) -> list[Array]:
    """The `wanted` quantiles of each code's times, to the nanosecond. NaN if it has no times."""
    if not len(codes):
        return [np.full(size, np.nan) for _ in wanted]
    # One plain sort of code and time together is far quicker than a sort by two keys.
    bits = 63 - max(size, 1).bit_length()
    times_ns = np.clip((times_ps + 500) // 1000, 0, (1 << bits) - 1)
    ordered = np.sort(codes.astype(np.int64) << bits | times_ns) & (1 << bits) - 1
    counts = np.bincount(codes, minlength=size)
    first, found = running_total(counts)[:-1], []
    for fraction in wanted:
        place = np.minimum(first + fraction * np.maximum(counts - 1, 0), len(codes) - 1)
        low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
        found.append(np.where(counts > 0, (low + (high - low) * (place % 1)) * 1000, np.nan))
    return found


def nearest(ordered: Array, values: Array) -> Array:
    """For each value, the place of the closest one in `ordered`, which must not be empty."""
    after = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(values - ordered[before] <= ordered[after] - values, before, after)


def take(rows: Any, index: Array) -> Any:
    """The chosen rows of an Arrow array or table."""
    index = np.ascontiguousarray(index, np.int64)
    if isinstance(rows, pa.Table):
        return pa.Table.from_arrays([take(c, index) for c in rows.columns], schema=rows.schema)
    array = _in_one_piece(rows)
    valid = _validity(array)[index] if array.null_count else None
    if dtype := _VALUE_TYPES.get(array.type.id):
        values = from_arrow(array, dtype)[index]
        return to_arrow(values, np.ones(len(index), bool) if valid is None else valid)
    if array.type == pa.string() and len(index) <= _MANY_ROWS and c_extension():
        data, starts, sizes = stretches(array)
        starts, sizes = starts[index], sizes[index]
        if (offsets := running_total(sizes))[-1] < 2**31:
            parts = (offsets.astype(np.int32), gathered(data, starts, sizes))
            buffers = [None if valid is None else _bits(valid), *map(pa.py_buffer, parts)]
            return pa.Array.from_buffers(pa.string(), len(index), buffers)
    return array.take(to_arrow(index))


def sorted_by(rows: pa.Table, key: Array) -> pa.Table:
    """Sort rows by `key`, largest first. NaN goes last, and ties keep their order."""
    return take(rows, np.argsort(-key, kind="stable"))


def lookup(keys: Array, wanted: Array) -> Array:
    """The first place in `keys` of each wanted value, or -1. MISSING matches nothing."""
    if not len(keys):
        return np.full(np.shape(wanted), -1)
    order = np.argsort(keys, kind="stable")
    place = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where((keys[place] == wanted) & (wanted != MISSING), place, -1)
