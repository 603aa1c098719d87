"""Find the ops that run between a DCN send and its recv-done, from one run of each module."""

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Columns
from megascale.model.summary import Between
from megascale.read.trace import ALL_TIME, Events, Plane

_MOST_SAMPLED_OPS = 400_000
_MOST_MODULES = 8
_OPS_SHOWN = 8
_CONTAINERS = r"^(?:while|conditional|call|host .*)$"  # they enclose others, or are stall


class OpSample:
    """Collects every op event of one run of each large module, while a core is scanned."""

    def __init__(self, plane: Plane, runs: Events):
        """Choose each module's second run, since the capture's start may have cut its first."""
        self._plane, self._room = plane, _MOST_SAMPLED_OPS
        self._batches: list[Events] = []
        by_module = sorted(
            arrays.groups(runs.row).values(), key=lambda r: -runs.duration_ps[r].sum()
        )
        chosen = sorted(rows[min(1, len(rows) - 1)] for rows in by_module[:_MOST_MODULES])
        self.windows = np.stack([runs.start_ps[chosen], runs.end_ps[chosen]], axis=1)

    def next_needed_ps(self, after_ps: int) -> int:
        """When the next chosen run starts, given that `add` has had all events to `after_ps`."""
        open_starts = self.windows[self.windows[:, 1] > after_ps, 0]
        return int(open_starts.min(initial=ALL_TIME[1])) if self._room > 0 else ALL_TIME[1]

    def add(self, batch: Events) -> None:
        for first, last in np.searchsorted(batch.start_ps, self.windows).tolist():
            if last > first and self._room > 0:
                self._batches.append(batch.take(np.arange(first, last)))
                self._room -= last - first

    def between(self, found: Columns) -> list[Between]:
        """For each collective, the ops that took longest while it was in flight.

        `found` has the core's DCN occurrences. The other ops are summed in a row with no name.
        """
        if not self._batches or not len(found["start_ps"]):
            return []
        metadata, events = self._plane.metadata, Events.concat(self._batches).in_order()
        window = np.maximum(np.searchsorted(self.windows[:, 0], found["start_ps"], "right") - 1, 0)
        inside = (found["start_ps"] >= self.windows[window, 0]) & (
            found["wait_ps"] <= np.minimum(self.windows[window, 1], events.start_ps[-1])
        )
        chosen = np.flatnonzero(inside)
        chosen = chosen[arrays.run_starts(found["collective"][chosen])]
        work = np.flatnonzero(~metadata["hlo_category"].matching(_CONTAINERS)[events.row])
        rows, place = np.unique(events.row[work], return_inverse=True)
        starts, durations = events.start_ps[work], events.duration_ps[work]
        described: dict[int, tuple[str, str, str]] = {}
        result = []
        for index in chosen.tolist():
            collective = int(found["collective"][index])
            span = slice(
                *np.searchsorted(starts, [found["start_ps"][index], found["wait_ps"][index]])
            )
            counts, total = np.bincount(place[span]), np.bincount(place[span], durations[span])
            top = [op for op in np.argsort(-total)[:_OPS_SHOWN].tolist() if counts[op]]
            for op in top:
                if op not in described:
                    described[op] = _describe(self._plane, int(rows[op]))
                result.append(Between(collective, *described[op], int(counts[op]), int(total[op])))
            rest = (int(counts.sum() - counts[top].sum()), int(total.sum() - total[top].sum()))
            result.append(Between(collective, "", "", "", *rest))
        return result


def _describe(plane: Plane, row: int) -> tuple[str, str, str]:
    shown, name, category, scope = (
        plane.metadata[key].string(row) for key in ("display_name", "name", "hlo_category", "tf_op")
    )
    return shown or name.partition(" ")[0].lstrip("%") or "?", category, scope.removesuffix(":")
