"""Which hosts and steps an export keeps, from what the user typed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.analysis.job import Job
from megascale.export.shrink import EVERYTHING
from megascale.reread.steps import chosen_steps


def chosen_hosts(names: Sequence[str], given: Sequence[str]) -> list[int]:
    """Each of `given` is a name, or globs with commas between. With none, every host is kept."""
    if not given:
        return list(range(len(names)))
    chosen: set[int] = set()
    for text in given:
        for pattern in [text] if text in names else text.split(","):
            found = {i for i, n in enumerate(names) if n == pattern or fnmatchcase(n, pattern)}
            if not found:
                remedy = f"There are {listing(names, 8)}."
                raise InputError("--hosts", f"no host matches {pattern}", remedy)
            chosen |= found
    return sorted(chosen)


def chosen_window_ps(job: Job, host: int, given: str | None) -> tuple[int, int]:
    """`given` is a count of steps from the middle, or a range of them, as `host` numbers them."""
    if given is None:
        return EVERYTHING
    steps = job.core_steps(host, job.first_core(host))
    first, last = chosen_steps(len(steps["start_ps"]), given)
    margin = int(steps["step_ps"][first]) // 100  # cores start a step a little apart
    end = int(steps["start_ps"][last] + steps["step_ps"][last])
    return int(steps["start_ps"][first]) - margin, end
