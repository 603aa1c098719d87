"""Group a table's rows as `--by` asks: over the whole job, by host, or by core."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns

_CORE_SPAN = 10**6  # more than any plane's number


def row_keys(table: Columns, item: str, items: int, by: str) -> Array:
    """A key for each row, the same for rows that `by` groups together.

    `divmod(key, items)` gives the row's place, for `place_columns`, and its value of `item`.
    """
    host, core = table["host"].astype(np.int64), table["core"]
    place = {"collective": host * 0, "host": host * _CORE_SPAN, "core": host * _CORE_SPAN + core}
    return place[by] * max(items, 1) + table[item]


def place_columns(hosts: Sequence[str], places: Array) -> dict[str, Any]:
    return {"host": arrays.labels(hosts, places // _CORE_SPAN), "core": places % _CORE_SPAN}
