"""The table of in-slice collectives."""

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale.analysis.grouping import place_columns, row_keys
from megascale.analysis.job import Job
from megascale.model.tables.identity import OP, grouped
from megascale.model.tables.ops import ICI, ICI_KIND
from megascale.model.tables.schema import from_columns, from_rows


def ici_table(job: Job, by: str = "collective") -> pa.Table:
    ops = {op.key: op for host in job.hosts for op in host.ici_ops}
    number = {key: code for code, key in enumerate(ops)}
    totals = job.stacked("ici")
    own = [np.array([number[op.key] for op in host.ici_ops], int) for host in job.hosts]
    totals["op"] = np.concatenate(
        [codes[host.tables["ici"]["op"]] for codes, host in zip(own, job.hosts, strict=True)]
    )
    keys, row = np.unique(row_keys(totals, "op", len(ops), by), return_inverse=True)
    places, code = np.divmod(keys, max(len(ops), 1))
    cores = np.bincount(row, minlength=len(keys))
    count = np.bincount(row, totals["occurrences"], len(keys)) / cores
    total_ps = np.bincount(row, totals["total_ps"], len(keys)) / cores
    described = from_rows(pa.schema([*OP, ICI_KIND]), [vars(op) for op in ops.values()])
    columns = {
        **place_columns(job.names, places),
        **{name: described[name].take(arrays.to_arrow(code)) for name in described.column_names},
        "occurrences": count.astype(np.int64) if by == "core" else count,
        "total_ms": total_ps / 1e9,
    }
    return arrays.sorted_by(from_columns(grouped(ICI, by), columns), total_ps)
