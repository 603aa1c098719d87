"""Split the time that devices sit idle between runs by what delayed the next run.

Before the Python call that launches a run returns, the delay is whatever the calling thread is
doing. After it returns, only the runtime's own work can delay the run.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.model import intervals
from megascale.model.frames import activity_of, jitted_name
from megascale.model.host_code import Activity, Cause
from megascale.summary.host.launches import Launches
from megascale.summary.host.stacks import time_by_stack
from megascale.summary.host.threads import HostThreads, by_thread, enclosing

_WAKE_PS = 250 * 10**6  # a thread that waits for a result is back at work within this
_OWN_ROW = 0.01  # a stack with a smaller share of the idle time merges with its function's others
_LAST_RUN = ("start_ps", "done_ps", "told_ps")
_RUNTIME_WORK: dict[str, Cause] = {
    "make_room": "memory",
    "load_program": "memory",
    "to_device": "transfer",
}


Spans = tuple[Array, Array]  # starts and ends


class _Context(NamedTuple):
    """A cause that the thread's stack doesn't show: it is untraced, or on another thread."""

    cause: Cause
    spans: Spans
    event: str | None = None  # of the runtime's own threads


class _Part(NamedTuple):
    """Some of the idle time, split by the launching call and by what the host was doing."""

    doing: list[tuple[Activity, Activity]]  # each in full, and in brief
    rows: Columns  # `call`, `doing`, and `idle_ps` summed over cores
    spans: Columns  # `call`, `start_ps` and `end_ps`: when that time was


def split_idle_time(
    host: HostThreads, launches: Launches, core_count: int
) -> tuple[list[Activity], Columns]:
    """The activities, and the summary's `idle` table."""
    calls, gaps = launches.calls, _gaps(launches)
    unexplained = arrays.select(gaps, gaps["call"] < 0)
    gaps = arrays.select(gaps, gaps["call"] >= 0)
    gaps["launched_ps"] = np.clip(calls["end_ps"][gaps["call"]], gaps["start_ps"], gaps["end_ps"])
    runtime_work = list(_runtime_work(host))
    parts = [_unexplained(unexplained), _after_launch(host, calls, gaps, runtime_work)]
    waited = [np.zeros(0, np.int64)]
    for thread, rows in by_thread(calls["thread"][gaps["call"]]).items():
        own = arrays.select(gaps, rows)
        contexts = [_compiling(host, calls, thread), *runtime_work]
        waits = _waits(host, thread, calls, own)
        parts.append(_before_launch(host, thread, calls, own, contexts, waits))
        waited.append(own["call"][_follows_a_wait(own, waits)])
    activities, table = _joined(parts)
    return activities, {
        "start_ps": table["start_ps"] - launches.offset_ps,
        "end_ps": table["end_ps"] - launches.offset_ps,
        "activity": table["activity"],
        "idle_ps": table["idle_ps"] // core_count,
        "after_wait": np.isin(table["call"], np.concatenate(waited)),
    }


def _gaps(launches: Launches) -> Columns:
    """Each idle gap before a run, on the host's clock. `last_*` describe the run before it."""
    runs, offset_ps = launches.runs, launches.offset_ps
    rows = np.flatnonzero(runs["idle_from_ps"] < runs["start_ps"])
    return {
        "call": runs["call"][rows],
        "start_ps": runs["idle_from_ps"][rows] + offset_ps,
        "end_ps": runs["start_ps"][rows] + offset_ps,
        "last_call": runs["call"][rows - 1],
        **{f"last_{name}": runs[name][rows - 1] + offset_ps for name in _LAST_RUN},
    }


def _runtime_work(host: HostThreads) -> Iterator[_Context]:
    for kind, cause in _RUNTIME_WORK.items():
        events = host.events[kind]
        for name, rows in arrays.groups(events["name"]).items():
            spans = intervals.merge(events["start_ps"][rows], events["end_ps"][rows])
            yield _Context(cause, spans, host.names[name])


def _compiling(host: HostThreads, calls: Columns, thread: int) -> _Context:
    """When the thread was compiling. The tracing and lowering earlier in the call count too."""
    compiles = arrays.select(host.events["compile"], host.events["compile"]["thread"] == thread)
    call = enclosing(calls, compiles["thread"], compiles["start_ps"])
    start_ps = np.where(call >= 0, calls["start_ps"][call], compiles["start_ps"])
    return _Context("compile", intervals.merge(start_ps, compiles["end_ps"]))


