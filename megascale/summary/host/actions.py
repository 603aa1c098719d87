"""Read what a host does for a DCN collective besides sending: its copies and reductions."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale.read.trace import MOST_PS, Events, Plane, Values, exactly

# The kinds of action. OTHER is one that we don't know, so its time is unknown too.
TO_HOST, REDUCE, TO_DEVICE, OTHER = range(4)
# A row for each action. `rendezvous` is a place in the record's labels.
COLUMNS = ("kind", "device", "rendezvous", "start_ps", "end_ps")

SEND_EVENT, RECEIVE_EVENT = "NetworkSend END", "NetworkReceive END"
GRAPH_EVENTS = " END$"  # an END event has all that is recorded of its action
_GRAPH_KINDS = {
    TO_HOST: exactly("DeviceToHost END"),
    TO_DEVICE: exactly("HostToDevice END"),
    REDUCE: "(?i)reduc",  # its name is not documented; `compute_operation` marks it too
}
# The older record has one event where an action begins, and another where it has finished.
_OLDER_KINDS = {
    TO_HOST: ("Device to Host Action", "Device to Host Transfer Finished"),
    REDUCE: ("Reduction", "Reduction Finished"),
    TO_DEVICE: ("Host to Device Action", "Host to Device Transfer Finished"),
    OTHER: ("Decompression", "Decompression Finished"),
}
OLDER_EVENTS = exactly(*(f"MegaScale: {name}" for pair in _OLDER_KINDS.values() for name in pair))
# A `graph_key` is device_ID_gid_RENDEZVOUS$lLAUNCH^iITERATION.
_KEY = re.compile(r"device_([0-9]{1,10})_gid_(.*)", re.DOTALL)


def duration_ps(values: Array, unit_ps: int) -> Array:
    """0 where it is missing, which leaves a transfer out of every rate."""
    return np.clip(values, 0, MOST_PS // unit_ps) * unit_ps


def graph_kinds(names: Values) -> Array:
    """The kind of action that each name of the action graph stands for."""
    kinds = np.full(len(names.number), OTHER, np.int8)
    for kind, pattern in _GRAPH_KINDS.items():
        kinds[names.matching(pattern)] = kind
    return kinds


def owners(graph_keys: Values, labels: dict[str, int]) -> tuple[Array, Array, Array]:
    """Each event's device id, or -1; its rendezvous, as a place in `labels`; and its execution.

    That is a number which the actions of one execution of a collective share.
    """
    keys, key_of_event = graph_keys.encoded()
    stems: dict[str, int] = {}
    codes = np.array([stems.setdefault(key.partition("$")[0], len(stems)) for key in keys], int)
    found = [
        (int(match[1]), labels.setdefault(match[2], len(labels))) if match else (-1, 0)
        for match in map(_KEY.fullmatch, stems)
    ]
    device, rendezvous = np.array(found, np.int64).reshape(-1, 2).T
    place = codes[key_of_event]
    executions = np.fromiter(map(hash, keys), np.int64, len(keys))
    return device[place], rendezvous.astype(np.int32)[place], executions[key_of_event]


def of_graph(
    batch: Events, kinds: Array, device: Array, rendezvous: Array, wanted: Array
) -> Columns:
    """The `wanted` END events as actions."""
    kind, operation = kinds[batch.row], batch.stats["compute_operation"]
    if (kind[wanted] == OTHER).any():
        computes = (operation.number != MISSING) | (operation.sizes() > 0)
        kind = np.where((kind == OTHER) & computes, REDUCE, kind)
    # An event reaches back to the end of the action before it, so only its own end is real.
    took_ns = batch.stats["action_duration_ns"].integers()
    took_ps = np.where(took_ns == MISSING, batch.duration_ps, duration_ps(took_ns, 10**3))
    end_ps = batch.end_ps
    found = dict(zip(COLUMNS, (kind, device, rendezvous, end_ps - took_ps, end_ps), strict=True))
    return arrays.select(found, wanted & (device > 0))


def of_older_record(
    plane: Plane, scan: Callable[[Array, Sequence[str]], Iterator[Events]]
) -> Columns:
    """Nothing documented ties these events to a collective, so `device` and `rendezvous` are -1.

    An action lasts from its first event until one says that it has finished. Those of one kind
    are taken to finish in the order that they began.
    """
    names = plane.metadata["name"]
    events = Events.concat(list(scan(names.matching(OLDER_EVENTS), ()))).in_order()
    parts = []
    for kind, pair in _OLDER_KINDS.items() if len(events) else ():
        begins, finishes = (names.matching(exactly(f"MegaScale: {n}"))[events.row] for n in pair)
        start_ps, end_ps = events.start_ps[begins], events.end_ps[begins]
        finished_ps = np.append(events.start_ps[finishes], 0)
        # Several may run at once. If there are half as many finishes, two share each.
        turn = np.arange(len(start_ps)) // max(round(len(start_ps) / len(finished_ps)), 1)
        own = turn + np.maximum.accumulate(np.searchsorted(finished_ps[:-1], start_ps) - turn)
        end_ps = np.maximum(end_ps, finished_ps[np.minimum(own, len(finished_ps) - 1)])
        nobody = np.full(len(start_ps), -1)
        columns = (np.full(len(start_ps), kind), nobody, nobody, start_ps, end_ps)
        parts.append(dict(zip(COLUMNS, columns, strict=True)))
    return arrays.concat(parts, COLUMNS)
