"""The views of `megascale compare` and `megascale check`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from megascale._common.blocks import Block, Heading, Item, Items, Lead, Paragraph
from megascale._common.units import UNKNOWN, number, size
from megascale.report.views import parts
from megascale.report.views.parts import Field
from megascale.report.views.profile import PART_NAMES

_FIGURES = {"step_ms": "step", **PART_NAMES, "exposed_ms": "exposed", "dcn_bytes": "DCN bytes"}


def _signed(show: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: (
        f"{'+' if value > 0 else ''}{show(value)}" if abs(value) >= 5e-4 else show(0)
    )


def comparison_view(document: dict[str, Any], top: int | None) -> list[Block]:
    regressed, said = document["regressed"], " ".join(gate["message"] for gate in document["gates"])
    blocks: list[Block] = [
        Lead("Regressed" if regressed else "No regression", said, "bad" if regressed else "good")
    ]
    if document["warnings"]:
        blocks += [Heading("Warnings"), Items([Item(text) for text in document["warnings"]])]
    blocks += [
        *_step(document),
        *_collectives(document, top),
        *parts.findings(document["findings"], None),
    ]
    if flags := document["flags"]:
        fields = [Field("name", "flag"), Field("base", "base"), Field("new", "new")]
        blocks += [Heading("Changed compiler flags"), parts.table(flags[:top], fields)]
        if top and len(flags) > top:
            blocks.append(Paragraph(f"{len(flags) - top:,} more. --top 0 shows all.", quiet=True))
    return blocks


def _step(document: dict[str, Any]) -> list[Block]:
    rows = []
    for key, figures in document["step"].items():
        show = size if key == "dcn_bytes" else number
        cells = {f"{side}_shown": show(figures[side]) for side in ("base", "new")}
        change = UNKNOWN if figures["change"] is None else _signed(show)(figures["change"])
        rows.append(figures | cells | {"part": _FIGURES[key], "change_shown": change})
    fields = [Field("part", ""), *(Field(key, key, str) for key in ("base", "new", "change"))]
    return [
        Heading(f"A step ({'estimated ' * (document['of'] == 'dump')}ms)"),
        parts.table(rows, fields),
    ]


def _collectives(document: dict[str, Any], top: int | None) -> list[Block]:
    rows = document["collectives"]
    if not rows:
        return []
    statuses = Counter(row["status"] for row in rows)
    # What was added or removed is news however small it is.
    ranked = sorted(rows, key=lambda row: (row["status"] == "matched", -abs(row["change_ms"] or 0)))
    shown = sorted(ranked[:top], key=lambda row: -(row["change_ms"] or 0))
    shown = [
        row | {"was": row["base_name"] if row["status"] == "matched" else row["status"]}
        for row in shown
    ]
    fields = [Field("name", "collective"), Field("was", "in base")]
    fields += [Field("base_ms", "base", number), Field("new_ms", "new", number)]
    fields += [
        Field("change_ms", "change", _signed(number)),
        Field("change_bytes", "bytes\nchange", _signed(size)),
    ]
    what = "stall" if document["of"] == "profile" else "estimated exposed time"
    counts = ", ".join(
        f"{statuses[status]:,} {status}" for status in ("matched", "added", "removed")
    )
    hidden = f" The {len(shown)} that changed most are shown." * (len(shown) < len(rows))
    return [
        Heading(f"DCN collectives: {what} in a step (ms)"),
        parts.table(shown, [*fields, Field("source", "source", optional=1)]),
        Paragraph(f"{counts}.{hidden}", quiet=True),
    ]


def check_view(document: dict[str, Any], top: int | None) -> list[Block]:
    gates, passed = document["gates"], document["passed"]
    said = f"{document['input']} keeps {sum(g['passed'] for g in gates)} of {len(gates)} budgets."
    items = [
        Item(gate["message"], f"{'pass' if gate['passed'] else 'FAIL'} {gate['name']}")
        for gate in gates
    ]
    return [Lead("Passed" if passed else "Failed", said, "good" if passed else "bad"), Items(items)]
