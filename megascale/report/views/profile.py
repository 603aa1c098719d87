"""The view of `megascale analyze`: the answer, then the table behind it."""

from typing import Any

from megascale._common.blocks import Block, Heading, Item, Items, Lead, Paragraph
from megascale._common.text import count
from megascale._common.units import listing, ms, number, percent, size, times, words
from megascale.report.views import parts
from megascale.report.views.parts import Field, Row

PART_NAMES = {
    "dcn_stall_ms": "DCN stall",
    "host_transfer_ms": "host transfers",
    "ici_ms": "ICI",
    "compute_ms": "compute",
    "idle_ms": "idle",
}
_PLACE = (Field("host", "host"), Field("core", "core", str))
_FINDINGS_SHOWN, _ICI_BESIDE_DCN = 3, 3


def view(document: dict[str, Any], top: int | None) -> list[Block]:
    return [
        *answer(document),
        *parts.findings(document["findings"], top and _FINDINGS_SHOWN),
        *collectives(document, top),
        *ici(document, top and (min(top, _ICI_BESIDE_DCN) if document["collectives"] else top)),
        *parts.problems(document["problems"], top is None),
        *_verification(document.get("verify")),
    ]


def answer(document: dict[str, Any]) -> list[Block]:
    verdict, step, capture = document["verdict"], document["step"], document["capture"]
    tone = {"healthy": "good", "no_dcn": "neutral", "undetermined": "neutral"}.get(
        verdict["kind"], "bad"
    )
    blocks: list[Block] = [Lead(f"Verdict: {words(verdict['kind'])}", verdict["message"], tone)]
    if verdict["untested"]:
        names = listing([words(kind) for kind in verdict["untested"]], 8)
        blocks.append(Paragraph(f"This capture can't test for: {names}.", quiet=True))
    where = (
        f"{count(len(capture['hosts']), 'host')} of {capture['device_type'] or 'an unnamed chip'}"
    )
    if not step:
        return [*blocks, Paragraph(f"{where}.")]
    keys = {"step_ms": "step", **PART_NAMES}
    shares = {f"{key}_shown": percent(step[key] / (step["step_ms"] or 1)) for key in keys}
    rows = [step | {"unit": "ms"}, step | shares | {"unit": "share"}]
    fields = [Field("unit", ""), *(Field(key, name, number) for key, name in keys.items())]
    heading = f"Mean of {count(step['count'], 'step')} of {step['module']} on {where}"
    return [*blocks, Heading(heading), parts.table(rows, fields)]


def collective_rows(document: dict[str, Any]) -> list[Row]:
    step_ms = (document["step"] or {}).get("step_ms")
    return [
        parts.with_need(row, step_ms, (row["min_exposed_ms"] or 0) * (row["per_step"] or 1))
        for row in parts.named(document["collectives"])
    ]


def collective_fields(capture: Row) -> list[Field]:
    return [
        Field("label", "collective"),
        *_PLACE,
        Field("transfer_type", "type", optional=4),
        Field("bytes", "bytes", size, 2),
        Field("occurrences", "count", times, 1),
        Field("slack_ms", "slack", number),
        Field("observed_ms", "observed", number, 3),
        Field("stall_ms", "stall", number),
        Field("total_stall_ms", "total\nstall", number),
        parts.need_field(capture),
    ]


def collectives(document: dict[str, Any], top: int | None) -> list[Block]:
    rows, capture = collective_rows(document), document["capture"]
    if not rows:
        return [Paragraph("No collective matches the filter.")] if document.get("partial") else []
    shown, rest = rows[:top], rows[top:] if top else []
    blocks: list[Block] = [
        Heading("DCN collectives (ms, means for a core)"),
        parts.table(shown, collective_fields(capture)),
    ]
    if rest:
        stall = sum(row["total_stall_ms"] for row in rest)
        blocks.append(
            Paragraph(
                f"{len(rest):,} more, with {ms(stall)} of total stall between them.", quiet=True
            )
        )
    return blocks + link_check(rows, capture)


def link_check(rows: list[Row], capture: Row) -> list[Block]:
    worst = max(rows, key=lambda row: row["total_stall_ms"])
    said = f"{worst['label']} stalls most, {ms(worst['total_stall_ms'])} in all."
    blocks: list[Block] = [Paragraph(f"{said} {parts.link_sentence(worst, capture)}")]
    if any(row["flagged"] for row in rows):
        blocks.append(Paragraph("! marks a need above the link that costs real time.", quiet=True))
    return blocks + parts.link_note(capture)


def ici(document: dict[str, Any], top: int | None) -> list[Block]:
    rows = parts.named(document["ici"])
    if not rows:
        return []
    fields = [Field("label", "op"), *_PLACE, Field("kind", "kind")]
    fields += [Field("occurrences", "count", times), Field("total_ms", "total", "{:,.3f}".format)]
    blocks: list[Block] = [
        Heading("In-slice (ICI) collectives (ms, means for a core)"),
        parts.table(rows[:top], fields),
    ]
    if rest := rows[top:] if top else []:
        total = sum(row["total_ms"] for row in rest)
        blocks.append(Paragraph(f"{len(rest):,} more, with {ms(total)} between them.", quiet=True))
    return blocks


def _verification(verify: dict[str, Any] | None) -> list[Block]:
    if not verify:
        return []
    blocks: list[Block] = [Heading("Beside XProf"), Paragraph(verify["message"])]
    fields = [Field("host", "host"), Field("name", "collective"), Field("column", "column")]
    fields += [Field(key, key, "{:,.4f}".format) for key in ("megascale", "xprof")]
    if verify["differences"]:
        blocks.append(parts.table(verify["differences"], fields))
    return [*blocks, Items([Item(note) for note in verify["notes"]])] if verify["notes"] else blocks
