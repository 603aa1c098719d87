"""Join ops to the events that ran on their behalf: a kernel's scopes, and SparseCores' work."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale.model.op_detail import Inner, Spans
from megascale.read.trace import (
    BARRIER_EVENT,
    DROPPED_EVENT,
    TRACEME_LINE,
    Events,
    Plane,
    Trace,
    exactly,
)
from megascale.summary.device.joined_ops import op_names

OFFLOAD_STATS = ("offload_core_id", "tc_offload_start_id")
_SPARSE_CORE_PLANE = re.compile(r"/device:TPU:([0-9]{1,6}) SparseCore\b.*")
_MOST_NESTED = 200  # the enclosing scope is looked up for this many of a kernel's scopes


def sparse_cores(trace: Trace, core: int) -> list[Plane]:
    """The planes of one device's SparseCores."""
    named = ((_SPARSE_CORE_PLANE.fullmatch(name), plane) for name, plane in trace.planes.items())
    return [plane for match, plane in named if match and int(match[1]) == core]


def scopes_inside(plane: Plane, kernels: Events) -> dict[int, Inner]:
    """For each op number in `kernels.row`, the scopes that were traced during its runs."""
    is_scope = ~plane.metadata["name"].matching(exactly(BARRIER_EVENT, DROPPED_EVENT))
    return _inner(plane, plane.batches(TRACEME_LINE, is_scope), kernels.in_order(), every_run=False)


def offloads(plane: Plane, starts: Events) -> dict[int, Inner]:
    """For each op number in `starts.row`, the SparseCore work in `plane` that it launched."""
    runs = plane.events("Sparse Core Modules", stats=OFFLOAD_STATS)
    # One op may start work on several SparseCores, and name only one of them.
    start = _last_start(starts, runs, OFFLOAD_STATS)
    start = np.where(start >= 0, start, _last_start(starts, runs, OFFLOAD_STATS[1:]))
    joined = runs.take(np.flatnonzero(start >= 0))
    joined.row = starts.row[start[start >= 0]]
    return _inner(plane, plane.batches("Sparse Core Ops"), joined.in_order(), every_run=True)


def _last_start(starts: Events, runs: Events, stats: tuple[str, ...]) -> Array:
    """For each SparseCore run, the row of `starts` that launched it, or -1.

    That is the last one with the same `stats` to start before the middle of the run.
    """
    keys = [np.append(starts.stats[s].integers(), runs.stats[s].integers()) for s in stats]
    times = np.append(starts.start_ps, runs.start_ps + runs.duration_ps // 2)
    order = np.lexsort((times, *keys))
    places = np.arange(len(order))
    last = order[np.maximum.accumulate(np.where(order < len(starts), places, 0))]
    matches = np.all([(key[last] == key[order]) & (key[order] != MISSING) for key in keys], axis=0)
    found = np.full(len(order), -1)
    found[order] = np.where(matches & (last < len(starts)), last, -1)
    return found[len(starts) :]


def _inner(
    plane: Plane, batches: Iterable[Events], outer: Events, every_run: bool
) -> dict[int, Inner]:
    """Sum the events by name, for the op whose `outer` event they lie in.

    An event lies in the one that holds its midpoint. Unless `every_run` is set, an outer event
    counts toward its op's total only if some event lies in it.
    """
    found: dict[int, Inner] = defaultdict(Inner)
    counted = np.full(len(outer), every_run)
    rows = np.arange(len(plane.metadata["name"].number))
    names, name_of_row = op_names(plane, rows).encoded()
    for batch in batches if len(outer) else ():
        middle = batch.start_ps + batch.duration_ps // 2
        run = np.searchsorted(outer.start_ps, middle, side="right") - 1
        held = np.flatnonzero((run >= 0) & (middle <= outer.end_ps[run]))
        events, run = batch.take(held), run[held]
        counted[run] = True
        pairs = outer.row[run].astype(np.int64) * len(names) + name_of_row[events.row]
        for pair, own in arrays.groups(pairs).items():
            parts, name = found[pair // len(names)].parts, names[pair % len(names)]
            if name not in parts:
                around = _enclosing(events, run, own[0]) if len(parts) < _MOST_NESTED else None
                within = None if around is None else names[name_of_row[events.row[around]]]
                parts[name] = Spans(within=within if within != name else None)
            parts[name].count += len(own)
            parts[name].total_ps += int(events.duration_ps[own].sum())
    for op, own in arrays.groups(outer.row[counted]).items():
        found[op].whole = Spans(len(own), int(outer.duration_ps[counted][own].sum()))
    return found


def _enclosing(events: Events, run: Array, index: int) -> int | None:
    """The shortest event around this one. Of two with the same span, the first encloses."""
    others = np.flatnonzero(run == run[index])
    start, length = events.start_ps[others], events.duration_ps[others]
    own_start, own_length = events.start_ps[index], events.duration_ps[index]
    covers = (start <= own_start) & (start + length >= own_start + own_length)
    # An event of no length may only touch the end of the one before it.
    covers &= (start + length > own_start) & ((length > own_length) | (others < index))
    return int(others[covers][length[covers].argmin()]) if covers.any() else None
