"""Read the host's own record of its DCN collectives, and of buffer mapping and copying."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.text import count
from megascale._common.threads import one_ahead
from megascale.model import topology
from megascale.model.problems import Problem
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.read.trace import (
    ACTION_PLANE,
    ACTION_STATS,
    ALL_TIME,
    HOST_PLANE,
    TRANSPORT_STATS,
    Events,
    Plane,
    Trace,
    Values,
    exactly,
)
from megascale.summary.host import actions
from megascale.summary.host.actions import RECEIVE_EVENT, SEND_EVENT, duration_ps
from megascale.summary.window import inside

TRANSPORT_EVENT = "MegaScale: Communication Transport Receive"
HOST_EVENT_NAMES = ("MapDmaBuffer", "Megascale: Memory Copy")  # as in summary.HOST_EVENTS
_ACTION_BYTES_A_TRANSFER = 300
# An entry of the `buffer_sizes` stat: [LABEL|]sSOURCE->DESTINATIONd|$cCHUNK=BYTES, chunk by chunk.
_ENTRY = re.compile(
    r"s([0-9]{1,10})->([0-9]{1,10})d\|((?:[\s,|]*\$c[0-9]+=[0-9]{1,15}(?![0-9.]))+)"
)
_CHUNK_BYTES = re.compile(r"=(\d+)")
_SEPARATOR = re.compile(r"[|,;\s]")

_Scan = Callable[[Array, Sequence[str]], Iterator[Events]]  # rows to keep, and stats


class Recorded(Struct):
    transfers: Columns  # as in the summary, with `rendezvous`, and `execution` if it is recorded
    actions: Columns  # the copies and reductions; see actions.py
    labels: list[str]
    record: str | None  # which of the runtime's two records the transfers are from
    problems: list[Problem]


def expected_transfers(trace: Trace) -> float:
    """A rough count from the plane's size, without reading its events."""
    plane = trace.planes.get(ACTION_PLANE)
    return plane.size_bytes / _ACTION_BYTES_A_TRANSFER if plane else 0


def recorded_transfers(
    trace: Trace, ends_ps: tuple[int, int] = ALL_TIME, threads: int = 1
) -> Recorded:
    """The transfers of the newer record, or else of the older one. Both describe the same ones."""
    unreadable: Counter[str] = Counter()
    for record, plane_name, read in (
        ("action_graph", ACTION_PLANE, partial(_from_actions, unreadable=unreadable)),
        ("transport_events", HOST_PLANE, _from_transport),
    ):
        labels: dict[str, int] = {}
        plane = trace.planes.get(plane_name)
        if not plane:
            continue
        parts, others = read(plane, labels, partial(_scan, plane, ends_ps, threads))
        parts = [inside(part, ends_ps) for part in parts]  # before joining, so few need a copy
        found = {
            name: np.concatenate([part.pop(name) for part in parts])
            for name in (list(parts[0]) if parts else ())
        }
        if found and not found["outgoing"].all():
            found["clock_offset_ps"] = np.zeros_like(found["end_ps"])
            return Recorded(found, others, list(labels), record, _problems(trace, unreadable))
    return Recorded(as_views(SUMMARY["transfers"]), {}, [], None, _problems(trace, unreadable))


def _problems(trace: Trace, unreadable: Counter[str]) -> list[Problem]:
    """`unreadable` counts the entries that can't be read, by the text that holds them."""
    if not unreadable:
        return []
    message = (
        f"The size of {count(unreadable.total(), 'recorded transfer')} can't be read from"
        f" buffer_sizes, such as {next(iter(unreadable))[:80]!r}. Such transfers are left out, so"
        " this host's rates may be too low."
    )
    return [Problem("unreadable_transfers", trace.file, message)]


def _scan(
    plane: Plane, ends_ps: tuple[int, int], threads: int, keep: Array, stats: Sequence[str]
) -> Iterator[Events]:
    """With a thread to spare, the next batch is scanned while this one is in use."""
    batches = plane.batches(None, keep, stats, ends_ps) if keep.any() else iter(())
    return one_ahead(batches) if threads > 1 else batches


@lru_cache(maxsize=1 << 16)
def _entries(buffer_sizes: str) -> tuple[list[tuple[str, int, int, int]], int]:
    """Each entry's label, source, destination and bytes; and how many entries can't be read."""
    pieces = _ENTRY.split(buffer_sizes)  # the text before each entry, and then its three fields
    between = pieces[::4]
    entries = []
    for before, source, destination, chunks in zip(
        between, pieces[1::4], pieces[2::4], pieces[3::4], strict=False
    ):
        label = _SEPARATOR.split(before)[-2] if before.endswith("|") else ""
        if int(source) != int(destination):  # equal ids are a loopback, which uses no link
            size = sum(map(int, _CHUNK_BYTES.findall(chunks)))
            entries.append((label, int(source), int(destination), size))
    unreadable = sum(max(text.count("->"), int("$c" in text)) for text in between)
    return entries, unreadable if len(between) > 1 else max(unreadable, 1)


