"""Summarize hosts on a Ray cluster. Only their summaries travel back."""

import logging
import os
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from megascale._common.errors import InputError
from megascale.model.summary import HostSummary
from megascale.summary.run import cache
from megascale.summary.run.one_host import Task, summarize_host

_TRIES = 4
_CONNECT_S = 5
_BATCH = 32  # summaries in one request: over ray://, each request is a trip across the network
_INSTALL = "Install megascale with its `ray` extra, here and on every node."


def on_ray(tasks: Sequence[Task], address: str) -> Iterator[HostSummary | InputError]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray", "Ray is not installed", _INSTALL) from error
    with redirect_stdout(sys.stderr):  # Ray prints its news, such as a worker's death
        yield from _results(ray, tasks, address)


def _results(ray: Any, tasks: Sequence[Task], address: str) -> Iterator[HostSummary | InputError]:
    ours = not ray.is_initialized()
    if ours:
        _connect(ray, address)
    try:
        # Ray runs a task again, on any node, when its worker or its node dies.
        work = ray.remote(max_retries=_TRIES - 1)(_work)
        dump = ray.put(tasks[0].dump)
        pending = [work.remote(replace(task, dump=()), dump) for task in tasks]
        for first in range(0, len(tasks), _BATCH):
            batch = slice(first, first + _BATCH)
            yield from _fetch(ray, tasks[batch], pending[batch])
    finally:
        if ours:
            ray.shutdown()


def _fetch(ray: Any, tasks: Sequence[Task], pending: list[Any]) -> list[HostSummary | InputError]:
    """Fetch a batch in one request. If that fails, fetch each alone to find out which failed."""
    try:
        return list(ray.get(pending))
    except ray.exceptions.RayError as error:
        if len(tasks) > 1:
            return [_fetch(ray, [t], [p])[0] for t, p in zip(tasks, pending, strict=True)]
        said = str(error).strip().splitlines()[-1][:300]
        cause, remedy = f"Ray could not summarize it ({said})", f"{_INSTALL} Or run without --ray."
        return [InputError(tasks[0].host.files[0].label, cause, remedy, "ray_failure")]


def _work(task: Task, dump: Any) -> HostSummary | InputError:
    result = summarize_host(replace(task, dump=dump))
    if task.use_cache:
        _prune_once(minute=int(time.time() // 60))
    if isinstance(result, InputError) and result.kind == "unreadable_file":
        remedy = "With --ray, every node must see the file: use gs:// or a shared folder."
        return InputError(result.file, result.cause, remedy, result.kind)
    return result


@lru_cache(maxsize=1)
def _prune_once(minute: int) -> None:
    """Each node has a cache of its own, and a worker can't tell which of its tasks is the last."""
    cache.prune()


def _connect(ray: Any, address: str) -> None:
    if address == "local":  # Ray would start a cluster, whose head asks cloud metadata servers
        raise InputError(
            "--ray", "this takes a cluster that is running", "For one machine, use --jobs."
        )
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if port.isdecimal():  # Ray itself would try a dead address for minutes
            socket.create_connection((host, int(port)), _CONNECT_S).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        remedy = "Give the head node as HOST:PORT, ray://HOST:PORT or auto."
        raise InputError(address, f"no Ray cluster answers here ({error})", remedy) from error
