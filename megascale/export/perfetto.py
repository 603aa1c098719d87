"""`megascale export`: every host on one clock, in the JSON trace format that Perfetto opens."""

import gzip
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, TextIO

import numpy as np

from megascale._common import arrays, text
from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale._common.output import StrPath, staged_file
from megascale.analysis.clocks import Clocks
from megascale.analysis.dcn.network import Network
from megascale.export.inputs import Inputs
from megascale.export.selection import chosen_hosts, chosen_window_ps
from megascale.model import intervals
from megascale.model.summary import HostSummary
from megascale.read.discover import Capture
from megascale.read.files import use_trace
from megascale.read.trace import MODULES_LINE, OPS_LINE, Plane, Trace
from megascale.summary import op_kinds
from megascale.summary.run.all_hosts import dump_facts
from megascale.summary.run.one_host import Task, summarize_host

# Perfetto loads JSON whole in a browser tab. Past this many ops, compute is left out.
MOST_OPS = 2_000_000
_MOST_COUNTER_POINTS = 20_000


class _Host:
    """Writes one host's events, moved to the common clock and cut to the window."""

    def __init__(self, out: TextIO, pid: int, shift_ps: int, window: tuple[int, int]):
        self._out, self._pid, self._shift_ps, self._window = out, pid, shift_ps, window

    def _us(self, time_ps: Array) -> list[float]:
        return list(((time_ps + self._shift_ps) / 1e6).tolist())

    def _inside(self, time_ps: Array) -> Array:
        moved = time_ps + self._shift_ps
        return np.flatnonzero((moved >= self._window[0]) & (moved < self._window[1]))

    def _emit(self, event: dict[str, Any]) -> None:
        self._out.write(f",\n{json.dumps(event | {'pid': self._pid})}")

    def name(self, what: str, name: str, tid: int = 0) -> None:
        self._emit({"ph": "M", "name": f"{what}_name", "tid": tid, "args": {"name": name}})

    def slices(self, plane: Plane, line: str, tid: int, room: int) -> bool:
        """Returns whether compute had to be left out."""
        events = plane.events(line)
        events = events.take(self._inside(events.start_ps))
        crowded = line == OPS_LINE and len(events) > room
        if crowded:
            events = events.take(np.flatnonzero(op_kinds.candidates(plane.metadata)[events.row]))
        metadata, heads = plane.metadata, {}
        for row in np.unique(events.row).tolist():
            name = metadata["display_name"].string(row) or metadata["name"].string(row)
            head = {
                "ph": "X",
                "pid": self._pid,
                "tid": tid,
                "name": name,
                "cat": metadata["hlo_category"].string(row),
            }
            heads[row] = json.dumps(head)[:-1]
        rows = zip(
            events.row.tolist(),
            self._us(events.start_ps),
            (events.duration_ps / 1e6).tolist(),
            strict=True,
        )
        self._out.writelines(
            f',\n{heads[row]}, "ts": {ts}, "dur": {dur}}}' for row, ts, dur in rows
        )
        return crowded

    def arrows(self, summary: HostSummary, ids: Iterator[int]) -> None:
        found = summary.tables["occurrences"]
        found = arrays.select(
            found, np.intersect1d(self._inside(found["start_ps"]), self._inside(found["wait_ps"]))
        )
        ends = zip(self._us(found["start_ps"]), self._us(found["wait_ps"]), strict=True)
        for core, code, (sent, waited) in zip(
            found["core"].tolist(), found["collective"].tolist(), ends, strict=True
        ):
            flow = {
                "name": summary.collectives[code].name,
                "cat": "dcn",
                "id": next(ids),
                "tid": _ops_thread(core),
            }
            self._emit(flow | {"ph": "s", "ts": sent})
            self._emit(flow | {"ph": "f", "bp": "e", "ts": waited})

    def counters(self, transfers: Columns, scale: float) -> None:
        for outgoing, name in ((False, "received"), (True, "sent")):
            own = arrays.select(
                transfers,
                (transfers["outgoing"] == outgoing) & (transfers["end_ps"] > transfers["start_ps"]),
            )
            start, end = own["start_ps"], own["end_ps"]
            rate = own["bytes"] * 8e3 * scale / (end - start)
            times, value = intervals.level(start, end, rate)
            shown = self._inside(times)
            times, value = times[shown], value[shown]
            if len(times) > _MOST_COUNTER_POINTS:
                edges = np.linspace(times[0], times[-1], _MOST_COUNTER_POINTS + 1)
                times, value = edges[:-1], intervals.mean_level(start, end, rate, edges)
            for ts, gbps in zip(self._us(times), value.round(3).tolist(), strict=True):
                self._emit({"ph": "C", "name": f"DCN {name}", "ts": ts, "args": {"Gbps": gbps}})


