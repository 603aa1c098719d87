"""Split each DCN stall by what its collective was waiting for, from one host's own record.

Each recorded action covers a span of its occurrence. An instant of stall goes to the first span
in `_RANKED` that covers it. docs/metrics.md has the definitions.
"""

from collections.abc import Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.model import intervals
from megascale.model.summary import HostSummary
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY, WAIT_PARTS
from megascale.summary.host.actions import OTHER, REDUCE, TO_DEVICE, TO_HOST
from megascale.summary.host.clock_offsets import clock_offsets_ps
from megascale.summary.host.occurrences import Occurrences
from megascale.summary.host.transfers import Recorded
from megascale.summary.window import Window, inside

_RANKED = {
    "copy_out": "to_host",
    "copy_may_be_running": "unknown",
    "peer_has_not_begun": "peer",  # even if other peers' data is on the wire
    "on_the_wire": "network",
    "reducing": "reduce",
    "copy_back": "to_device",
    "behind_other_copies": "to_device",
    "other_action": "unknown",
    "data_still_to_come": "peer",  # and none is on the wire
    "still_sending": "network",
    # With nothing to reduce, only the end of the exchange can be holding the copy back.
    "exchange_not_over": "network",
}
_NEVER = np.iinfo(np.int64).max

Spans = tuple[Array, Array, Array]  # each span's row of `occurrences`, its start and its end


def transfers_and_waits(
    summary: HostSummary, planes: Sequence[int], recorded: Recorded, window: Window | None
) -> dict[str, Columns]:
    """The summary's tables of these names. `planes` are the numbers of all the traced cores."""
    transfers, waits = inside(recorded.transfers, window), None
    if not arrays.rows_of(transfers):
        return {name: as_views(SUMMARY[name]) for name in ("transfers", "waits")}
    outgoing = transfers["outgoing"]
    peers, peer = arrays.numbered(np.where(outgoing, transfers["destination"], transfers["source"]))
    transfers = transfers | {"peer": peer, "occurrence": np.full(len(peer), -1)}
    offset_ps, is_proven = clock_offsets_ps(transfers)
    if arrays.rows_of(summary.tables["occurrences"]):
        device = np.where(outgoing, transfers["source"], transfers["destination"])
        devices = arrays.distinct(np.append(device, recorded.actions["device"]))
        lookup = Occurrences(summary, planes, devices[devices >= 0], recorded.labels)
        transfers["occurrence"] = lookup.of_transfers(device, transfers)
        start_ps = np.minimum(transfers["start_ps"] + offset_ps, transfers["end_ps"])
        waits = _waits(summary, recorded, lookup, transfers | {"start_ps": start_ps})
        waits["last_peer"] = np.append(peers, -1)[waits["last_peer"]]
    transfers |= {"clock_offset_ps": offset_ps * is_proven, "number": _numbers(transfers)}
    return {
        "transfers": as_views(SUMMARY["transfers"], transfers),
        "waits": as_views(SUMMARY["waits"], waits),
    }


def _numbers(transfers: Columns) -> Array:
    """Count each occurrence's transfers with one peer, in each direction, as they ended."""
    route = transfers["occurrence"] * (transfers["peer"].max() + 1) + transfers["peer"]
    route = route * 2 + transfers["outgoing"]
    # They come nearly in order, which makes two stable sorts quicker than one by two keys.
    order = np.argsort(transfers["end_ps"], kind="stable")
    order = order[np.argsort(route[order], kind="stable")]
    number = np.empty_like(order)
    number[order] = arrays.spread(np.diff(arrays.run_starts(route[order]), append=len(order)))[1]
    return number


