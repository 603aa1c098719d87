"""Name the sharding mistakes in a compiled step, alone or against a base."""

from megascale.diagnose.mistakes.alone import mistakes_in
from megascale.diagnose.mistakes.changed import mistakes_since, workload_growth
from megascale.diagnose.mistakes.step import CompiledStep

__all__ = ["CompiledStep", "mistakes_in", "mistakes_since", "workload_growth"]
