"""What each op of a capture is: its name, category, scope and cost.

A summary holds the catalog as one JSON text. Hosts that ran the same programs have the same
text, so they share it in memory, and it is parsed once for all of them.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Columns
from megascale.model.tables.ops import CATALOG
from megascale.model.tables.schema import from_columns

Cell = str | Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None
# Fixtures of format 2 lack these.
_ADDED_LATER = ("layout", "operands", "kernel_settings", "cost_source", "flops_type")


class _Column(msgspec.Struct):
    """Many ops have the same scope or cost, so each distinct value is stored once."""

    values: list[Cell]
    codes: list[Annotated[int, msgspec.Meta(ge=0, le=2**31)]]


def encode_catalog(columns: Mapping[str, Sequence[Cell]]) -> str:
    stored = {}
    for name in CATALOG.names:
        values, codes = arrays.coded(columns[name])
        stored[name] = _Column(values, codes)
    return msgspec.json.encode(stored).decode()


@lru_cache(maxsize=2)  # several analyses ask for the same one
def catalog_columns(text: str) -> Columns:
    """Arrays of Python objects, with None for unknown. They are shared, so don't change them.

    Raises ValueError if the text is not a catalog.
    """
    stored = msgspec.json.decode(text, type=dict[str, _Column])
    count = len(stored["name"].codes) if "name" in stored else 0
    stored = dict.fromkeys(_ADDED_LATER, _Column([None], [0] * count)) | stored
    columns = {}
    for field in CATALOG:
        kinds = {str if field.type == pa.string() else int, type(None)}
        column = stored.get(field.name)
        if not column or not kinds.issuperset(map(type, column.values)):
            raise ValueError(f"its column {field.name} is missing or of the wrong type")
        codes = np.fromiter(column.codes, np.int64)
        if len(codes) != count or codes.max(initial=-1) >= len(column.values):
            raise ValueError(f"its column {field.name} lacks some values")
        columns[field.name] = arrays.objects(column.values)[codes]
    return columns


def decode_catalog(text: str) -> pa.Table:
    """The same as an Arrow table."""
    return from_columns(CATALOG, catalog_columns(text))