def _waits(host: HostThreads, thread: int, calls: Columns, gaps: Columns) -> Spans:
    """When the thread waited for a result.

    `x.block_until_ready()` may leave no event. So a thread also counts as waiting if it makes no
    call for a while, and then makes one just as the last run's result is ready.
    """
    traced = arrays.select(host.events["wait"], host.events["wait"]["thread"] == thread)
    called_ps, next_ps = calls["end_ps"][gaps["last_call"]], calls["start_ps"][gaps["call"]]
    done_ps = np.clip(next_ps, gaps["last_done_ps"], gaps["last_told_ps"])
    woke_ps = next_ps - done_ps
    wakes = (gaps["last_call"] >= 0) & (woke_ps >= 0)
    wakes &= woke_ps <= np.minimum(_WAKE_PS, done_ps - called_ps)
    return intervals.merge(
        np.append(traced["start_ps"], called_ps[wakes]), np.append(traced["end_ps"], done_ps[wakes])
    )


def _follows_a_wait(gaps: Columns, waits: Spans) -> Array:
    """Which gaps came because the thread waited for the last run before launching the next.

    Only a wait in that run's second half counts. An earlier one is likelier to be for an earlier
    run's result.
    """
    from_ps = (gaps["last_start_ps"] + gaps["start_ps"]) // 2
    until_ps = np.minimum(gaps["last_told_ps"] + _WAKE_PS, gaps["launched_ps"])
    is_late = gaps["launched_ps"] > gaps["start_ps"]
    return np.asarray(is_late & intervals.overlaps(from_ps, until_ps, *waits))


def _unexplained(gaps: Columns) -> _Part:
    """Gaps with no recorded call. Each gets a negative `call`, shared by gaps that overlap."""
    starts_ps, _ = intervals.merge(gaps["start_ps"], gaps["end_ps"])
    spans = gaps | {"call": -np.searchsorted(starts_ps, gaps["start_ps"], side="right")}
    idle_ps = gaps["end_ps"] - gaps["start_ps"]
    rows = {"call": spans["call"], "doing": np.zeros_like(idle_ps), "idle_ps": idle_ps}
    return _Part([(Activity("unknown"),) * 2], rows, spans)


def _after_launch(
    host: HostThreads, calls: Columns, gaps: Columns, runtime_work: list[_Context]
) -> _Part:
    """The idle time after the launching call had returned, by what the runtime was doing."""
    spans = arrays.select(gaps, gaps["launched_ps"] < gaps["end_ps"])
    spans = spans | {"start_ps": spans["launched_ps"]}
    names, name = np.unique(calls["name"][spans["call"]], return_inverse=True)
    always = _Context("dispatch", (spans["start_ps"], spans["end_ps"]))
    doing: list[tuple[Activity, Activity]] = []
    rows = []
    start_ps = end_ps = np.zeros(0, np.int64)
    taken_ps = np.zeros(len(name), np.int64)
    for context in (*runtime_work, always):  # overlapping time goes to the first
        start_ps, end_ps = (
            np.append(start_ps, context.spans[0]),
            np.append(end_ps, context.spans[1]),
        )
        covered_ps = intervals.covered_within(start_ps, end_ps, spans["start_ps"], spans["end_ps"])
        idle_ps, taken_ps = covered_ps - taken_ps, covered_ps
        rows.append({"call": spans["call"], "doing": len(doing) + name, "idle_ps": idle_ps})
        for call in (host.names[code] for code in names.tolist()):
            stack = (call, context.event) if context.event else (call,)
            function = context.event if context.cause == "memory" else jitted_name(call) or call
            doing.append((Activity(context.cause, stack, function, state="launched"),) * 2)
    return _Part(doing, arrays.concat(rows), spans)


