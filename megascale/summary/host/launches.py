"""Find the Python call that launched each run, and the offset between host and device clocks.

JAX releases record different things. A run is tied to its enqueue by a link between events, or else
by its run_id, and links then lead back to the call. Failing that, the runs of `jit_f` are paired in
order with the calls of `f`.
"""

import re
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale.model import intervals
from megascale.model.frames import jitted_name
from megascale.summary.device.core import CoreOps
from megascale.summary.host.threads import HostThreads, enclosing, is_outermost, link

_MOST_LINKS = 8  # between an enqueue and its call; real captures have up to 3
_MOST_GUESSED_OFFSET_PS = 10 * 10**9  # real captures are off by about 1 ms
_REAL_GAP_PS = 20 * 10**6  # a run that was queued follows the last one within microseconds


class Launches(Struct):
    calls: Columns  # name, thread, start_ps, end_ps: in order of start, on the host's clock
    # A row for each run of each core, with the gap before it. Times are on the device's clock.
    # `call` is a row of `calls` or -1. The runtime saw that the run was over at `done_ps`, and had
    # told all who waited for it by `told_ps`.
    runs: Columns
    offset_ps: int  # add it to a device's time to get the host's


def _core_runs(cores: Mapping[int, CoreOps]) -> Columns:
    """All cores' runs, core by core. `idle_from_ps` is when the gap before each began."""
    parts = []
    for number, core in cores.items():
        runs = core.runs
        reached_ps = np.append(runs.start_ps[:1], np.maximum.accumulate(runs.end_ps)[:-1])
        # Runs may be missing where events were dropped, so that is not known to be a gap.
        is_gap = ~intervals.overlaps(reached_ps, runs.start_ps, *core.dropped)
        is_gap &= reached_ps < runs.start_ps
        parts.append(
            {
                "core": np.full(len(runs), number),
                "idle_from_ps": np.where(is_gap, reached_ps, runs.start_ps),
                "start_ps": runs.start_ps,
                "end_ps": runs.end_ps,
                "run_id": runs.stats["run_id"].integers(),
                "consumes": link(runs, "_c"),
            }
        )
    return arrays.concat(parts)


def find_launches(host: HostThreads, cores: Mapping[int, CoreOps], same_clock: bool) -> Launches:
    runs, calls = _core_runs(cores), _calls(host, max(len(core.runs) for core in cores.values()))
    enqueues, completions = host.events["enqueue"], host.events["completion"]
    enqueue = _record_of(runs, enqueues, "produces")
    completion = _record_of(runs, completions, "consumes")
    done_ps, told_ps = (_column(completions, name, completion) for name in ("start_ps", "end_ps"))
    enqueued_ps = _column(enqueues, "start_ps", enqueue)
    offset_ps = _offset_by_enqueues_ps(runs, enqueued_ps, done_ps)
    thread, latest_ps = _followed_back(host, _column(enqueues, "thread", enqueue), enqueued_ps)
    call = enclosing(calls, thread, latest_ps)
    latest_ps = np.where(enqueue >= 0, latest_ps, runs["start_ps"] + offset_ps)
    if (call < 0).any():
        keys = _function_keys(host, calls, cores)
        if same_clock or (enqueue >= 0).any():
            paired = _paired(calls, runs, keys, latest_ps)
        else:
            paired, offset_ps = _paired_across_clocks(calls, runs, keys)
        call = np.where(call < 0, paired, call)
    for name, time_ps in (("done_ps", done_ps), ("told_ps", told_ps)):
        runs[name] = np.where(completion < 0, runs["end_ps"], time_ps - offset_ps)
    return Launches(calls, runs | {"call": call}, offset_ps)


def _column(table: Columns, name: str, rows: Array) -> Array:
    """The column's value in each of `rows`, or MISSING where a row is -1."""
    return np.append(table[name], MISSING)[rows]


def _calls(host: HostThreads, run_count: int) -> Columns:
    """The calls that launch runs, each with the time at which it entered the runtime.

    JAX also records the calls that it makes while it traces, and one call may launch another.
    """
    every, executes = host.events["call"], host.events["execute"]
    # A call with no function's name, such as ExecuteReplicated, counts only outside other calls.
    named = [code for code in arrays.distinct(every["name"]) if jitted_name(host.names[code])]
    is_top = is_outermost(every)
    calls = arrays.select(every, arrays.among(every["name"], named) | is_top)
    executed_ps = np.full(arrays.rows_of(calls), MISSING)
    for thread in arrays.distinct(calls["thread"]):
        # The runtime's events may be on another line than the call, though on the same thread.
        around = enclosing(calls, np.full_like(executes["thread"], thread), executes["start_ps"])
        rows, first = np.unique(around, return_index=True)
        executed_ps[rows[rows >= 0]] = executes["start_ps"][first[rows >= 0]]
    if 2 * (executed_ps != MISSING).sum() > run_count:
        return arrays.select(calls | {"executed_ps": executed_ps}, executed_ps != MISSING)
    calls = arrays.select(every, is_top)
    if not arrays.rows_of(calls):  # a launcher that is not JAX's
        both = arrays.concat([executes, host.events["enqueue"]])
        both = arrays.select(both, np.argsort(both["start_ps"], kind="stable"))
        calls = arrays.select(both, is_outermost(both) & (both["consumes"] == MISSING))
    return calls | {"executed_ps": calls["start_ps"]}


