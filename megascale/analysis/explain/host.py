"""Everything that a capture says of one host, or of one function that its hosts ran."""

import re
from statistics import median

import numpy as np
import pyarrow as pa

from megascale.analysis.compute.sums import op_keys
from megascale.analysis.job import Job
from megascale.model.op_catalog import catalog_columns
from megascale.model.results.base import Row
from megascale.model.results.host_explanation import Figure, HostExplanation, ScopeExcess
from megascale.model.results.profile import ProfileResult
from megascale.model.tables.steps import HOSTS

_LEAST_EXCESS = 0.002  # of the step


def host_named(result: ProfileResult, wanted: str) -> str | None:
    """The host that `wanted` names, with or without a core after it, as in `w-0 TPU:1`."""
    name = re.sub(r" (?:TPU|CPU):\d+$", "", wanted.removeprefix("host:"))
    return name if name in result.capture.hosts else None


def explain_host(result: ProfileResult, job: Job, ops: pa.Table, host: str) -> HostExplanation:
    def own(rows: list[Row] | None) -> list[Row]:
        return [row for row in rows or () if row["host"] == host]

    [row] = own(result.hosts)
    others = [each for each in result.hosts if each is not row]
    return HostExplanation(
        capture=result.capture,
        name=host,
        is_host=True,
        verdict=result.verdict.message if host in result.verdict.hosts else None,
        findings=[finding for finding in result.findings if host in finding.hosts],
        figures=[
            Figure(name, row[name], _median([each[name] for each in others]))
            for name in HOSTS.names
            if name != "host"
        ],
        host_scores=own(result.host_scores),
        scopes=_scopes(job, ops, host) if others and job.step else [],
        gaps=own(result.gaps),
        compiles=own(result.compiles),
    )


def explain_function(result: ProfileResult, wanted: str) -> HostExplanation | None:
    """None if no gap and no compilation names it."""

    def is_in(row: Row) -> bool:
        frames = (re.split(r"[$ ()]", frame) for frame in row["stack"] or ())
        return wanted in (row["function"], row["source"], *(row["stack"] or ())) or any(
            wanted in words for words in frames
        )

    gaps = [row for row in result.gaps or () if wanted and is_in(row)]
    compiles = [row for row in result.compiles or () if row["function"] == wanted]
    if not gaps and not compiles:
        return None
    return HostExplanation(
        capture=result.capture, name=wanted, is_host=False, gaps=gaps, compiles=compiles
    )


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _scopes(job: Job, ops: pa.Table, host: str) -> list[ScopeExcess]:
    """The scopes whose time in a step differs between this host and the others."""
    rows = {(r["module"], r["program_id"], r["name"]): r for r in ops.to_pylist()}
    groups: dict[tuple[str, str], int] = {}
    by_catalog = {}
    for text in dict.fromkeys(each.op_catalog for each in job.hosts):
        own = [rows[key] for key in op_keys(catalog_columns(text))]
        codes = [groups.setdefault((r["scope_group"], r["part"]), len(groups)) for r in own]
        by_catalog[text] = np.array(codes), np.array([r["per_step"] or 0 for r in own])
    times_ms = np.zeros((len(job.hosts), len(groups)))
    for index, each in enumerate(job.hosts):
        (code, per_step), sums = by_catalog[each.op_catalog], each.tables["ops"]
        mean_ms = sums["self_ps"] / np.maximum(sums["occurrences"], 1) / 1e9
        times_ms[index] = np.bincount(code, mean_ms * per_step, len(groups))
    place = job.names.index(host)
    own_ms, others_ms = times_ms[place], np.median(np.delete(times_ms, place, axis=0), axis=0)
    found = [
        ScopeExcess(name, part, float(own_ms[code]), float(others_ms[code]))
        for (name, part), code in groups.items()
        if abs(own_ms[code] - others_ms[code]) > _LEAST_EXCESS * others_ms.sum()
    ]
    return sorted(found, key=lambda scope: scope.others_ms - scope.own_ms)
