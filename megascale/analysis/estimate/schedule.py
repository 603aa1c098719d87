"""Run a module on paper: its DCN collectives against the compiler's cycle estimates."""

from dataclasses import dataclass, field

import numpy as np

from megascale._common.arrays import Array, Columns
from megascale._common.errors import InputError
from megascale.analysis.replay.cores import Replay
from megascale.analysis.replay.record import STEP_END, Links, Record
from megascale.hlo.dcn import Rendezvous, dcn_collectives
from megascale.hlo.ici import IciMatch, ici_collective
from megascale.hlo.loops import trip_count
from megascale.hlo.model import TRANSFER_OPCODES, Computation, Instruction, Module
from megascale.model.hardware import Link
from megascale.summary.occurrences import occurrences

_MOST_TRANSFERS = 2_000_000
_MOST_DEPTH = 64
_TIMED_OPCODES = ("fusion", "convolution", "dot")
_ESTIMATED_ENOUGH = 0.7  # of those ops


@dataclass
class _Stretch:
    """A computation, run once. Its host transfers are rows of (cycles, untimed ops, op)."""

    cycles: float = 0
    untimed: float = 0
    transfers: Array = field(default_factory=lambda: np.zeros((0, 3)))


@dataclass
class Schedule:
    module: Module
    collectives: list[Rendezvous]
    ici: list[tuple[Instruction, IciMatch, int | None]]  # with its runs in a step
    per_step: Array  # NaN inside a loop of unknown length
    slack_cycles: Array  # NaN where ops in between have no estimate
    order: Array
    cycles: float | None  # of the whole module
    weight: float  # for telling the step from the small modules around it
    unknown_loops: list[str]
    _found: Columns

    def exposed_ms(self, link: Link) -> Array:
        """Each collective's mean wait, if all share a link at its full rate with no latency."""
        size, found = len(self.collectives), self._found
        sizes = np.array([np.nan if c.bytes is None else c.bytes for c in self.collectives], float)
        if not (link.gbps and link.clock_ghz) or self.cycles is None or np.isnan(sizes).any():
            return np.full(size, np.nan)
        start, wait = (found[name] * 1e3 / link.clock_ghz for name in ("start_ps", "wait_ps"))
        code = found["collective"]
        if not len(code):
            return np.full(size, np.nan)
        times, one, none = np.append(start, wait), np.zeros(1, int), np.zeros((1, len(code)))
        order = np.argsort(times, kind="stable")
        own_ps = np.diff(times[order], prepend=0, append=times.max())[None]
        record = Record(
            link=one,
            slices=one,
            collective=code,
            link_bytes=sizes[code] * link.cores,
            lag_ps=none,
            wait_ps=none,
            stalled=none > 0,
            sends_to=none.astype(int),
            events=np.append(order, STEP_END),
            own_ps=own_ps,
            ici_ps=own_ps * 0,
            two_rounds=np.zeros(len(code), bool),
            first_round_spike_ps=none,
        )
        waits = Replay(record, Links(np.array([link.gbps])), none).waits_ps[0]
        count = np.bincount(code, minlength=size)
        return np.bincount(code, waits, size) / np.where(count > 0, count, np.nan) / 1e9


