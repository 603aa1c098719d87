"""How each command's time grows with ten times the hosts, ops, steps, collectives or host events.

python -m benchmarks.growth [AXIS...] [--keep DIR]

A command that is linear takes at most ten times as long. Times are CPU seconds inside one
process, with no cache, so neither start-up nor the cache hides any growth. Most commands first do
all that `analyze` does: their rows, marked +, show only what they add. The captures are simulated.
"""

import argparse
import contextlib
import gc
import io
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import haltdecode
import megascale
from benchmarks.host_events import with_host_events
from benchmarks.kept import inputs_folder, made_once
from haltdecode.cli import cli as haltdecode_command
from simulator import Job, SlowLink, Synthetic, simulate
from simulator.targets import retarget_text

# More than linear, with room for noise and for sorting.
MOST_GROWTH = 15
# Under this, a time is too short for its ratio to mean much.
SHORTEST_S = 0.5

# One host has a slow link, so that the diagnosis has a cause to find and to price.
BASE = Job(Synthetic(4, 20, 8 << 20), slices=4, steps=4, faults=(SlowLink(1, 0.3),))
BASE = replace(BASE, other_arrays_gbytes=1)  # so that memory is recorded
# The HLO in each host's file lists every device of the job, so with it the input is quadratic.
WIDE = replace(BASE, program=Synthetic(2, 2, 8 << 20), steps=3, embed_hlo=False)
WIDE = replace(WIDE, one_chip=True, host_records="transport")  # quicker to simulate
JOBS = {
    "hosts": {n: replace(WIDE, hosts_per_slice=n // 4) for n in (100, 1000)},
    "ops": {n: replace(BASE, program=Synthetic(4, n, 8 << 20, 500)) for n in (500, 5000)},
    "steps": {n: replace(BASE, steps=n) for n in (30, 300)},
    "collectives": {n: replace(BASE, program=Synthetic(n, n, 8 << 20)) for n in (20, 200)},
    # The events are added to the first host's launching thread, all in gaps, where none is skipped.
    "host-events": dict.fromkeys((500_000, 5_000_000), replace(BASE, launch_us=5000)),
}
SQL = "SELECT name, step, sum(duration_ps) FROM events GROUP BY ALL"

STEP_LINE = "I0618 07:39:10.483059 1398112 train.py:140] step {} loss 2.914 step_time 1.41s\n"
FAULT = "2026-06-18T07:39:16+0000 host-1 kernel: NVRM: Xid (PCI:0000:4b:00): 79, fell off the bus\n"
LOST_PEER = (
    "F0618 07:40:51.204390 4410 client.h:77] Terminating process because the JAX distributed"
    " service detected fatal errors. absl::Status: UNAVAILABLE: The following tasks are unhealthy"
    " (stopped sending heartbeats):\n/job:jax_worker/replica:0/task:1\n"
)


class Growth(NamedTuple):
    times: float
    large_s: float

    @property
    def is_too_fast(self) -> bool:
        return self.times > MOST_GROWTH and self.large_s > SHORTEST_S


Growths = dict[str, Growth]  # by command


def write_inputs(job: Job, folder: Path, host_events: int) -> None:
    """A job's capture, its dump, and the logs of its death."""
    run = simulate(job)
    first, *_ = run.write(folder / "profile")
    if host_events:
        first.write_bytes(with_host_events(first.read_bytes(), host_events, in_gaps=True))
    (folder / "dump").mkdir()
    devices = job.hosts_per_slice * run.program.chip.devices_per_host
    text = retarget_text(run.program.text, job.slices, devices)
    (folder / "dump" / f"module_0000.{run.program.name}.after_codegen.txt").write_text(text)
    (folder / "logs").mkdir()
    steps = "".join(STEP_LINE.format(step) for step in range(job.steps * 100))
    for host in range(job.hosts):
        ending = FAULT if host == 1 else LOST_PEER
        (folder / "logs" / f"host-{host}.log").write_text(steps + ending)


def plan(logs: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        haltdecode_command.main(["plan", str(logs)], standalone_mode=False)


def measure(job: Job, inputs: Path, host_events: int = 0) -> dict[str, float]:
    """Each command's CPU seconds, including the text that it prints."""
    made_once(inputs, lambda folder: write_inputs(job, folder, host_events))
    start = time.process_time()
    profile, options = inputs / "profile", {"cache": False, "jobs": 1}
    result = megascale.analyze(profile, **options)
    str(result)
    seconds = {"analyze": time.process_time() - start}
    with tempfile.TemporaryDirectory() as out:
        commands: dict[str, Callable[[], object]] = {
            "+ explain": lambda: result.explain("all-reduce.0_0"),
            "+ explain HOST": lambda: result.explain(job.host_name(1)),
            "+ every table": lambda: [table.num_rows for table in result.tables.values()],
            "+ whatif": lambda: result.whatif(bandwidth=2, copies=2),
            "+ compare": lambda: megascale.compare(result, result),
            "+ check": lambda: megascale.check(result, max_step_ms=1e9),
            "+ report": lambda: result.report(Path(out, "report.html")),
            "+ export": lambda: result.export(Path(out, "trace.json.gz")),
            "+ shrink --steps": lambda: result.shrink(Path(out, "fixture"), steps=2),
            "analyze --steps": lambda: megascale.analyze(profile, steps=2, **options),
            "query": lambda: megascale.query(profile, SQL, **options).num_rows,
            "hlo": lambda: megascale.analyze_hlo(inputs / "dump"),
            "haltdecode": lambda: haltdecode.decode(inputs / "logs"),
            "haltdecode plan": lambda: plan(inputs / "logs"),
        }
        for name, command in commands.items():
            gc.collect()  # so that no command pays for the garbage of the one before
            start = time.process_time()
            str(command())
            seconds[name] = time.process_time() - start
    return seconds


def measure_axis(axis: str, root: Path) -> Growths:
    small, large = (
        measure(job, root / f"{axis}-{n}", host_events=n if axis == "host-events" else 0)
        for n, job in JOBS[axis].items()
    )
    return {name: Growth(large[name] / small[name], large[name]) for name in small}


def print_table(axes: dict[str, Growths]) -> None:
    print("Growth with ten times the input, and CPU seconds on the larger one")
    print(" " * 16 + "".join(f"{axis:>12}" for axis in axes))
    print("to".rjust(16) + "".join(f"{max(JOBS[axis]):>12,}" for axis in axes))
    for command in next(iter(axes.values())):
        cells = (growths[command] for growths in axes.values())
        print(f"{command:16}" + "".join(f"{c.times:6.1f}x{c.large_s:5.1f}" for c in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("axes", nargs="*", metavar="AXIS", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument("--keep", type=Path, help="make the inputs in this folder, and reuse them")
    options = parser.parse_args()
    if unknown := set(options.axes) - JOBS.keys():
        parser.error(f"no such axis: {', '.join(unknown)}")
    gc.set_threshold(200_000)  # as the command does
    axes = {}
    with inputs_folder(options.keep) as root:
        measure(BASE, root / "warm-up")  # so that no import is timed
        for axis in options.axes or JOBS:
            axes[axis] = first = measure_axis(axis, root)
            # A busy machine can look like growth, so such a figure gets a second chance.
            if any(growth.is_too_fast for growth in first.values()):
                axes[axis] = {c: min(g, first[c]) for c, g in measure_axis(axis, root).items()}
    print_table(axes)
    too_fast = [
        f"{command.removeprefix('+ ')} in {axis}"
        for axis, growths in axes.items()
        for command, growth in growths.items()
        if growth.is_too_fast
    ]
    if too_fast:
        raise SystemExit(f"\nWorse than linear: {', '.join(too_fast)}")


if __name__ == "__main__":
    main()
