"""Views of what runs inside a slice: scopes, categories, ops and ICI collectives."""

from collections import Counter
from typing import Any

from megascale._common.blocks import Block, Heading, Paragraph
from megascale._common.units import ms, number, percent, size, times
from megascale.model.scopes import short_scope
from megascale.report.views import parts
from megascale.report.views.parts import PLACE, Field, Row

_PARTS = {"dcn_stall": "DCN", "host_transfer": "host", "ici": "ICI", "compute": "compute"}
_PASSES = {"remat": "rematerialised", "other": "the rest"}
BOUNDS = {"compute": "FLOPs", "hbm": "HBM"}
precise = "{:,.3f}".format
OP_FIELDS = (
    Field("label", "op"),
    Field("category", "category"),
    Field("pass", "pass"),
    Field("occurrences", "count", times),
    Field("total_ms", "total", precise),
    Field("per_step_ms", "a step", precise),
    Field("tflop_per_s", "TFLOP/s", number),
    Field("hbm_gb_per_s", "HBM GB/s", number),
    Field("roofline_share", "of roofline", percent),
    Field("bound_by", "bound by"),
    Field("scope_group", "scope"),
    Field("source", "source"),
)


def utilization(document: dict[str, Any]) -> list[Block]:
    used = document["utilization"]
    if not used or used["tflop_per_s"] is None or used["hbm_gb_per_s"] is None:
        return []
    unknown = used["unknown_cost_share"] >= 0.005
    flops, hbm = (
        f"{number(used['tflop_per_s'])} TFLOP/s",
        f"{number(used['hbm_gb_per_s'])} GB/s of HBM",
    )
    if used["flops_utilization"] is not None and used["hbm_utilization"] is not None:
        flops += f" ({percent(used['flops_utilization'])} of peak)"
        hbm += f" ({percent(used['hbm_utilization'])} of peak)"
    said = f"Over the step a core reaches {'at least ' if unknown else ''}{flops} and {hbm}."
    if used["bound_by"]:
        said += f" Of the two, it is bound by {BOUNDS[used['bound_by']]}."
    if unknown:
        said += f" Ops that state no cost take {percent(used['unknown_cost_share'])} of compute."
    if not used["peak_source"]:
        said += " The capture doesn't name the chip: give --machine for its peaks."
    return [Paragraph(said)]


def _time_fields(document: dict[str, Any]) -> tuple[str, list[Field]]:
    """What the times in a table are, and their columns."""
    if not document["step"]:
        return "ms in the capture", [Field("total_ms", "time", number)]
    fields = [Field("per_step", "count", times, 2), Field("per_step_ms", "time", number)]
    return "ms a step", [*fields, Field("share", "share", percent)]


def _with_rest(
    title: str, rows: list[Row], fields: list[Field], top: int | None, stepped: bool
) -> list[Block]:
    if not rows:
        return []
    blocks: list[Block] = [Heading(title), parts.table(rows[:top], fields)]
    if top and (rest := rows[top:]):
        time_ms = sum(row["per_step_ms" if stepped else "total_ms"] or 0 for row in rest)
        blocks.append(
            Paragraph(f"{len(rest):,} more, with {ms(time_ms)} between them.", quiet=True)
        )
    return blocks


def _roll_up(
    document: dict[str, Any], key: str, title: str, top: int | None, longest: int
) -> list[Block]:
    # A module that runs outside the step takes none of it, and shows only when all rows do.
    rows = [row for row in document[key] if not top or row["per_step_ms"] != 0]
    names = [row["name"] or "(all others)" for row in rows]
    short = {name: short_scope(name, longest) for name in names}
    uses = Counter(short[name] for name in set(names[:top]))
    rows = [
        row | {"part": _PARTS[row["part"]], "name": name if uses[short[name]] > 1 else short[name]}
        for row, name in zip(rows, names, strict=True)
    ]
    unit, fields = _time_fields(document)
    fields = [Field("name", title), Field("part", "part", optional=1), *fields]
    return _with_rest(f"Time by {title} ({unit})", rows, fields, top, bool(document["step"]))


def scopes(document: dict[str, Any], top: int | None, longest: int = 52) -> list[Block]:
    return _roll_up(document, "scopes", "scope", top, longest)


def categories(document: dict[str, Any], top: int | None) -> list[Block]:
    return _roll_up(document, "categories", "category", top, 80)


def passes(document: dict[str, Any]) -> list[Block]:
    """Only for a training step."""
    rows = [row for row in document["passes"] if row["part"] == "compute" and row["per_step_ms"]]
    if not any(row["name"] in ("backward", "remat") for row in rows):
        return []
    named = [f"{_PASSES.get(r['name'], r['name'])} {ms(r['per_step_ms'])}" for r in rows]
    return [Paragraph(f"Compute by pass: {', '.join(named)}.")]


def op_rows(document: dict[str, Any]) -> list[Row]:
    return parts.named(
        [row | {"name": row["name"] or f"(other {row['category']})"} for row in document["ops"]]
    )


def _with_rate(row: Row) -> Row:
    if not row["rate_is_lower_bound"]:
        return row
    return row | {"achieved_gb_per_s_shown": f">{number(row['achieved_gb_per_s'])}"}


def ici_groups(document: dict[str, Any], top: int | None) -> list[Block]:
    rows = [
        _with_rate(row) | {"late": row["peer_late_ms"] and row["peer_late_ms"] / row["exposed_ms"]}
        for row in document["ici_groups"]
    ]
    unit, time_fields = _time_fields(document)
    fields = [
        Field("example", "for example"),
        Field("kind", "kind"),
        Field("bytes", "bytes", size),
        Field("group_size", "group", times, 3),
        *time_fields,
        Field("late", "late\npeer", percent, 2),
        Field("achieved_gb_per_s", "GB/s", number),
        Field("link_gb_per_s", "links\nGB/s", number, 4),
    ]
    if any(row["per_step_ms"] == 0 for row in rows[:top]):  # it runs outside the step
        fields.append(Field("total_ms", "in the\ncapture", number))
    title = f"In-slice (ICI) collectives, like ones together ({unit})"
    return _with_rest(title, rows, fields, top, bool(document["step"]))


def ici_ops(document: dict[str, Any], top: int | None) -> list[Block]:
    rows = [_with_rate(row) for row in parts.named(document["ici"])]
    fields = [
        *(Field("label", "op"), *PLACE, Field("kind", "kind", optional=1)),
        Field("bytes", "bytes", size, 3),
        Field("occurrences", "count", times),
        Field("total_ms", "total", precise),
        Field("exposed_ms", "exposed", precise, 5),
        Field("in_flight_ms", "in flight", precise, 6),
        Field("peer_late_ms", "peer late", precise, 2),
        Field("achieved_gb_per_s", "GB/s", number, 4),
    ]
    title = "In-slice (ICI) collectives (ms, means for a core)"
    return _with_rest(title, rows, fields, top, stepped=False)