def _waits(
    summary: HostSummary, recorded: Recorded, lookup: Occurrences, transfers: Columns
) -> Columns:
    found, outgoing, row = (
        summary.tables["occurrences"],
        transfers["outgoing"],
        transfers["occurrence"],
    )
    every, start_ps, end_ps = np.arange(arrays.rows_of(found)), found["start_ps"], found["end_ps"]
    placed = {"row": row} | {name: transfers[name] for name in ("peer", "start_ps", "end_ps")}
    sent = arrays.select(placed, outgoing & (row >= 0))
    received = arrays.select(placed, ~outgoing & (row >= 0))
    arrived_ps = _latest(received["row"], received["end_ps"], len(every))
    first = _first_from_each_peer(received, sent)
    peer_sent_ps = _latest(first["row"], first["start_ps"], len(every))

    actions = _actions(summary, recorded, lookup, arrived_ps)
    out, back = actions[TO_HOST], actions[TO_DEVICE]
    copied_ps, returned_ps = (_latest(spans[0], spans[2], len(every)) for spans in (out, back))
    # The copy off the chip releases send-done, so that op times a copy that is not recorded.
    is_staged = (copied_ps < 0) & (found["staged_ps"] > start_ps)
    copied_ps = np.where(is_staged, found["staged_ps"], copied_ps)
    began_ps = np.where(is_staged, copied_ps, _earliest(out[0], out[1], len(every)))
    is_timed = (copied_ps >= 0) | _has_send_done(summary)
    is_heard = arrived_ps >= 0
    turn_ps = _latest(back[0], back[1], len(every))
    queued_ps = _queued_ps(found["core"], back, np.maximum(arrived_ps, start_ps), turn_ps)
    spans = {
        # The core's signal to the host and the host's to the core count with their copies.
        "copy_out": _joined(out, _where(copied_ps >= 0, start_ps, began_ps)),
        "copy_may_be_running": _where(~is_timed, start_ps, peer_sent_ps),
        "peer_has_not_begun": (first["row"], first["due_ps"], first["start_ps"]),
        "on_the_wire": (received["row"], received["start_ps"], received["end_ps"]),
        "reducing": actions[REDUCE],
        "copy_back": _joined(back, _where(returned_ps >= 0, returned_ps, end_ps)),
        "behind_other_copies": (every, turn_ps - queued_ps, turn_ps),
        "other_action": actions[OTHER],
        "data_still_to_come": _where(is_heard, start_ps, arrived_ps),
        "still_sending": (sent["row"], sent["start_ps"], sent["end_ps"]),
        "exchange_not_over": _where(is_heard & ~_reduces(summary), arrived_ps, returned_ps),
    }
    chunks = _chunks(summary, received["row"], first["row"])
    like = chunks  # the older record gives an occurrence the actions of only one of its chunks
    if recorded.record == "action_graph":
        copies, like = np.bincount(out[0], minlength=len(every)), np.ones_like(chunks)
        chunks = np.where(copies > 0, np.minimum(chunks, copies), chunks)
    out_ps, reducing_ps, back_ps = (
        np.maximum(_busy_ps(each, len(every)) * like, -1) for each in (out, actions[REDUCE], back)
    )
    return _split(found, spans) | {
        "chunks": chunks,
        "copied_ps": copied_ps,
        "peer_sent_ps": peer_sent_ps,
        "last_peer": _last_peers(first, np.maximum(copied_ps, start_ps), peer_sent_ps),
        "arrived_ps": arrived_ps,
        "reduced_ps": _latest(actions[REDUCE][0], actions[REDUCE][2], len(every)),
        "returned_ps": returned_ps,
        "copy_out_ps": np.where(is_staged, copied_ps - start_ps, out_ps),
        "reducing_ps": reducing_ps,
        "copy_back_ps": back_ps,
    }


def _first_from_each_peer(received: Columns, sent: Columns) -> Columns:
    """When each peer of each occurrence began to send, and when it was due to.

    A peer is due once this device has begun to send to it, as it may belong to a later round.
    """
    peers = max(received["peer"].max(initial=0), sent["peer"].max(initial=0)) + 1
    pairs, pair = arrays.numbered(received["row"] * peers + received["peer"])
    start_ps = _earliest(pair, received["start_ps"], len(pairs))
    own = sent["row"] * peers + sent["peer"]
    place = np.searchsorted(pairs, own)
    mutual = np.append(pairs, -1)[place] == own
    due_ps = _earliest(place[mutual], sent["start_ps"][mutual], len(pairs))
    row, peer = np.divmod(pairs, peers)
    return {"row": row, "peer": peer, "start_ps": start_ps, "due_ps": due_ps}


