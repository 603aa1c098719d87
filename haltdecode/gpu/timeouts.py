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
    lagging = [rank for rank, work in progress.items() if work == min(progress.values())]
    if lagging and len(lagging) * 2 < len(progress):
        leads["lagging_ranks"] = listed(lagging, 8)
    return leads


def tie(timeouts: list[Incident], faults: list[Incident]) -> None:
    """Name the likeliest fault in each timeout. One that is too old or too new is not it."""
    able = (
        [f for f in faults if f.entry.rank < timeouts[0].entry.rank and not f.secondary]
        if timeouts
        else []
    )
    fitting = set()
    for timeout in timeouts:
        gaps = {fault: _gaps(fault, timeout) for fault in able}
        near = [
            f
            for f in able
            if not gaps[f] or any(-_CLOCK_SKEW_S <= g <= _LONGEST_WAIT_S for g in gaps[f])
        ]
        fitting.update(near)
        if cause := min(
            near, key=lambda fault: (fault.entry.rank, fault.host != timeout.host), default=None
        ):
            device = cause.fields.get("uuid") or cause.fields.get("pci")
            timeout.fields["caused_by"] = f"{cause.entry.title} on {cause.host}" + (
                f", {device}" if device else ""
            )
            doubt = "" if gaps[cause] else ", though their clocks can't be compared"
            timeout.remarks = [f"The likely cause is {timeout.fields['caused_by']}{doubt}."]
    for fault in set(able) - fitting:
        fault.remarks.append(
            "By the logs' clocks, taken as UTC, it was not just before the job's timeout."
        )
        if fault.entry.severity == "application":
            fault.entry = replace(fault.entry, rank=timeouts[0].entry.rank + 1)


def _gaps(fault: Incident, timeout: Incident) -> list[float]:
    """Only for logged faults: a snapshot's time is when it was taken, not when the fault began."""
    times = [time for event in fault.events for time in (event.time, event.last_time)]
    return [gap for time in times if (gap := gap_s(time, timeout.time)) is not None]
