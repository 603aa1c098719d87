"""The view of `megascale hlo`."""

from collections import Counter
from typing import Any

from megascale._common.blocks import Block, Heading, Lead, Paragraph
from megascale._common.text import count
from megascale._common.units import ms, number, size, times
from megascale.report.views import parts
from megascale.report.views.parts import Field


def view(document: dict[str, Any], top: int | None) -> list[Block]:
    return [
        _lead(document),
        *_collectives(document, top),
        *_ici(document["ici"]),
        *parts.problems(document["problems"], top is None),
    ]


def _lead(document: dict[str, Any]) -> Lead:
    step, label = document["step"], "Estimate from the compiler's schedule"
    if step["dcn_bytes"] == 0:
        return Lead(label, f"{step['module']} has no DCN collective: nothing in it crosses slices.")
    amount = "an unknown amount" if step["dcn_bytes"] is None else size(step["dcn_bytes"])
    said = f"In each step of {step['module']}, a device sends {amount} over DCN."
    if step["compute_ms"] and step["exposed_ms"] is not None:
        said += (
            f" Compute is about {ms(step['compute_ms'])}, and even at the link's full rate about"
            f" {ms(step['exposed_ms'])} of waiting would come on top."
        )
    return Lead(label, said)


def _collectives(document: dict[str, Any], top: int | None) -> list[Block]:
    capture, step_ms = document["capture"], document["step"]["compute_ms"]
    rows = [
        parts.with_need(row, step_ms, (row["min_exposed_ms"] or 0) * (row["per_step"] or 1))
        for row in parts.named(document["collectives"])
    ]
    if not rows:
        return []
    fields = [
        Field("label", "collective"),
        Field("transfer_type", "type", optional=2),
        Field("bytes", "bytes", size),
        Field("per_step", "a step", times),
        Field("bytes_per_step", "bytes\na step", size, 1),
        Field("slack_ms", "slack", number),
        Field("exposed_ms", "exposed", number),
        parts.need_field(capture),
        Field("source", "source", optional=3),
    ]
    blocks: list[Block] = [
        Heading("DCN collectives (estimated ms)"),
        parts.table(rows[:top], fields),
    ]
    if rest := rows[top:] if top else []:
        moved = [row["bytes_per_step"] for row in rest]
        amount = "unknown bytes" if None in moved else size(sum(moved))
        blocks.append(
            Paragraph(f"{len(rest):,} more, with {amount} a step between them.", quiet=True)
        )
    first = rows[0]
    where = f" is from {first['source']}." if first["source"] else " is first."
    note = "Times leave out in-slice collectives, staging and latency; real links are slower."
    blocks += [
        Paragraph(f"{first['label']}{where} {parts.link_sentence(first, capture)}"),
        Paragraph(note, quiet=True),
    ]
    return blocks + parts.link_note(capture)


def _ici(rows: list[dict[str, Any]]) -> list[Block]:
    if not rows:
        return []
    summary = []
    for kind, ops in Counter(row["kind"] for row in rows).most_common():
        runs = [row["per_step"] for row in rows if row["kind"] == kind]
        summary.append({"kind": kind, "ops": ops, "per_step": None if None in runs else sum(runs)})
    fields = [
        Field("kind", "kind"),
        Field("ops", "ops", times),
        Field("per_step", "runs a step", times),
    ]
    return [
        Heading(f"In-slice (ICI): {count(len(rows), 'collective')}"),
        parts.table(summary, fields),
    ]
