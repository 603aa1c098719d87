"""Add up a `buffers` table, of a capture or of a dump, by where its arrays come from."""

from collections.abc import Sequence
from typing import NamedTuple

from megascale._common.patterns import lazy_pattern
from megascale.model.results.base import Row

_LAST_KEYS = lazy_pattern(r"(?<=\])(?:\[[^][]*\]|\.\w+)+$")  # of a pytree's path, after its first


class Origin(NamedTuple):
    name: str | None  # a source line, or an argument such as `state['params']`
    holds: str | None
    bytes: int
    arrays: int | None  # None where a dump has no memory report to count them
    shape: str | None  # that takes the most


def by_origin(buffers: Sequence[Row]) -> list[Origin]:
    """Sum buffers by where they come from, with the most bytes first."""
    groups: dict[tuple[str | None, str | None], list[Row]] = {}
    for row in buffers:
        name = row["source"] or _LAST_KEYS.sub("", row["argument"] or "") or row["scope"]
        groups.setdefault((name, row["holds"]), []).append(row)
    found = []
    for (name, holds), rows in groups.items():
        counts = [row["count"] for row in rows]
        count = sum(counts) if all(counts) and holds not in ("older", "unlisted") else None
        shape = max(rows, key=_total_bytes)["shape"]
        found.append(Origin(name, holds, sum(map(_total_bytes, rows)), count, shape))
    return sorted(found, key=lambda origin: -origin.bytes)


def _total_bytes(row: Row) -> int:
    return int(row["bytes"] * (row["count"] or 1))
