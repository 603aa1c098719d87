"""Summarize every host of a capture."""

import os
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from megascale._common import remote
from megascale._common.errors import InputError
from megascale._common.output import StrPath
from megascale._common.threads import threaded_map
from megascale._native.scan import default_jobs
from megascale.model.problems import Problem
from megascale.model.summary import HostSummary
from megascale.read.discover import Capture, HostFiles
from megascale.summary.device.modules import ModuleFacts
from megascale.summary.run.one_host import Finish, Task, summarize_host

_SMALL_BYTES = 4 << 20  # of all hosts' files. A pipe has no size, and may bring any amount
# Occurrences and transfers kept one by one for a whole job, about 70 bytes each.
DETAIL_ROWS = 800_000

Progress = Callable[[int, int], None]  # hosts done, hosts in all


def dump_facts(hlo: StrPath | None) -> tuple[list[ModuleFacts], str]:
    """A dump's modules, and a text that changes when they do."""
    if not hlo:
        return [], ""
    from megascale.hlo.dump import load_dump

    modules = load_dump(hlo).modules
    stats = [(os.path.realpath(m.file), os.stat(m.file)) for m in modules]
    identity = repr([(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats])
    return [ModuleFacts(module) for module in modules], identity


def summarize_hosts(
    capture: Capture,
    hlo: StrPath | None = None,
    jobs: int | None = None,
    cache: bool = True,
    ray: str | None = None,
    progress: Progress | None = None,
    finish: Finish | None = None,
) -> tuple[list[HostSummary], list[Problem]]:
    """The usable hosts, and a problem for each of the others. Raises if none is usable."""
    jobs, hosts = jobs or _useful_jobs(capture.hosts), capture.hosts
    dump, identity = dump_facts(hlo)
    # The last few hosts would leave threads idle, so each of them reads its cores on several.
    last = 0 if ray else len(hosts) % jobs
    threads = [1] * (len(hosts) - last) + [jobs // max(last, 1)] * last
    tasks = [
        Task(host, dump, identity, cache, DETAIL_ROWS // len(hosts), own_threads, finish)
        for host, own_threads in zip(hosts, threads, strict=True)
    ]
    if ray:
        from megascale.summary.run.on_ray import on_ray

        results = on_ray(tasks, ray)
    else:
        results = _on_threads(tasks, jobs)
    summaries: list[HostSummary] = []
    failures: list[InputError] = []
    shared: dict[object, object] = {}
    for done, result in enumerate(results, 1):
        if isinstance(result, InputError):
            failures.append(result)
        else:
            summaries.append(_share(result, shared))
        if progress:
            progress(done, len(tasks))
    if cache:
        from megascale.summary.run.cache import prune

        prune()
    if not summaries:
        first = failures[0]
        rest = f"None of the {len(failures)} hosts is usable." if len(failures) > 1 else ""
        raise InputError(first.file, first.cause, f"{first.remedy} {rest}".strip(), first.kind)
    if on_tpus := [summary for summary in summaries if summary.platform == "tpu"]:
        cause = "its ops ran on CPUs, and the other files' on TPUs"
        remedy = "That is normal for a Pathways client."
        others = (summary.file for summary in summaries if summary.platform != "tpu")
        failures += [InputError(file, cause, remedy, "no_devices") for file in others]
        summaries = on_tpus
    return summaries, [Problem.of(error) for error in failures]


def _on_threads(tasks: Sequence[Task], jobs: int) -> Iterator[HostSummary | InputError]:
    """Threads are enough here, because the scanner and NumPy release the GIL."""
    with threaded_map(jobs) as each:
        yield from each(summarize_host, tasks)


def _useful_jobs(hosts: Sequence[HostFiles]) -> int:
    """On a small local capture the work is mostly Python, so threads only wait for each other."""
    files = [host.files[0] for host in hosts]
    is_local = not any(remote.is_remote(file.location) for file in files)
    is_small = all(file.size for file in files) and sum(f.size for f in files) < _SMALL_BYTES
    return 1 if is_local and is_small else default_jobs()


def _share(summary: HostSummary, shared: dict) -> HostSummary:
    """Hosts describe the same ops, so a large job keeps one copy of each description."""
    key = tuple(collective.key for collective in summary.collectives)
    return replace(
        summary,
        collectives=[shared.setdefault(c, c) for c in summary.collectives],
        ici_ops=[shared.setdefault(op, op) for op in summary.ici_ops],
        labels=[shared.setdefault(label, label) for label in summary.labels],
        between=shared.setdefault(key, summary.between) if summary.between else [],
    )
