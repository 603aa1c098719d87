"""What a result was made from, so that an export can read the same files again."""

from collections.abc import Sequence
from dataclasses import dataclass

from megascale._common.output import StrPath, refuse_inside
from megascale.read.discover import Capture, discover
from megascale.summary.run.all_hosts import Progress


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[StrPath]
    run: str | None
    hlo: StrPath | None
    jobs: int | None
    cache: bool
    progress: Progress | None

    def capture(self) -> Capture:
        return discover(self.paths, self.run)

    def refuse_output_among_them(self, out: StrPath) -> None:
        refuse_inside(out, filter(None, [*self.paths, self.hlo]))
