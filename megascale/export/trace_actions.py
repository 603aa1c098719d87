"""A host's DCN collectives in a Perfetto trace, laid out as in XProf's Megascale Viewer."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.dcn.network import on_one_clock
from megascale.analysis.dcn.stall_parts import copied_bytes
from megascale.export.trace_writer import HostWriter
from megascale.model.summary import HostSummary
from megascale.read.trace import ACTION_PLANE, ACTION_STATS, Events, Trace
from megascale.summary.host import actions
from megascale.summary.host.occurrences import Occurrences

_STATS = (*ACTION_STATS, "input_size", "transfer_source", "transfer_destinations")


def write_counters(writer: HostWriter, summary: HostSummary, scale: float) -> None:
    """`scale` is the factor from the traced devices' traffic to the whole host's."""
    table = on_one_clock(summary.tables["transfers"])
    for outgoing, way in ((False, "RX"), (True, "TX")):
        own = arrays.select(
            table, (table["outgoing"] == outgoing) & (table["end_ps"] > table["start_ps"])
        )
        start_ps, end_ps, size = own["start_ps"], own["end_ps"], own["bytes"] * scale
        gbps = size * 8e3 / (end_ps - start_ps)
        writer.counter(f"Bandwidth {way} (Gbps)", "Gbps", start_ps, end_ps, gbps)
        writer.counter(f"Outstanding Bytes {way}", "bytes", start_ps, end_ps, size)
    found, waits = summary.tables["occurrences"], summary.tables["waits"]
    start_ps, end_ps = found["start_ps"], found["end_ps"]
    if arrays.rows_of(waits):  # the result may be back long before the core asks for it
        end_ps = np.where(waits["returned_ps"] > start_ps, waits["returned_ps"], end_ps)
    sizes = np.nan_to_num([copied_bytes(collective)[0] for collective in summary.collectives])
    writer.counter("Inflight Collectives", "count", start_ps, end_ps, np.ones(len(start_ps)))
    writer.counter(
        "Inflight Collective Payload", "bytes", start_ps, end_ps, sizes[found["collective"]]
    )


def write_actions(
    writer: HostWriter, trace: Trace, summary: HostSummary, op_tracks: dict[int, int], room: int
) -> bool:
    """Write the action graph and every arrow. Returns False if the graph was too large."""
    found = summary.tables["occurrences"]
    on_core = np.array(list(op_tracks.values()))[np.searchsorted(list(op_tracks), found["core"])]
    writer.arrows("in flight", (on_core, found["start_ps"]), (on_core, found["wait_ps"]))
    plane = trace.planes.get(ACTION_PLANE)
    events = writer.read(plane, None, _STATS) if plane else None
    if not plane or not events or len(events) > room:
        return not events
    # A START has no length, and its END says all that it does.
    events = events.take(np.flatnonzero(~plane.metadata["name"].matching(" START$")[events.row]))
    # An END reaches back to the action before it, which may be long before its own began.
    took_ps, end_ps = (
        actions.duration_ps(events.stats["action_duration_ns"].integers(), 10**3),
        events.end_ps,
    )
    events.duration_ps = np.where(
        took_ps > 0, np.minimum(events.duration_ps, took_ps), events.duration_ps
    )
    events.start_ps = end_ps - events.duration_ps
    labels: dict[str, int] = {}
    device, rendezvous, _ = actions.owners(events.stats["graph_key"], labels)
    tracks = _tracks(writer, events, device, [*labels] or [""], rendezvous)
    writer.slices(plane, events, tracks)
    if not len(on_core) or device.max(initial=-1) < 0:
        return True

    lookup = Occurrences(summary, list(op_tracks), arrays.distinct(device[device >= 0]), [*labels])
    kind = np.where(
        device < 0, actions.OTHER, actions.graph_kinds(plane.metadata["name"])[events.row]
    )

    def copies(wanted: int, last: bool) -> tuple[Array, Array]:
        """The occurrences that have such a copy, and the first or last of each."""
        own = np.flatnonzero(kind == wanted)[:: -1 if last else 1]
        moment_ps = events.end_ps if wanted == actions.TO_HOST else events.start_ps
        rows, place = np.unique(
            lookup.rows(device[own], rendezvous[own], moment_ps[own]), return_index=True
        )
        return rows[rows >= 0], own[place[rows >= 0]]

    rows, copy = copies(actions.TO_HOST, last=False)
    sent_ps = found["start_ps"][rows]
    copying_ps = np.maximum(events.start_ps[copy], sent_ps)
    writer.arrows("copy", (on_core[rows], sent_ps), (tracks[copy], copying_ps))
    waited_ps = np.where(found["staged_ps"] > found["start_ps"], found["staged_ps"], -1)
    for wanted, op, done_ps in (
        (actions.TO_HOST, "send-done", waited_ps),
        (actions.TO_DEVICE, "recv-done", found["end_ps"]),
    ):
        rows, copy = copies(wanted, last=True)
        # Perfetto points an arrow at the slice that starts later, so it needs one at the op's end.
        head = on_core[rows], done_ps[rows] - 1000
        writer.marks(f"{op} END", *head)
        writer.arrows("copied", (tracks[copy], events.start_ps[copy]), head)
    return True


def _tracks(
    writer: HostWriter, events: Events, device: Array, names: list[str], rendezvous: Array
) -> Array:
    """A track for each device and collective, and more where its executions overlap."""
    execution = events.stats["graph_key"].encoded()[1]
    tracks, end_ps = np.zeros(len(events), np.int64), events.end_ps
    lanes: dict[tuple[int, int], dict[int, int]] = {}  # each track, and when it is free again
    executions = arrays.groups(execution).values()
    for rows in sorted(
        executions, key=lambda rows: (device[rows[0]], rendezvous[rows[0]], rows[0])
    ):
        owner = int(device[rows[0]]), int(rendezvous[rows[0]])
        free_ps = lanes.setdefault(owner, {})
        track = next((t for t, ps in free_ps.items() if ps <= events.start_ps[rows[0]]), None)
        name = f"device {owner[0]} {names[owner[1]]}" if owner[0] >= 0 else "DCN actions"
        tracks[rows] = track = track or writer.track(name)
        free_ps[track] = int(end_ps[rows].max())
    return tracks
