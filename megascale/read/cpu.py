"""Give a capture from CPUs the device planes that one from TPUs has.

XLA's CPU ops are events on the host's own threads. Their stats say which device and which run each
is of, so they can be laid out as a TPU's are, and nothing downstream needs to know the difference.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale.read.trace import (
    ALL_TIME,
    CPU_PLANE,
    HOST_PLANE,
    METADATA_STATS,
    MODULES_LINE,
    OPS_LINE,
    Events,
    Plane,
    Stat,
    Trace,
    Values,
)

_END = "end: "  # before an op's name: an instant at which its work was done
_OP_STATS = ("hlo_module", "program_id", "run_id", "device_ordinal", "_p")
_MOST_DEVICES = 4096
# A JSON trace has no HLO, so an op's name must say what it is. JAX names some collectives itself.
_JAX_COLLECTIVES = {
    "all-reduce": "p(?:sum|max|min)(?:2|_invariant)?",
    "all-gather": "all_gather(?:_invariant)?",
    "all-to-all": "all_to_all",
    "reduce-scatter": "reduce_scatter|psum_scatter",
    "collective-permute": "ppermute",
}


def with_cpu_devices(trace: Trace) -> Trace:
    """Add a plane for each CPU device, unless the trace has events on a TPU or a GPU."""
    host = trace.planes.get(HOST_PLANE)
    devices = [plane for name, plane in trace.planes.items() if re.match("/device:[TG]PU", name)]
    # A damaged file may have lost its TPUs' planes.
    is_damaged = any(p.kind in ("truncated_file", "damaged_file") for p in trace.problems)
    if not host or is_damaged or any(next(plane.batches(), None) for plane in devices):
        return trace
    ops = _op_events(host)
    if not 0 < len(arrays.distinct(ops.stats["device_ordinal"].integers())) <= _MOST_DEVICES:
        return trace
    for plane in devices:
        del trace.planes[plane.name]
    trace.planes |= {plane.name: plane for plane in _device_planes(host, ops)}
    trace.platform = "cpu"
    return trace


def _op_events(host: Plane) -> Events:
    # Reading text is slow, so first find which kinds of event belong to a device.
    is_python = host.metadata["name"].starting_with("$")
    on_a_device = np.zeros(len(is_python), bool)
    for batch in host.batches(keep=~is_python, stats=["device_ordinal"]):
        on_a_device[batch.row[batch.stats["device_ordinal"].integers() != MISSING]] = True
    found = host.events(keep=on_a_device, stats=_OP_STATS)
    is_op = found.stats["hlo_module"].sizes() > 0
    for stat in ("device_ordinal", "run_id"):
        is_op &= found.stats[stat].integers() != MISSING
    return found.take(np.flatnonzero(is_op))


def _device_planes(host: Plane, events: Events) -> Iterator[Plane]:
    names, name_of_row = host.metadata["name"].encoded()
    modules, module = events.stats["hlo_module"].encoded()
    program_id = events.stats["program_id"].integers()
    if (program_id == MISSING).all():  # a JSON trace may keep it with the kind of event
        program_id = host.metadata["program_id"].integers()[events.row]
    name = name_of_row[events.row]
    program, of_program = _numbered(module, program_id)
    row, of_op = _numbered(program, name)
    ops = {
        "row": row,
        "program_row": len(of_op) + program,
        "run_id": events.stats["run_id"].integers(),
        "start_ps": events.start_ps,
        "end_ps": _true_ends_ps(host, events, names, name_of_row),
    }
    op_names = [names[code] for code in name[of_op].tolist()]
    run_names = [
        modules[module[first]] + ("" if program_id[first] == MISSING else f"({program_id[first]})")
        for first in of_program.tolist()
    ]
    metadata = dict.fromkeys(METADATA_STATS, Values.empty(len(op_names) + len(run_names)))
    metadata |= {
        "name": Values.of_text(op_names + run_names),
        "display_name": Values.of_text(op_names + [""] * len(run_names)),
        "hlo_category": Values.of_text([*map(_category, op_names)] + [""] * len(run_names)),
        "program_id": Values.of_numbers(program_id[np.append(of_op, of_program)]),
    }
    # Device ordinals are global and have gaps, so number this host's devices from 0.
    _, device = np.unique(events.stats["device_ordinal"].integers(), return_inverse=True)
    for number, own in arrays.groups(device).items():
        yield _CpuPlane(f"{CPU_PLANE}{number}", metadata, arrays.select(ops, own))


def _numbered(first: Array, second: Array) -> tuple[Array, Array]:
    """A number for each distinct pair of values: each row's number, and each number's first row."""
    second_code = np.unique(second, return_inverse=True)[1]
    pairs = first.astype(np.int64) * len(second) + second_code
    _, rows, numbers = np.unique(pairs, return_index=True, return_inverse=True)
    return numbers, rows


def _true_ends_ps(host: Plane, ops: Events, names: list[str], name_of_row: Array) -> Array:
    """When each op's work ended.

    The event of an op that uses a thread pool ends early, and an `end: NAME` event marks the real
    end.
    """
    code_of = {_END + name: code for code, name in enumerate(names)}
    op_of_row = np.array([code_of.get(name, -1) for name in names])[name_of_row]
    marks = host.events(keep=op_of_row >= 0, stats=["_c"]).in_order()
    link, end_ps = marks.stats["_c"].integers(), ops.end_ps
    if (link != MISSING).any():
        mark = arrays.lookup(link, ops.stats["_p"].integers())
        return np.where(mark >= 0, np.maximum(end_ps, marks.start_ps[mark]), end_ps)
    # A JSON trace has no links, so pair them in order, wherever none is missing.
    marks_by_op = arrays.groups(op_of_row[marks.row])
    for code, own in arrays.groups(name_of_row[ops.row]).items():
        if len(marks_by_op.get(code, ())) == len(own):
            own = own[np.argsort(end_ps[own])]
            end_ps[own] = np.maximum(end_ps[own], marks.start_ps[marks_by_op[code]])
    return end_ps


def _category(op_name: str) -> str:
    stem = op_name.partition(".")[0]
    for opcode, pattern in _JAX_COLLECTIVES.items():
        if re.fullmatch(pattern, stem):
            return opcode
    return "loop fusion" if stem.endswith("fusion") or stem.startswith("wrapped_") else stem


class _CpuPlane(Plane):
    def __init__(self, name: str, metadata: dict[str, Values], ops: Columns):
        self.name, self._shared_metadata = name, metadata
        ops = arrays.select(ops, np.argsort(ops["start_ps"], kind="stable"))
        run, first = _numbered(ops["program_row"], ops["run_id"])
        starts_ps = ops["start_ps"][first]
        ends_ps = starts_ps.copy()
        np.maximum.at(ends_ps, run, ops["end_ps"])
        self._lines = {
            MODULES_LINE: Events(
                ops["program_row"][first], starts_ps, ends_ps - starts_ps
            ).in_order(),
            OPS_LINE: Events(ops["row"], ops["start_ps"], ops["end_ps"] - ops["start_ps"]),
        }

    def _metadata(self) -> dict[str, Values]:
        return self._shared_metadata

    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        absent = Values.empty(len(self.metadata["name"].number))
        return {stat: self.metadata.get(stat, absent) for stat in stats}

    def stat_names(self) -> list[str]:
        return ["hlo_category", "program_id"]

    def stats(self) -> dict[str, Stat]:
        return {}

    def threads(self) -> dict[int, str]:
        return dict(enumerate(self._lines))

    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: tuple[int, int] = ALL_TIME,
    ) -> Iterator[Events]:
        for key, (name, events) in enumerate(self._lines.items()):
            if line not in (None, name, key):
                continue
            is_wanted = (events.end_ps >= ends_ps[0]) & (events.end_ps <= ends_ps[1])
            wanted = np.flatnonzero(is_wanted if keep is None else is_wanted & keep[events.row])
            if len(wanted):
                batch = events.take(wanted)
                batch.stats = dict.fromkeys(stats, Values.empty(len(wanted)))
                yield batch
