"""The functions that users call. Each reads, analyses, and wraps the result."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from megascale._common import remote
from megascale._common.errors import InputError
from megascale._common.output import StrPath
from megascale._common.text import decode
from megascale.analysis.estimate.dump import estimate
from megascale.analysis.job import Job
from megascale.diagnose.diagnosis import diagnose
from megascale.export.inputs import Inputs
from megascale.gates import budgets as budget_gates
from megascale.gates import compare as comparison
from megascale.gates.saved import load_saved
from megascale.hlo.dump import holds_hlo, load_dump
from megascale.model.hardware import LinkOptions
from megascale.model.tables.identity import GROUPINGS
from megascale.read.discover import Capture, discover, head_of, local_file
from megascale.results import Check, Comparison, Estimate, Profile, Result
from megascale.summary.run.all_hosts import summarize_hosts

Paths = StrPath | Sequence[StrPath]
Side = StrPath | Result | Estimate

_FOR_DUMPS = ("machine", "link_gbps", "cores_per_host", "step_module")


def _listed(paths: Paths) -> list[StrPath]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.path.expanduser(path) for path in given]


def analyze(
    paths: Paths,
    *,
    by: str = "collective",
    run: str | None = None,
    hlo: StrPath | None = None,
    step_module: str | None = None,
    machine: str | None = None,
    link_gbps: float | None = None,
    cores_per_host: int | None = None,
    jobs: int | None = None,
    cache: bool = True,
    ray: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Analyse a profile: folders, files, archives or gs:// addresses.

    The options are those of `megascale analyze`. `progress` is called with the hosts done and
    the hosts in all. Raises InputError if no host is usable.
    """
    if by not in GROUPINGS:
        raise InputError("by", f"{by} is not one of {', '.join(GROUPINGS)}", "", "bad_option")
    options = LinkOptions(machine, link_gbps, cores_per_host)
    inputs = Inputs(_listed(paths), run, hlo, jobs, cache, progress)
    with inputs.capture() as capture:
        hosts, problems = summarize_hosts(capture, hlo, jobs, cache, ray, progress)
    job = Job.of(hosts, options, step_module)
    return Result(capture.label, inputs, diagnose(job, capture.problems + problems), by)


def analyze_hlo(
    path: StrPath,
    *,
    step_module: str | None = None,
    machine: str | None = None,
    link_gbps: float | None = None,
    cores_per_host: int | None = None,
) -> Estimate:
    """Estimate the table from an XLA dump folder or one HLO file, before any run."""
    options = LinkOptions(machine, link_gbps, cores_per_host)
    return Estimate(
        os.fspath(path), estimate(load_dump(os.path.expanduser(path)), options, step_module)
    )


def load(paths: Paths, *, run: str | None = None) -> Profile:
    """Open a profile, to read its events, or an HLO dump, to read its instructions."""
    given = _listed(paths)
    try:
        return Profile(given, discover(given, run))
    except InputError as error:
        if error.kind != "not_a_profile" or not all(holds_hlo(Path(path)) for path in given):
            raise
    return Profile(given, Capture(", ".join(map(str, given))))


def compare(
    base: Side, new: Side, *, threshold: float = comparison.DEFAULT_THRESHOLD, **options: Any
) -> Comparison:
    """Compare two profiles or two dumps, each a path, a saved JSON result or a result.

    `threshold` is a fraction of the base. `options` are those of `analyze`, for both sides.
    """
    sides = (result_document(side, **options) for side in (base, new))
    return Comparison(comparison.compare(next(sides), next(sides), threshold))


def check(
    source: Side,
    *,
    max_step_ms: float | None = None,
    max_stall_share: float | str | None = None,
    max_bytes_per_step: float | str | None = None,
    max_link_share: float | str | None = None,
    max_hbm_bytes: float | str | None = None,
    max_ici_bytes: float | str | None = None,
    max_ici_share: float | str | None = None,
    min_flops_utilization: float | str | None = None,
    min_hbm_utilization: float | str | None = None,
    forbid: str | Sequence[str] = (),
    config: StrPath | None = None,
    **options: Any,
) -> Check:
    """Hold a profile, a dump or a saved result to budgets.

    Budgets given here override those of `[tool.megascale]` in `config`, which by default is the
    nearest pyproject.toml. `options` are those of `analyze`.
    """
    given = {
        "max_step_ms": max_step_ms,
        "max_stall_share": max_stall_share,
        "max_bytes_per_step": max_bytes_per_step,
        "max_link_share": max_link_share,
        "max_hbm_bytes": max_hbm_bytes,
        "max_ici_bytes": max_ici_bytes,
        "max_ici_share": max_ici_share,
        "min_flops_utilization": min_flops_utilization,
        "min_hbm_utilization": min_hbm_utilization,
        "forbid": forbid,
    }
    budgets = budget_gates.configured_budgets(Path(config) if config else None)
    budgets |= budget_gates.parse_budgets(given, "")
    return Check(budget_gates.check(result_document(source, **options), budgets))


def result_document(side: Side, **options: Any) -> dict[str, Any]:
    """The JSON result of whatever a gate was given, told by content."""
    if isinstance(side, Result | Estimate):
        return side.to_dict()
    local = Path(os.path.expanduser(side))
    is_file = not remote.is_remote(side) and local.is_file()
    head = decode(head_of(local_file(str(local)))) if is_file else ""
    own_keys = r'"(?:schema_version|capture|collectives)"\s*:'
    if head.lstrip().startswith("{") and re.search(own_keys, head):
        return load_saved(local)
    try:
        return analyze(side, **options).to_dict()
    except InputError as error:
        if error.kind != "not_a_profile" or not (is_file or (local.is_dir() and holds_hlo(local))):
            raise
    try:
        return analyze_hlo(side, **{k: v for k, v in options.items() if k in _FOR_DUMPS}).to_dict()
    except InputError as error:
        if error.kind != "not_hlo":
            raise
        cause = "this is not a profile, an HLO dump or a saved JSON result"
        raise InputError(side, cause, "Check the path.", "not_a_profile") from error
