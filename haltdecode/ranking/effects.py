"""Before ranking: mark what only follows from another host's failure, and blame no bystander."""

import re
from collections import defaultdict
from dataclasses import replace

from haltdecode.job.failures import WAITS
from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.names import listed, natural

_LISTED_HOSTS = 8
_VAGUE_RANK = 30  # from here on, an entry does not say what went wrong
_OF_THE_PROGRAM = ("job.", "xla.", "gpu.out_of_memory", "gpu.cuda_error")


def _is_own_error(incident: Incident) -> bool:
    """Whether no peer's death can have caused it, as it can cause a halt or a timeout."""
    entry = incident.entry
    is_of_program = entry.severity == "application" and not entry.scenario
    is_of_gpu = entry.kind.startswith("gpu.") and entry.severity == "failure"
    is_specific = entry.rank < _VAGUE_RANK and bool(incident.events)
    return (is_of_program or is_of_gpu) and is_specific and not incident.is_follow_on


def mark_clean_up(incidents: list[Incident]) -> None:
    """A scheduler stops the rest of a job that has failed. That is not the cause of the failure."""
    stops = [i for i in incidents if i.entry.kind in ("job.preempted", "job.time_limit")]
    if not stops:
        return
    stopped = {stop.process for stop in stops if stop.entry.id == "preempted"}
    first_stop = min((stop.order for stop in stops if stop.order), default=None)
    errors = [i for i in incidents if _is_own_error(i) and not i.is_long_before(stops)]
    # A task that is preempted gets SIGTERM before SIGKILL. One that runs out of memory does not.
    killed = [i for i in incidents if i.entry.id == "killed" and i.process not in stopped]
    if len(killed) < len(stopped):
        errors += killed
    # A process that was never told to stop, and lived to lose one that was, is a victim of that.
    if any(stop.is_blamed for stop in stops):
        witnesses = {i.process for i in incidents if i.entry.kind in WAITS} - stopped
        errors = [error for error in errors if error.process not in witnesses]
    if not errors:
        return
    # One preempted host can also make many others fail. To believe that, the clocks must agree.
    are_later = all((gap_s(first_stop, error.order) or 0) > 0 for error in errors)
    if are_later and 0 < len(stopped) < len({error.process for error in errors}):
        return
    for stop in stops:
        stop.secondary = True


def merge_shared_errors(incidents: list[Incident], host_count: int) -> list[Incident]:
    """The same error on most of a job's hosts is one finding about the program, with no host."""
    groups: dict[object, list[Incident]] = defaultdict(list)
    for incident in incidents:
        fields = incident.fields
        message = re.sub(r"\d+", "", fields.get("message", ""))
        key = (incident.entry.id, fields.get("exception"), message, fields.get("frame"))
        is_shareable = incident.entry.kind.startswith(_OF_THE_PROGRAM) and _is_own_error(incident)
        groups[key if is_shareable else incident].append(incident)
    merged = []
    for same in groups.values():
        processes = {incident.process for incident in same}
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
    if len({incident.process for incident in ranked}) < 2:
        return ranked
    root = ranked[0]
    if root.entry.kind not in WAITS and root.entry.id != "connection_error":
        return ranked
    same = [incident for incident in ranked if incident.entry.id == root.entry.id]
    if len(same) == 1 and root.entry.id == "connection_error":
        return ranked
    return [_without_host(same), *(i for i in ranked if i.entry.id != root.entry.id)]


def name_no_file(ranked: list[Incident], mixed: set[str]) -> list[Incident]:
    """`mixed` names the files that hold all of a job's output, with no prefix to name a host."""
    if ranked and ranked[0].host in mixed:
        return [_without_host(ranked[:1]), *ranked[1:]]
    return ranked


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
        task=None,
        fields=fields | {"hosts": listed(hosts, _LISTED_HOSTS)},
        events=[event for incident in same for event in incident.events],
        order=min((incident.order for incident in same if incident.order), default=None),
        count=max(incident.count for incident in same),
        remarks=list(first.remarks),
    )
