"""Summarize one host's files. This is the task that a thread or a Ray worker runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from megascale._common import streams
from megascale._common.errors import InputError
from megascale.model.problems import Problem
from megascale.model.summary import HostSummary
from megascale.read.discover import HostFiles
from megascale.read.files import File, use_trace
from megascale.read.trace import Trace
from megascale.summary.device.modules import ModuleFacts, Modules
from megascale.summary.reduce import reduce_host

T = TypeVar("T")
Finish = Callable[[HostSummary], HostSummary]
_ANOTHER_FORM_WONT_HELP = ("gpu_capture", "no_devices", "no_device_activity")


class Task(Struct, frozen=True):
    host: HostFiles
    dump: Sequence[ModuleFacts] = ()
    dump_identity: str = ""
    use_cache: bool = True
    most_detail_rows: int = 2**62
    threads: int = 1
    finish: Finish | None = None  # more work on the summary, which the cache doesn't keep


def summarize_host(task: Task) -> HostSummary | InputError:
    """Return the summary, or the error if the host is unusable, so that other hosts go on."""
    try:
        summary, failures = first_usable(task.host, partial(_summarize_file, task))
    except InputError as error:
        return error
    notes = [
        Problem(e.kind, e.file, f"{Problem.of(e).message} {summary.file} was read in its place.")
        for e in failures
    ]
    summary = replace(summary, problems=notes + summary.problems)
    return task.finish(summary) if task.finish else summary


def first_usable(host: HostFiles, use: Callable[[File], T]) -> tuple[T, list[InputError]]:
    """Call `use` on the host's files until one works. Also return the earlier files' errors."""
    failures: list[InputError] = []
    for file in host.files:
        try:
            return use(file), failures
        except InputError as error:
            failures.append(error)
            if error.kind in _ANOTHER_FORM_WONT_HELP:
                raise
    raise failures[0]


def modules_of(host: HostFiles, trace: Trace, dump: Sequence[ModuleFacts]) -> Modules:
    return Modules(trace, {key: partial(_content, file) for key, file in host.hlo}, dump)


def _content(file: File) -> bytes:
    """An HLO file's bytes. If it is unreadable they are empty, and event names stand in."""
    try:
        with file.open() as raw:
            return streams.decompressed(raw, file.label).read()
    except InputError:
        return b""


def _summarize_file(task: Task, file: File) -> HostSummary:
    host = task.host

    def summarize(trace: Trace) -> HostSummary:
        modules = modules_of(host, trace, task.dump)
        return reduce_host(host.name, trace, modules, task.threads, task.most_detail_rows)

    if not task.use_cache or not file.size:  # a pipe has no size, and no identity either
        return use_trace(file, summarize)
    from megascale.summary.run import cache

    beside = [hlo.identity for _, hlo in host.hlo]
    key = cache.key(file.identity, task.dump_identity, str(task.most_detail_rows), *beside)
    if summary := cache.load(key):
        problems = [
            Problem(problem.kind, file.label, problem.message) for problem in summary.problems
        ]
        return replace(summary, host=host.name, file=file.label, problems=problems)
    summary = use_trace(file, summarize)
    cache.store(key, summary)
    return summary
