"""Findings from DCGM's diagnostics and health watches. They name GPUs only by index."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from haltdecode.gpu.xid import Entries
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Check

_PERSISTENCE_MODE, _CONFIGURATION = "29", "5"
_PREREQUISITE = re.compile(
    r"persistence mode|environment variable|graphics processes|permissions|CUDA (?:main|runtime)"
    r"|NVML library|denylist|blacklist",
    re.IGNORECASE,
)
_BY_SEVERITY = {"2": "drain_node", "6": "reset_gpu"}  # DCGM's isolate and reset
_WATCHES = (
    (r"remap\w* fail|fail\w*[^.]*remap|row.remap.failure", "remap_failed"),
    (r"pending", "remap_pending"),
    (r"retired", "pages_retiring"),
    (r"^memory.*(?:double.bit|uncontained|uncorrectable|faulty)", "ecc_uncorrected"),
    (r"^memory.*single.bit", "ecc_rising"),
    (r"^pcie", "pcie_replays"),
    (r"^nvlink", "nvlink_errors"),
    (r"^thermal", "thermal"),
    (r"^power.*(?:throttl|violation|clocks event)", "hardware_slowdown"),
)


def incidents(checks: list[Check], entries: Entries) -> Iterator[Incident]:
    reports = defaultdict(list)
    for check in checks:
        reports[check.origin.source, check.origin.host, check.tool].append(check)
    for (_, _, tool), own in reports.items():
        yield from (_diagnostic if tool == "diag" else _health)(own, entries)


def _is_prerequisite(check: Check) -> bool:
    if check.error_id or check.error_severity:
        return check.error_id == _PERSISTENCE_MODE or check.error_severity == _CONFIGURATION
    is_deployment = check.category == "Deployment"
    return is_deployment and bool(_PREREQUISITE.search(f"{check.name} {check.message}"))


def _fields(checks: list[Check]) -> dict[str, str]:
    def joined(name: str, by: str = ", ") -> str:
        return by.join(dict.fromkeys(filter(None, (getattr(check, name) for check in checks))))

    fields = {
        "tests": joined("name"),
        "gpu_index": joined("gpu_index"),
        "error_id": joined("error_id"),
    }
    fields["message"] = joined("message", " ")[:400]
    return {name: value for name, value in fields.items() if value}


def _diagnostic(checks: list[Check], entries: Entries) -> Iterator[Incident]:
    failed, unrun = defaultdict(list), []
    for check in checks:
        if check.status in ("fail", "warn") and not _is_prerequisite(check):
            failed[check.gpu_index].append(check)
        elif check.status != "pass":
            unrun.append(check)
    host = checks[0].origin.host
    for own in failed.values():
        entry = entries["diag_failed"]
        if actions := sorted({_BY_SEVERITY.get(c.error_severity or "", "") for c in own} - {""}):
            entry = replace(entry, action=actions[0], severity="failure", rank=18)
        yield Incident(entry, host, _fields(own), [check.evidence for check in own])
    if unrun:
        unrun.sort(key=lambda check: check.status != "fail")
        evidence = [check.evidence for check in unrun]
        yield Incident(
            entries["diag_incomplete"], host, _fields(unrun), evidence, secondary=bool(failed)
        )


def _health(checks: list[Check], entries: Entries) -> Iterator[Incident]:
    fired = [check for check in checks if check.status != "healthy"]
    for check in [check for check in fired if check.name != "Overall Health"] or fired:
        text = f"{check.name} {check.message}"
        name = next(
            (name for pattern, name in _WATCHES if re.search(pattern, text, re.I)), "health"
        )
        entry = entries[name]
        if check.status == "failure" and entry.severity != "failure":
            entry = replace(entry, severity="failure", action="drain_node", rank=18)
        fields = _fields([check]) | {"health": check.status}
        fields["watch"] = fields.pop("tests")
        yield Incident(entry, check.origin.host, fields, [check.evidence])
