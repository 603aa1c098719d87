"""Score `megascale analyze` against the simulator's truth, over random jobs.

python -m benchmarks.accuracy [--seeds 950000-951999] [--small] [--whatif] [--partial]

All timing is simulated. Odd seeds draw a messy job and even seeds a clean one. Develop rules on
other seeds than the default ones, so that those stay a fair test. The exit status is 1 if a target
is missed.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import simulator
from benchmarks import answers
from simulator.job import host_of
from simulator.random_mess import KINDS, mess_kinds
from simulator.truth import MATERIAL, suspects

TARGETS = {"Clean": 0.98, "Messy": 0.95}  # the share with the right verdict and hosts
NETWORK_KINDS = ("poor_overlap", "slow_network", "bandwidth_bound")
# The error of a split is that of its worst part, as a share of the stall.
SPLIT, OLDER_SPLIT = "the stall's split", "the split from the older record"


@dataclass
class Outcome:
    seed: int
    kind: str  # the true one
    right: bool
    hidden: bool  # it is wrong because the capture can't show the cause, and the verdict says so
    near_miss: bool  # it is wrong, and the truth is within a tenth of a threshold
    innocents: set[str]
    description: str
    errors: dict[str, float] = field(default_factory=dict)  # as shares of the true figure
    slow_copies_found: bool | None = None  # None if copies are not slow


def draw(seed: int, small: bool) -> simulator.Job:
    return simulator.draw_messy(seed, small) if seed % 2 else simulator.draw(seed, small)


def in_full(job: simulator.Job) -> simulator.Job:
    """The same job with every chip traced, and with the hosts' records of transfers."""
    records = "action_graph" if job.host_records == "none" else job.host_records
    return replace(job, one_chip=False, host_records=records)


def try_job(
    job: simulator.Job, whatif: bool = False, checkout: Path | None = None, keep: Path | None = None
) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(keep or scratch, f"{job.seed}-{zlib.crc32(repr(job).encode()):08x}")
        truth = _capture(job, folder)
        whatifs = _whatifs(truth) if whatif else {}
        question = str(folder), job.link_gbps, {name: what for name, (what, _) in whatifs.items()}
        said = _ask_checkout(checkout, question) if checkout else answers.ask(*question)
    outcome = score(truth, said)
    for name, (_, true_ms) in whatifs.items():
        outcome.errors[name] = said["predicted_ms"][name] / true_ms - 1
    return outcome


def _capture(job: simulator.Job, folder: Path) -> simulator.Truth:
    """Write the job's files, unless an earlier run has kept them."""
    kept, run = folder.with_suffix(".truth"), cache(partial(simulator.simulate, job))
    if not kept.exists():
        run().write(folder)
        kept.write_bytes(pickle.dumps({**vars(run().truth), "step_ms_of": None}))
    figures = pickle.loads(kept.read_bytes())
    return simulator.Truth(**figures | {"step_ms_of": lambda changed: run().step_ms_of(changed)})


@cache
def _analyzer(checkout: Path) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, answers.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        text=True,
    )


def _ask_checkout(checkout: Path, question: tuple[Any, ...]) -> answers.Answers:
    process = _analyzer(checkout)
    assert process.stdin and process.stdout
    print(json.dumps(question), file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"{checkout} failed on {question[0]}")
    return json.loads(line)


def _whatifs(truth: simulator.Truth) -> dict[str, tuple[dict[str, Any], float]]:
    """Each prediction's arguments, and the step that the changed job really takes."""
    found: dict[str, tuple[dict[str, Any], float]] = {
        "--bandwidth 2": ({"bandwidth": 2}, truth.step_ms_with_double_bandwidth)
    }
    for fault, cost_ms in zip(truth.job.faults, truth.fault_costs_ms, strict=True):
        if (host := host_of(fault)) is not None and host not in truth.job.lost_hosts:
            name = truth.job.host_name(host)
            if name in truth.hosts:
                found["--fix"] = {"fix": name}, truth.step_ms - cost_ms
    return found


def score(truth: simulator.Truth, said: answers.Answers) -> Outcome:
    job, lost = truth.job, set(truth.lost_hosts)
    in_findings = {host for _, hosts in said["findings"] for host in hosts}
    copies_found = any(kind == "slow_copies" for kind, _ in said["findings"])
    true_hosts = set(truth.hosts) - lost
    right = said["kind"] == truth.kind
    if truth.slow_copies and truth.kind in NETWORK_KINDS:
        # No verdict means "every host's copies are slow", so the finding has to say it.
        right = said["kind"] in NETWORK_KINDS and copies_found
    right = right and set(said["hosts"]) == true_hosts and in_findings >= true_hosts
    hidden = not right and truth.kind in said["untested"]
    if lost:
        # With a host's file gone, it is also right to say that the true cause can't be tested.
        noticed = bool({"other_run", "duplicate_host"}.intersection(said["problems"]))
        cause_is_lost = bool(lost.intersection(truth.hosts))
        honest = hidden and (cause_is_lost or said["kind"] == "undetermined")
        says_untested = "straggler" in (said["kind"], *said["untested"])
        right = (right or honest) and noticed and says_untested
    faulty = {job.host_name(host) for host in suspects(job, list(job.faults))} - lost
    return Outcome(
        seed=job.seed,
        kind="slow copies on all" if truth.slow_copies and not truth.hosts else truth.kind,
        right=right,
        hidden=hidden and not right,
        near_miss=not right and not hidden and truth.margin is not None and truth.margin < 0.1,
        innocents=in_findings.union(said["hosts"]) - faulty,
        description=(
            f"{truth.kind} {list(truth.hosts)} read as {said['kind']} {said['hosts']};"
            f" {truth.margin or 0:.0%} from a threshold, in {truth.nearest};"
            f" faults: {', '.join(type(fault).__name__ for fault in job.faults) or 'none'}"
        ),
        errors={"step_ms": said["step_ms"] / truth.step_ms - 1, **_split_error(truth, said)},
        slow_copies_found=copies_found if truth.slow_copies else None,
    )