def _record_of(runs: Columns, records: Columns, side: str) -> Array:
    """For each run, its row in `records` (the host's enqueues or completions), or -1.

    A link is tried first, and then the run_id, which is unique only on one device.
    """
    found = arrays.lookup(records[side], runs["consumes"])
    for rows in arrays.slices(runs["core"]):
        is_own = (records["device"] == runs["core"][rows.start]) | (records["device"] == MISSING)
        by_id = arrays.lookup(np.where(is_own, records["run_id"], MISSING), runs["run_id"][rows])
        found[rows] = np.where(found[rows] < 0, by_id, found[rows])
    return found


def _offset_by_enqueues_ps(runs: Columns, enqueued_ps: Array, done_ps: Array) -> int:
    """The host's clock less the device's.

    A run starts after its enqueue and ends before its completion, which bounds the offset from both
    sides. An idle device starts a run at once, so if any run follows a gap, the first bound is
    tight.
    """
    known = enqueued_ps != MISSING
    if not known.any():
        return 0
    least_ps = int((enqueued_ps - runs["start_ps"])[known].max())
    was_idle = (runs["start_ps"] - runs["idle_from_ps"])[known].max() > _REAL_GAP_PS
    if was_idle and least_ps > -_MOST_GUESSED_OFFSET_PS:
        return least_ps
    return max(least_ps, int((done_ps - runs["end_ps"])[done_ps != MISSING].min(initial=0)))


def _followed_back(host: HostThreads, thread: Array, time_ps: Array) -> tuple[Array, Array]:
    """Follow links back from each enqueue, across threads, to the moment that set it off."""
    events = host.events["execute"]
    producer = arrays.lookup(events["produces"], events["consumes"])
    consumers = arrays.select(events | {"producer": producer}, producer >= 0)
    thread, time_ps = thread.copy(), time_ps.copy()
    moving = np.flatnonzero(time_ps != MISSING)
    for _ in range(_MOST_LINKS):
        if not len(moving):
            break
        around = enclosing(consumers, thread[moving], time_ps[moving])
        moving, source = moving[around >= 0], consumers["producer"][around[around >= 0]]
        thread[moving], time_ps[moving] = events["thread"][source], events["start_ps"][source]
    return thread, time_ps


def _function_keys(
    host: HostThreads, calls: Columns, cores: Mapping[int, CoreOps]
) -> tuple[Array, Array]:
    """A key for each call and for each run, which is equal for `PjitFunction(f)` and `jit_f`.

    The key is 0 for calls whose name matches no run, and for runs whose name matches no call.
    """

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name)  # "<lambda>" runs as "jit__lambda_" or "jit__lambda"

    names, name = np.unique(calls["name"], return_inverse=True)
    called = [plain(jitted_name(host.names[code]) or "") for code in names.tolist()]
    ran = [
        [plain(re.sub("^(?:jit|pjit|pmap)_", "", program.module)) for program in core.programs]
        for core in cores.values()
    ]
    shared = set(called) & {function for own in ran for function in own}
    key_of = {function: key for key, function in enumerate(sorted(shared), 1)}

    def keys(functions: list[str]) -> Array:
        return np.array([key_of.get(function, 0) for function in functions], np.int64)

    of_runs = [keys(own)[core.runs.row] for own, core in zip(ran, cores.values(), strict=True)]
    return keys(called)[name], np.concatenate(of_runs)


def _paired_across_clocks(
    calls: Columns, runs: Columns, keys: tuple[Array, Array]
) -> tuple[Array, int]:
    """Each run's call, and the clocks' offset, for a capture that records no enqueue.

    The clocks are taken to agree, unless an offset gives more runs a call, or makes more calls end
    inside the gap before their run.
    """
    after_gap = runs["start_ps"] - runs["idle_from_ps"] > _REAL_GAP_PS
    choices = []
    for allowance_ps in (0, _MOST_GUESSED_OFFSET_PS):
        call = _paired(calls, runs, keys, runs["start_ps"] + allowance_ps)
        early_ps = _column(calls, "executed_ps", call) - runs["start_ps"]
        offset_ps = int(early_ps[call >= 0].max(initial=0))
        in_gap = after_gap & (_column(calls, "end_ps", call) > runs["idle_from_ps"] + offset_ps)
        choices.append(((call >= 0).sum() + in_gap.sum(), call, offset_ps))
    return max(choices, key=lambda choice: choice[0])[1:]


def _paired(calls: Columns, runs: Columns, keys: tuple[Array, Array], latest_ps: Array) -> Array:
    """Pair each core's runs with the calls of the same function, in order; -1 for no call.

    A run gets the last call before its `latest_ps` that no later run needs. The nearest call alone
    would be wrong, since an asynchronous host is often several calls ahead.
    """
    found, calls_of = np.full(len(latest_ps), -1), arrays.groups(keys[0])
    for rows in arrays.slices(runs["core"]):
        for key, own in arrays.groups(keys[1][rows]).items():
            if (candidates := calls_of.get(key)) is None:
                continue
            own, order = rows.start + own, np.arange(len(own))
            latest = np.searchsorted(calls["start_ps"][candidates], latest_ps[own], "right") - 1
            place = order + np.minimum.accumulate((latest - order)[::-1])[::-1]
            found[own] = np.where(place >= 0, candidates[np.maximum(place, 0)], -1)
    return found
