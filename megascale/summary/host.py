"""Reduce one host's trace to its summary."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale._common.text import count
from megascale._common.threads import thread_pool
from megascale.model.collective import Collective
from megascale.model.problems import Problem
from megascale.model.summary import HostSummary
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.read.trace import (
    ALL_TIME,
    ENVIRONMENT_PLANE,
    SHRINK_STAT,
    SHRINK_VERSION,
    Plane,
    Trace,
)
from megascale.summary.core import CoreSummary, reduce_core
from megascale.summary.modules import Modules
from megascale.summary.transfers import expected_transfers, host_events, host_transfers
from megascale.summary.window import detail_window_ps

T = TypeVar("T")


def reduce_host(
    host: str, trace: Trace, modules: Modules, threads: int = 1, most_rows: int = 2**62
) -> HostSummary:
    """`most_rows` bounds the occurrences and transfers kept. Totals and steps are always whole."""
    planes = trace.cores()
    # Transfers that will all be kept can be read beside the cores, with no window to wait for.
    early = threads > 1 and expected_transfers(trace) < most_rows / 2
    with thread_pool(threads) as pool:
        recorded = pool.submit(host_transfers, trace) if early else None
        first = next(iter(planes), None)
        reduced = pool.map(lambda n: reduce_core(planes[n], modules, n == first), planes)
        cores = {n: core for n, core in zip(planes, reduced, strict=True) if core.scanned.op_count}
    if not cores:
        raise no_tpu_ops(trace)
    stats = planes[next(iter(cores))].stats()
    environment = trace.planes.get(ENVIRONMENT_PLANE)
    facts = environment.stats() if environment else {}
    if facts.get(SHRINK_STAT, SHRINK_VERSION) != SHRINK_VERSION:
        cause = (
            f"this fixture has format {facts[SHRINK_STAT]}, and this release reads {SHRINK_VERSION}"
        )
        raise InputError(trace.file, cause, "Upgrade megascale.", "newer_format")
    start_ns = facts.get("profile_start_time")
    summary = HostSummary(
        host=host,
        file=trace.file,
        cores=list(cores),
        device_type=str(stats.get("device_type_string", "")) or None,
        has_megacore=stats["has_megacore"] not in (0, "0") if "has_megacore" in stats else None,
        start_ns=start_ns if isinstance(start_ns, int) and start_ns > 0 else None,
        problems=[*trace.problems, *_problems(trace, planes, cores, modules)],
    )
    _join_cores(summary, cores)
    tables = summary.tables
    rows = arrays.rows_of(tables["occurrences"])
    window = detail_window_ps(tables["runs"], rows + expected_transfers(trace), most_rows)
    found = recorded.result() if recorded else host_transfers(trace, window or ALL_TIME, threads)
    tables["transfers"], summary.labels, summary.transfer_record = found
    tables["host_events"] = host_events(trace)
    # The older record's size only shows once it has been read.
    window = window or detail_window_ps(
        tables["runs"], rows + arrays.rows_of(found[0]), 2 * most_rows
    )
    if window:
        for name in ("occurrences", "transfers"):
            inside = (tables[name]["start_ps"] >= window[0]) & (tables[name]["end_ps"] <= window[1])
            tables[name] = arrays.select(tables[name], inside)
    summary.detail_window_ps = window
    return summary


def no_tpu_ops(trace: Trace) -> InputError:
    """Say what the capture is instead."""
    if cut := next(
        (p for p in trace.problems if p.kind in ("truncated_file", "damaged_file")), None
    ):
        cause = "the file is cut short or damaged, and holds no whole TPU plane"
        return InputError(trace.file, cause, "Copy or download it again.", cut.kind)
    if any(name.startswith("/device:GPU") for name in trace.planes):
        cause = "this is a GPU capture, with no TPU in it"
        return InputError(trace.file, cause, "Open it in XProf or Nsight Systems.", "gpu_capture")
    if trace.cores():
        cause = "its TPU planes hold no XLA ops, so stall can't be measured"
        remedy = "Profile while steps run, and block on the last result before the trace stops."
        return InputError(trace.file, cause, remedy, "no_device_activity")
    cause = "this capture has only CPU (host) activity and no TPU: a CPU run or a Pathways client"
    remedy = "Give the files of the TPU workers, captured while steps run."
    return InputError(trace.file, cause, remedy, "no_devices")


def _codes(items: list[T], known: dict[T, int]) -> Array:
    return np.array([known.setdefault(item, len(known)) for item in items], np.int64)


def _join_cores(summary: HostSummary, cores: dict[int, CoreSummary]) -> None:
    """Turn each core's own numbering of programs, collectives and ops into the host's."""
    programs: dict = {}
    collectives: dict = {}
    ici_ops: dict = {}
    described: dict[tuple, Collective] = {}
    parts: dict[str, list[Columns]] = {}
    for number, core in cores.items():
        kinds = core.scanned.kinds
        codes = {
            "program": _codes(core.scanned.programs, programs),
            "collective": _codes([c.key for c in kinds.collectives], collectives),
            "op": _codes(kinds.ici_ops, ici_ops),
        }
        # A core whose capture lacks a collective's recv-done knows less of it.
        described |= {c.key: c for c in kinds.collectives if c.recv_op or c.key not in described}
        for name, table in core.tables.items():
            table["core"] = np.full(arrays.rows_of(table), number, np.int32)
            recoded = {key: codes[key][table[key]] for key in codes if key in table}
            parts.setdefault(name, []).append(as_views(SUMMARY[name], table | recoded))
        core.tables.clear()
        for op in core.between:
            summary.between.append(replace(op, collective=int(codes["collective"][op.collective])))
    summary.programs, summary.ici_ops = list(programs), list(ici_ops)
    summary.collectives = [described[key] for key in collectives]
    summary.tables = {name: arrays.concat(tables) for name, tables in parts.items()}


def _problems(
    trace: Trace, planes: dict[int, Plane], cores: dict[int, CoreSummary], modules: Modules
) -> list[Problem]:
    found = {}
    drops = {n: core.scanned.dropped for n, core in cores.items() if len(core.scanned.dropped[0])}
    flagged = [n for n in planes if planes[n].stats().get("dropped_traces") not in (None, 0, "0")]
    if drops:
        lost_ms = max(int((end - start).sum()) for start, end in drops.values()) / 1e9
        found["dropped_buffers"] = (
            f"Trace buffers were dropped: up to {lost_ms:,.1f} ms on {count(len(drops), 'core')}."
            " Steps and occurrences that touch the gap are left out."
        )
    elif flagged:
        found["dropped_buffers"] = (
            f"The profiler dropped events on {count(len(flagged), 'core')} and doesn't say when,"
            " so idle time may be too high and occurrences too few."
        )
    if unfinished := sum(core.unfinished for core in cores.values()):
        found["unfinished_occurrences"] = (
            f"{count(unfinished, 'occurrence')} had only a send or only a recv-done in the capture,"
            " and were left out. Some at its start and end are normal."
        )
    if any(core.scanned.kinds.unreadable for core in cores.values()):
        found["missing_hlo"] = (
            "Some host transfers have no HLO text or module, so they can't be told to be DCN"
            " collectives. Give the job's XLA dump with --hlo."
        )
    if modules.unexplained:
        found["hlo_mismatch"] = (
            f"The dump given with --hlo is not of the {min(modules.unexplained)} that ran, so it"
            " was not used for it. Dump the same build with the same flags."
        )
    return [Problem(kind, trace.file, message) for kind, message in found.items()]