def _from_actions(
    plane: Plane, labels: dict[str, int], scan: _Scan, unreadable: Counter[str]
) -> tuple[list[Columns], Columns]:
    names = plane.metadata["name"]
    sending = names.matching(exactly(SEND_EVENT))
    on_network = sending | names.matching(exactly(RECEIVE_EVENT))
    kinds = actions.graph_kinds(names)
    transfers, others = [], []
    for batch in scan(names.matching(actions.GRAPH_EVENTS), ACTION_STATS):
        device, rendezvous, execution = actions.owners(batch.stats["graph_key"], labels)
        is_transfer, outgoing = on_network[batch.row], sending[batch.row]
        others.append(actions.of_graph(batch, kinds, device, rendezvous, ~is_transfer))
        event, found = _listed_transfers(
            batch.stats["buffer_sizes"], is_transfer, labels, unreadable
        )
        # An event's own duration is not the transfer's. These stats give that, up to its end.
        duration = np.where(
            outgoing,
            duration_ps(batch.stats["action_duration_ns"].integers(), 10**3),
            duration_ps(batch.stats["network_transport_latency_us"].integers(), 10**6),
        )
        end = batch.end_ps[event]
        found |= {"outgoing": outgoing[event], "start_ps": end - duration[event], "end_ps": end}
        found["rendezvous"] = np.where(device[event] > 0, rendezvous[event], found["label"])
        transfers.append(found | {"execution": execution[event]})
    return transfers, arrays.concat(others, actions.COLUMNS)


def _listed_transfers(
    buffer_sizes: Values, wanted: Array, labels: dict[str, int], unreadable: Counter[str]
) -> tuple[Array, Columns]:
    """A row for each entry of the `wanted` events' stat, and the event that each row is from."""
    texts, codes = buffer_sizes.encoded()
    uses = np.bincount(codes[wanted], minlength=len(texts))
    entries = []
    for text, events in zip(texts, uses.tolist(), strict=True):
        read, unread = _entries(text) if events else ([], 0)
        entries.append(read)
        if unread:
            unreadable[text] += unread * events
    flat = [(labels.setdefault(e[0], len(labels)), *e[1:]) for each in entries for e in each]
    label, source, destination, size = np.array(flat, np.int64).reshape(-1, 4).T
    counts = np.array([len(each) for each in entries], np.int64)
    peers = np.array([len({e[1:3] for e in each}) for each in entries], np.int32)
    of_event = counts[codes] * wanted
    event = np.repeat(np.arange(len(codes)), of_event)
    within = np.arange(len(event)) - arrays.running_total(of_event)[event]
    entry = arrays.running_total(counts)[codes[event]] + within
    return event, {
        "label": label.astype(np.int32)[entry],
        "source": source[entry],
        "destination": destination[entry],
        "bytes": size[entry],
        "fanout": peers[codes[event]],
    }


def _from_transport(
    plane: Plane, labels: dict[str, int], scan: _Scan
) -> tuple[list[Columns], Columns]:
    keep = plane.metadata["name"].matching(exactly(TRANSPORT_EVENT))
    parts: list[Columns] = []
    for batch in scan(keep, TRANSPORT_STATS):
        texts, codes = batch.stats["dcn_label"].encoded()
        label = np.array([labels.setdefault(text, len(labels)) for text in texts], np.int32)
        source, destination = _device(batch, "source"), _device(batch, "destination")
        size = batch.stats["payload_size_bytes"].integers()
        found = {
            "label": label[codes],
            "rendezvous": label[codes],
            "fanout": np.ones(len(batch), np.int32),
            "source": source,
            "destination": destination,
            "outgoing": np.zeros(len(batch), bool),
            # This record is written when the transfer ends.
            "start_ps": batch.start_ps - duration_ps(batch.stats["duration_us"].integers(), 10**6),
            "end_ps": batch.start_ps,
            "bytes": size,
        }
        crossed = topology.slice_of(source) != topology.slice_of(destination)
        parts.append(
            arrays.select(found, crossed & (np.minimum(source, destination) > 0) & (size >= 0))
        )
    return parts, actions.of_older_record(plane, scan)


def _device(batch: Events, side: str) -> Array:
    """The Megascale device id, or -1."""
    number = batch.stats[f"dcn_{side}_slice_id"].integers()
    device = batch.stats[f"dcn_{side}_per_slice_device_id"].integers()
    return np.where(topology.has_device_id(number, device), topology.device_id(number, device), -1)


def host_events(trace: Trace) -> Columns:
    plane = trace.planes.get(HOST_PLANE)
    if not plane:
        return as_views(SUMMARY["host_events"])
    names = plane.metadata["name"]
    kind = np.full(len(names.number), -1)
    for code, name in enumerate(HOST_EVENT_NAMES):
        kind[names.matching(f"(?i)^{name}")] = code
    events = plane.events(keep=kind >= 0)
    return {"kind": kind[events.row], "start_ps": events.start_ps, "end_ps": events.end_ps}
