"""Run real multi-process JAX jobs on the CPU, break one worker of each, and keep the logs.

    python tools/break_a_job.py killed OUT [--workers 4] [--culprit 2] [--layout kubectl] [--skew]
    python tools/break_a_job.py random OUT --jobs 100 --seed 1

It needs `jax`, and talks only over loopback. Each job leaves `logs/` and `answer.json`, which
says who was broken and how. What the workers print is JAX's, XLA's and Python's own. Prefixes,
host names and skewed clocks are put on afterwards, by `job_layouts.py`.
"""

import argparse
import json
import os
import random
import selectors
import signal
import socket
import sys
import time
from dataclasses import asdict
from pathlib import Path

os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}

from job_layouts import LAYOUTS, Line, write_logs
from job_worker import FAULTS, HEALTHY, Job, work

TIME_LIMIT_S = 150
# How long the scheduler waits after an error before it stops the job, and then before it kills it.
CLEAN_UP_AFTER_S, GRACE_S = 2, 3


def start(job: Job, rank: int, port: int, marker: int) -> tuple[int, int]:
    """Fork a worker, and return its process id and the pipe that it prints to.

    Forking saves importing JAX in each worker. The worker ends by leaving the interpreter in the
    ordinary way, so its traceback and JAX's exit handlers are the real ones.
    """
    read, write = os.pipe()
    if pid := os.fork():
        os.close(write)
        return pid, read
    os.dup2(write, 1)
    os.dup2(write, 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    work(job, rank, port, on_fault=lambda: os.write(marker, b"!"))
    sys.exit(0)


def run(job: Job) -> tuple[list[Line], list[int]] | None:
    """The lines and exit codes of a job, or None if it died of something other than its fault."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    marked, marker = os.pipe()
    workers = [start(job, rank, port, marker) for rank in range(job.workers)]
    os.close(marker)
    selector = selectors.DefaultSelector()
    selector.register(marked, selectors.EVENT_READ)
    for rank, (_, pipe) in enumerate(workers):
        selector.register(pipe, selectors.EVENT_READ, rank)
    lines: list[Line] = []
    partial = dict.fromkeys(range(job.workers), b"")  # of the workers that are still running
    signals = [(time.time() + TIME_LIMIT_S, signal.SIGKILL)]
    is_broken, awaits_clean_up = False, job.is_cleaned_up
    while partial:
        for key, _ in selector.select(0.2):
            data, rank = os.read(key.fd, 1 << 16), key.data
            if not data:
                selector.unregister(key.fd)
                os.close(key.fd)
                partial.pop(rank, None)
            elif rank is None:
                is_broken = len(partial) == job.workers
            else:
                *whole, partial[rank] = (partial[rank] + data).split(b"\n")
                lines += [Line(time.time(), rank, text.decode(errors="replace")) for text in whole]
        if awaits_clean_up and any(FAULTS[job.fault].quotes in line.text for line in lines):
            awaits_clean_up, stop = False, time.time() + CLEAN_UP_AFTER_S
            signals = [(stop, signal.SIGTERM), (stop + GRACE_S, signal.SIGKILL)]
        if is_broken and job.fault == "frozen" and partial.keys() == {job.culprit}:
            signals = [(0, signal.SIGKILL)]
        if signals and time.time() > signals[0][0]:
            number = signals.pop(0)[1]
            for rank in partial:
                os.kill(workers[rank][0], number)
    if marked in selector.get_map():
        os.close(marked)
    selector.close()
    codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid, _ in workers]
    went_as_planned = not any(codes) if job.fault in HEALTHY else is_broken
    return (lines, codes) if went_as_planned else None


def drawn(rng: random.Random) -> tuple[Job, str, bool]:
    """A random job, the layout of its logs, and whether its clocks are skewed."""
    fault, workers = rng.choice(list(FAULTS)), rng.randint(2, 8)
    job = Job(
        fault,
        workers,
        culprit=rng.choice([0, rng.randrange(workers), rng.randrange(workers)]),
        has_faulthandler=rng.random() < 0.6,
        is_noisy=rng.random() < 0.4,
        is_cleaned_up=FAULTS[fault].prints_error and rng.random() < 0.25,
    )
    return job, rng.choice(list(LAYOUTS)), rng.random() < 0.5


def keep(job: Job, layout: str, is_skewed: bool, out: Path) -> bool:
    if not (ended := run(job)):
        return False
    lines, codes = ended
    hosts = write_logs(lines, job.workers, layout, is_skewed, out / "logs")
    fault = FAULTS[job.fault]
    answer = asdict(job) | {
        "layout": layout,
        "is_skewed": is_skewed,
        "exit_codes": codes,
        "host": hosts[job.culprit] if fault.has_culprit else None,
        "kinds": fault.kinds,
        "quotes": fault.quotes,
        "jax": sys.modules["jax"].__version__,
    }
    (out / "lines.json").write_text(json.dumps(lines))
    (out / "answer.json").write_text(json.dumps(answer, indent=1))
    print(out, job.fault, "exit codes:", codes, flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("fault", choices=[*FAULTS, "random"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int, default=4, choices=range(2, 9))
    parser.add_argument("--culprit", type=int, default=1, help="0 is the coordinator")
    parser.add_argument("--layout", choices=LAYOUTS, default="separate")
    parser.add_argument("--skew", action="store_true", help="set each clock up to 10 minutes off")
    parser.add_argument("--noisy", action="store_true", help="log errors that are handled")
    parser.add_argument("--clean-up", action="store_true", help="then send SIGTERM to every worker")
    parser.add_argument("--jobs", type=int, default=1, help="with `random`, how many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.fault == "random":
        rng, made = random.Random(options.seed), 0
        while made < options.jobs:
            made += keep(*drawn(rng), options.out / f"{options.seed}-{made:03}")
        return
    if not 0 <= options.culprit < options.workers:
        parser.error("--culprit must be one of the workers, counted from 0")
    if options.clean_up and not FAULTS[options.fault].prints_error:
        parser.error("--clean-up needs a fault that prints an error")
    job = Job(
        options.fault, options.workers, options.culprit, True, options.noisy, options.clean_up
    )
    if not keep(job, options.layout, options.skew, options.out):
        sys.exit("The job died before its fault, perhaps because the machine is busy. Try again.")


if __name__ == "__main__":
    main()
