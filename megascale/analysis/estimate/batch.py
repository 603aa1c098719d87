"""How much of each op's work grows with the batch."""

from typing import NamedTuple

import numpy as np

from megascale._common.arrays import Array
from megascale.analysis.estimate.schedule import CORE, Schedule, ScheduledOp
from megascale.hlo.shapes import size_bytes


class Growth(NamedTuple):
    """For each op of a schedule, how many times more arithmetic it does, and bytes it moves."""

    computes: Array
    moves: Array


class BatchGrowth:
    def __init__(self, schedule: Schedule):
        self._schedule = schedule
        self._shares: Array | None = None

    def at(self, batch: float) -> Growth:
        """With `batch` times the compiled batch."""
        if batch == 1:  # Most runs never need to follow the activations through the module.
            return Growth(*np.ones((2, len(self._schedule.ops))))
        if self._shares is None:
            activations = self._schedule.dataflow.activations
            shares = [_growing_shares(entry, activations) for entry in self._schedule.ops]
            self._shares = np.array(shares, float).reshape(-1, 2).T
        return Growth(*(1 + (batch - 1) * self._shares))


def _growing_shares(entry: ScheduledOp, activations: set[str]) -> tuple[float, float]:
    """The shares of an op's arithmetic and of its bytes that are in proportion to the batch."""
    work = entry.work
    if activations.isdisjoint(entry.inputs) or (entry.lane == CORE and not work):
        return 0, 0
    if entry.lane != CORE or not work:
        # A transfer. One collective may carry activations and gradients together.
        known = entry.place.instructions
        sizes = {name: size_bytes(known[name].shape) or 0 for name in entry.inputs if name in known}
        growing = sum(size for name, size in sizes.items() if name in activations)
        share = growing / max(sum(sizes.values()), 1)
        return share, share
    fixed = sum(size for name, size in work.read_bytes.items() if name not in activations)
    if work.flops and entry.op.name not in activations:
        fixed += work.written_bytes  # the gradient of a weight
    share = 1 - fixed / max(work.hbm_bytes, 1)
    # A matmul does more arithmetic even though it reads the same weights.
    return 1 if work.flops else share, share
