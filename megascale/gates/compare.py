"""Decide whether a new result is worse than a base result."""

import math
from collections.abc import Iterator

from megascale._common.errors import InputError
from megascale.gates import doubts, dump, profile
from megascale.gates.gate import Document, Row, change, gate

DEFAULT_THRESHOLD = 0.05
_MUST_AGREE = {
    "chip": "chips",
    "link_gbps": "link rates in Gbps",
    "cores_per_host": "cores per host",
    "job_devices": "numbers of devices",
}


def compare(base: Document, new: Document, threshold: float = DEFAULT_THRESHOLD) -> Document:
    if not 0 <= threshold < math.inf:
        raise InputError("--threshold", f"{threshold} is not a share of 0 or more", "Write 5%.")
    _require_comparable(base, new)
    rules = dump if base["kind"] == "dump" else profile
    sides = {f"the base {base['kind']}": base, f"the new {new['kind']}": new}
    gates = [doubts.with_problems(each, sides) for each in rules.gates(base, new, threshold)]
    gates += _other_module(base["step"], new["step"])
    failed = [each for each in gates if not each["passed"]]
    warnings = list(_differences(base, new))
    if rules is dump:
        warnings += dump.differences(base, new, threshold)
    warnings += _said_once(
        [*_partial("base", base), *rules.warnings("base", base)],
        [*_partial("new", new), *rules.warnings("new", new)],
    )
    return {
        "kind": "comparison",
        "of": base["kind"],
        "base": base["input"],
        "new": new["input"],
        "threshold": threshold,
        "regressed": bool(failed),
        "inconclusive": bool(failed) and all(each["inconclusive"] for each in failed),
        "gates": gates,
        "warnings": warnings,
        "step": {
            name: change(base["step"].get(name), new["step"].get(name))
            for name in rules.STEP_FIGURES
        },
        **rules.changes(base, new, threshold),
    }


def _require_comparable(base: Document, new: Document) -> None:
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
                side["input"], "it holds no whole step to compare", "Profile at least 6 steps."
            )
        if side["kind"] == "dump":
            dump.require_comparable(side)


def _partial(name: str, side: Document) -> Iterator[str]:
    if side.get("partial"):
        yield (
            f"The {name} result was saved with --top or --filter, so its collectives are"
            " incomplete."
        )


def _said_once(of_base: list[str], of_new: list[str]) -> list[str]:
    """Warnings start with "The base" or "The new". One that both have starts with "Each"."""
    base = {text.removeprefix("The base"): text for text in of_base}
    new = {text.removeprefix("The new"): text for text in of_new}
    return [
        f"Each{rest}" if rest in base and rest in new else text
        for rest, text in (base | new).items()
    ]


def _other_module(base: Row, new: Row) -> Iterator[Row]:
    """When the step's module is missing, a small helper takes its place and looks like a gain."""
    figures = [(base.get(key), new.get(key)) for key in ("step_ms", "compute_ms", "dcn_bytes")]
    shrank = any(old and now is not None and now < old / 2 for old, now in figures)
    if base["module"] != new["module"] and shrank:
        said = (
            f"The new step is {new['module']}, which does far less than the base's"
            f" {base['module']}. Check that the new input holds the step. If it does, choose it"
            " with --step-module, or save the base again."
        )
        yield gate("step_module", False, said, inconclusive=True)


def _differences(base: Document, new: Document) -> Iterator[str]:
    """Warnings that the two sides are not the same job on the same hardware."""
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
