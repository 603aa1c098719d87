"""Turn each tool's names and values into signals: our own names for what a GPU reports."""

import math
import re
import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from haltdecode.model.findings import Evidence
from haltdecode.model.readings import Sample

_UNKNOWN = re.compile(
    r"|-+|#?n/?a|nan|null|none|\[.*\]|not (?:supported|available|found)|unknown.*|err!|error"
    r"|.*deprecated|.*requires reset|gpu is lost|insufficient permissions?",
    re.IGNORECASE,
)
_FLAGS = {"yes": 1, "no": 0, "active": 1, "not active": 0, "true": 1, "false": 0}
_NUMBER = re.compile(r"([-+]?[0-9][0-9.,'\s]*?(?:e[-+]?\d+)?)\s*(?:[a-z%°][a-z/()]*)?", re.I)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'\s])\d{3})(?:\1\d{3})*(?:[.,]0{1,2})?")
_REASON = re.compile(
    r"clocks[ _](?:throttle|event)[ _]reasons[/.](?:.*(?:/|reason_))?(?:gpu_)?(.+)"
)


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("signals.toml").read_text("utf-8"))


@cache
def exporter_metrics() -> dict[str, dict[str, float]]:
    """Each signal's dcgm-exporter metrics, with the factors that turn them into its unit."""
    return {
        signal: {f"DCGM_FI_DEV_{name}": scale for name, scale in metrics.items()}
        for signal, metrics in table()["exporter"].items()
    }


@lru_cache(maxsize=4096)
def meaning(form: str, name: str) -> tuple[str, str] | None:
    """Look a tool's name up in signals.toml. Return its section and our name for it."""
    for section in ("labels", "values"):
        for signal, names in table()[section].items():
            if form in names and re.fullmatch(names[form], name):
                return section, signal
    reason = _REASON.fullmatch(name)
    key = reason[1].replace(" ", "_") if reason else ""
    return ("reasons", key) if key in table()["reasons"] else None


def is_unknown(text: str) -> bool:
    return bool(_UNKNOWN.fullmatch(text))


def number(text: str, is_whole: bool = True) -> float | None:
    """Read a number in any locale's spelling, with or without its unit. None if it isn't one."""
    text = text.replace("\N{MINUS SIGN}", "-").lstrip("'")
    text = text.replace("\ufffd", " ")  # a no-break space or degree sign from a legacy code page
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text, re.IGNORECASE):
        return int(text, 16)
    if len(text) > 60 or not (match := _NUMBER.fullmatch(text)):
        return None
    digits = match[1]
    if is_whole and (grouped := _GROUPED.fullmatch(digits)):  # a count has no thousandths
        digits = re.sub(r"[.,]0{1,2}$", "", digits).replace(grouped[1], "")
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def record(sample: Sample, form: str, name: str, text: str, evidence: Evidence) -> bool:
    """Put one named value in the sample. False if it should be a number and is not."""
    if not (found := meaning(form, name)) or (is_unknown(text) and text.lower() != "none"):
        return True
    section, signal = found
    if section == "labels":
        sample.labels[signal], sample.evidence[signal] = text, evidence
        return True
    if (value := number(text, is_whole=signal != "power_w")) is None:
        return is_unknown(text)
    if section == "reasons":
        signal, value = "throttle_mask", table()["reasons"][signal] if value else 0
    held = sample.values.get(signal)
    if held is None or value > held or (value and signal == "throttle_mask" and held < 8):
        sample.evidence[signal] = evidence
    if held is not None and signal == "throttle_mask":
        value = int(value) | int(held)
    elif held is not None:
        value = value + held if form in ("query", "xml") else max(value, held)
    sample.values[signal] = value
    return True
