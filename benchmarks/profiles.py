"""Time and peak memory of `megascale analyze`, beside XProf's and xprof-rs's Megascale table.

python -m benchmarks.profiles [CASE...] [--keep DIR]

They take turns. Each figure is of a whole process, with no cache on any side, and each
ratio is the median over those pairs of runs.
The captures are real HLO with simulated timing.
"""

import argparse
import gzip
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

from benchmarks.kept import inputs_folder, made_once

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
MEGASCALE = [sys.executable, "-m", "megascale"]
SHARED = Path(__file__).resolve().parents[2] / "shared"
# For each, the most times that it may take of `python -c "import numpy, pyarrow"`.
SMALL = {
    "captures/slow_link": 3,
    "public/two_cores.trace.json.gz": 3,
    "public/v6e_4_chips.xplane.pb": 2.6,
}
# How often each capture of ../shared/speed is repeated, and what our own simulator makes instead.
LONG = {"one_host": (400, ("many_ops", 10**7)), "twelve_hosts": (200, ("dense_hosts",))}
QUERIES = {
    "each op's time in each step": "SELECT name, step, sum(duration_ps) FROM events GROUP BY ALL",
    "each op's median": "SELECT name, median(duration_ps) FROM events GROUP BY name",
    "every event, sorted": "FROM events ORDER BY duration_ps DESC",
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.megabytes:6.0f} MB"


