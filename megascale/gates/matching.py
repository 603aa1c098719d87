"""Pair the collectives of two builds. Names are no help: XLA renumbers ops at each compile."""

from collections.abc import Callable
from typing import Any

from megascale.hlo.shapes import element_type
from megascale.model.scopes import stable_scope

Row = dict[str, Any]


def _kind(row: Row) -> tuple:
    return row["transfer_type"], row["group_size"]


def _size(row: Row) -> tuple:
    """Not the dimensions: compilers reshape the same buffer in different ways."""
    return element_type(row.get("shape") or ""), row["bytes"]


def _scope(row: Row) -> str:
    return stable_scope(row.get("scope") or "")


# Strictest first. Each pass pairs what those before it left; a key of None pairs with nothing.
_PASSES: tuple[Callable[[Row], tuple | None], ...] = (
    lambda row: (row["module"], _kind(row), row.get("shape"), _scope(row)),
    lambda row: (_kind(row), _size(row), _scope(row)),
    lambda row: (row["module"], _kind(row), _size(row)),
    lambda row: (_kind(row), _size(row)),
    lambda row: (row["transfer_type"], _scope(row)) if _scope(row) else None,
)


def match(base: list[Row], new: list[Row]) -> list[tuple[Row | None, Row | None]]:
    """Pairs, then those added, then those removed. Schedule order breaks ties."""
    base, new = (sorted(rows, key=lambda r: r.get("schedule_order") or 0) for rows in (base, new))
    pairs: list[tuple[Row | None, Row | None]] = []
    for key in _PASSES:
        waiting: dict[tuple | None, list[Row]] = {}
        for row in reversed(base):
            waiting.setdefault(key(row), []).append(row)
        left = []
        for row in new:
            if (own := key(row)) and waiting.get(own):
                pairs.append((waiting[own].pop(), row))
            else:
                left.append(row)
        unpaired = {id(row) for rows in waiting.values() for row in rows}
        base, new = [row for row in base if id(row) in unpaired], left
    return [*pairs, *((None, row) for row in new), *((row, None) for row in base)]