def _ops_thread(core: int) -> int:
    return 2 * core + 2


def export_trace(
    out: StrPath,
    inputs: Inputs,
    network: Network,
    clocks: Clocks,
    steps: str | None,
    hosts: Sequence[str],
) -> list[str]:
    """Write the file, and return what to tell the user."""
    job = network.job
    chosen, window = chosen_hosts(job.names, hosts), chosen_window_ps(job, clocks.reference, steps)
    opener: Any = partial(gzip.open, compresslevel=3) if str(out).endswith(".gz") else open
    with (
        inputs.capture() as capture,
        staged_file(out) as path,
        opener(path, "wt", encoding="utf-8") as file,
    ):
        notes = _write(file, capture, inputs, network, clocks, chosen, window)
    wrote = f"Wrote {text.count(len(chosen), 'host')} to {out}. Open it at ui.perfetto.dev."
    return [wrote, *notes]


def _write(
    out: TextIO,
    capture: Capture,
    inputs: Inputs,
    network: Network,
    clocks: Clocks,
    hosts: Sequence[int],
    window: tuple[int, int],
) -> list[str]:
    """Returns what the reader should know about it."""
    job, dump = network.job, dump_facts(inputs.hlo)
    by_name = {host.name: host for host in capture.hosts}
    room = MOST_OPS // sum(len(job.hosts[host].cores) for host in hosts)
    # Viewers drop what lies before 0, and a host may have started before the reference.
    lead_ps = -min(0, *(clocks.shift_ps(host) for host in hosts))
    window, ids, crowded = (window[0] + lead_ps, window[1] + lead_ps), count(1), False
    out.write('{"displayTimeUnit": "ns", "traceEvents": [\n')
    out.write('{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "megascale"}}')
    for host in hosts:
        files = by_name[job.names[host]]
        summary = summarize_host(
            Task(files, *dump, inputs.cache)
        )  # whole, where the job's is a sample
        if isinstance(summary, InputError):
            raise summary
        writer = _Host(out, host + 1, clocks.shift_ps(host) + lead_ps, window)
        writer.name("process", files.name)

        def lines(trace: Trace) -> list[tuple[int, Plane]]:
            cores = list(trace.cores().items())
            for _, plane in cores:  # an odd layout shows here, before anything is written
                for line in (MODULES_LINE, OPS_LINE):
                    sum(map(len, plane.batches(line)))
            return cores

        for core, plane in use_trace(
            next(f for f in files.files if f.label == summary.file), lines
        ):
            for tid, line in ((_ops_thread(core) - 1, MODULES_LINE), (_ops_thread(core), OPS_LINE)):
                writer.name("thread", f"TPU:{core} {line}", tid)
                crowded |= writer.slices(plane, line, tid, room)
        writer.arrows(summary, ids)
        writer.counters(summary.tables["transfers"], network.scale(host))
    out.write("\n]}\n")
    notes = [
        "There are too many ops to show, so compute is left out. Narrow it with --steps or --hosts."
    ] * crowded
    if loose := [job.names[host] for host in hosts if not clocks.aligned(host)]:
        notes.append(
            f"{len(loose)} of the hosts, {loose[0]} first, could not be aligned, and may be off by"
            " milliseconds or more."
        )
    elif len(hosts) > 1:
        notes.append(
            f"Clocks are aligned to within {clocks.uncertainty_ps[list(hosts)].max() / 1e9:.2f} ms."
        )
    return notes
