"""`decode`, which reads the logs, finds the errors in them, and ranks those."""

import os
import re
import traceback
from collections.abc import Iterable, Sequence

from haltdecode.gpu import coverage, triage
from haltdecode.gpu.devices import Fleet
from haltdecode.job import failures
from haltdecode.match import catalog as catalogs
from haltdecode.match.catalog import Catalog
from haltdecode.match.logs import LogReader
from haltdecode.model.clock import Time
from haltdecode.model.incidents import Incident
from haltdecode.model.names import natural
from haltdecode.model.outcome import Host
from haltdecode.model.readings import Readings
from haltdecode.ranking.chain import chain
from haltdecode.ranking.notes import notes as ranking_notes
from haltdecode.ranking.order import rank
from haltdecode.read import files
from haltdecode.read import inventory as inventories
from haltdecode.result import Result
from haltdecode.tpu import group
from megascale._common.output import StrPath

Input = StrPath | bytes | BaseException
_LOOKS_LIKE_PATH = re.compile(r"\S*|[^:]*\.[a-z]\w{0,4}|[^:]*/|[~.]*/[^:]*")


def decode(
    *inputs: Input | Iterable[Input],
    hlo: StrPath | Iterable[StrPath] = (),
    inventory: StrPath | None = None,
    signatures: StrPath | Iterable[StrPath] = (),
) -> Result:
    """Find the root cause in a failed job's logs, or in a GPU node's saved evidence.

    Args:
        inputs: Files, folders, archives and gs:// URLs; log text; caught exceptions. A string is
            text if it has a space or a line break and is not, nor looks like, a path.
        hlo: XLA dumps: one to place the halted op, or each worker's to compare them.
        inventory: A CSV of `host` and `rack`, to tell how far a GPU fault reaches.
        signatures: TOML files of your own signatures and remedies.

    Raises:
        InputError: Nothing could be read. One bad file among others is in `Result.problems`.
    """
    paths, texts = [], []
    for given in inputs:
        for item in (
            [given] if isinstance(given, str | os.PathLike | bytes | BaseException) else given
        ):
            if isinstance(item, BaseException):
                texts.append(("exception", "".join(traceback.format_exception(item))))
            elif isinstance(item, bytes) or (isinstance(item, str) and _is_text(item)):
                texts.append(("text", item))  # type: ignore[arg-type]
            else:
                paths.append(os.path.expanduser(item))
    named = [
        (
            name if len(texts) == 1 else f"{name}-{number}",
            data if isinstance(data, bytes) else data.encode(errors="replace"),
        )
        for number, (name, data) in enumerate(texts, 1)
    ]
    return run(paths, named, _paths(hlo), inventory, _paths(signatures))[0]


def run(
    paths: list[str],
    texts: list[tuple[str, bytes]],
    dumps: Sequence[str],
    inventory: StrPath | None,
    signatures: Sequence[str],
    since: Time | None = None,
) -> tuple[Result, Readings]:
    catalog = catalogs.load(signatures)
    racks = inventories.read(os.fspath(inventory)) if inventory else {}
    readings = Readings(racks=racks)
    files.read(paths, texts, readings, LogReader(catalog, readings).read)
    if since:
        readings.drop_events_before(since)
    return _analyze(readings, catalog, list(dumps)), readings


def _is_text(text: str) -> bool:
    if "\n" in text:
        return True
    return not (
        os.path.exists(text) or text.startswith("gs://") or _LOOKS_LIKE_PATH.fullmatch(text)
    )


def _paths(given: StrPath | Iterable[StrPath]) -> list[str]:
    return [
        os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _analyze(readings: Readings, catalog: Catalog, dumps: list[str]) -> Result:
    fleet = Fleet(readings)
    fatal = [event for event in readings.events if event.fate == "fatal"]
    found = group.incidents(fatal, catalog) + triage.incidents(readings, fleet, catalog.entries)
    found += failures.incidents(readings, found, catalog.entries)
    ranked = rank(found, readings)
    notes = ranking_notes(ranked, readings) + coverage.history(fleet)
    if dumps:
        from haltdecode.tpu import dumps as hlo

        notes += hlo.explain(ranked, dumps, catalog.entries)
    formats = set().union(*(source.formats for source in readings.sources))
    gaps = list(readings.not_collected)
    is_gpu = (
        readings.tool_count or fleet.devices or any(i.entry.kind.startswith("gpu.") for i in ranked)
    )
    is_tpu = "TPU driver log" in formats or any(
        i.entry.kind.startswith(("tpu.", "megascale.")) for i in ranked
    )
    if is_gpu or ("kernel log" in formats and not is_tpu):
        gaps += coverage.not_covered(readings, fleet)
    elif not ranked:
        gaps.append("a job that hung or was killed, and left no error in any log")
        if not is_tpu:
            gaps += [
                "the TPU driver's logs (/tmp/tpu_logs)",
                "a GPU node's kernel log and counters",
            ]
    return Result(
        findings=[incident.finding() for incident in ranked],
        chain=chain(ranked),
        notes=notes,
        not_covered=gaps,
        problems=readings.problems,
        files=[source.name for source in readings.sources],
        hosts=_hosts(readings, fleet, {incident.host for incident in ranked if incident.host}),
        _moments=list(map(_moments, ranked)),
    )


def _moments(incident: Incident) -> list[Time]:
    """When it was seen. A traceback has no time, so it takes that of the line before it."""
    times = [event.time or event.time_before for event in incident.events]
    return list(filter(None, times)) or list(filter(None, [incident.time]))


def _hosts(readings: Readings, fleet: Fleet, with_findings: set[str]) -> list[Host]:
    """Snapshots of one node are one host, whatever their files are called."""
    sampled = {sample.origin.source for sample in readings.gpus}
    named = {
        s.host: "content" if s.is_named else "file"
        for s in readings.sources
        if not s.wrapper_hosts and s not in sampled
    }
    named |= {device.host: "content" if device.is_named else "file" for device in fleet.devices}
    named |= {s.host_of(host): "content" for s in readings.sources for host in s.wrapper_hosts}
    named |= {
        s.host_of(host): "content" for s in readings.sources for host, _ in s.processes if host
    }
    named |= {
        source.host_of(process.last.host): "pod"
        for source in readings.sources
        for process in source.processes.values()
        if process.last.is_pod
    }
    named |= {event.host: "pod" for event in readings.events if event.wrapper.is_pod}
    names = sorted(named.keys() | with_findings, key=natural)
    return [Host(name, named.get(name, "file")) for name in names]