def _queued_ps(cores: Array, copies: Spans, ready_ps: Array, turn_ps: Array) -> Array:
    """For each occurrence, the time from `ready_ps` to `turn_ps` when its core's copies ran."""
    queued_ps, (row, start_ps, end_ps) = np.zeros_like(ready_ps), copies
    for own in arrays.slices(cores):
        ours = (row >= own.start) & (row < own.stop)
        span_ps = ready_ps[own], np.maximum(turn_ps[own], ready_ps[own])
        queued_ps[own] = intervals.covered_within(start_ps[ours], end_ps[ours], *span_ps)
    return queued_ps


def _chunks(summary: HostSummary, receives: Array, peers: Array) -> Array:
    """How many chunks each occurrence has. An argument has its row once for each that it got.

    A collective is always cut alike, so one occurrence that lacks some receives doesn't count.
    """
    code = summary.tables["occurrences"]["collective"]
    receives, peers = (np.bincount(rows, minlength=len(code)) for rows in (receives, peers))
    rounds = np.array([1 + (c.kind == "ALL_REDUCE") for c in summary.collectives])[code]
    each = np.bincount(code, receives) / np.maximum(np.bincount(code, peers * rounds), 1)
    chunks: Array = np.maximum(np.rint(each), 1).astype(np.int64)[code]
    return chunks


def _last_peers(first: Columns, ready_ps: Array, peer_sent_ps: Array) -> Array:
    """For each occurrence, the peer that was over twice as late as any other, or -1."""
    is_late = 2 * first["start_ps"] > (ready_ps + peer_sent_ps)[first["row"]]
    rows = first["row"][is_late]
    peers = _latest(rows, first["peer"][is_late], len(ready_ps))
    return np.where(np.bincount(rows, minlength=len(peers)) == 1, peers, -1)


def _actions(
    summary: HostSummary, recorded: Recorded, lookup: Occurrences, arrived_ps: Array
) -> dict[int, Spans]:
    """The spans of each kind of action."""
    table, found = recorded.actions, summary.tables["occurrences"]
    kinds = {
        k: arrays.select(table, table["kind"] == k) for k in (TO_HOST, REDUCE, TO_DEVICE, OTHER)
    }
    if recorded.record == "action_graph":
        spans = {}
        for kind, own in kinds.items():
            row = lookup.rows(own["device"], own["rendezvous"], _moments_ps(kind, own))
            ours = row >= 0
            if kind in (TO_HOST, TO_DEVICE):
                # A copy that ended before the send is of an occurrence that the capture lacks.
                ours[ours] = own["end_ps"][ours] >= found["start_ps"][row[ours]]
            spans[kind] = row[ours], own["start_ps"][ours], own["end_ps"][ours]
        return spans
    # The older record names no collective, so each takes the first action that could be its own.
    after_ps = {
        TO_HOST: np.where(found["staged_ps"] > found["start_ps"], -1, found["start_ps"]),
        REDUCE: np.where(_reduces(summary), arrived_ps, -1),
        TO_DEVICE: arrived_ps,
        OTHER: arrived_ps,
    }
    return {kind: _next_action(own, after_ps[kind], found["end_ps"]) for kind, own in kinds.items()}


def _moments_ps(kind: int, actions: Columns) -> Array:
    """The end of each action that lies further inside its occurrence, as clocks differ a little."""
    return actions["end_ps" if kind == TO_HOST else "start_ps"]


