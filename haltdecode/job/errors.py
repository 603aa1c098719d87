"""Turn the errors that were known by their shape into incidents: the first of each process."""

import re
from collections import defaultdict
from collections.abc import Iterator

from haltdecode.model.entry import Entry
from haltdecode.model.events import Event, Source, Stream
from haltdecode.model.incidents import Incident

SHAPES = ("job:uncaught", "job:exception", "job:crash", "job:status")

# The first pattern that is found in "TYPE: message" picks the entry of remedies.toml.
_MEANINGS = {
    "host_memory": r"^(?:[\w.]*\._?Array)?MemoryError|std::bad_alloc|Cannot allocate memory",
    "killed": r"DataLoader worker .* killed by signal: Killed",
    "interrupted": r"^KeyboardInterrupt",
    "child_failed": r"^[\w.]*(?:ChildFailed|CalledProcess|ActorDied|RayActor|WorkerCrashed)Error"
    r"|^[\w.]*(?:Process(?:Exited|Raised)Exception|BrokenProcessPool|SystemExit)",
    "connection_error": r"^[\w.]*(?:Connection\w*Error|BrokenPipeError|TimeoutError|RpcError)"
    r"|^[\w.]+: (?:UNAVAILABLE|DEADLINE_EXCEEDED|CANCELLED|ABORTED):"
    r"|Socket Timeout|Connection (?:reset|closed) by|in store based barrier",
    "io_error": r"^(?:[\w.]+\.)?(?:FileNotFound|Permission|IsADirectory|NotFound|OS|IO)Error"
    r"|^google\.(?:api_core|auth)\.|^botocore\.",
}


def meaning(event: Event) -> str:
    """The entry of remedies.toml for an error that no signature knows."""
    fields = event.fields
    if event.entry == "job:status":
        return "status_error"
    text = f"{fields.get('exception', '')}: {fields.get('message', '')}"
    if event.entry != "job:crash":
        return next(
            (name for name, says in _MEANINGS.items() if re.search(says, text)), "exception"
        )
    if re.search(_MEANINGS["host_memory"], text):
        return "host_memory"
    if fields.get("signal") == "SIGKILL":
        return "killed"
    if "check" in fields:
        return "failed_check"
    return "signal" if "signal" in fields and "message" not in fields else "fatal_log"


def incident_of(event: Event, entries: dict[str, Entry]) -> Incident:
    incident = Incident.of(entries[meaning(event)], [event])
    incident.order = event.time or event.time_before
    return incident


def first_errors(
    shapes: list[Event], known: list[Incident], entries: dict[str, Entry]
) -> tuple[list[Incident], list[Event]]:
    """Incidents for the fatal errors, and the errors that may or may not have been fatal.

    `known` are the incidents that signatures found. An error that is one of them adds its frame to
    it. An error that comes after one, or after another fatal error, only follows from that.
    """
    by_stream: dict[tuple[Source, Stream], list[tuple[Event, Incident]]] = defaultdict(list)
    of_ranks: dict[tuple[Source, Stream], list[tuple[Event, Incident]]] = defaultdict(list)
    for incident in known:
        if incident.can_end_a_job:
            for event in incident.events:
                by_stream[event.source, event.wrapper.stream].append((event, incident))
                if event.wrapper.rank:
                    of_ranks[event.source, event.wrapper.stream[:-1]].append((event, incident))
    survived = {_identity(event) for event in shapes if event.fate == "outlived"}
    found: dict[tuple[object, ...], Incident] = {}
    unclear = []
    for event in sorted(shapes, key=lambda event: event.wrapper.position):
        others = by_stream[event.source, event.wrapper.stream]
        if same := next(_same_error(event, others), None):
            _add_frame(same, event)
            continue
        is_routine = event.entry == "job:exception" and _identity(event) in survived
        if event.fate == "outlived" or is_routine:
            continue
        cause = next(_earlier_errors(event, others), None)
        if event.entry == "job:crash" and not cause:
            # PyTorch puts the rank before its own messages, but C++ aborts with no prefix.
            cause = next(_earlier_errors(event, of_ranks[event.source, event.wrapper.stream]), None)
        if event.fate == "unclear":
            if not cause:
                unclear.append(event)
        elif cause and event.entry in ("job:crash", "job:status"):
            if cause.entry.kind == "job.crashed" and "signal" in event.fields:
                cause.fields.setdefault("signal", event.fields["signal"])
        else:
            key = (event.host, event.wrapper.task, *_identity(event))
            if key in found:
                found[key].events.append(event)
            else:
                found[key] = incident_of(event, entries)
                found[key].secondary = cause is not None
            # A parent may print its own traceback before that of the child which failed.
            if found[key].entry.id != "child_failed":
                others.append((event, found[key]))
    return list(found.values()), unclear


def _identity(event: Event) -> tuple[str | None, ...]:
    """What stays the same when an error is printed again."""
    fields = event.fields
    message = re.sub(r"\d+", "", fields.get("message", ""))
    return fields.get("exception"), message, fields.get("frame"), fields.get("signal")


def _same_error(event: Event, others: list[tuple[Event, Incident]]) -> Iterator[Incident]:
    for other, incident in others:
        if event.wrapper.position <= other.wrapper.position <= event.until:
            yield incident


def _earlier_errors(event: Event, others: list[tuple[Event, Incident]]) -> Iterator[Incident]:
    """Those since the process last made progress. An event with copies may have recurred since."""
    for other, incident in others:
        is_recent = other.wrapper.position >= event.since or other.copies > 1
        if is_recent and other.wrapper.position < event.wrapper.position:
            yield incident


def _add_frame(incident: Incident, event: Event) -> None:
    if event.entry == "job:crash" or "frame" in incident.fields:
        return
    incident.evidence += event.evidence
    incident.order = incident.order or event.time_before
    if "frame" in event.fields:
        incident.fields["frame"] = event.fields["frame"]
