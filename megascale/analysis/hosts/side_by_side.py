"""Line the devices' steps up in one table, since hosts start capturing in different steps."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.hosts.clocks import Clocks
from megascale.analysis.hosts.model import row_means
from megascale.analysis.hosts.strays import own_devices
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import Core, CoreSteps, Steps
from megascale.model.topology import slice_of

Values = Callable[[CoreSteps], Array]  # gives a value for each of a core's steps


class SideBySide(Struct, frozen=True):
    """A row for each JAX device, and a column for each run of the step's module."""

    devices: list[Core]  # a megacore chip is one device, and goes by its first core
    hosts: Array  # of each device
    first_columns: Array  # where each device's first run goes
    columns: int
    host_count: int

    @classmethod
    def of(cls, job: Job, clocks: Clocks) -> "SideBySide":
        runs, by_host = job.regular.whole_runs, dict[int, Steps]()
        for (host, core), its_runs in runs.items():
            if core not in job.hosts[host].second_cores:
                by_host.setdefault(host, {})[host, core] = its_runs
        leads = {host: next(iter(own.values())) for host, own in by_host.items()}
        longest = max(leads, key=lambda host: leads[host].count, default=0)
        firsts = {}
        for host, own in by_host.items():
            # Hosts end their runs together, and one host's devices start theirs together.
            shift_ps = clocks.shift_ps(host) - clocks.shift_ps(longest)
            first = _runs_apart(leads[longest], leads[host], "run_end_ps", shift_ps)
            for device, its_runs in own.items():
                firsts[device] = first + _runs_apart(leads[host], its_runs, "start_ps", 0)
        devices = list(firsts)
        first_columns = np.array(list(firsts.values()), int) - min(firsts.values(), default=0)
        every = (*runs.values(), *job.regular.all_gaps.values())
        last_run = max((steps["run"][-1] for steps in every), default=0)
        columns = int(first_columns.max(initial=0) + last_run + 1)
        return cls(
            devices,
            np.array([host for host, _ in devices], int),
            first_columns,
            columns,
            len(job.hosts),
        )

    def table(self, steps: Steps, values: Values) -> Array:
        """Each step's value in its device's row and its run's column. The rest is NaN."""
        places = {place: place for place in range(len(self.devices))}
        return self._filled(len(places), places, steps, values)

    def host_table(self, steps: Steps, values: Values) -> Array:
        """As `table`, but with a row for each host, which holds its first device's values."""
        firsts = arrays.run_starts(self.hosts)
        places = dict(zip(self.hosts[firsts].tolist(), firsts.tolist(), strict=True))
        return self._filled(self.host_count, places, steps, values)

    def host_means(self, table: Array) -> Array:
        """Turn a table with a row for each device into one with each host's mean."""
        means = np.full((self.host_count, self.columns), np.nan)
        for rows in arrays.slices(self.hosts):
            means[self.hosts[rows.start]] = row_means(table[rows].T)
        return means

    def _filled(self, size: int, places: dict[int, int], steps: Steps, values: Values) -> Array:
        found = np.full((size, self.columns), np.nan)
        for row, place in places.items():
            if (own := steps.get(self.devices[place])) is not None:
                found[row, self.first_columns[place] :][own["run"]] = values(own)
        return found


def _runs_apart(lead: CoreSteps, own: CoreSteps, moment: str, shift_ps: int) -> int:
    """What to add to `own`'s run numbers to get `lead`'s, taking their closest runs to be one."""
    if own is lead:
        return 0
    times_ps = own[moment] + shift_ps
    place = arrays.nearest(lead[moment], times_ps)
    closest = np.abs(lead[moment][place] - times_ps).argmin()
    return int(lead["run"][place[closest]] - own["run"][closest])


def host_slices(job: Job) -> Array:
    """Each host's slice: by its device ids, or else by the order of the hosts' names. Or -1."""
    recorded = [slice_of(ids[0]) if len(ids := own_devices(h)) else -1 for h in job.hosts]
    if max(recorded) >= 0 or len(job.hosts) != job.topology.host_count:
        return np.array(recorded, int)
    return np.array([slice_of(job.topology.devices_of(h)[0]) for h in range(len(job.hosts))], int)
