"""A job's collective timeouts, tied to the device fault behind them where there is one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from haltdecode.gpu.xid import Entries
from haltdecode.model.clock import gap_s
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.names import listed

# NCCL waits 10 to 30 minutes by default, and hosts' clocks differ a little.
_LONGEST_WAIT_S, _CLOCK_SKEW_S = 2 * 3600, 120
_NCCL = ("gpu:nccl", "gpu:nccl_progress")


def incidents(events: list[Event], entries: Entries) -> Iterator[Incident]:
    hosts: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        hosts[event.host][event.entry].append(event)
    leads = _leads([event for event in events if event.entry in _NCCL])
    for own in hosts.values():
        if waited := own["gpu:nccl"]:
            incident = Incident.of(entries["collective_timeout"], waited + own["gpu:nccl_progress"])
            incident.fields.pop("rank", None)
            if ranks := sorted(_ranks(waited)):
                incident.fields["ranks"] = listed(list(map(str, ranks)), 32)
            if suspects := leads.get("silent_ranks") or leads.get("lagging_ranks"):
                incident.fields |= leads
                incident.remarks.append(
                    f"Start with rank {suspects}, which is silent or behind in these logs."
                )
            yield incident
        stuck, freed = (sum(e.copies for e in own[name]) for name in ("gpu:stuck", "gpu:unstuck"))
        if own["gpu:terminated"] or stuck > freed:
            incident = Incident.of(
                entries["rendezvous_timeout"], own["gpu:terminated"] + own["gpu:stuck"][::-1]
            )
            if not own["gpu:terminated"]:
                incident.remarks.append(
                    "The log ends before the wait does, so it may yet have cleared."
                )
            yield incident


def _ranks(events: list[Event]) -> set[int]:
    return {int(event.fields["rank"]) for event in events if "rank" in event.fields}


def _leads(events: list[Event]) -> dict[str, str]:
    """Ranks that are missing among those that timed out, and ranks that enqueued less work."""
    leads = {}
    if ranks := _ranks([event for event in events if event.entry == "gpu:nccl"]):
        first = 0 if min(ranks) == 1 else min(ranks)
        if 0 < max(ranks) + 1 - first - len(ranks) < len(ranks):
            silent = sorted(set(range(first, max(ranks))) - ranks)
            leads["silent_ranks"] = listed(list(map(str, silent)), 8)
    progress = {
        event.fields["rank"]: int(event.fields["last_enqueued"])
        for event in events
        if event.fields.keys() >= {"rank", "last_enqueued"}
    }
    least = min(progress.values(), default=0)
    lagging = [rank for rank, work in progress.items() if work == least]
    if lagging and len(lagging) * 2 < len(progress):
        leads["lagging_ranks"] = listed(lagging, 8)
    return leads


def tie(timeouts: list[Incident], faults: list[Incident]) -> None:
    """Name the likeliest fault in each timeout. One that is too old or too new is not it."""
    if not timeouts:
        return
    timeout_rank = timeouts[0].entry.rank
    able = [fault for fault in faults if fault.entry.rank < timeout_rank and not fault.secondary]
    able.sort(key=lambda fault: fault.entry.rank)
    by_host = defaultdict(list)
    for fault in able:
        by_host[fault.host].append(fault)
    # All hosts time out within moments of each other, so one of each minute stands for the rest.
    by_minute = defaultdict(list)
    for timeout in timeouts:
        by_minute[timeout.time and (timeout.time.is_wall, timeout.time.seconds // 60)].append(
            timeout
        )
    fitting: set[Incident] = set()
    for together in by_minute.values():
        near = {fault: None for fault in able if _could_cause(fault, together[0])}
        fitting.update(near)
        for timeout in together if near else []:
            best = next(iter(near))
            own = (
                f for f in by_host[timeout.host] if f in near and f.entry.rank == best.entry.rank
            )
            _name_cause(timeout, next(own, best))
    for fault in set(able) - fitting:
        fault.remarks.append(
            "By the logs' clocks, taken as UTC, it was not just before the job's timeout."
        )
        if fault.entry.severity == "application":
            fault.entry = replace(fault.entry, rank=timeout_rank + 1)


def _could_cause(fault: Incident, timeout: Incident) -> bool:
    gaps = _gaps(fault, timeout)
    return not gaps or any(-_CLOCK_SKEW_S <= gap <= _LONGEST_WAIT_S for gap in gaps)


def _name_cause(timeout: Incident, cause: Incident) -> None:
    text = f"{cause.entry.title} on {cause.host}"
    if device := cause.fields.get("uuid") or cause.fields.get("pci"):
        text += f", {device}"
    timeout.fields["caused_by"] = text
    doubt = "" if _gaps(cause, timeout) else ", though their clocks can't be compared"
    timeout.remarks = [f"The likely cause is {text}{doubt}."]


def _gaps(fault: Incident, timeout: Incident) -> list[float]:
    """Only for logged faults: a snapshot's time is when it was taken, not when the fault began."""
    times = [time for event in fault.events for time in (event.time, event.last_time)]
    return [gap for time in times if (gap := gap_s(time, timeout.time)) is not None]
