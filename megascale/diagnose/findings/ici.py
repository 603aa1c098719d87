"""Findings about in-slice (ICI) collectives."""

from collections.abc import Iterator, Sequence
from typing import Any

from megascale._common.units import listing, ms, number, percent, size, times
from megascale.diagnose.findings.compute import time_ms, where
from megascale.diagnose.findings.finding import Finding, finding
from megascale.diagnose.in_slice import InSlice
from megascale.diagnose.thresholds import MATERIAL
from megascale.model.results.steps import Step
from megascale.model.scopes import scope_group

Row = dict[str, Any]
_SMALL_BYTES = 256 << 10  # a link carries this in a few microseconds, about a collective's latency
_MANY = 50  # in a step
_SMALL_WORTH_NAMING = 0.02  # of the step
_LARGE_BYTES = 4 << 20  # enough that latency can't explain a low rate
_FAR_BELOW = 0.2  # of the links; a slice that is no full torus gets a quarter to a half
_WITHIN_REACH = 0.5


def find(inside: InSlice, step: Step) -> Iterator[Finding]:
    rows = [
        row | {"scope_group": scope_group(row["scope"] or "") or row["kind"]}
        for row in inside.ici.to_pylist()
        if row["per_step_ms"]
    ]
    for found in (_late_chip(rows), _exposed_gathers(rows), _slow_rate(rows)):
        if found and (found.cost_ms or 0) >= MATERIAL * step.step_ms:
            yield found
    if (found := _many_small(rows)) and (found.cost_ms or 0) >= _SMALL_WORTH_NAMING * step.step_ms:
        yield found


def _late_share(row: Row) -> float:
    return row["peer_late_ms"] / row["exposed_ms"] if row["peer_late_ms"] else 0.0


def _moving(rows: Sequence[Row]) -> list[Row]:
    """The rows, with the wait for late chips taken out of their time."""
    return [row | {"per_step_ms": row["per_step_ms"] * (1 - _late_share(row))} for row in rows]


def _names(rows: Sequence[Row]) -> list[str]:
    ranked = sorted(rows, key=lambda row: -row["per_step_ms"])
    return list(dict.fromkeys(row["collective"] for row in ranked))


def _starts(rows: Sequence[Row]) -> list[Row]:
    """Keep one row for each collective: that of the op which it is named after."""
    return [row for row in rows if row["name"] == row["collective"]]


def _late_chip(every: list[Row]) -> Finding | None:
    rows = [row | {"per_step_ms": row["per_step_ms"] * _late_share(row)} for row in every]
    if not (rows := [row for row in rows if row["per_step_ms"]]):
        return None
    said = (
        f"Of {ms(time_ms(every))} a step in ICI collectives, {ms(time_ms(rows))} is spent waiting"
        f" for a chip that came late, and not moving bytes. {where(rows)}"
    )
    return finding("ici_late_chip", time_ms(rows), said, collectives=_names(rows))


def _exposed_gathers(every: list[Row]) -> Finding | None:
    rows = _moving([row for row in every if row["kind"] == "all-gather"])
    if not time_ms(rows):
        return None
    blocking_ms = time_ms([row for row in rows if row["form"] == "sync"])
    said = f"All-gathers hold the core for {ms(time_ms(rows))} a step"
    if blocking_ms:
        said += f", {percent(blocking_ms / time_ms(rows))} of it in ones that overlap no compute"
    return finding("exposed_ici_gathers", time_ms(rows), f"{said}. {where(rows)}", (), _names(rows))


def _many_small(every: list[Row]) -> Finding | None:
    rows = _moving([r for r in every if r["bytes"] is not None and r["bytes"] < _SMALL_BYTES])
    runs = sum(row["per_step"] for row in _starts(rows))
    if runs < _MANY:
        return None
    said = (
        f"{times(runs)} ICI collectives a step are under {size(_SMALL_BYTES)} each"
        f" ({listing(sorted({row['kind'] for row in rows}))}). Their {ms(time_ms(rows))} is mostly"
        f" latency. {where(rows)}"
    )
    return finding("many_small_ici_collectives", time_ms(rows), said, collectives=_names(rows))


def _slow_rate(every: list[Row]) -> Finding | None:
    rows = _moving(
        [
            row
            for row in every
            # An asynchronous one is in flight for as long as the schedule likes.
            if not row["phase"]
            and (row["wire_bytes"] or 0) >= _LARGE_BYTES
            and (row["link_utilization"] or 1) < _FAR_BELOW
        ]
    )
    if not time_ms(rows):
        return None
    worst = max(rows, key=lambda row: row["per_step_ms"])
    said = (
        f"{worst['name']} ({worst['kind']}, {size(worst['bytes'])}, groups of"
        f" {worst['group_size']}) sends at {number(worst['achieved_gb_per_s'])} GB/s,"
        f" {percent(worst['link_utilization'])} of the {number(worst['link_gb_per_s'])} GB/s that"
        f" its links carry. All such collectives take {ms(time_ms(rows))} a step, and the cost is"
        f" what {percent(_WITHIN_REACH)} would save."
    )
    if worst["peer_late_ms"] is None:
        said += " Only one chip was traced, so this may be a wait for a late chip instead."
    saved_ms = sum(r["per_step_ms"] * (1 - r["link_utilization"] / _WITHIN_REACH) for r in rows)
    return finding("slow_ici_rate", saved_ms, said, collectives=_names(rows))
