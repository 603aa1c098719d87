"""Hold the job's steps core by core, and find their usual values and the mean step.

The cores' tables are never joined into one: for 1,000 hosts, that would copy gigabytes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale._common.means import ratio
from megascale.model.results.steps import Step
from megascale.model.tables.schema import as_views
from megascale.model.tables.steps import CORE_STEPS
from megascale.model.tables.summary import STEP_PARTS

Core = tuple[int, int]  # the host's place in the job, and the number of the core's plane


class CoreSteps(Mapping[str, Array]):
    """Some rows of one core's table of steps. They are picked from a column when it is read."""

    def __init__(self, table: Columns, rows: slice | Array = slice(None)):
        self._table, self._rows = table, rows
        self.count = len(table["run"][rows])
        self._totals: dict[str, int] = {}

    def __getitem__(self, name: str) -> Array:
        return self._table[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def total(self, name: str) -> int:
        if name not in self._totals:
            self._totals[name] = int(self[name].sum())
        return self._totals[name]

    def mean(self, name: str) -> float:
        return self.total(name) / self.count

    def variance(self, name: str) -> float:
        deviations = self[name] - self.mean(name)
        return float((deviations * deviations).sum()) / (self.count - 1)

    def only(self, wanted: slice | Array) -> "CoreSteps":
        rows = np.arange(len(self._table["run"]))[self._rows][wanted]
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:  # reading a slice copies nothing
            return CoreSteps(self._table, slice(rows[0], rows[-1] + 1))
        return CoreSteps(self._table, rows)


Steps = dict[Core, CoreSteps]  # in order of host and core. A core with no step is left out
NO_STEPS = CoreSteps(as_views(CORE_STEPS) | {"is_interrupted": np.zeros(0, bool)})


def steps_where(steps: Steps, wanted: Callable[[CoreSteps], Array]) -> Steps:
    chosen = {}
    for core, own in steps.items():
        if (rows := wanted(own)).any():
            chosen[core] = own if rows.all() else own.only(rows)
    return chosen


def joined(steps: Steps, name: str) -> Array:
    """One column of all the cores, end to end."""
    return np.concatenate([own[name] for own in steps.values()] or [np.zeros(0, np.int64)])


def host_counts(steps: Steps, hosts: int) -> Array:
    """How many steps each host has, summed over its cores."""
    return _by_host(steps, [own.count for own in steps.values()], hosts)


def host_means(steps: Steps, name: str, hosts: int) -> Array:
    """The mean of a column on each host. NaN for a host that has no step."""
    totals = _by_host(steps, [own.total(name) for own in steps.values()], hosts)
    return ratio(totals, host_counts(steps, hosts))


def _by_host(steps: Steps, of_cores: list[int], hosts: int) -> Array:
    return arrays.sums_by(np.array([host for host, _ in steps], int), np.array(of_cores), hosts)


def job_mean(steps: Steps, name: str) -> float:
    total = sum(own.total(name) for own in steps.values())
    return total / sum(own.count for own in steps.values())


def own_gaps_ps(steps: Mapping[str, Array]) -> Array:
    """Each step's launch gap, without the time in barrier-cores, which waits for another core."""
    gaps_ps: Array = np.minimum(steps["launch_gap_ps"], steps["idle_ps"] - steps["barrier_ps"])
    return gaps_ps


def lower_median(values: Array) -> Any:
    """The median, or the lower of two middle values. Pauses only add time, so that one is safer."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle)[middle]


def lower_medians(groups: Array, values: Array) -> Array:
    """For each row, the `lower_median` of its group's values."""
    medians = np.empty_like(values)
    for rows in arrays.groups(groups).values():
        medians[rows] = lower_median(values[rows])
    return medians


def usual_by_compilation(steps: Steps, name: str) -> Array:
    """Each compilation's `lower_median` of a column, over all cores. Index it by `compilation`."""
    parts: dict[int, list[Array]] = defaultdict(list)
    for own in steps.values():
        codes, values = own["compilation"], own[name]
        if (codes == codes[0]).all():  # as is usual, and it spares a sort
            parts[int(codes[0])].append(values)
        else:
            for code, rows in arrays.groups(codes).items():
                parts[code].append(values[rows])
    usual = np.full(max(parts, default=0) + 1, np.nan)
    for code, each in parts.items():
        usual[code] = lower_median(np.concatenate(each))
    return usual


def stdev_ms(steps: Steps, part: str) -> float | None:
    """How much the part varies from step to step, on the median core. None if none has two."""
    variances = [own.variance(f"{part}_ps") for own in steps.values() if own.count > 1]
    return float(np.sqrt(arrays.median(variances))) / 1e9 if variances else None


def mean_step(steps: Steps, module: str, basis: str, uncertainty_ms: float | None) -> Step | None:
    """Its `dcn_bytes` follow XProf's formula. `Job.step` corrects them."""
    if not steps:
        return None
    parts: dict[str, Any] = {
        f"{part}_ms": job_mean(steps, f"{part}_ps") / 1e9 for part in STEP_PARTS
    }
    return Step(
        count=round(arrays.median([own.count for own in steps.values()])),
        step_ms=sum(parts.values()),
        module=module,
        stdev_ms=stdev_ms(steps, "step"),
        dcn_bytes=job_mean(steps, "sent_bytes"),
        basis=basis,
        barrier_ms=job_mean(steps, "barrier_ps") / 1e9,
        uncertainty_ms=uncertainty_ms,
        **parts,
    )
