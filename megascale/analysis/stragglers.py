"""Find hosts that compute or launch later than their peers. This needs no common clock."""

from dataclasses import dataclass

import numpy as np

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.job import Job
from megascale.analysis.steps import MATERIAL

# A host must be late in most of its steps: a low quantile ignores pauses that come and go.
_USUAL = 0.25
_NOTICEABLE = 0.015  # of the step
_FEWEST_STEPS = 2


@dataclass(frozen=True)
class Straggler:
    host: int
    cause: str  # "slow_chip", "late_launch" or "untraced_chip"
    cores: list[int]  # the slow ones, or those that wait for the untraced one
    own_ms: float  # in a step: its compute, its gap before launching, or that waiting
    peers_ms: float
    excess_ms: float
    late_steps: int
    steps: int
    is_steady: bool  # late in most steps, not now and then


@dataclass(frozen=True)
class Pauses:
    """Late steps that belong to no one host."""

    count: int
    hosts: int
    mean_ms: float
    per_step_ms: float


@dataclass(frozen=True)
class Lateness:
    stragglers: list[Straggler]
    pauses: Pauses | None
    tested: bool  # whether there were hosts and steps enough to compare

    @property
    def is_of_a_slice(self) -> bool:
        """The late chip is on one of these hosts, and nothing shows which."""
        return len(self.stragglers) > 1 and self.stragglers[0].cause == "untraced_chip"


@dataclass(frozen=True)
class _Core:
    host: int
    core: int
    parts: Array  # rows: compute and launch gap; columns: steps


def find_lateness(job: Job) -> Lateness:
    """Waiting in a collective is what the others do, so only a core's own work is compared."""
    cores = []
    for host, core in job.stepping_cores:
        steps = job.core_steps(host, core)
        if arrays.rows_of(steps) >= _FEWEST_STEPS:
            cores.append(
                _Core(host, core, np.stack([steps["compute_ps"], steps["launch_gap_ps"]]) / 1e9)
            )
    if len(cores) < 2 or not job.step:
        return Lateness([], None, False)
    step_ms, hosts = job.step.step_ms, np.array([core.host for core in cores])
    usual = np.array([np.quantile(c.parts, _USUAL, axis=1, method="lower") for c in cores])
    middle = np.array([np.median(core.parts, axis=1) for core in cores])
    own_work = np.concatenate([c.parts.sum(axis=0) - np.median(c.parts.sum(axis=0)) for c in cores])
    noise_ms = 1.5 * float(np.median(np.abs(own_work)))
    alone = len(set(hosts.tolist())) == 1
    found, late = [], {}
    for host, rows in arrays.groups(hosts).items():
        # One host's chips can still be compared with each other.
        peers = rows if alone else np.flatnonzero(hosts != host)
        base = np.quantile(usual[peers], 0.5, axis=0, method="lower")
        normal = np.quantile(middle[peers], 0.5, axis=0, method="lower")
        steady = (usual[rows] - base).sum(axis=1)
        is_steady = steady.max() > max(_NOTICEABLE * step_ms, 2 * noise_ms)
        over = [cores[row].parts.sum(axis=0) - normal.sum() for row in rows.tolist()]
        worst = int(np.argmax(steady if is_steady else [excess.mean() for excess in over]))
        pause = over[worst] > max(2 * _NOTICEABLE * step_ms, 6 * noise_ms)
        mean = cores[rows[worst]].parts.mean(axis=1)
        part = int(np.argmax(usual[rows[worst]] - base if is_steady else mean - normal))
        slow = rows[steady > steady.max() / 2] if is_steady else rows[worst : worst + 1]
        excess = np.median(over[worst]) if is_steady else over[worst].mean()
        described = Straggler(
            host=host,
            cause=("slow_chip", "late_launch")[part],
            cores=[cores[row].core for row in slow.tolist()],
            own_ms=float(mean[part]),
            peers_ms=float(normal[part]),
            excess_ms=max(float(excess), 0.0),
            late_steps=int((over[worst] > steady.max() / 2).sum() if is_steady else pause.sum()),
            steps=len(pause),
            is_steady=bool(is_steady),
        )
        if is_steady:
            found.append(described)
        elif pause.any():
            late[host] = (described, over[worst][pause])
    if not alone and (repeater := _repeater(late, len(job.hosts))) is not None:
        found.append(late.pop(repeater)[0])
    found.sort(key=lambda straggler: -straggler.excess_ms)
    # Hosts that differ by little are noise when there are several, with none standing out.
    clear = [s for s in found if s.excess_ms >= MATERIAL * step_ms]
    alone_in_it = len(found) == 1 or (found and found[0].excess_ms > 2 * found[1].excess_ms)
    stragglers = clear or _held_slice(job, step_ms) or found[: bool(alone_in_it)]
    return Lateness(stragglers, _pauses(late), not alone)


def _held_slice(job: Job, step_ms: float) -> list[Straggler]:
    """The hosts of a slice with a slow chip that was not traced.

    The slice waits for that chip at its in-slice collectives, and the others for it at DCN's. A
    slow link holds up its host's neighbours in the same way, but not the host itself.
    """
    if not (job.hosts_with_untraced_cores and job.is_whole and job.topology.slice_count):
        return []
    steps = [job.core_steps(host, job.first_core(host)) for host in range(len(job.hosts))]
    size = len(job.hosts) // job.topology.slice_count
    if min(map(arrays.rows_of, steps)) < _FEWEST_STEPS:
        return []
    usual_ms = np.array([np.quantile(s["ici_ps"], _USUAL, method="lower") for s in steps]) / 1e9
    ici_ms, stall_ms = (
        np.array([np.median(s[part]) for s in steps]) / 1e9 for part in ("ici_ps", "dcn_stall_ps")
    )
    held, others = np.split(np.argsort(-usual_ms), [size])
    if not len(held) or not len(others):
        return []
    normal_ms = float(np.median(ici_ms[others]))
    margin_ms = usual_ms[held].min() - ici_ms[others].max()
    excess_ms = float(ici_ms[held].min()) - normal_ms
    if margin_ms < max(MATERIAL * step_ms, excess_ms / 2) or (
        np.median(stall_ms[others]) - stall_ms[held].max() < excess_ms / 2
    ):
        return []
    return [
        Straggler(
            host=host,
            cause="untraced_chip",
            cores=list(job.hosts[host].cores),
            own_ms=float(ici_ms[host]),
            peers_ms=normal_ms,
            excess_ms=excess_ms,
            late_steps=arrays.rows_of(steps[host]),
            steps=arrays.rows_of(steps[host]),
            is_steady=True,
        )
        for host in sorted(held.tolist())
    ]


def _repeater(late: dict[int, tuple[Straggler, Array]], hosts: int) -> int | None:
    """A host that is late only now and then is still a straggler, if chance can't explain it."""
    counts = {host: len(pauses) for host, (_, pauses) in late.items()}
    host = max(counts, key=counts.__getitem__, default=None)
    if host is None or counts[host] < 0.9 * sum(counts.values()):
        return None
    return host if counts[host] >= 4 and hosts ** (1.0 - counts[host]) < 0.005 else None


def _pauses(late: dict[int, tuple[Straggler, Array]]) -> Pauses | None:
    if not late:
        return None
    lengths = np.concatenate([pauses for _, pauses in late.values()])
    per_step = sum(pauses.sum() / host.steps for host, pauses in late.values())
    # Pauses of several hosts in one step overlap, so a step loses no more than the longest.
    return Pauses(
        len(lengths), len(late), float(lengths.mean()), float(min(per_step, lengths.max()))
    )
