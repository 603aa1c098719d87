"""Read the reports of `dcgmi diag` and `dcgmi health`, as tables and as JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from haltdecode.model.readings import Check, Lines, Origin, Readings
from megascale._common.errors import InputError

_SECTION = re.compile(r"\s*[|+]-+ +(\w[\w ]*?) +-")
_ROW = re.compile(r"\s*\|([^|]*)\| ?(.*)\|\s*$")
_STATUS = re.compile(
    r"(?:GPU ?(\d+): *)?(Pass|Fail|Warn|Skip|Not Run)(?: - (?:All|GPUs?: ([\d, ]+)))?"
)
_REPORT_START = re.compile(r'\{\s*"(?:DCGM [\w ]*Diagnostic|body)"\s*:')
_MAX_REPORTS = 1000
_DIAG_WRAP = 45
_DIAG_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")


def tables(lines: Lines, origin: Origin, readings: Readings) -> None:
    reports: list[tuple[str, Lines]] = []
    for number, text in lines:
        if "Health Monitor Report" in text:
            reports.append(("health", []))
        elif re.match(r"\s*\| Diagnostic +\| Result", text):
            reports.append(("diag", []))
        elif reports and text.lstrip().startswith(("|", "+")):
            reports[-1][1].append((number, text))
        elif reports and text.strip():
            reports.append(("", []))
    for tool, rows in reports:
        if tool:
            _keep(readings, (_diag_table if tool == "diag" else _health_table)(rows, origin))


def _keep(readings: Readings, checks: list[Check]) -> None:
    for check in checks:
        check.message = " ".join(check.message.split())
        check.origin.source.formats.add(f"dcgmi {check.tool}")
        readings.checks.append(check)


def _diag_table(rows: Lines, origin: Origin) -> list[Check]:
    tests: list[list[Check]] = []
    warnings: list[tuple[list[Check], list[str]]] = []
    category, label = "", ""
    for number, text in rows:
        if section := _SECTION.match(text):
            category = section[1]
        elif (row := _ROW.match(text)) and category != "Metadata":
            left = row[1].strip()
            label = left or label
            status = _STATUS.fullmatch(row[2].strip())
            is_warning = label.startswith(("Warning", "Error"))
            if status and (tests or left):
                if left:
                    tests.append([])
                name = left or tests[-1][0].name
                evidence = origin.quote(number, text)
                check = Check(origin, "diag", category, name, status[2].lower(), evidence)
                for gpu in re.findall(r"\d+", status[1] or status[3] or "") or [None]:
                    tests[-1].append(replace(check, gpu_index=gpu))
            elif is_warning and tests and (left or warnings):
                if left:
                    warnings.append((tests[-1], [left[7:]]))
                warnings[-1][1].append(
                    row[2][:_DIAG_WRAP].ljust(_DIAG_WRAP) + row[2][_DIAG_WRAP:].strip()
                )
    for checks, parts in warnings:
        gpu = re.search(r"GPU ?(\d+)", "".join(parts))
        failed = [check for check in checks if check.status != "pass"]
        for check in [c for c in failed if gpu and c.gpu_index == gpu[1]] or failed:
            check.message += " " + "".join(parts[1:])
    return [check for checks in tests for check in _without_summary(checks)]


def _without_summary(checks: list[Check]) -> list[Check]:
    """Drop a test's overall result if some GPU has the same result, which says more."""
    statuses = {check.status for check in checks if check.gpu_index}
    return [check for check in checks if check.gpu_index or check.status not in statuses]


def _health_table(rows: Lines, origin: Origin) -> list[Check]:
    checks: list[Check] = []
    group, index = "", None
    for number, text in rows:
        if not (row := _ROW.match(text)):
            continue
        name, value = row[1].strip().removeprefix("->").strip(), row[2].strip()
        if name.isdecimal():
            index = name if group == "GPU" else None
        elif name and value:
            evidence = origin.quote(number, text)
            checks.append(Check(origin, "health", group, name, value.lower(), evidence, index))
        elif value and checks:
            checks[-1].message += f" {value}"
        elif name and "->" not in row[1]:
            group = name
    return checks


