"""Write the lines of a job's workers as files, in the forms that schedulers save them in."""

import json
import random
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

MOST_SKEW_S = 600
_CLOCKS = (
    (re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"), "%Y-%m-%d %H:%M:%S"),
    (re.compile(r"(?<=^[IWEF])(?!0000)\d{4} \d\d:\d\d:\d\d"), "%m%d %H:%M:%S"),
)


class Line(NamedTuple):
    time_s: float
    rank: int
    text: str


def _skewed(line: Line, skew_s: int) -> Line:
    text = line.text
    for pattern, form in _CLOCKS:
        if found := pattern.search(text):
            moved = datetime.strptime(found[0], form) + timedelta(seconds=skew_s)
            text = pattern.sub(moved.strftime(form), text)
    return Line(line.time_s + skew_s, line.rank, text)


def _cloud_entry(host: str, line: Line) -> str:
    return json.dumps(
        {
            "resource": {"type": "k8s_container", "labels": {"pod_name": host}},
            "textPayload": line.text,
            "timestamp": datetime.fromtimestamp(line.time_s, UTC).isoformat()[:-6] + "Z",
        }
    )


class Layout(NamedTuple):
    host: Callable[[int], str]  # a worker's name, from its rank
    wrap: Callable[[str, Line], str] | None = None  # None gives each worker a file of its own


def _pod(rank: int) -> str:
    return f"train-slice-job-0-{rank}-{'bcdfghjk'[rank]}x7q2"


LAYOUTS = {
    "separate": Layout("worker-{}".format),
    # Names that say nothing of the rank, and whose numbers even mislead.
    "renamed": Layout(lambda rank: f"node{(rank * 5 + 3) % 8}"),
    "kubectl": Layout(_pod, lambda host, line: f"[pod/{host}/jax] {line.text}"),
    "slurm": Layout("task {}".format, lambda _, line: f"{line.rank}: {line.text}"),
    "ray": Layout(
        lambda rank: f"192.0.2.{40 - rank}",
        lambda host, line: f"(Trainer pid={900 + line.rank}, ip={host}) {line.text}",
    ),
    "cloud_json": Layout(_pod, _cloud_entry),
    # As `gcloud ssh --worker=all` prints it: nothing says which host a line is from.
    "mixed": Layout(lambda _: "", lambda _, line: line.text),
}


def write_logs(
    lines: list[Line], workers: int, name: str, is_skewed: bool, folder: Path
) -> list[str]:
    """Returns the name that the logs give each worker."""
    layout = LAYOUTS[name]
    hosts = [layout.host(rank) for rank in range(workers)]
    if is_skewed:
        rng = random.Random(len(lines))
        skews = [rng.randint(-MOST_SKEW_S, MOST_SKEW_S) for _ in hosts]
        lines = [_skewed(line, skews[line.rank]) for line in lines]
    folder.mkdir(parents=True, exist_ok=True)
    if not layout.wrap:
        for rank, host in enumerate(hosts):
            own = [f"{line.text}\n" for line in lines if line.rank == rank]
            (folder / f"{host}.log").write_text("".join(own))
    elif name == "cloud_json":
        newest_first = sorted(lines, key=lambda line: line.time_s)[::-1]
        entries = [layout.wrap(hosts[line.rank], line) for line in newest_first]
        (folder / "export.json").write_text("[\n" + ",\n".join(entries) + "\n]\n")
    else:
        merged = [layout.wrap(hosts[line.rank], line) + "\n" for line in lines]
        (folder / "job.log").write_text("".join(merged))
    return hosts