def run_once(command: list[str]) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def middle(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def usual(command: list[str], runs: int) -> Cost:
    return middle(run_once(command) for _ in range(runs))


def capture(root: Path, *arguments: object) -> Path:
    """Made in another process: a child's peak memory starts from its parent's."""
    script = f"import sys, simulator.large as m; m.{arguments[0]}(sys.argv[1], *{arguments[1:]})"
    return made_once(
        root / "-".join(map(str, arguments)),
        lambda folder: subprocess.run([sys.executable, "-c", script, folder], check=True),
    )


def analyze(folder: Path) -> list[str]:
    return [*MEGASCALE, "analyze", str(folder), "--no-cache"]


def size(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*.xplane.pb')) / 1e6:,.0f} MB"


def xprof_rs(folder: Path) -> Cost | None:
    """From its server's start on loopback to its reply. No Python's start counts against it.

    None if it gives no table, or an empty one.
    """
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as free:
        for file in folder.rglob("*.xplane.pb"):
            Path(scratch, file.name).symlink_to(file)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        asked = {"session_path": scratch, "run": Path(scratch).name, "host": "ALL_HOSTS"}
        address = f"/data/plugin/profile/data?tag=megascale_stats&{urlencode(asked)}"
        program = Path(sys.executable).with_name("xprof-rs")
        start = time.perf_counter()
        server = subprocess.Popen(
            [program, "--host", "127.0.0.1", "--port", str(port)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            reply = _ask_once_it_listens(port, address)
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
            usage = os.wait4(server.pid, 0)[2]
    reply = gzip.decompress(reply) if reply[:1] == b"\x1f" else reply
    if not reply.startswith(b"[") or not json.loads(reply)[0]["rows"]:
        return None
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def _ask_once_it_listens(port: int, address: str) -> bytes:
    for _ in range(10_000):
        with suppress(ConnectionRefusedError), closing(HTTPConnection("127.0.0.1", port)) as link:
            link.request("GET", address)
            return link.getresponse().read()
        time.sleep(0.002)
    raise SystemExit("xprof-rs did not start")


def beside_peers(title: str, folder: Path, runs: int) -> None:
    sides = {
        "megascale": partial(run_once, analyze(folder)),
        "XProf": partial(run_once, [sys.executable, "-c", XPROF, str(folder)]),
        "xprof-rs": partial(xprof_rs, folder),
    }
    sides["megascale"]()  # brings the files into the page cache, and writes the byte code
    rounds = [{name: run() for name, run in sides.items()} for _ in range(runs)]
    print(f"{title} ({size(folder)})\n  megascale {middle(r['megascale'] for r in rounds)}")
    for peer in ("XProf", "xprof-rs"):
        if not all(r[peer] for r in rounds):
            print(f"  {peer:9} gave no table for this capture, so there is no ratio")
            continue
        speeds = sorted(r[peer].seconds / r["megascale"].seconds for r in rounds)
        memory = median(r[peer].megabytes / r["megascale"].megabytes for r in rounds)
        print(
            f"  {peer:9} {middle(r[peer] for r in rounds)}   {median(speeds):.2f}x our time"
            f" ({speeds[0]:.1f} to {speeds[-1]:.1f}), {memory:.1f}x our memory",
            flush=True,
        )


def simulated(title: str, arguments: tuple, root: Path, runs: int) -> None:
    beside_peers(title, capture(root, *arguments), runs)


def lengthened(name: str, root: Path) -> Path:
    """A capture of ../shared/speed, which another simulator than ours wrote, repeated."""
    laps, stand_in = LONG[name]
    if not SHARED.exists():
        return capture(root, *stand_in)
    command = [sys.executable, SHARED / "tools/long_capture.py", SHARED / "speed" / name]
    return made_once(root / name, lambda to: subprocess.run([*command, to, str(laps)], check=True))


def long_capture(name: str, memory_times: int, root: Path, runs: int) -> None:
    title = f"speed/{name}, {LONG[name][0]} times"
    if not SHARED.exists():
        title = f"Our own simulator's stand-in for {title}"
    beside_peers(title, lengthened(name, root), runs)
    print(f"  The target is 8x XProf's speed, in 1/{memory_times} of its memory.", flush=True)


def small(root: Path, runs: int) -> None:
    """Start-up is most of the time here, so the measure is what any user of Arrow must import."""
    if not SHARED.exists():
        print("The small captures are skipped: they are in ../shared.")
        return
    imports = [sys.executable, "-c", "import numpy, pyarrow"]
    for name, most in SMALL.items():
        run_once(analyze(SHARED / name))
        # These are short, so they need more turns than the long ones, and can afford them.
        pairs = [(run_once(analyze(SHARED / name)), run_once(imports)) for _ in range(3 * runs)]
        ratio = median(ours.seconds / least.seconds for ours, least in pairs)
        print(f"{name}\n  megascale {middle(ours for ours, _ in pairs)}", end="   ")
        print(f"{ratio:.2f}x `import numpy, pyarrow`; target {most}x", flush=True)
    first = next(iter(SMALL))
    print(f"{first}, the table alone\n  xprof-rs  {xprof_rs(SHARED / first) or 'gave none'}")


def query(root: Path, runs: int) -> None:
    folder = lengthened("one_host", root)
    for title, sql in QUERIES.items():
        cost = run_once([*MEGASCALE, "query", str(folder), sql, "--no-cache"])
        print(f"A query for {title} ({size(folder)})\n  megascale {cost}", flush=True)
        if cost.megabytes > 1000:
            raise SystemExit("That is over 1 GB.")


def many_hosts(root: Path, runs: int) -> None:
    folder = capture(root, "many_hosts", 256, 12)
    print(f"256 hosts ({size(folder)})\n  megascale {usual(analyze(folder), runs)}")


def driver(root: Path, runs: int) -> None:
    folder = capture(root, "many_steps", 1000)
    print("The driver's work for 1,000 hosts of 2,640 steps", flush=True)
    command = [sys.executable, "-m", "benchmarks.driver", str(folder)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def start_up(root: Path, runs: int) -> None:
    print(f"megascale --help\n            {usual([*MEGASCALE, '--help'], 10)}")
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    command = [*MEGASCALE, "whatif", str(capture(root, "many_hosts", 12, 200)), "--bandwidth", "2"]
    print(f"whatif on 12 hosts, from the cache\n            {usual(command, runs + 1)}")


CASES: dict[str, Callable[[Path, int], None]] = {
    "long-one-host": partial(long_capture, "one_host", 10),
    "long-12-hosts": partial(long_capture, "twelve_hosts", 5),
    "small": small,
    "query": query,
    "actions": partial(
        simulated, "One host, 4M events, mostly action graph", ("many_actions", 4 * 10**6)
    ),
    "12-hosts": partial(
        simulated, "12 hosts, with their records of transfers", ("many_hosts", 12, 200)
    ),
    "256-hosts": many_hosts,
    "driver": driver,
    "start-up": start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="make the captures here (10 GB), and reuse them")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    # pip writes byte code on install, and uv doesn't. Without it, both sides would time compiling.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with inputs_folder(options.keep) as root:
        for case in options.cases or CASES:
            CASES[case](root, options.runs)


if __name__ == "__main__":
    main()
