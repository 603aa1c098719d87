"""The `host_scores` table: each host against its peers, so that a user can check the verdict."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale.analysis.dcn.slow_hosts import SlowLinks
from megascale.analysis.hosts.model import Scores
from megascale.analysis.hosts.stragglers import Comparison, Lateness
from megascale.analysis.job import Job
from megascale.model.tables.schema import from_rows
from megascale.model.tables.steps import HOST_SCORES

_MEASURES = {
    "slow_chip": "compute",
    "late_launch": "launch_gap",
    "slow_copies": "copies",
    "untraced_chip": "ici",
}


def scores_table(job: Job, lateness: Lateness, links: SlowLinks) -> pa.Table:
    """Rows that stand out come first, and then those with the largest excess."""
    comparisons = {_MEASURES[cause]: each for cause, each in lateness.comparisons.items()}
    if links.compared and job.step and job.step.host_dcn_bytes:
        comparisons["link"] = _of_links(links.scores, len(job.hosts), job.step.host_dcn_bytes)
    rows = [row for measure, each in comparisons.items() for row in _rows(job, measure, each)]
    rows += [
        {"host": job.names[each.host], "core": None, "measure": "pauses", "own_ms": None}
        | {"excess_ms": each.excess_ms, "uncertainty_ms": None, "stands_out": each.stands_out}
        | {"score": each.score, "needed_score": each.needed}
        for each in lateness.pausing
    ]
    rows.sort(key=lambda row: (not row["stands_out"], -row["excess_ms"]))
    return from_rows(HOST_SCORES, rows)


def _of_links(logs: Scores, hosts: int, step_bytes: float) -> Comparison:
    """The links' scores, turned into the time that each host's link needs for a step's bytes."""
    own_ms = np.exp(logs.usual + logs.excess) * step_bytes / 1e9
    return Comparison(np.arange(hosts), None, own_ms, logs.from_logs(own_ms))


def _rows(job: Job, measure: str, compared: Comparison) -> Iterator[dict[str, Any]]:
    """A row for each host that could be compared with a peer. It shows the slowest device."""
    scores = compared.scores
    known = np.flatnonzero(np.isfinite(scores.excess[: len(compared.hosts)]))
    for host, places in arrays.groups(compared.hosts[known]).items():
        row = known[places[scores.excess[known[places]].argmax()]]
        excess_ms, error_ms = float(scores.excess[row]), float(scores.error[row])
        yield {
            "host": job.hosts[host].host,
            "core": None if compared.cores is None else int(compared.cores[row]),
            "measure": measure,
            "own_ms": float(compared.own_ms[row]),
            "excess_ms": excess_ms,
            "uncertainty_ms": error_ms,
            "score": excess_ms / error_ms if error_ms else None,
            "needed_score": scores.needed,
            "stands_out": excess_ms > scores.needed * error_ms,
        }
