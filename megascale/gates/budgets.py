"""Hold a result to budgets. One that can't be measured does not pass."""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from megascale._common import units
from megascale._common.errors import InputError
from megascale._common.quantities import VERDICT_KINDS, parse_bytes, parse_ms, parse_share
from megascale._common.text import decode
from megascale.gates import dump, profile
from megascale.gates.gate import Document


def _verdicts(value: Any) -> list[str]:
    parts = value if isinstance(value, list | tuple) else [value]
    kinds = [kind for part in parts for kind in re.split(r"[\s,]+", str(part)) if kind]
    if unknown := [kind for kind in kinds if kind not in VERDICT_KINDS]:
        raise ValueError(f"{unknown[0]} is not one of {', '.join(VERDICT_KINDS)}")
    return kinds


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "max_step_ms": parse_ms,
    "max_stall_share": parse_share,
    "max_bytes_per_step": parse_bytes,
    "max_link_share": parse_share,
    "forbid": _verdicts,
}


def parse_budgets(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    budgets = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in _PARSERS:
            known = ", ".join(_PARSERS).replace("_", "-")
            raise InputError(where, f"{key} is not a budget", f"Use one of: {known}.", "bad_option")
        if value is not None and value not in ((), []):
            try:
                budgets[name] = _PARSERS[name](value)
            except ValueError as error:
                raise InputError(where, f"{key}: {error}", "", "bad_option") from error
    return budgets


def configured_budgets(config: Path | None) -> dict[str, Any]:
    """From `[tool.megascale]`, by default in the nearest pyproject.toml at or above here."""
    nearby = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    config = config or next((file for file in nearby if file.is_file()), None)
    if not config:
        return {}
    try:
        text = decode(config.read_bytes())
        return parse_budgets(tomllib.loads(text).get("tool", {}).get("megascale", {}), str(config))
    except (OSError, tomllib.TOMLDecodeError, AttributeError) as error:
        cause = f"it can't be read as TOML with a [tool.megascale] table ({error})"
        raise InputError(config, cause, "Mend it, or give budgets as flags.") from error


def check(document: Document, budgets: Mapping[str, Any]) -> Document:
    if not budgets:
        remedy = "Give one, such as --max-step-ms, or a [tool.megascale] table in pyproject.toml."
        raise InputError("", "no budget is set, so nothing would be checked", remedy, "bad_option")
    rules = dump if document["kind"] == "dump" else profile
    measured = rules.measures(document)
    gates = [
        _limit(name, limit, *measured[name]) for name, limit in budgets.items() if name != "forbid"
    ]
    gates += [_forbid(kind, document.get("verdict")) for kind in budgets.get("forbid", ())]
    passed = all(gate["passed"] for gate in gates)
    return {"kind": "check", "input": document["input"], "passed": passed, "gates": gates}


def _limit(name: str, limit: float, value: float | None, needs: str) -> dict[str, Any]:
    shown: dict[str, Callable[[float], str]] = {
        "max_step_ms": units.ms,
        "max_bytes_per_step": units.size,
    }
    show = shown.get(name, "{:.1%}".format)
    if value is None:
        message = f"Not measured: it takes {needs}."
    else:
        message = (
            f"{show(value)} is {'within' if value <= limit else 'over'} the budget of"
            f" {show(limit)}."
        )
    passed = value is not None and value <= limit
    return {"name": name, "passed": passed, "limit": limit, "value": value, "message": message}


def _forbid(kind: str, verdict: dict[str, Any] | None) -> dict[str, Any]:
    value = verdict["kind"] if verdict else None
    if not verdict:
        passed, message = False, "Not measured: only a profile has a verdict."
    elif value == kind:
        passed, message = False, verdict["message"]
    elif kind in verdict["untested"] or value == "undetermined":
        passed, message = False, f"Not measured: this capture can't test for {kind}."
    else:
        passed, message = True, f"The verdict is {value}."
    return {
        "name": f"forbid {kind}",
        "passed": passed,
        "limit": kind,
        "value": value,
        "message": message,
    }
