"""Bound a summary's size by keeping single occurrences and transfers for only part of the time."""

import numpy as np

from megascale._common.arrays import Columns

_FEWEST_RUNS = 5


def detail_window_ps(runs: Columns, rows: float, most_rows: int) -> tuple[int, int] | None:
    """Some runs from the middle, where hosts are likeliest to overlap. None if all will fit."""
    if rows <= most_rows or not len(runs["core"]):
        return None
    dominant = runs["program"] == np.bincount(runs["program"], runs["duration_ps"]).argmax()
    starts = runs["start_ps"][dominant & (runs["core"] == runs["core"][dominant][0])]
    kept = max(int(len(starts) * most_rows / rows), _FEWEST_RUNS)
    first = (len(starts) - kept) // 2
    if first < 1:
        return None
    # Cores start a run a little apart, so the window opens and closes well inside a run.
    return int(starts[first - 1 : first + 1].mean()), int(
        starts[first + kept - 1 : first + kept + 1].mean()
    )
