"""Time and peak memory of `megascale analyze`, beside XProf's Megascale table, in one run.

python -m benchmarks.profiles [CASE...] [--keep DIR]

The two take turns. Each figure is of a whole process tree, with no cache on either side, and each
ratio is the median over those pairs of runs.
The captures are real HLO with simulated timing.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

# XProf leaves a cache beside what it reads, so each run gets a new folder of links.
XPROF = """
import json, sys, tempfile
from pathlib import Path
from xprof.convert import raw_to_tool_data
with tempfile.TemporaryDirectory() as scratch:
    links = [Path(scratch, file.name) for file in Path(sys.argv[1]).rglob("*.xplane.pb")]
    for link in links:
        link.symlink_to(next(Path(sys.argv[1]).rglob(link.name)))
    paths, hosts = [*map(str, links)], {"host": "ALL_HOSTS"}
    data, _ = raw_to_tool_data.xspace_to_tool_data(paths, "megascale_stats", hosts)
    assert json.loads(data)[0]["rows"]
"""
# All that `analyze` does once the hosts' summaries are made. With Ray, the driver does this alone.
DRIVER = """
import pickle, sys, time
import megascale.api
capture = megascale.api.discover([sys.argv[1]], None)
summaries, problems = megascale.api.summarize_hosts(capture, cache=False)
sent = [pickle.dumps(summaries.pop(0), protocol=5) for _ in range(len(summaries))]
start = time.perf_counter()
megascale.api.summarize_hosts = lambda *_: ([pickle.loads(each) for each in sent], problems)
megascale.analyze(sys.argv[1]).to_dict()
print(f"  {time.perf_counter() - start:.1f} s for {sum(map(len, sent)) / 1e6:.0f} MB of summaries")
"""
MEGASCALE = [sys.executable, "-m", "megascale"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:6.0f} MB"


def run_once(command: list[str]) -> Cost:
    """Memory is the kernel's peak for the process, or the sampled sum of its tree if greater."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    for turn in range(10**9):
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if pid:
            break
        if turn % 40 == 0:
            with suppress(psutil.Error):
                peak = max(
                    peak,
                    sum(p.memory_info().rss for p in (process, *process.children(recursive=True))),
                )
        time.sleep(0.005)
    if status:
        raise SystemExit(f"{command} failed")
    return Cost(time.perf_counter() - start, max(peak, usage.ru_maxrss * 1024) / 1e6)


def in_turns(commands: list[list[str]], runs: int) -> list[list[Cost]]:
    """A list of costs for each round. Taking turns lets a busy spell fall on all alike."""
    return [[run_once(command) for command in commands] for _ in range(runs)]


def middle(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def usual(command: list[str], runs: int) -> Cost:
    return middle(run_once(command) for _ in range(runs))


def capture(root: Path, *arguments: object) -> Path:
    """Made in another process: a child's peak memory starts from its parent's."""
    folder = root / "-".join(map(str, arguments))
    if not folder.exists():
        script = (
            f"from simulator import large; large.{arguments[0]}({str(folder)!r}, *{arguments[1:]})"
        )
        subprocess.run([sys.executable, "-c", script], check=True)
    return folder


def analyze(folder: Path) -> list[str]:
    return [*MEGASCALE, "analyze", str(folder), "--no-cache"]


def size(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*.xplane.pb')) / 1e6:,.0f} MB"


def beside_xprof(title: str, arguments: tuple, root: Path, runs: int) -> None:
    folder = capture(root, *arguments)
    commands = [analyze(folder), [sys.executable, "-c", XPROF, str(folder)]]
    in_turns(commands, 1)  # brings the files into the page cache, and writes the byte code
    pairs = in_turns(commands, runs)
    own, theirs = map(middle, zip(*pairs, strict=True))
    speeds = sorted(peer.seconds / ours.seconds for ours, peer in pairs)
    memory = median(peer.megabytes / ours.megabytes for ours, peer in pairs)
    print(f"{title} ({size(folder)})\n  megascale {own}\n  XProf     {theirs}")
    print(
        f"  {median(speeds):.1f}x its speed ({speeds[0]:.1f} to {speeds[-1]:.1f})"
        f" in 1/{memory:.1f} of its memory"
    )


def many_hosts(root: Path, runs: int) -> None:
    folder = capture(root, "many_hosts", 256, 12)
    print(f"256 hosts ({size(folder)})\n  megascale {usual(analyze(folder), runs)}")


def driver(root: Path, runs: int) -> None:
    folder = capture(root, "many_steps", 1000)
    print("The driver's work for 1,000 hosts of 2,640 steps", flush=True)
    subprocess.run([sys.executable, "-c", DRIVER, str(folder)], check=True)


def start_up(root: Path, runs: int) -> None:
    print(f"megascale --help\n            {usual([*MEGASCALE, '--help'], 10)}")
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    command = [*MEGASCALE, "whatif", str(capture(root, "many_hosts", 12, 200)), "--bandwidth", "2"]
    print(f"whatif on 12 hosts, from the cache\n            {usual(command, runs + 1)}")


CASES: dict[str, Callable[[Path, int], None]] = {
    "one-host": partial(beside_xprof, "One host, 10M events", ("many_ops", 10**7)),
    "actions": partial(
        beside_xprof, "One host, 4M events, mostly action graph", ("many_actions", 4 * 10**6)
    ),
    "12-hosts": partial(
        beside_xprof, "12 hosts, with their records of transfers", ("many_hosts", 12, 200)
    ),
    "dense": partial(beside_xprof, "12 hosts, dense in collectives", ("dense_hosts",)),
    "256-hosts": many_hosts,
    "driver": driver,
    "start-up": start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="make the captures here (20 GB), and reuse them")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    # pip writes byte code on install, and uv doesn't. Without it, both sides would time compiling.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    root = options.keep or Path(tempfile.mkdtemp())
    try:
        for case in options.cases or CASES:
            CASES[case](root.resolve(), options.runs)
    finally:
        if not options.keep:
            shutil.rmtree(root)


if __name__ == "__main__":
    main()
