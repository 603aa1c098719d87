"""Rewrite a host's trace as a fixture: a small file that gives the same analysis.

Collectives keep their events. The compute between them becomes one event of the same length,
and the sums for each op are stored beside the events, as are the host's idle time and memory.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native.scan import signed
from megascale.export.xplane import PlaneWriter, host_name_field
from megascale.hlo.dcn import MEGASCALE_HANDLER
from megascale.hlo.model import Instruction
from megascale.model import intervals
from megascale.model.summary import HostSummary
from megascale.model.work import MERGED_COMPUTE
from megascale.read import trace as names
from megascale.read.trace import Events, Plane, Stat, Trace, Values, exactly
from megascale.summary.device import op_kinds
from megascale.summary.device.collective_times import time_core
from megascale.summary.device.core import CoreOps, scan_core
from megascale.summary.device.cpu_ops import describe_cpu_ops
from megascale.summary.device.joined_ops import join_ops
from megascale.summary.device.modules import Modules
from megascale.summary.device.stored_ops import read_stored_ops, store_ops
from megascale.summary.host import actions, transfers
from megascale.summary.stored_host import store_host

_ENVIRONMENT_STATS = ("profile_start_time", "profile_stop_time")
_CORE_STATS = (
    *("device_type_string", "has_megacore", "dropped_traces"),
    *(names.PEAK_FLOPS_STAT, names.PEAK_HBM_STAT),
)
_ATTRIBUTES = (
    "_xla_host_transfer_handler_name",
    "_xla_host_transfer_rendezvous",
    "_xla_megascale_transfer_type",
    "_xla_megascale_target",
)
EVERYTHING = (-(2**62), 2**62)  # with room to shift it


class Keep(Struct, frozen=True):
    """`steps` has, for each core, the start of its first kept step and the end of its last."""

    anonymize: bool = False
    steps: dict[int, tuple[int, int]] | None = None
    step_module: str = ""

    def window(self, core: int | None = None) -> tuple[int, int]:
        if not self.steps:
            return EVERYTHING
        starts, ends = zip(*self.steps.values(), strict=True)
        return self.steps.get(-1 if core is None else core, (min(starts), max(ends)))


def shrunk(trace: Trace, modules: Modules, host: HostSummary, keep: Keep) -> bytes:
    """One host's fixture, as the bytes of an xplane.

    `host` is the trace's summary, with aliases already in it if they are wanted.
    """
    environment = trace.planes.get(names.ENVIRONMENT_PLANE)
    facts = environment.stats() if environment else {}
    planes = trace.cores()
    if trace.platform == "cpu":
        describe_cpu_ops(planes, modules)
    cores = {n: scan_core(plane, modules, window_ps=keep.window(n)) for n, plane in planes.items()}
    stats = {name: facts[name] for name in _ENVIRONMENT_STATS if name in facts}
    stats |= _stored_ops(trace, facts, cores, modules, keep)
    if stats[names.SHRINK_STAT] == names.SHRINK_VERSION:
        stats[names.SHRUNK_HOST_STAT] = store_host(_within(host, keep.window()))
    written = [
        PlaneWriter(names.ENVIRONMENT_PLANE, stats),
        *(
            _core(planes[n], core, keep, keep.window(n), n in host.second_cores)
            for n, core in cores.items()
        ),
        *_host_planes(trace, keep.window()),
    ]
    name = None if keep.anonymize else trace.recorded_host
    return b"".join(plane.finish() for plane in written) + host_name_field(name)


def _within(host: HostSummary, window: tuple[int, int]) -> HostSummary:
    """Cut the summary to a window. Memory stays whole, as its peak is seldom in those steps."""
    (start_ps, end_ps), idle = window, host.tables["idle"]
    idle = arrays.select(idle, (idle["start_ps"] >= start_ps) & (idle["end_ps"] <= end_ps))
    compilations = [each for each in host.code.compilations if start_ps <= each.start_ps < end_ps]
    code = replace(host.code, compilations=compilations)
    return replace(host, code=code, tables=host.tables | {"idle": idle})


def _stored_ops(
    trace: Trace, facts: dict[str, Stat], cores: dict[int, CoreOps], modules: Modules, keep: Keep
) -> dict[str, Stat]:
    """The stats that hold a fixture's format and its table of ops.

    A fixture that is shrunk again has no compute events to sum, so it keeps both.
    """
    version = facts.get(names.SHRINK_STAT)
    if version == 1:
        return {names.SHRINK_STAT: 1}
    if version:
        ops = read_stored_ops(trace.file, str(facts.get(names.SHRUNK_OPS_STAT, "")))
    else:
        busy = {n: time_core(core, (0, 0), 0) for n, core in cores.items() if len(core.work)}
        ops = join_ops(trace.cores(), busy, modules)
    stored = store_ops(ops, keep.anonymize)
    return {names.SHRINK_STAT: version or names.SHRINK_VERSION, names.SHRUNK_OPS_STAT: stored}


def _core(
    plane: Plane, core: CoreOps, keep: Keep, window: tuple[int, int], is_second: bool
) -> PlaneWriter:
    stats = {name: value for name, value in plane.stats().items() if name in _CORE_STATS}
    if is_second:  # the rest of this stat may hold the host's name
        stats["core_details"] = names.SECOND_CORE
    out = PlaneWriter(plane.name, stats)
    runs = replace(core.runs, stats={names.SHRUNK_RUN_STAT: Values.of_numbers(core.run_ops)})
    if keep.steps:
        # The run before is kept as an empty one, since a core's first run never counts.
        own = np.array([p.module == keep.step_module for p in core.programs], bool)[runs.row]
        before = np.flatnonzero(own & (runs.start_ps < window[0]))[-1:]
        inside = np.flatnonzero((runs.start_ps >= window[0]) & (runs.start_ps <= window[1]))
        runs = runs.take(np.append(before, inside))
    run_names = [
        p.module if p.program_id is None else f"{p.module}({p.program_id})" for p in core.programs
    ]
    run_ids = np.array([out.event_id(name) for name in run_names], np.int64)
    counts = {name: values.number for name, values in runs.stats.items()}
    out.line(names.MODULES_LINE, run_ids[runs.row], runs.start_ps, runs.duration_ps, counts)
    kept = core.events
    kept = kept.take(np.flatnonzero(core.kinds.part[kept.row] != op_kinds.COMPUTE))
    ids = np.zeros(len(core.kinds.part), np.int64)
    for kind in np.flatnonzero(core.kinds.part != op_kinds.COMPUTE).tolist():
        ids[kind] = _describe(out, core, kind, keep.anonymize)
    start, duration = _compute(plane, kept, np.concatenate([core.marks_ps, *core.barriers]), window)
    merged = np.full(len(start), out.event_id(MERGED_COMPUTE, "", {"hlo_category": "loop fusion"}))
    out.line(
        names.OPS_LINE,
        np.append(ids[kept.row], merged),
        np.append(kept.start_ps, start),
        np.append(kept.duration_ps, duration),
    )
    for event, (start, end) in (
        (names.DROPPED_EVENT, core.dropped),
        (names.BARRIER_EVENT, core.barriers),
    ):
        if (inside := np.flatnonzero((end >= window[0]) & (start < window[1]))).size:
            ids = np.full(len(inside), out.event_id(event))
            out.line(names.TRACEME_LINE, ids, start[inside], (end - start)[inside])
    return out


def _compute(
    plane: Plane, kept: Events, cuts_ps: Array, window: tuple[int, int]
) -> tuple[Array, Array]:
    """For each stretch between kept ops and cuts, its start and the time that compute covers."""
    every = plane.events(names.OPS_LINE).within(window)
    start, end = intervals.merge(kept.start_ps, kept.end_ps)
    bounds = [every.start_ps.min(), every.end_ps.max()] if len(every) else []
    edges = np.unique(np.concatenate([start, end, cuts_ps, np.array(bounds, np.int64)]))
    covered = np.diff(intervals.covered_before(every.start_ps, every.end_ps, edges))
    covered -= np.diff(intervals.covered_before(start, end, edges))
    return edges[:-1][covered > 0], covered[covered > 0]


def _describe(out: PlaneWriter, core: CoreOps, kind: int, anonymize: bool) -> int:
    """Add an op with the least HLO text that reads back as the same op, and return its id."""
    kinds, program = core.kinds, core.kind_programs[kind]
    stats: dict[str, Stat] = (
        {"program_id": signed(int(program.program_id))} if program.program_id else {}
    )
    if op := kinds.transfers.get(kind):
        collective = (
            kinds.collectives[kinds.collective[kind]] if kinds.collective[kind] >= 0 else None
        )
        if collective and op.opcode == "send" and not anonymize:
            stats |= {"tf_op": collective.scope, "source": collective.source}
        text = _transfer_text(op, kinds.part[kind] == op_kinds.DCN) if op.shape else op.name
        return out.event_id(text, op.name, stats | {"hlo_category": f"host {op.opcode}"})
    if kinds.ici[kind] < 0:  # which host transfer it was is in the stored sums
        return out.event_id("%offload = u8[]{:S(5)} copy-done()", "offload", stats)
    ici = kinds.ici_ops[kinds.ici[kind]]
    opcode = "fusion" if ici.kind == "async-collective" else ici.kind
    return out.event_id(f"%{ici.name} = token[] {opcode}()", ici.name, stats)


def _transfer_text(op: Instruction, is_dcn: bool) -> str:
    attributes = {_ATTRIBUTES[0]: MEGASCALE_HANDLER} | op.attributes if is_dcn else {}
    quoted = {
        k: attributes[k].replace("\\", "\\\\").replace('"', '\\"')
        for k in _ATTRIBUTES
        if k in attributes
    }
    listed = ",".join(f'{key}="{value}"' for key, value in quoted.items())
    operand = f"%{op.operands[0]}" if op.opcode.endswith("-done") and op.operands else ""
    channel = "" if op.channel_id is None else f", channel_id={op.channel_id}"
    return (
        f"%{op.name} = {op.shape} {op.opcode}({operand}){channel}, is_host_transfer=true,"
        f" frontend_attributes={{{listed}}}"
    )


def _host_planes(trace: Trace, window: tuple[int, int]) -> Iterator[PlaneWriter]:
    """The host's record of its DCN transfers: the action graph, or else the older events."""
    graph, host = (trace.planes.get(name) for name in (names.ACTION_PLANE, names.HOST_PLANE))
    has_graph = transfers.recorded_transfers(trace).record == "action_graph"
    if graph and has_graph:
        out = PlaneWriter(names.ACTION_PLANE)
        _copy_events(graph, out, actions.GRAPH_EVENTS, names.ACTION_STATS, window)
        yield out
    out = PlaneWriter(names.HOST_PLANE)
    if host and not has_graph:
        _copy_events(host, out, exactly(transfers.TRANSPORT_EVENT), names.TRANSPORT_STATS, window)
        _copy_events(host, out, actions.OLDER_EVENTS, (), window)
    events = transfers.host_events(trace)
    events = arrays.select(
        events, (events["start_ps"] >= window[0]) & (events["start_ps"] < window[1])
    )
    ids = np.array([out.event_id(name) for name in transfers.HOST_EVENT_NAMES])[events["kind"]]
    out.line("host", ids, events["start_ps"], events["end_ps"] - events["start_ps"])
    yield out


def _copy_events(
    plane: Plane, out: PlaneWriter, pattern: str, stats: Sequence[str], window: tuple[int, int]
) -> None:
    """Those whose names match, with these stats. Each name gets a line, which packs best."""
    events = plane.events(keep=plane.metadata["name"].matching(pattern), stats=stats)
    events = events.take(
        np.flatnonzero((events.end_ps >= window[0]) & (events.start_ps < window[1]))
    )
    event_names, codes = plane.metadata["name"].encoded()
    for code, rows in arrays.groups(codes[events.row]).items():
        own, references = events.take(rows), {}
        for stat, values in own.stats.items():
            texts, places = values.encoded()
            ids = [out.stat_id(text) if text else MISSING for text in texts]
            references[stat] = np.array(ids, np.int64)[places]
        numbers = {stat: values.number for stat, values in own.stats.items()}
        event_ids = np.full(len(own), out.event_id(event_names[code]))
        out.line(event_names[code], event_ids, own.start_ps, own.duration_ps, numbers, references)
