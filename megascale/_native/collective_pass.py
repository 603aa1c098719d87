"""The second pass, over the events that the first kept. It times DCN and ICI collectives.

docs/metrics.md has the definitions.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns, running_total
from megascale._native import c_extension
from megascale._native.covered import covered_before
from megascale._native.pairing import SEND, STALLED_PS, pair_ici, pair_transfers

# Each of these has the order of a struct in ops.h.
KIND_COLUMNS = ("part", "role", "collective", "sent_bytes", "ici_op", "ici_role", "ici_start_op")
COVERED = ("through_dcn_ps", "through_host_transfers_ps", "through_ici_ps")
_AT_MARKS = (*COVERED, "sent_bytes", "ici_ps", "ici_wait_end_ps")
_DCN_TOTALS = (
    *("occurrences", "observed_ps", "slack_ps"),
    *("send_ps", "send_done_ps", "recv_ps", "recv_done_ps"),
)
_DCN_ROWS = (
    *("collective", "start_ps", "staged_ps", "posted_ps", "wait_ps", "end_ps"),
    *("stall_ps", "slack_ps", "ici_at_start_ps", "ici_at_wait_ps"),
)
_ICI_TOTALS = ("occurrences", "total_ps", "whole", "exposed_ps", "in_flight_ps")
_ICI_ROWS = ("op", "end_ps", "exposed_ps", "in_flight_ps")
_OPEN_TRANSFER_WORDS, _OPEN_ICI_WORDS = 9, 3


class Request(NamedTuple):
    kinds: Columns  # KIND_COLUMNS, with a row for each op. What doesn't apply is -1
    collective_count: int
    ici_op_count: int
    marks_ps: Array  # sorted
    dropped_ps: Array  # sorted rows of (start, end). An occurrence that touches one is left out
    listed_ps: Array  # rows of (start, end). A DCN occurrence gets a row if it starts in one
    stretches: int  # an ICI occurrence gets a row if its end has none of these bits


class Timed(NamedTuple):
    # Running totals before each mark. The COVERED ones count ops of that part or an earlier one.
    # `ici_wait_end_ps` is when the last ICI op that waited ended, or -1.
    at_marks: Columns
    dcn_totals: Columns  # a row for each collective
    dcn: Columns  # by collective and then time
    ici_totals: Columns  # a row for each ICI op
    ici: Columns  # by starting op and then time
    unfinished: int  # sends and recv-dones with no pair


def time_collectives(events: Array, request: Request) -> Timed:
    """`events` are as `OpPass.kept` gives them."""
    if extension := c_extension():
        return _in_c(extension, events, request)
    return _with_numpy(events, request)


def _in_c(extension: ModuleType, events: Array, request: Request) -> Timed:
    def zeros(rows: int, columns: int) -> Array:
        return np.zeros((rows, columns), np.int64)

    at_marks = zeros(len(request.marks_ps), len(_AT_MARKS))
    dcn_totals = zeros(request.collective_count, len(_DCN_TOTALS))
    ici_totals = zeros(request.ici_op_count, len(_ICI_TOTALS))
    # Room for the most that there could be. What is never written takes no memory.
    dcn = np.empty((len(events) // 2, len(_DCN_ROWS)), np.int64)
    ici = np.empty((len(events), len(_ICI_ROWS)), np.int64)
    dcn_rows, ici_rows, unfinished = extension.pass_collectives(
        events,
        np.stack([request.kinds[name] for name in KIND_COLUMNS], axis=1, dtype=np.int64),
        *map(np.ascontiguousarray, (request.marks_ps, request.dropped_ps, request.listed_ps)),
        *(at_marks, dcn_totals, zeros(request.collective_count, _OPEN_TRANSFER_WORDS)),
        *(ici_totals, zeros(request.ici_op_count, _OPEN_ICI_WORDS), dcn, ici),
        *(request.stretches, STALLED_PS),
    )
    return Timed(
        _named(_AT_MARKS, at_marks),
        _named(_DCN_TOTALS, dcn_totals),
        _named(_DCN_ROWS, _by_first_column(dcn[:dcn_rows])),
        _named(_ICI_TOTALS, ici_totals),
        _named(_ICI_ROWS, _by_first_column(ici[:ici_rows])),
        unfinished,
    )


def _named(names: tuple[str, ...], rows: Array) -> Columns:
    return dict(zip(names, np.ascontiguousarray(rows.T), strict=True))


def _by_first_column(rows: Array) -> Array:
    return rows.take(arrays.stable_order(rows[:, 0]), axis=0)


def _with_numpy(events: Array, request: Request) -> Timed:
    op, start, duration, chip_start, chip_duration = events.T
    kind, marks, end = arrays.select(request.kinds, op), request.marks_ps, start + duration
    is_ici = kind["ici_op"] >= 0

    def total_before(values: Array, times: Array) -> Array:
        return running_total(values)[np.searchsorted(start, times)]

    at_marks = {
        name: covered_before(start[kind["part"] <= part], end[kind["part"] <= part], marks)
        for part, name in enumerate(COVERED)
    }
    sends, waits = (kind["role"] == SEND) & (kind["collective"] >= 0), duration > STALLED_PS
    at_marks["sent_bytes"] = total_before(kind["sent_bytes"] * sends, marks)
    at_marks["ici_ps"] = total_before(duration * is_ici, marks)
    waits_before = np.searchsorted(start[is_ici & waits], marks)
    at_marks["ici_wait_end_ps"] = np.append(-1, end[is_ici & waits])[waits_before]

    own = np.flatnonzero(kind["role"] >= 0)
    dcn, unfinished = pair_transfers(
        start[own], duration[own], kind["role"][own], kind["collective"][own]
    )
    drop_starts, drop_ends = request.dropped_ps.T
    drops_over = np.searchsorted(drop_ends, dcn["start_ps"], side="right")
    dcn = arrays.select(dcn, np.searchsorted(drop_starts, dcn["end_ps"]) <= drops_over)
    dcn["occurrences"] = np.ones_like(dcn["end_ps"])
    dcn["observed_ps"] = dcn["end_ps"] - dcn["start_ps"]
    for name in ("start_ps", "wait_ps"):
        dcn[f"ici_at_{name}"] = total_before(duration * is_ici, dcn[name])
    first, last = request.listed_ps.T
    listed = ((dcn["start_ps"][:, None] >= first) & (dcn["start_ps"][:, None] <= last)).any(axis=1)

    own = np.flatnonzero(is_ici)[arrays.stable_order(kind["ici_start_op"][is_ici])]
    ici = pair_ici(
        *(times[own] for times in (chip_start, chip_duration, end)),
        *(kind[name][own] for name in ("ici_role", "ici_start_op")),
    )
    of_ops = {"occurrences": np.ones_like(own), "total_ps": duration[own]}
    of_whole = {"whole": np.ones_like(ici["op"])} | {name: ici[name] for name in _ICI_ROWS[2:]}
    return Timed(
        at_marks,
        _totals(dcn["collective"], {n: dcn[n] for n in _DCN_TOTALS}, request.collective_count),
        {name: dcn[name][listed] for name in _DCN_ROWS},
        _totals(kind["ici_op"][own], of_ops, request.ici_op_count)
        | _totals(ici["op"], of_whole, request.ici_op_count),
        arrays.select(ici, ici["end_ps"] & request.stretches == 0),
        unfinished,
    )


def _totals(code: Array, columns: Columns, size: int) -> Columns:
    return {name: arrays.sums_by(code, values, size) for name, values in columns.items()}
