"""Run `megascale analyze FOLDER --ray`, and print what the driver's own part costs.

python -m benchmarks.driver FOLDER [OPTION...]

Only Ray itself is stood in for. Another process summarizes the files that are not empty, and
their summaries then arrive in turn under each host's name.
"""

import mmap
import pickle
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, NamedTuple

from megascale import cli
from megascale.model.summary import HostSummary


class Stored(NamedTuple):
    """An object in Ray's store: its pickle, and beside that the data of its arrays."""

    head: bytes
    buffers: list[bytes]


def stored_result(work: Callable[..., Any], *arguments: Any) -> Stored:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(work(*arguments), protocol=5, buffer_callback=buffers.append)
    return Stored(head, [bytes(buffer) for buffer in buffers])


def delivered(buffers: list[bytes]) -> list[memoryview]:
    """As from Ray: read-only views of one block, which lives as long as any of them does."""
    starts = list(accumulate((len(each) + -len(each) % 64 for each in buffers), initial=0))
    block, views = memoryview(mmap.mmap(-1, starts.pop() + 1, mmap.MAP_PRIVATE)), []
    for start, buffer in zip(starts, buffers, strict=True):
        block[start : start + len(buffer)] = buffer
        views.append(block[start : start + len(buffer)].toreadonly())
    return views


class Cluster:
    """The part of the `ray` module that a driver uses."""

    def __init__(self) -> None:
        self.delivery_s = 0.0  # of CPU. Ray's own processes fill the blocks, so it is left out
        self._workers = ProcessPoolExecutor(1)
        self._results: list[Stored] = []
        self._hosts = 0

    def is_initialized(self) -> bool:
        return True

    def put(self, value: Any) -> Any:
        return value

    def remote(self, max_retries: int) -> Callable[..., Any]:
        def submit(work: Callable[..., Any], task: Any, dump: Any) -> Any:
            if task.host.files[0].size:
                self._results.append(self._workers.submit(stored_result, work, task, dump).result())
            result = self._results[self._hosts % len(self._results)]
            self._hosts += 1
            return result, task.host.name, self._hosts

        return lambda work: SimpleNamespace(remote=lambda *arguments: submit(work, *arguments))

    def get(self, references: list[tuple[Stored, str, int]]) -> list[Any]:
        values = []
        for stored, host, number in references:
            start = time.process_time()
            views = delivered(stored.buffers)
            self.delivery_s += time.process_time() - start
            values.append(value := pickle.loads(stored.head, buffers=views))
            if isinstance(value, HostSummary):
                value.host = host
                value.start_ns += number  # or it would be taken for a copy of another host's file
        return values


def main() -> None:
    sys.modules["ray"] = cluster = Cluster()
    sys.argv[1:] = ["analyze", *sys.argv[1:], "--ray", "auto", "--no-cache"]
    try:
        cli.main()
    finally:
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        cpu_s = time.process_time() - cluster.delivery_s
        print(f"  megascale {cpu_s:6.1f} s of CPU {peak_gb:6.1f} GB", file=sys.stderr)


if __name__ == "__main__":
    main()