def _next_action(actions: Columns, after_ps: Array, before_ps: Array) -> Spans:
    """For each occurrence, the first action to begin between two times. The first may be -1."""
    place = np.searchsorted(actions["start_ps"], after_ps)
    rows = np.flatnonzero(
        (after_ps >= 0) & (np.append(actions["start_ps"], _NEVER)[place] < before_ps)
    )
    return rows, actions["start_ps"][place[rows]], actions["end_ps"][place[rows]]


def _reduces(summary: HostSummary) -> Array:
    """For each occurrence, whether the host may have data to reduce."""
    reduces = np.array([c.kind is None or "REDUCE" in c.kind for c in summary.collectives])
    return reduces[summary.tables["occurrences"]["collective"]]


def _has_send_done(summary: HostSummary) -> Array:
    """For each occurrence, whether its send-done comes before its recv-done."""
    totals, size = summary.tables["totals"], len(summary.collectives)
    inside_ps = np.bincount(totals["collective"], totals["send_done_ps"], size)
    return (inside_ps > 0)[summary.tables["occurrences"]["collective"]]


def _split(found: Columns, spans: dict[str, Spans]) -> Columns:
    """Each occurrence's stall in each part but the unknown one."""
    # Occurrences overlap, so lay them end to end. One sweep then does them all.
    length_ps = found["end_ps"] - found["start_ps"]
    base_ps = arrays.running_total(length_ps)[:-1]
    wait_ps = found["wait_ps"] - found["start_ps"]
    # The other three ops are as one: up to the end of a send-done that waited, or else at the send.
    rest_ps = np.clip(found["stall_ps"] - (length_ps - wait_ps), 0, wait_ps)
    staged_ps = np.clip(found["staged_ps"] - found["start_ps"], rest_ps, wait_ps)
    marks = (base_ps + np.stack([staged_ps - rest_ps, staged_ps, wait_ps, length_ps])).T.ravel()

    parts = {f"{part}_ps": np.zeros_like(base_ps) for part in WAIT_PARTS}
    start = end = np.zeros(0, np.int64)
    covered_ps = np.zeros_like(base_ps)
    for name, part in _RANKED.items():
        row, *times = spans[name]
        if not len(row):
            continue
        origin_ps, most_ps, moved_ps = found["start_ps"][row], length_ps[row], base_ps[row]
        first, last = (np.clip(t - origin_ps, 0, most_ps) + moved_ps for t in times)
        real = last > first
        start, end = intervals.merge(np.append(start, first[real]), np.append(end, last[real]))
        before = intervals.covered_before(start, end, marks).reshape(-1, 4).T
        so_far_ps = before[1] - before[0] + before[3] - before[2]
        parts[f"{part}_ps"] += so_far_ps - covered_ps
        covered_ps = so_far_ps
    return parts


def _where(wanted: Array, start_ps: Array, end_ps: Array) -> Spans:
    rows = np.flatnonzero(wanted)
    return rows, start_ps[rows], end_ps[rows]


def _joined(one: Spans, other: Spans) -> Spans:
    return np.append(one[0], other[0]), np.append(one[1], other[1]), np.append(one[2], other[2])


def _latest(row: Array, time_ps: Array, size: int) -> Array:
    """For each of `size` rows, the latest of its times, or -1."""
    latest_ps = np.full(size, -1)
    np.maximum.at(latest_ps, row, time_ps)
    return latest_ps


def _earliest(row: Array, time_ps: Array, size: int) -> Array:
    earliest_ps = np.full(size, _NEVER)
    np.minimum.at(earliest_ps, row, time_ps)
    return np.where(earliest_ps == _NEVER, -1, earliest_ps)


def _busy_ps(spans: Spans, size: int) -> Array:
    """How long each occurrence's actions took in all, or -1. They may run side by side."""
    row, start_ps, end_ps = spans
    last_ps = _latest(row, end_ps, size)
    whole_ps = last_ps - _earliest(row, start_ps, size)
    return np.where(
        last_ps < 0, -1, np.minimum(arrays.sums_by(row, end_ps - start_ps, size), whole_ps)
    )