def is_report(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return any(root in value for root in _DIAG_ROOTS) or "Health Monitor" in str(
        value.get("header")
    )


def report(line: int, text: str, value: dict[str, Any], origin: Origin, readings: Readings) -> None:
    """Read a JSON report of either tool. Each result quotes the line that its name is on."""
    checks, at = [], 0
    body = next((value[root] for root in _DIAG_ROOTS if root in value), None)
    blank = Check(origin, "health" if body is None else "diag", "", "", "", origin.quote(line, ""))
    found = (
        _health_json(value.get("body"), blank) if body is None else _diag_json(body, value, blank)
    )
    for check in found:
        if (start := text.find(f'"{check.name}"', at)) >= 0:
            line, at = line + text.count("\n", at, start), start
        check.evidence = origin.quote(line, f"{check.name}: {check.status} {check.message}")
        checks.append(check)
    _keep(readings, checks)


def json_within(lines: Lines, origin: Origin, readings: Readings) -> None:
    """Read JSON reports that stand among other text, as in a pasted terminal session."""
    text = "\n".join(text for _, text in lines)
    for start in islice(_REPORT_START.finditer(text), _MAX_REPORTS):
        line = lines[text.count("\n", 0, start.start())][0]
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
            if is_report(value):
                report(line, text[start.start() : end], value, origin, readings)
        except (ValueError, RecursionError) as error:
            cause = f"the DCGM report at line {line} is not valid JSON"
            raise InputError(
                origin.source.name, cause, "Save it as a file of its own.", "bad_json"
            ) from error


def _objects(value: object, key: str) -> list[dict[str, Any]]:
    items = value.get(key) if isinstance(value, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _diag_json(body: Any, root: dict[str, Any], blank: Check) -> Iterator[Check]:
    categories = _objects(body, "test_categories")
    error = root.get("runtime_error") or (isinstance(body, dict) and body.get("runtime_error"))
    if error or not categories:
        name = "runtime_error" if error else "every test"
        yield replace(blank, name=name, status="not run", message=str(error or ""))
    for category in categories:
        for test in _objects(category, "tests"):
            named = replace(
                blank, category=str(category.get("category")), name=str(test.get("name"))
            )
            summary = [test["test_summary"]] if isinstance(test.get("test_summary"), dict) else []
            results = [*_objects(test, "results"), *summary] or [{}]
            checks = [check for result in results for check in _diag_result(result, named)]
            for check in checks:  # version 4 keeps some warnings in the summary alone
                if summary and not check.message and check.status == checks[-1].status:
                    check.message, check.error_id = checks[-1].message, checks[-1].error_id
                    check.error_severity = checks[-1].error_severity
            yield from _without_summary(checks)


def _diag_result(result: dict[str, Any], named: Check) -> Iterator[Check]:
    check = replace(named, status=str(result.get("status", "not run")).strip().lower())
    warnings = _objects(result, "warnings")
    if isinstance(result.get("warnings"), str):
        warnings = [{"warning": result["warnings"]}]
    ids = [result[key] for key in ("gpu_ids", "gpu_id", "entity_id") if key in result]
    is_gpu = result.get("entity_group", "GPU") == "GPU"
    for gpu in re.findall(r"\d+", str(ids)) if ids and is_gpu else [None]:
        for warning in warnings or [{}]:
            error_id, severity = (warning.get(key) for key in ("error_id", "error_severity"))
            yield replace(
                check,
                gpu_index=gpu,
                message=str(warning.get("warning") or warning.get("warnings") or ""),
                error_id=None if error_id is None else str(error_id),
                error_severity=None if severity is None else str(severity),
            )


def _health_json(nodes: object, parent: Check) -> Iterator[Check]:
    for name, node in nodes.items() if isinstance(nodes, dict) else []:
        if not isinstance(node, dict):
            continue
        check = replace(parent, category=parent.category or name)
        if name.isdecimal():
            check.gpu_index = name if check.category == "GPU" else None
        elif node.get("value"):
            overflow = node.get("overflow")
            message = " ".join(map(str, overflow)) if isinstance(overflow, list) else ""
            yield replace(
                check, name=name, status=str(node["value"]).strip().lower(), message=message
            )
        yield from _health_json(node.get("children"), check)
