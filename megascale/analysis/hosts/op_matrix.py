"""Each core's time in each compute op, lined up so that cores can be compared op by op."""

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.analysis.job import Job
from megascale.analysis.steps.parts import Core
from megascale.model.op_catalog import catalog_columns

_SLOWED_SHARE = 2 / 3  # of a chip's compute time must be in ops that are slower


class OpTimes(Struct, frozen=True):
    """The matrices have a row for each core and a column for each op."""

    names: list[str]
    total_ps: Array
    occurrences: Array

    def slowness(self) -> Array:
        """For each core, the log of its slowdown: how many times as long its ops take as is usual.

        It is the slowdown that at least _SLOWED_SHARE of the core's compute shows. Only ops that
        another core also runs count, and a core that has none of those gets NaN.
        """
        shared = (self.total_ps > 0).sum(axis=0) > 1
        total_ps = np.where(self.total_ps > 0, self.total_ps, np.nan)[:, shared]
        if not shared.any():
            return np.full(len(total_ps), np.nan)
        each = np.log(total_ps / np.maximum(self.occurrences[:, shared], 1))
        middle = (np.isfinite(each).sum(axis=0) - 1) // 2
        ratios = each - np.sort(each, axis=0)[middle, np.arange(len(middle))]
        # An op weighs what it would take at the usual speed, so that a slow one doesn't weigh more.
        weights = np.nan_to_num(total_ps / np.exp(ratios))
        order = np.argsort(ratios, axis=1)
        weights = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
        place = (weights < (1 - _SLOWED_SHARE) * weights[:, -1:]).sum(axis=1)
        rows = np.arange(len(ratios))
        return ratios[rows, order[rows, place]].astype(float)


def op_times(job: Job, cores: list[Core]) -> OpTimes:
    """These cores' times in the ops of the step's module, summed over the whole capture."""
    tables = []
    by_catalog: dict[str, list[int]] = {}
    for row, (host, core) in enumerate(cores):
        table = job.hosts[host].tables["core_ops"]
        tables.append(arrays.select(table, table["core"] == core))
        by_catalog.setdefault(job.hosts[host].op_catalog, []).append(row)
    keys: dict[tuple, int] = {}
    columns: dict[int, Array] = {}
    for text, rows in by_catalog.items():
        ops = arrays.distinct(np.concatenate([tables[row]["op"] for row in rows]))
        described = arrays.select(catalog_columns(text), ops)
        places = np.array([keys.setdefault(key, len(keys)) for key in _keys(job, described)], int)
        columns |= {row: places[np.searchsorted(ops, tables[row]["op"])] for row in rows}
    total_ps, occurrences = np.zeros((2, len(cores), len(keys)), np.float32)
    for row, table in enumerate(tables):
        total_ps[row, columns[row]] = table["self_ps"]
        occurrences[row, columns[row]] = table["occurrences"]
    # An eval or another module may take long on every core, and would water the step's ops down.
    of_step = np.array([bool(job.step and module == job.step.module) for _, module, *_ in keys])
    if of_step.any():
        total_ps[:, ~of_step] = 0
    return OpTimes([name for name, *_ in keys], total_ps, occurrences)


def _keys(job: Job, ops: Columns) -> list[tuple]:
    """What makes an op the same on two hosts.

    Slices may have their own ids for one program, so the id counts only if a core ran several.
    """
    names = ["name", "module", "flops", "bytes_accessed"]
    if any(runs["compilation"].any() for runs in job.regular.whole_runs.values()):
        names.append("program_id")
    return list(zip(*(ops[name].tolist() for name in names), strict=True))
