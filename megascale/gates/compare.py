"""Is the new result worse than the base?"""

import math
from collections.abc import Iterator
from typing import Any

from megascale._common.errors import InputError
from megascale._common.units import listing, ms, percent, size
from megascale.gates.matching import Row, match

Document = dict[str, Any]

DEFAULT_THRESHOLD = 0.05
_STEP_FIGURES = {
    "profile": (
        "step_ms",
        "dcn_stall_ms",
        "host_transfer_ms",
        "ici_ms",
        "compute_ms",
        "idle_ms",
        "dcn_bytes",
    ),
    "dump": ("dcn_bytes", "exposed_ms", "compute_ms"),
}
_MUST_AGREE = {
    "chip": "chips",
    "link_gbps": "links (Gbps)",
    "cores_per_host": "cores a host",
    "job_devices": "devices",
}


def compare(base: Document, new: Document, threshold: float = DEFAULT_THRESHOLD) -> Document:
    if not 0 <= threshold < math.inf:
        raise InputError("--threshold", f"{threshold} is not a share of 0 or more", "Write 5%.")
    kind = _same_kind(base, new)
    step = {name: _change(base["step"][name], new["step"][name]) for name in _STEP_FIGURES[kind]}
    rows = [_row(kind, *pair) for pair in match(_collectives(base), _collectives(new))]
    rows.sort(key=lambda row: (-(row["change_ms"] or 0), -abs(row["change_bytes"] or 0)))
    gates = list((_profile_gates if kind == "profile" else _dump_gates)(base, new, threshold))
    flags = _flags(base.get("flags") or {}, new.get("flags") or {})
    return {
        "kind": "comparison",
        "of": kind,
        "base": base["input"],
        "new": new["input"],
        "threshold": threshold,
        "regressed": not all(gate["passed"] for gate in gates),
        "gates": gates,
        "warnings": list(_warnings(base, new)),
        "step": step,
        "collectives": rows,
        "flags": flags,
        "findings": list(_findings(base, new, rows, threshold)),
    }


def _same_kind(base: Document, new: Document) -> str:
    if base["kind"] != new["kind"]:
        cause = (
            f"this is a {new['kind']} and the base is a {base['kind']}: one is measured,"
            " one estimated"
        )
        raise InputError(
            new["input"], cause, "Compare two profiles, or two dumps.", "unlike_inputs"
        )
    for side in (base, new):
        if not side["step"]:
            raise InputError(
                side["input"], "it holds no whole step to compare", "Profile at least 4 steps."
            )
        if side["kind"] == "dump" and side["step"]["dcn_bytes"] is None:
            why = " ".join(problem["message"] for problem in side["problems"])
            raise InputError(side["input"], "its DCN bytes a step are unknown", why)
    return str(base["kind"])


def _change(base: float | None, new: float | None) -> dict[str, float | None]:
    return {"base": base, "new": new, "change": None if base is None or new is None else new - base}


def _collectives(document: Document) -> list[Row]:
    """A result saved with --by has a row for each host or core: take their mean."""
    merged: dict[tuple, list[Row]] = {}
    for row in document["collectives"]:
        merged.setdefault((row["module"], row["program_id"], row["name"]), []).append(row)
    rows = []
    for same in merged.values():
        each = [r.get("stall_ms" if document["kind"] == "profile" else "exposed_ms") for r in same]
        known = None not in each and same[0]["per_step"] is not None
        cost = sum(filter(None, each)) / len(each) * same[0]["per_step"] if known else None
        rows.append(same[0] | {"cost_ms": cost})
    return rows


def _row(kind: str, base: Row | None, new: Row | None) -> Row:
    either = new or base or {}
    absent = {"name": None, "cost_ms": 0.0, "bytes_per_step": 0.0}
    old, now = base or absent, new or absent
    return {
        "status": "matched" if base and new else "added" if new else "removed",
        "name": either["name"],
        "base_name": old["name"],
        "new_name": now["name"],
        **{key: either.get(key) for key in ("module", "transfer_type", "scope", "source")},
        **{f"{k}_ms": v for k, v in _change(old["cost_ms"], now["cost_ms"]).items()},
        **{
            f"{k}_bytes": v
            for k, v in _change(old["bytes_per_step"], now["bytes_per_step"]).items()
        },
    }


def _gate(name: str, passed: bool, message: str) -> dict[str, Any]:
    return {"name": name, "passed": passed, "message": message}


def _moved(base: float, new: float) -> str:
    return f" ({new / base - 1:+.1%})" if base else ""


