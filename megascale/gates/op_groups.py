"""Say which scopes, categories and passes of a step got slower.

XLA renames and re-fuses ops at each compile, so single ops can't be paired. Their groups can.
"""

from collections.abc import Iterator

from megascale._common.units import ms, number
from megascale.gates.gate import Document, Row, finding

GROUPINGS = ("categories", "scopes", "passes")
_MOST_NAMED = 3
_REMEDIES = {
    "categories": "Look for these categories in the `ops` of `megascale analyze --format json`.",
    "scopes": "Look at the code of these scopes. `megascale explain` takes any of their ops.",
}


def has_groups(side: Document) -> bool:
    """False for a result or a fixture that the first release stored."""
    merged = any(problem["kind"] == "merged_compute" for problem in side["problems"])
    return bool(side.get("categories")) and not merged


def changes(base: Document, new: Document) -> dict[str, list[Row]]:
    """For each grouping, a row for each group of either side, with the largest rise first."""
    if not has_groups(base) or not has_groups(new):
        return {grouping: [] for grouping in GROUPINGS}
    return {key: _rows(base.get(key, []), new.get(key, [])) for key in GROUPINGS}


def _rows(base: list[Row], new: list[Row]) -> list[Row]:
    before, after = _times(base), _times(new)
    rows = []
    for name in before | after:
        status = "matched"
        if name not in before:
            status = "added"
        elif name not in after:
            status = "removed"
        old, now = before.get(name, 0.0), after.get(name, 0.0)
        rows.append(
            {"name": name, "status": status, "base_ms": old, "new_ms": now, "change_ms": now - old}
        )
    return sorted(rows, key=lambda row: -row["change_ms"])


def _times(groups: list[Row]) -> dict[str | None, float]:
    """A group has a row for each part of the step that it spends time in, so add those up."""
    times: dict[str | None, float] = {}
    for group in groups:
        if group["per_step_ms"]:
            times[group["name"]] = times.get(group["name"], 0.0) + group["per_step_ms"]
    return times


def findings(tables: dict[str, list[Row]], notable_ms: float) -> Iterator[Row]:
    for grouping, remedy in _REMEDIES.items():
        slower = [r for r in tables[grouping] if r["name"] and r["change_ms"] > notable_ms]
        if not slower:
            continue
        said = f"These {grouping} take longer: {'; '.join(map(_describe, slower[:_MOST_NAMED]))}"
        if len(slower) > _MOST_NAMED:
            said += f"; and {len(slower) - _MOST_NAMED:,} more"
        cost_ms = sum(row["change_ms"] for row in slower)
        saved_ms = -sum(min(row["change_ms"], 0) for row in tables[grouping])
        if saved_ms > cost_ms / 2:
            said += f". Others take {ms(saved_ms)} less, so work may have moved or been renamed"
        yield finding(f"{grouping}_slower", cost_ms, f"{said}.", remedy)


def _describe(row: Row) -> str:
    if row["status"] == "added":
        return f"{row['name']} (new, {ms(row['new_ms'])})"
    return f"{row['name']} ({number(row['base_ms'])} to {ms(row['new_ms'])})"
