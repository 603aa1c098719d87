"""What real jobs and their folders hold, though no machine is at fault.

A `run` numbers a run of the step's module, from 0. A pause or an eval comes just before it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkpoint:
    """One pause, on every host or on `only_host`. Hosts' pauses differ by up to `spread` of it."""

    run: int
    pause_ms: float
    only_host: int | None = None
    spread: float = 0.0


@dataclass(frozen=True)
class Eval:
    """Another module runs `batches` times in a row on every device, for `total_ms` in all.

    It does so once, or again after each `every` steps.
    """

    run: int
    total_ms: float
    batches: int = 1
    every: int | None = None

    def runs(self, count: int) -> range:
        """Of a job's `count` runs, those that it comes before."""
        if self.every:
            return range(self.run % self.every, count, self.every)
        return range(self.run, self.run + 1)


@dataclass(frozen=True)
class TwoCompilations:
    """Odd runs are of a second compilation, whose compute ops take `factor` times as long."""

    factor: float = 1.0


@dataclass(frozen=True)
class UnevenLoad:
    """Each chip's load is drawn anew in each step, with a log-normal `sigma`, as with experts.

    The load stretches a `share` of the compute ops.
    """

    sigma: float
    share: float = 1.0


@dataclass(frozen=True)
class ExtraWork:
    """One slice starts each step with an op that the others don't run."""

    slice_id: int
    op_ms: float


@dataclass(frozen=True)
class OtherRun:
    """One host's file is from a later run, whose compute ops take `factor` times as long."""

    replaces: int
    later_s: float = 86_400.0
    factor: float = 1.2
    recompiled: bool = False  # whether that run had other program ids


@dataclass(frozen=True)
class CopiedFile:
    """One host's file is missing, and a copy of another host's is there in its place."""

    original: int
    replaces: int
    renamed: bool = False  # whether the copy has the missing host's name


Mess = Checkpoint | Eval | TwoCompilations | UnevenLoad | ExtraWork | OtherRun | CopiedFile