def _profile_gates(base: Document, new: Document, threshold: float) -> Iterator[dict[str, Any]]:
    before, after = base["step"]["step_ms"], new["step"]["step_ms"]
    scatter = max(side["step"]["stdev_ms"] or 0 for side in (base, new))
    said = f"The step went from {ms(before)} to {ms(after)}{_moved(before, after)}"
    if after - before <= threshold * before:
        yield _gate("step_ms", True, f"{said}, and may rise by {percent(threshold)}.")
    elif after - before <= scatter:
        yield _gate(
            "step_ms", True, f"{said}, which is within the steps' own scatter of {ms(scatter)}."
        )
    else:
        yield _gate(
            "step_ms",
            False,
            f"{said}: more than {percent(threshold)}, and than the steps' scatter of"
            f" {ms(scatter)}.",
        )


def _dump_gates(base: Document, new: Document, threshold: float) -> Iterator[dict[str, Any]]:
    before, after = base["step"], new["step"]
    old, now = before["dcn_bytes"], after["dcn_bytes"]
    said = f"DCN bytes a step went from {size(old)} to {size(now)}{_moved(old, now)}"
    yield _gate(
        "dcn_bytes", now <= old * (1 + threshold), f"{said}, and may rise by {percent(threshold)}."
    )
    old, now = before["exposed_ms"], after["exposed_ms"]
    if None not in (old, now, before["compute_ms"]):
        allowed = threshold * (before["compute_ms"] + old)
        said = (
            f"Estimated exposed time went from {ms(old)} to {ms(now)}, and may rise by"
            f" {ms(allowed)}, {percent(threshold)} of the estimated step."
        )
        yield _gate("exposed_ms", now - old <= allowed, said)


def _warnings(base: Document, new: Document) -> Iterator[str]:
    for key, what in _MUST_AGREE.items():
        old, now = base["capture"].get(key), new["capture"].get(key)
        if key == "chip":
            old, now = old or base["capture"]["device_type"], now or new["capture"]["device_type"]
        if old != now and None not in (old, now):
            yield f"The two have different {what}, {old} and {now}, so they are not like for like."
    if base["step"]["module"] != new["step"]["module"]:
        yield (
            f"The steps are of different modules, {base['step']['module']} and"
            f" {new['step']['module']}."
        )
    for name, side in (("base", base), ("new", new)):
        if side.get("partial"):
            yield (
                f"The {name} result was saved with --top or --filter, so its collectives are"
                " incomplete."
            )
        if side["kind"] == "dump" and None in (
            side["step"]["exposed_ms"],
            side["step"]["compute_ms"],
        ):
            yield f"The {name} dump gives no estimate of exposed time, so only bytes are gated."
        if side["kind"] == "profile" and side["step"]["stdev_ms"] is None:
            yield f"The {name} profile has one whole step, so its scatter is unknown."


def _flags(base: dict[str, str], new: dict[str, str]) -> list[dict[str, str | None]]:
    """Only when both have them. One compiler version has flags that another lacks."""
    names = sorted(base.keys() | new.keys()) if base and new else []
    changed = [
        {"name": n, "base": base.get(n), "new": new.get(n)}
        for n in names
        if base.get(n) != new.get(n)
    ]
    return sorted(changed, key=lambda flag: None in flag.values())


def _finding(kind: str, cost_ms: float | None, evidence: str, remedy: str, hosts: Any = ()) -> Row:
    return {
        "kind": kind,
        "hosts": list(hosts),
        "cost_ms": cost_ms,
        "evidence": evidence,
        "remedy": remedy,
    }


def _findings(base: Document, new: Document, rows: list[Row], threshold: float) -> Iterator[Row]:
    step = base["step"]
    floor_ms = (
        threshold
        / 5
        * (step.get("step_ms") or (step["compute_ms"] or 0) + (step["exposed_ms"] or 0))
    )
    look = (
        "Run `megascale explain` on the first."
        if base["kind"] == "profile"
        else "See their source lines."
    )
    slower = [
        r for r in rows if r["status"] == "matched" and (r["change_ms"] or 0) > max(floor_ms, 1e-6)
    ]
    larger = [
        r
        for r in rows
        if r["status"] == "matched" and (r["change_bytes"] or 0) > 0.01 * (r["base_bytes"] or 1)
    ]
    added = [r for r in rows if r["status"] == "added"]
    for kind, chosen, what in (
        ("collectives_slower", slower, "More time is lost in"),
        ("collectives_larger", larger, "More bytes a step are sent by"),
        ("collectives_added", added, "These cross slices and did not before:"),
    ):
        if chosen:
            known = [row["change_ms"] for row in chosen if row["change_ms"] is not None]
            said = f"{what} {listing([row['name'] for row in chosen], 5)}."
            yield _finding(kind, sum(known) if known else None, said, look)
    old, now = base.get("verdict"), new.get("verdict")
    if old and now and (old["kind"], old["hosts"]) != (now["kind"], now["hosts"]):
        said = f"The verdict went from {old['kind']} to {now['kind']}. {now['message']}"
        yield _finding(
            "verdict_changed", None, said, "Run `megascale analyze` on the new one.", now["hosts"]
        )