class _Walk:
    def __init__(self, module: Module):
        self.module = module
        self.ops: list[Instruction] = []
        self.runs: dict[str, int | None] = {}  # of each computation, in one step
        self.unknown_loops: list[str] = []
        self.timed = self.timeable = self.walked = 0

    def run(self, computation: Computation, runs: int | None, depth: int = 0) -> _Stretch:
        self._enter(depth)
        before = self.runs.get(computation.name, 0)
        self.runs[computation.name] = None if runs is None or before is None else before + runs
        cycles, untimed, parts = 0.0, 0.0, [np.zeros((0, 3))]
        for op in computation.instructions.values():
            if op.is_transfer:
                parts.append(np.array([[cycles, untimed, len(self.ops)]]))
                self.ops.append(op)
                cycles += 1  # keeps ops that touch in order
            elif op.opcode in ("while", "call", "conditional"):
                inner = self._call(computation, op, runs, depth + 1)
                parts.append(inner.transfers + np.array([cycles, untimed, 0]))
                cycles, untimed = cycles + inner.cycles, untimed + inner.untimed
            else:
                timeable = op.opcode in _TIMED_OPCODES and not op.shape.endswith("[]")
                timeable = timeable and not ici_collective(op)
                self.timeable += timeable
                self.timed += timeable and op.cycles is not None
                cycles, untimed = (
                    cycles + (op.cycles or 0),
                    untimed + (timeable and op.cycles is None),
                )
        return _Stretch(cycles, untimed, np.concatenate(parts))

    def _enter(self, depth: int) -> None:
        """No real module calls itself, but a damaged one may."""
        self.walked += 1
        if depth >= _MOST_DEPTH or self.walked > 1000 + 100 * len(self.module.computations):
            cause = f"its computations call each other over {_MOST_DEPTH} deep, or without end"
            raise InputError(self.module.file, cause, "Dump it again.", "over_limit")

    def _call(self, place: Computation, op: Instruction, runs: int | None, depth: int) -> _Stretch:
        called = self.module.called(op)
        if op.opcode != "while":
            # Which branch of a conditional runs is not known, so take the longest.
            branches = [self.run(c, runs if len(called) == 1 else None, depth) for c in called]
            longest = max(branches, key=lambda b: (len(b.transfers), b.cycles), default=_Stretch())
            if len(called) > 1 and len(longest.transfers):
                self.unknown_loops.append(op.name)
            return longest
        trips = trip_count(self.module, place, op)
        if trips is None:
            self.unknown_loops.append(op.name)
        if not called:
            return _Stretch()
        body = self.run(called[0], None if trips is None or runs is None else runs * trips, depth)
        trips = 1 if trips is None else trips
        unrolled = (
            min(trips, max(_MOST_TRANSFERS // len(body.transfers), 1)) if len(body.transfers) else 0
        )
        shifts = np.arange(unrolled)[:, None, None] * np.array([body.cycles, body.untimed, 0])
        transfers = (body.transfers + shifts).reshape(-1, 3)
        return _Stretch(body.cycles * trips, body.untimed * trips, transfers)


def read_schedule(module: Module) -> Schedule:
    walk = _Walk(module)
    # A fragment's other top computations are bodies whose loops were not pasted.
    tops = [name for name, caller in module.callers.items() if caller is None]
    whole = _Stretch()
    for name in tops:
        known = name == module.entry and (not module.is_fragment or len(tops) == 1)
        part = walk.run(module.computations[name], 1 if known else None)
        moved = part.transfers + np.array([whole.cycles, whole.untimed, 0])
        whole = _Stretch(
            whole.cycles + part.cycles,
            whole.untimed + part.untimed,
            np.concatenate([whole.transfers, moved]),
        )
    scheduled = list(module.scheduled())
    collectives = dcn_collectives(op for _, op in scheduled)
    code_of = {
        op.name: i for i, c in enumerate(collectives) for ops in c.ops.values() for op in ops
    }
    op_index = whole.transfers[:, 2].astype(int)
    role = np.array([TRANSFER_OPCODES.index(op.opcode) for op in walk.ops], int)[op_index]
    code = np.array([code_of.get(op.name, -1) for op in walk.ops], int)[op_index]
    at, untimed = np.minimum(whole.transfers[:, :2], 2**60).astype(np.int64).T
    none = np.zeros(0, np.int64)
    # The same pairing as for a profile, with cycles for time; and once more to count gaps.
    found, _ = occurrences(at, np.ones(len(at), np.int64), role, code, (none, none))
    gaps, _ = occurrences(untimed, np.zeros(len(at), np.int64), role, code, (none, none))
    size, estimated = len(collectives), walk.timed >= _ESTIMATED_ENOUGH * walk.timeable
    count = np.bincount(found["collective"], minlength=size)
    slack = np.bincount(found["collective"], found["slack_ps"], size) / np.where(
        count, count, np.nan
    )
    if not estimated:
        slack[np.bincount(gaps["collective"], gaps["slack_ps"], size) > 0] = np.nan
    place_of = {op.name: place.name for place, op in scheduled if op.is_transfer}
    sends = [
        [walk.runs.get(place_of[op.name]) for op in c.ops.get("send", ())] for c in collectives
    ]
    in_order = dict.fromkeys([*code[(role == 0) & (code >= 0)].tolist(), *range(size)])
    return Schedule(
        module=module,
        collectives=collectives,
        ici=[
            (op, kind, walk.runs.get(place.name))
            for place, op in scheduled
            if (kind := ici_collective(op, module)) and kind.phase in ("", "start")
        ],
        per_step=np.array(
            [np.nan if None in runs else sum(filter(None, runs)) for runs in sends], float
        ),
        slack_cycles=slack,
        order=np.argsort(list(in_order)),
        cycles=whole.cycles if estimated and not walk.unknown_loops else None,
        weight=whole.cycles + len(scheduled),
        unknown_loops=walk.unknown_loops,
        _found=found,
    )