def _split_error(truth: simulator.Truth, said: answers.Answers) -> dict[str, float]:
    """Where the stall matters, and every host has a record to split it by."""
    parts = said["dcn_stall_parts"]
    recorded = truth.job.host_records not in ("transport", "none") and not truth.lost_hosts
    if not parts or not recorded or truth.dcn_stall_ms < MATERIAL * truth.step_ms:
        return {}
    stall_ms = sum(parts.values())
    errors = (
        abs(parts[f"{name}_ms"] / stall_ms - true_ms / truth.dcn_stall_ms)
        for name, true_ms in truth.dcn_stall_parts_ms.items()
    )
    return {OLDER_SPLIT if truth.job.host_records == "older" else SPLIT: max(errors)}


def report(title: str, outcomes: list[Outcome]) -> bool:
    """Print the misses and the scores, and return whether they meet the targets."""
    if not outcomes:
        return True
    print(f"\n{title} jobs")
    for o in outcomes:
        if not o.right or o.innocents:
            kinds = f" ({', '.join(mess_kinds(o.seed))})" if o.seed % 2 else ""
            innocents = f"; INNOCENT: {sorted(o.innocents)}" if o.innocents else ""
            print(f"seed {o.seed}{kinds}: {o.description}{innocents}")
        if o.errors.get(SPLIT, 0) > 0.1:
            print(f"seed {o.seed}: the stall's split is {o.errors[SPLIT]:.0%} off")
    print(f"Right verdict and hosts: {_share(o.right for o in outcomes)}")
    print(f"  wrong, with the cause listed as untested: {sum(o.hidden for o in outcomes)}")
    print(f"  wrong, within a tenth of a threshold: {sum(o.near_miss for o in outcomes)}")
    for kind, _ in Counter(o.kind for o in outcomes).most_common():
        print(f"  truly {kind:20} {_share(o.right for o in outcomes if o.kind == kind)}")
    for kind in KINDS:
        if having := [o for o in outcomes if o.seed % 2 and kind in mess_kinds(o.seed)]:
            print(f"  with {kind:21} {_share(o.right for o in having)}")
    wronged = sum(bool(o.innocents) for o in outcomes)
    print(f"Jobs with an innocent host named: {wronged}")
    if found := [o.slow_copies_found for o in outcomes if o.slow_copies_found is not None]:
        print(f"Slow copies found: {_share(found)}")
    for name in ("step_ms", SPLIT, OLDER_SPLIT, "--bandwidth 2", "--fix"):
        if errors := [abs(o.errors[name]) for o in outcomes if name in o.errors and not o.hidden]:
            median, p90, worst = np.quantile(errors, [0.5, 0.9, 1])
            print(f"Error of {name}: median {median:.2%}, p90 {p90:.2%}, worst {worst:.2%}")
    return not wronged and sum(o.right for o in outcomes) >= TARGETS.get(title, 0) * len(outcomes)


def _share(marks: Iterable[bool]) -> str:
    marks = list(marks)
    return f"{sum(marks)} of {len(marks)} ({sum(marks) / len(marks):.1%})"


def _seeds(text: str) -> list[int]:
    ranges = (part.split("-") for part in text.split(","))
    return [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="950000-951999", help="such as 1-20,57")
    parser.add_argument("--small", action="store_true", help="draw smaller jobs, which are quicker")
    parser.add_argument("--whatif", action="store_true", help="score what-if predictions too")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="also score, apart, captures of one chip a host or with no record of transfers",
    )
    parser.add_argument("--checkout", type=Path, help="score the megascale in this folder")
    parser.add_argument(
        "--keep",
        type=Path,
        help="keep captures in this folder, and reuse them. Empty it when the simulator changes",
    )
    parser.add_argument("--processes", type=int, help="default: one for each CPU")
    options = parser.parse_args()
    if options.checkout and not (options.checkout / "megascale").is_dir():
        parser.error(f"{options.checkout} has no megascale/ folder")
    jobs = [draw(seed, options.small) for seed in options.seeds]
    groups: dict[str, Iterable[simulator.Job]] = {
        "Clean": [in_full(job) for job in jobs if not job.seed % 2],
        "Messy": [in_full(job) for job in jobs if job.seed % 2],
        "Partly captured": [job for job in jobs if options.partial and job != in_full(job)],
    }
    attempt = partial(try_job, whatif=options.whatif, checkout=options.checkout, keep=options.keep)
    with ProcessPoolExecutor(options.processes) as pool:
        met = [report(title, list(pool.map(attempt, group))) for title, group in groups.items()]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