def _before_launch(
    host: HostThreads,
    thread: int,
    calls: Columns,
    gaps: Columns,
    contexts: list[_Context],
    waits: Spans,
) -> _Part:
    """The idle time before the launching call had returned, by the thread's call stack.

    The gaps are first cut into pieces, within which the next call, the number of idle cores, the
    context and whether the thread waits all stay the same.
    """
    gaps = arrays.select(gaps, gaps["start_ps"] < gaps["launched_ps"])
    own_calls = arrays.distinct(gaps["call"])
    own_calls = own_calls[np.argsort(calls["end_ps"][own_calls])]
    idle, returns_ps = (gaps["start_ps"], gaps["launched_ps"]), calls["end_ps"][own_calls]
    edges = [*idle, *waits, returns_ps, *(edge for each in contexts for edge in each.spans)]
    edges_ps = arrays.distinct(np.concatenate(edges))
    began, ended = (np.searchsorted(np.sort(edge), edges_ps[:-1], side="right") for edge in idle)
    start_ps, end_ps, idle_cores = (
        column[began > ended] for column in (edges_ps[:-1], edges_ps[1:], began - ended)
    )
    call = own_calls[np.searchsorted(returns_ps, start_ps, side="right")]
    spans = {"call": call, "start_ps": start_ps, "end_ps": end_ps}
    if not len(call):
        return _Part([], arrays.concat([], ("call", "doing", "idle_ps")), spans)
    settings = list(product([*contexts, None], (False, True)))
    inside = [intervals.overlaps(start_ps, end_ps, *context.spans) for context in contexts]
    setting = 2 * np.select(inside, range(len(contexts)), len(contexts))
    setting += intervals.overlaps(start_ps, end_ps, *waits)
    size = len(settings)
    pieces = np.column_stack([start_ps, end_ps, idle_cores, call * size + setting])
    stacks, rows = time_by_stack(host, thread, pieces)
    pairs, pair = np.unique(rows["stack"] * size + rows["group"] % size, return_inverse=True)
    doing = [_doing(host, stacks[code // size], *settings[code % size]) for code in pairs.tolist()]
    found = {"call": rows["group"] // size, "doing": pair, "idle_ps": rows["weighted_ps"]}
    return _Part(doing, found, spans)


def _doing(
    host: HostThreads, stack: tuple[str, ...], context: _Context | None, is_waiting: bool
) -> tuple[Activity, Activity]:
    """What a thread with this stack is doing: with its whole stack, and with a shortened one."""
    known: set[Cause] = {"dispatch"} if is_waiting else set()
    otherwise: Cause = "python" if stack or host.has_python_tracer else "unknown"
    own = activity_of(stack, otherwise, known)
    if context and not context.event:
        known.add(context.cause)
    # Only a thread that is inside the runtime can be held up by the runtime's other threads.
    elif context and context.event and own.cause in {"dispatch", "transfer"} - {context.cause}:
        stack = (*own.stack, context.event)
    full, brief = (activity_of(stack, otherwise, known, is_brief) for is_brief in (False, True))
    if is_waiting and full.cause == own.cause:
        return replace(full, state="waiting"), replace(brief, state="waiting")
    return full, brief


def _joined(parts: list[_Part]) -> tuple[list[Activity], Columns]:
    """A row for each call and activity. Its start and end span all idle time before that call."""
    doing = [each for part in parts for each in part.doing]
    firsts = arrays.running_total(np.array([len(part.doing) for part in parts]))
    rows = arrays.concat(
        [p.rows | {"doing": p.rows["doing"] + n} for p, n in zip(parts, firsts, strict=False)]
    )
    rows = arrays.select(rows, rows["idle_ps"] > 0)
    sums_ps = arrays.sums_by(rows["doing"], rows["idle_ps"], len(doing)).tolist()
    total_ps: Counter[Activity] = Counter()
    for (full, _), sum_ps in zip(doing, sums_ps, strict=True):
        total_ps[full] += sum_ps
    least_ps, codes = _OWN_ROW * total_ps.total(), dict[Activity, int]()
    code = [
        codes.setdefault(full if total_ps[full] >= least_ps else brief, len(codes)) if sum_ps else 0
        for (full, brief), sum_ps in zip(doing, sums_ps, strict=True)
    ]
    size = max(len(codes), 1)
    pairs, row = np.unique(rows["call"] * size + np.array(code)[rows["doing"]], return_inverse=True)
    spans = arrays.concat([{n: p.spans[n] for n in ("call", "start_ps", "end_ps")} for p in parts])
    spans = arrays.select(spans, np.argsort(spans["call"]))
    first = arrays.run_starts(spans["call"])
    place = np.searchsorted(spans["call"][first], pairs // size)
    return list(codes), {
        "call": pairs // size,
        "activity": pairs % size,
        "idle_ps": arrays.sums_by(row, rows["idle_ps"], len(pairs)),
        "start_ps": np.minimum.reduceat(spans["start_ps"], first)[place],
        "end_ps": np.maximum.reduceat(spans["end_ps"], first)[place],
    }
