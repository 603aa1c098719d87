"""Before ranking: mark what only follows from another host's failure, and blame no bystander."""

import re
from collections import defaultdict
from dataclasses import replace

from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.names import listed, natural

# A kernel log may be in local time. A kill is old only if no time zone can explain the gap.
_STALE_S, _STALE_RANK = 15 * 3600, 65
_LISTED_HOSTS = 8
_OF_THE_PROGRAM = ("job.", "xla.", "gpu.out_of_memory", "gpu.cuda_error")

_Process = tuple[str, str | None]


def _process(incident: Incident) -> _Process:
    return incident.host, incident.events[0].wrapper.task if incident.events else None


def _is_own_error(incident: Incident) -> bool:
    """Whether the death of a peer can't have caused it. That may well cause a halt or a timeout."""
    entry = incident.entry
    is_of_program = entry.severity == "application" and not entry.scenario
    is_own = is_of_program or (entry.kind.startswith("gpu.") and entry.severity == "failure")
    return is_own and entry.rank < 30 and not incident.secondary and entry.role != "follow_on"


def mark_clean_up(incidents: list[Incident]) -> None:
    """A scheduler sends SIGTERM to the rest of a job that has failed. That is no preemption."""
    stops = [incident for incident in incidents if incident.entry.kind == "job.preempted"]
    stopped = {_process(stop) for stop in stops if stop.entry.id == "preempted"}
    first_stop = min((stop.order for stop in stops if stop.order), default=None)
    errors = [i for i in incidents if i.events and _is_own_error(i)]
    errors = [i for i in errors if not i.entry.kind.startswith("gpu.") or not _is_stale(i, stops)]
    if not errors:
        return
    # One preempted host can make many others fail. That takes the clocks' word as well.
    are_later = all((gap_s(first_stop, error.order) or 0) > 0 for error in errors)
    if are_later and len(stopped) < len({_process(error) for error in errors}):
        return
    for stop in stops:
        stop.secondary = True


def demote_old_kills(incidents: list[Incident]) -> None:
    """A kernel log remembers the out-of-memory kills of earlier jobs."""
    others = [i for i in incidents if i.entry.kind != "job.out_of_memory"]
    for incident in incidents:
        if incident.entry.kind == "job.out_of_memory" and _is_stale(incident, others):
            incident.entry = replace(incident.entry, rank=_STALE_RANK)
            incident.remarks.append("This was long before the other errors in these logs.")


def _is_stale(incident: Incident, others: list[Incident]) -> bool:
    last = max((event.last_time for event in incident.events if event.last_time), default=None)
    gaps = (gap_s(last, other.order) for other in others[:100])
    known = [gap for gap in gaps if gap is not None]
    return bool(known) and min(known) > _STALE_S


def merge_shared_errors(incidents: list[Incident], host_count: int) -> list[Incident]:
    """The same error on most of a job's hosts is one finding about the program, with no host."""
    groups: dict[object, list[Incident]] = defaultdict(list)
    for incident in incidents:
        fields = incident.fields
        message = re.sub(r"\d+", "", fields.get("message", ""))
        key = (incident.entry.id, fields.get("exception"), message, fields.get("frame"))
        is_shareable = incident.entry.kind.startswith(_OF_THE_PROGRAM) and _is_own_error(incident)
        groups[key if is_shareable and incident.events else incident].append(incident)
    merged = []
    for same in groups.values():
        processes = {_process(incident) for incident in same}
        if len(processes) < 2 or 2 * len(processes) <= host_count:
            merged += same
            continue
        one = _without_host(same)
        one.remarks.append(
            f"{len(processes):,} of {max(host_count, len(processes)):,} workers have "
            "this error, so it lies in the program or its inputs, and in no one machine."
        )
        merged.append(one)
    return merged


def blame_no_bystander(ranked: list[Incident]) -> list[Incident]:
    """If all that we know is that some hosts lost a peer, none of them is the one to look at."""
    if not ranked or ranked[0].entry.kind not in ("job.peer_lost", "gpu.collective_timeout"):
        return ranked
    root = ranked[0]
    if len(set(map(_process, ranked))) < 2:
        return ranked
    same = [incident for incident in ranked if incident.entry.id == root.entry.id]
    return [_without_host(same), *(i for i in ranked if i.entry.id != root.entry.id)]


def _without_host(same: list[Incident]) -> Incident:
    first = same[0]
    hosts = sorted({incident.name for incident in same}, key=natural)
    fields: dict[str, str] = {}
    for incident in reversed(same):
        fields |= incident.fields
    fields.pop("rank", None)
    return replace(
        first,
        host="",
        fields=fields | {"hosts": listed(hosts, _LISTED_HOSTS)},
        events=[event for incident in same for event in incident.events],
        order=min((incident.order for incident in same if incident.order), default=None),
        count=max(incident.count for incident in same),
        remarks=list(first.remarks),
    )
