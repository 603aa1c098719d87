"""The table of modules: how often each ran, and for how long."""

from collections import Counter

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job
from megascale.analysis.steps.cut import is_whole_run
from megascale.model.results.base import Row
from megascale.model.summary import HostSummary
from megascale.model.tables.modules import MODULES
from megascale.model.tables.schema import from_rows

_SUMS = ("program", "cores", "runs", "total_ps", "whole", "whole_ps")


def modules_table(job: Job) -> pa.Table:
    sums: dict[str, Counter[str]] = {}
    programs: Counter[str] = Counter()
    for host in job.hosts:
        programs |= Counter(program.module for program in host.programs)
        own = host.tables.get("module_sums") or module_sums(host)
        for program, *values in zip(*(own[name].tolist() for name in _SUMS), strict=True):
            counted = dict(zip(_SUMS[1:], values, strict=True))
            sums.setdefault(host.programs[program].module, Counter()).update(counted)
    found: list[Row] = [
        {
            "module": name,
            "runs": round(own["runs"] / own["cores"]),
            "mean_ms": (own["whole_ps"] or own["total_ps"]) / (own["whole"] or own["runs"]) / 1e9,
            "total_ms": own["total_ps"] / own["cores"] / 1e9,
            "programs": programs[name],
        }
        for name, own in sums.items()
        if own["runs"]
    ]
    return from_rows(MODULES, sorted(found, key=lambda row: -row["total_ms"]))


def module_sums(host: HostSummary) -> Columns:
    """A row for each module on each core. `program` is any one compilation of the module."""
    _, codes = np.unique([program.module for program in host.programs], return_inverse=True)
    found = []
    for rows in arrays.slices(host.tables["runs"]["core"]):
        runs = arrays.select(host.tables["runs"], rows)
        if runs["core"][0] not in host.second_cores:
            for own in arrays.groups(codes[runs["program"]]).values():
                found.append((runs["program"][own[0]], *_of_core(host, runs, own)))
    return dict(zip(_SUMS, np.array(found, np.int64).reshape(-1, len(_SUMS)).T, strict=True))


def _of_core(host: HostSummary, runs: Columns, own: Array) -> tuple[int, ...]:
    """The _SUMS after `program`, for the module whose rows among the core's `runs` are `own`."""
    if host.is_part:  # its last run has no length, and only closes the last step
        own = own[runs["duration_ps"][own] > 0]
    if not len(own):
        return 0, 0, 0, 0, 0
    duration_ps = runs["duration_ps"][own]
    whole_ps = duration_ps[is_whole_run(host, runs, own)]
    return 1, len(own), duration_ps.sum(), len(whole_ps), whole_ps.sum()
