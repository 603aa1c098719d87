"""Score verdicts against the simulator's truth, over random jobs. All timing is simulated.

python -m benchmarks.accuracy [--jobs 1000] [--first-seed 22000] [--small] [--whatif] [--partial]

Odd seeds draw a messy job and even seeds a clean one. The rules were developed on seeds under
22000, so the default seeds are a fair test. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

import megascale
import simulator
from simulator.random_mess import KINDS, mess_kinds

TARGETS = {"Clean": 0.98, "Messy": 0.95}  # the share with the right verdict and hosts


@dataclass
class Outcome:
    seed: int
    right: bool
    hidden: bool  # it is wrong because the capture can't show the cause, and the verdict says so
    near_miss: bool  # it is wrong, and the truth is within a tenth of a threshold
    innocents: set[str]
    description: str
    errors: dict[str, float] = field(default_factory=dict)  # as shares of the true figure


def draw(seed: int, small: bool) -> simulator.Job:
    return simulator.draw_messy(seed, small) if seed % 2 else simulator.draw(seed, small)


def in_full(job: simulator.Job) -> simulator.Job:
    """The same job with every chip traced, and with the hosts' records of transfers."""
    records = "transport" if job.host_records == "none" else job.host_records
    return replace(job, one_chip=False, host_records=records)


def try_job(job: simulator.Job, whatif: bool = False) -> Outcome:
    run = simulator.simulate(job)
    with tempfile.TemporaryDirectory() as folder:
        run.write(folder)
        result = megascale.analyze(folder, cache=False, jobs=1, link_gbps=job.link_gbps)
    outcome = score(run.truth, result)
    if whatif:
        outcome.errors |= whatif_errors(run.truth, result)
    return outcome


def score(truth: simulator.Truth, result: megascale.Result) -> Outcome:
    verdict, lost = result.verdict, set(truth.lost_hosts)
    in_findings = {host for finding in result.findings for host in finding.hosts}
    right = verdict.kind == truth.kind and set(verdict.hosts) == set(truth.hosts) - lost
    hidden = not right and truth.kind in verdict.untested
    if truth.kind in ("straggler", "slow_link") and right:
        right = in_findings >= set(truth.finding_hosts) - lost
    if lost:
        # With a host's file gone, it is also right to say that the true cause can't be tested.
        noticed = any(p.kind in ("other_run", "duplicate_host") for p in result.problems)
        cause_is_lost = bool(lost.intersection(truth.hosts))
        honest = hidden and (cause_is_lost or verdict.kind == "undetermined")
        says_untested = "straggler" in (verdict.kind, *verdict.untested)
        right = (right or honest) and noticed and says_untested
    return Outcome(
        seed=truth.job.seed,
        right=right,
        hidden=hidden and not right,
        near_miss=not right and not hidden and truth.margin is not None and truth.margin < 0.1,
        innocents=in_findings.union(verdict.hosts) - suspects(truth.job),
        description=(
            f"{truth.kind} {list(truth.hosts)} read as {verdict.kind} {verdict.hosts};"
            f" {truth.margin or 0:.0%} from the nearest threshold, {truth.nearest}"
        ),
        errors={"step_ms": result.step.step_ms / truth.step_ms - 1},
    )


def whatif_errors(truth: simulator.Truth, result: megascale.Result) -> dict[str, float]:
    doubled_ms = result.whatif(bandwidth=2).predicted_step_ms
    errors = {"--bandwidth 2": doubled_ms / truth.step_ms_with_double_bandwidth - 1}
    for fault, cost_ms in zip(truth.job.faults, truth.fault_costs_ms, strict=True):
        host = truth.job.host_name(fault.host) if hasattr(fault, "host") else None
        if host in truth.hosts and host not in truth.lost_hosts:
            fixed_ms = result.whatif(fix=host).predicted_step_ms
            errors["--fix"] = fixed_ms / (truth.step_ms - cost_ms) - 1
    return errors


def suspects(job: simulator.Job) -> set[str]:
    """Hosts with a fault. With two slices, a slow link can't be told from its partner's."""
    hosts = {fault.host for fault in job.faults if hasattr(fault, "host")}
    if job.slices == 2:
        slow = [fault.host for fault in job.faults if isinstance(fault, simulator.SlowLink)]
        hosts |= {(host + job.hosts_per_slice) % job.hosts for host in slow}
    return {job.host_name(host) for host in hosts - job.lost_hosts}


def report(title: str, outcomes: list[Outcome]) -> bool:
    """Print the scores, and return whether they meet the targets."""
    if not outcomes:
        return True
    print(f"\n{title} jobs")
    for o in outcomes:
        if not o.right or o.innocents:
            kinds = f" ({', '.join(mess_kinds(o.seed))})" if o.seed % 2 else ""
            innocents = f"; INNOCENT: {sorted(o.innocents)}" if o.innocents else ""
            print(f"seed {o.seed}{kinds}: {o.description}{innocents}")
    print(f"Right verdict and hosts: {_right(outcomes)}")
    print(f"  wrong, with the cause listed as untested: {sum(o.hidden for o in outcomes)}")
    print(f"  wrong, within a tenth of a threshold: {sum(o.near_miss for o in outcomes)}")
    innocents = sum(bool(o.innocents) for o in outcomes)
    print(f"Jobs with an innocent host named: {innocents}")
    for kind in KINDS:
        if having := [o for o in outcomes if o.seed % 2 and kind in mess_kinds(o.seed)]:
            print(f"  with {kind:20} {_right(having)}")
    for name in ("step_ms", "--bandwidth 2", "--fix"):
        if errors := [abs(o.errors[name]) for o in outcomes if name in o.errors and not o.hidden]:
            median, p90, worst = np.quantile(errors, [0.5, 0.9, 1])
            print(f"Error of {name}: median {median:.2%}, p90 {p90:.2%}, worst {worst:.2%}")
    return not innocents and np.mean([o.right for o in outcomes]) >= TARGETS.get(title, 0)


def _right(outcomes: list[Outcome]) -> str:
    right = sum(outcome.right for outcome in outcomes)
    return f"{right} of {len(outcomes)} ({right / len(outcomes):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=22000)
    parser.add_argument("--small", action="store_true", help="draw smaller jobs, which are quicker")
    parser.add_argument("--whatif", action="store_true", help="score what-if predictions too")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="also score, apart, captures of one chip a host or with no record of transfers",
    )
    parser.add_argument("--processes", type=int, help="default: one for each CPU")
    options = parser.parse_args()
    jobs = [draw(options.first_seed + number, options.small) for number in range(options.jobs)]
    groups: dict[str, Iterable[simulator.Job]] = {
        "Clean": [in_full(job) for job in jobs if not job.seed % 2],
        "Messy": [in_full(job) for job in jobs if job.seed % 2],
        "Partly captured": [job for job in jobs if options.partial and job != in_full(job)],
    }
    attempt = partial(try_job, whatif=options.whatif)
    with ProcessPoolExecutor(options.processes) as pool:
        met = [report(title, list(pool.map(attempt, group))) for title, group in groups.items()]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
