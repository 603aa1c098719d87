"""Run the analyses of what happens inside a slice, each once and only when it is needed."""

from collections.abc import Callable
from functools import cached_property, partial

import pyarrow as pa
from msgspec import Struct

from megascale.analysis.compute.op_sets import like_ops_table
from megascale.analysis.compute.ops import Ops, measure_ops
from megascale.analysis.compute.roll_ups import ROLL_UPS, roll_up
from megascale.analysis.ici.collectives import ici_table
from megascale.analysis.ici.groups import ici_groups
from megascale.analysis.job import Job
from megascale.diagnose.bottleneck import Bottleneck, find_bottleneck


class InSlice(Struct, dict=True):
    job: Job

    @cached_property
    def ops(self) -> Ops:
        return measure_ops(self.job)

    @cached_property
    def ici(self) -> pa.Table:
        return ici_table(self.job, self.ops.columns)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        return find_bottleneck(self.job, self.ops)

    def table_makers(self, by: str) -> dict[str, Callable[[], pa.Table]]:
        """The tables that users get, by name. Only `ici` can be split by host or core."""
        return {
            "ici": partial(self._ici_by, by),
            "ici_groups": lambda: ici_groups(self.ici),
            "ops": lambda: self.ops.table,
            "like_ops": lambda: like_ops_table(self.ops),
            **{name: partial(self._roll_up, name) for name in ROLL_UPS},
        }

    def _ici_by(self, by: str) -> pa.Table:
        return self.ici if by == "collective" else ici_table(self.job, self.ops.columns, by)

    def _roll_up(self, name: str) -> pa.Table:
        return roll_up(self.ops.columns, name, self.job.step.step_ms if self.job.step else None)
