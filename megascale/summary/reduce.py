"""Reduce one host's trace to its summary."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale._common.text import count
from megascale._common.threads import threaded_map
from megascale.model.collective import Collective
from megascale.model.problems import Problem
from megascale.model.summary import HostSummary
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.read.trace import (
    ALL_TIME,
    ENVIRONMENT_PLANE,
    PEAK_FLOPS_STAT,
    PEAK_HBM_STAT,
    SECOND_CORE,
    SHRINK_STAT,
    SHRINK_VERSION,
    SHRUNK_HOST_STAT,
    SHRUNK_OPS_STAT,
    Plane,
    Stat,
    Trace,
)
from megascale.summary.device.collective_times import CoreSummary, expected_occurrences, time_core
from megascale.summary.device.core import CoreOps, scan_core
from megascale.summary.device.ici_times import sampled_stretches
from megascale.summary.device.joined_ops import HostOps, join_ops
from megascale.summary.device.modules import Modules
from megascale.summary.host.allocations import read_allocations
from megascale.summary.host.code import read_host_code
from megascale.summary.host.transfers import expected_transfers, host_events, recorded_transfers
from megascale.summary.host.waits import transfers_and_waits
from megascale.summary.window import Window, detail_window_ps, inside

T = TypeVar("T")


def reduce_host(
    host: str, trace: Trace, modules: Modules, threads: int = 1, most_rows: int = 2**62
) -> HostSummary:
    """Read the host's cores, transfers, threads and allocations into one summary.

    At most about `most_rows` single occurrences and transfers are kept, from one window of time.
    Totals and steps always cover the whole capture.
    """
    planes = trace.cores()
    if trace.platform == "cpu":
        from megascale.summary.device.cpu_ops import describe_cpu_ops

        describe_cpu_ops(planes, modules)
    # If there is room for every transfer, they need not wait for the cores to choose a window.
    early = threads > 1 and expected_transfers(trace) < most_rows / 2
    with threaded_map(threads) as each:
        recorded = each(recorded_transfers, [trace]) if early else None
        first = next(iter(planes), None)
        scanned = each(lambda n: (n, scan_core(planes[n], modules, n == first)), planes)
        cores, window = _timed(scanned, len(planes), expected_transfers(trace), most_rows)
    if not cores:
        raise no_tpu_ops(trace)
    stats = planes[next(iter(cores))].stats()
    environment = trace.planes.get(ENVIRONMENT_PLANE)
    facts = environment.stats() if environment else {}
    ops, merged = _ops(trace, facts, cores, modules)
    summary = HostSummary(
        host=host,
        file=trace.file,
        cores=list(cores),
        platform=trace.platform,
        device_type=str(stats.get("device_type_string", "")) or None,
        has_megacore=stats["has_megacore"] not in (0, "0") if "has_megacore" in stats else None,
        second_cores=[number for number in cores if _is_second_core(planes[number].stats())],
        start_ns=_time_ns(facts.get("profile_start_time")),
        stop_ns=_time_ns(facts.get("profile_stop_time")),
        recorded_host=trace.recorded_host or None,
        peak_flops_per_s=_rate(stats.get(PEAK_FLOPS_STAT), 1e12),
        peak_hbm_bytes_per_s=_rate(stats.get(PEAK_HBM_STAT), 1e9),
        op_catalog=ops.catalog,
        ici_ops=ops.ici_ops,
        compute_is_merged=merged,
        is_part=trace.is_part,
        problems=[*trace.problems, *_problems(trace, planes, cores, modules)],
    )
    _join_cores(summary, cores)
    tables = summary.tables
    tables |= ops.tables
    rows = arrays.rows_of(tables["occurrences"])
    found = next(recorded) if recorded else recorded_transfers(trace, window or ALL_TIME, threads)
    summary.labels, summary.transfer_record = found.labels, found.record
    summary.problems += found.problems
    summary.code, tables["idle"] = read_host_code(trace, {n: c.scanned for n, c in cores.items()})
    tables["memory"], peak = read_allocations(trace)
    if peak:
        from megascale.summary.host.peak_holders import at_peak

        summary.at_peak = at_peak(peak, summary.programs, modules)
    if facts.get(SHRINK_STAT) == SHRINK_VERSION:
        from megascale.summary.stored_host import restore_host

        restore_host(summary, str(facts.get(SHRUNK_HOST_STAT, "")))
    tables["host_events"] = host_events(trace)
    # Older runtimes' transfers can't be counted before they are read, so check the room again.
    window = window or detail_window_ps(
        tables["runs"], summary.programs, rows + arrays.rows_of(found.transfers), 2 * most_rows
    )
    tables["occurrences"] = inside(tables["occurrences"], window)
    tables |= transfers_and_waits(summary, list(planes), found, window)
    summary.detail_window_ps = window
    return summary


def _is_second_core(stats: dict[str, Stat]) -> bool:
    is_megacore = stats.get("has_megacore", 0) not in (0, "0")
    return is_megacore and SECOND_CORE in str(stats.get("core_details", ""))


def _timed(
    scanned: Iterator[tuple[int, CoreOps]], count: int, transfers: float, most_rows: int
) -> tuple[dict[int, CoreSummary], Window | None]:
    """Time the collectives of each core that ran ops, and choose the window to keep detail in.

    The window is chosen from the first core, as if all `count` cores were like it. Each core's
    events are freed once it is timed.
    """
    cores: dict[int, CoreSummary] = {}
    window, stretches = None, 0
    for number, core in scanned:
        if not len(core.work):
            continue
        if not cores:
            dcn_rows, ici_rows = expected_occurrences(core)
            rows = transfers + count * dcn_rows
            window = detail_window_ps(_run_columns(core), core.programs, rows, most_rows)
            stretches = sampled_stretches(ici_rows, core.span_ps)
        cores[number] = time_core(core, window, stretches)
        core.kept, core.sample = core.kept[:0].copy(), None
    return cores, window


def _run_columns(core: CoreOps) -> Columns:
    runs = core.runs
    times = {"start_ps": runs.start_ps, "duration_ps": runs.duration_ps}
    return times | {"core": np.zeros(len(runs), np.int32), "program": runs.row}


def _ops(
    trace: Trace, facts: dict[str, Stat], cores: dict[int, CoreSummary], modules: Modules
) -> tuple[HostOps, bool]:
    """The sums for each op, and whether this is a fixture that merged all compute into one op."""
    version = facts.get(SHRINK_STAT)
    if version is None:
        return join_ops(trace.cores(), cores, modules), False
    from megascale.summary.device.stored_ops import of_first_format, read_stored_ops

    if version in (1, 2):
        message = (
            f"This fixture has format {version}, which keeps no copies between chip and host, no"
            " host code, no compilations and no memory. Shrink the capture again to keep them."
        )
        trace.problems.append(Problem("older_fixture", trace.file, message))
    if version in (2, SHRINK_VERSION):
        return read_stored_ops(trace.file, str(facts.get(SHRUNK_OPS_STAT, ""))), False
    if version != 1:
        cause = f"this fixture has format {version}, and this release reads up to {SHRINK_VERSION}"
        raise InputError(trace.file, cause, "Upgrade megascale.", "newer_format")
    message = (
        "This fixture has format 1, in which all compute was merged into one op, and ICI"
        " collectives have no sizes. Shrink the capture again to keep them."
    )
    trace.problems.append(Problem("merged_compute", trace.file, message))
    return of_first_format(join_ops(trace.cores(), cores, modules)), True


def _time_ns(stat: Stat | None) -> int | None:
    return stat if isinstance(stat, int) and stat > 0 else None


def _rate(stat: Stat | None, unit: float) -> float | None:
    return stat * unit if isinstance(stat, int | float) and 0 < stat < 1e9 else None


def no_tpu_ops(trace: Trace) -> InputError:
    """The error for a file with no TPU ops, which says what the file holds instead."""
    if cut := next(
        (p for p in trace.problems if p.kind in ("truncated_file", "damaged_file")), None
    ):
        cause = "the file is cut short or damaged, and holds no whole TPU plane"
        return InputError(trace.file, cause, "Copy or download it again.", cut.kind)
    if any(name.startswith("/device:GPU") for name in trace.planes):
        cause = "this is a GPU capture, with no TPU in it"
        return InputError(trace.file, cause, "Open it in XProf or Nsight Systems.", "gpu_capture")
    if trace.is_part:
        cause = "no whole op of this host lies in the chosen part"
        return InputError(trace.file, cause, "Choose a longer one.", "no_device_activity")
    if trace.cores():
        cause = "its TPU planes hold no XLA ops, so stall can't be measured"
        remedy = "Profile while steps run, and block on the last result before the trace stops."
        return InputError(trace.file, cause, remedy, "no_device_activity")
    cause = "this capture has only host activity: it records no XLA op, on a TPU or on CPUs"
    remedy = (
        "Profile while steps run; on CPUs, with JAX 0.7.2 or later. If this is a Pathways client,"
        " give the TPU workers' files."
    )
    return InputError(trace.file, cause, remedy, "no_devices")


def _codes(items: list[T], known: dict[T, int]) -> Array:
    return np.array([known.setdefault(item, len(known)) for item in items], np.int64)


def _join_cores(summary: HostSummary, cores: dict[int, CoreSummary]) -> None:
    """Turn each core's own numbering of programs and collectives into the host's."""
    programs: dict = {}
    collectives: dict = {}
    described: dict[tuple, Collective] = {}
    parts: dict[str, list[Columns]] = {}
    for number, core in cores.items():
        kinds = core.scanned.kinds
        codes = {
            "program": _codes(core.scanned.programs, programs),
            "collective": _codes([c.key for c in kinds.collectives], collectives),
        }
        # If a core's capture missed the recv-done, prefer another core's description.
        described |= {c.key: c for c in kinds.collectives if c.recv_op or c.key not in described}
        for name, table in core.tables.items():
            table["core"] = np.full(arrays.rows_of(table), number, np.int32)
            recoded = {key: codes[key][table[key]] for key in codes if key in table}
            parts.setdefault(name, []).append(as_views(SUMMARY[name], table | recoded))
        core.tables.clear()
        for op in core.between:
            summary.between.append(replace(op, collective=int(codes["collective"][op.collective])))
    summary.programs = list(programs)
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
