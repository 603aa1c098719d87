"""Tell one-off delays, such as a checkpoint's, from those that are part of how the job runs.

Hosts wait for each other, so whatever holds one up shows on every core as a long time from the end
of one run to the end of the next. Delays of about the same length form a group. A group that comes
back every few steps is not rare, and stays in the regular step.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.hosts import model
from megascale.analysis.steps.cycles import LONGEST_CYCLE, some_cores
from megascale.analysis.steps.parts import Core

_LEAST_DELAY = 0.1  # of a step. In a capture of ten steps, less moves their mean by under 1%

Rows = dict[Core, Array]  # some rows of each core's steps


class Delays:
    def __init__(self, steps: dict[Core, Columns]):
        """`steps` are cut from start to start, and have the columns of DELAYS."""
        self._steps = steps
        # A core's first step may be cut, so it counts only if there is no other.
        every = [own["undelayed_ps"] for own in steps.values()]
        whole = [own["undelayed_ps"][int(own["step"][0] < 0) :] for own in steps.values()]
        undelayed_ps = np.concatenate(whole if any(map(len, whole)) else every)
        self.usual_ps = float(np.median(undelayed_ps, overwrite_input=True))
        self.least_ps = _LEAST_DELAY * self.usual_ps

    def rare(self) -> Rows:
        """The steps that have a one-off delay, on the cores that have any."""
        rare: Rows = {}
        groups = ((name, each) for name in ("module_ps", "host_ps") for each in self._groups(name))
        for name, group in groups:
            if not self._recurs(group, name) and self._has_a_cause(group):
                for core, rows in group.items():
                    rare[core] = arrays.distinct(np.append(rare.get(core, rows), rows))
        return rare

    def _groups(self, name: str) -> Iterator[Rows]:
        """Group the long delays in a column: a group ends wherever their sorted lengths jump."""
        long = {}
        for core, own in self._steps.items():
            if len(rows := np.flatnonzero(own[name] > self.least_ps)):
                long[core] = rows, own[name][rows]
        if not long:
            return
        lengths_ps = np.sort(np.concatenate([delay_ps for _, delay_ps in long.values()]))
        jumps = np.flatnonzero(lengths_ps[1:] > model.ALIKE * lengths_ps[:-1]) + 1
        for group in np.split(lengths_ps, jumps):
            yield {
                core: own
                for core, (rows, delay_ps) in long.items()
                if len(own := rows[(delay_ps >= group[0]) & (delay_ps <= group[-1])])
            }

    def _has_a_cause(self, group: Rows) -> bool:
        """Whether a pause or another module explains these delays, or they are a whole step long.

        Waits vary for many reasons, so a shorter one with no such cause is taken for noise.
        """
        for core, rows in group.items():
            own = self._steps[core]
            between_ps = max(own["pause_ps"][rows].max(), own["module_ps"][rows].max())
            if between_ps > max(self.least_ps, self._jitter_ps):
                return True
            if own["host_ps"][rows].max() > self.usual_ps:
                return True
        return False

    @cached_property
    def _jitter_ps(self) -> float:
        """The longest delay that the usual noise of launches gives, as from an uneven loader."""
        pauses_ps = [own["pause_ps"] for own in some_cores(self._steps.values())]
        times = np.full((len(pauses_ps), max(map(len, pauses_ps))), np.nan)
        for row, own in enumerate(pauses_ps):
            times[row, : len(own)] = own
        return model.least_pause(times)

    def _recurs(self, group: Rows, name: str) -> bool:
        """Whether, on some core, these delays come back every few steps."""
        for core, rows in group.items():
            numbers, delays_ps = self._steps[core]["step"], self._steps[core][name]
            long = numbers[rows]
            # Delays in a row are one event, such as a checkpoint that is saved in stages, unless
            # they are much of the capture.
            if len(long) > 2 and 3 * len(long) >= len(numbers):
                return True
            starts = long[np.diff(long, prepend=-3) > 1]
            if len(starts) > 1 and (period := arrays.median(np.diff(starts))) <= LONGEST_CYCLE:
                # Two events recur if no third could show: it was due outside the capture, or in a
                # step with a longer delay, such as a checkpoint.
                due = (numbers == starts[0] - period) | (numbers == starts[-1] + period)
                is_hidden = delays_ps[due & (numbers >= 0)] > delays_ps[rows].max()
                if len(starts) > 2 or is_hidden.all():
                    return True
        return False
