"""Declare a table's Arrow schema, and build tables that keep to it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array, Columns

# The tables that users get, by name. The docs' column list is made from these.
PUBLIC: dict[str, pa.Schema] = {}
_NUMPY_TYPES: dict[int, type] = {  # by the type's id, since Arrow is slow to hash a type
    pa.string().id: str,
    pa.list_(pa.string()).id: list,
    pa.int64().id: np.int64,
    pa.int32().id: np.int32,
    pa.float64().id: np.float64,
    pa.bool_().id: bool,
}


def text(name: str, meaning: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata={"meaning": meaning})


def texts(name: str, meaning: str) -> pa.Field:
    return pa.field(name, pa.list_(pa.string()), metadata={"meaning": meaning})


def integer(name: str, meaning: str, bits: int = 64) -> pa.Field:
    return pa.field(name, pa.int64() if bits == 64 else pa.int32(), metadata={"meaning": meaning})


def real(name: str, meaning: str) -> pa.Field:
    return pa.field(name, pa.float64(), metadata={"meaning": meaning})


def flag(name: str, meaning: str) -> pa.Field:
    return pa.field(name, pa.bool_(), metadata={"meaning": meaning})


def meaning(field: pa.Field) -> str:
    return str(field.metadata[b"meaning"].decode())


def public(name: str, about: str, fields: Sequence[pa.Field]) -> pa.Schema:
    """Declare a table that users get. `about` tells them what a row is."""
    PUBLIC[name] = pa.schema(fields, {"about": about})
    return PUBLIC[name]


def from_columns(schema: pa.Schema, columns: Mapping[str, Array | pa.Array]) -> pa.Table:
    """The schema's columns, in its order. Arrow raises if one is missing or of another type."""
    table = arrays.table({field.name: _typed(field, columns[field.name]) for field in schema})
    bare = pa.schema([field.remove_metadata() for field in schema])  # meanings clutter a print
    return pa.Table.from_batches(table.to_batches(), bare)


def _typed(field: pa.Field, column: Array | pa.Array) -> Array | pa.Array:
    """A column of Python objects can't tell its own type."""
    if isinstance(column, np.ndarray) and column.dtype == object:
        return arrays.column(column.tolist(), _NUMPY_TYPES[field.type.id])
    return column


def from_rows(schema: pa.Schema, rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """A small table, from Python values."""
    columns = {
        field.name: arrays.column([row[field.name] for row in rows], _NUMPY_TYPES[field.type.id])
        for field in schema
    }
    return from_columns(schema, columns)


def as_views(schema: Iterable[pa.Field], columns: Columns | None = None) -> Columns:
    """A numeric table as NumPy columns of the declared types. With no columns, it has no rows.

    Large tables travel this way, since every analysis works on them with NumPy.
    """
    return {
        field.name: np.asarray(columns[field.name] if columns else (), _NUMPY_TYPES[field.type.id])
        for field in schema
    }
