"""Count how often a fault happened, when one fault prints many lines into several logs."""

import math
from collections import defaultdict

from haltdecode.model.clock import gap_s
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident

APPLICATION_GAP_S = 60
# A hung GPU goes on printing for minutes. Only a longer pause means that it failed anew.
FAILURE_GAP_S = 600
_NEW_PROCESS_GAP_S = 5


def bursts(events: list[Event], gap: float) -> list[list[Event]]:
    """Split events at pauses of over `gap` seconds.

    dmesg and syslog hold the same faults on different clocks, so only the clock with the most
    bursts is used.
    """
    clocks = defaultdict(list)
    for event in events:
        clocks[event.time.clock if event.time else None].append(event)
    return max((_split(own, gap) for own in clocks.values()), key=len, default=[])


def _split(events: list[Event], gap: float) -> list[list[Event]]:
    """A program's fault also starts a new burst when a new process has it, some seconds later."""
    found: list[list[Event]] = []
    pids: set[str] = set()  # since the last pause
    end = last_new_pid = None
    for event in sorted(events, key=lambda event: event.time or ()):
        is_new_burst = not found or (gap_s(end, event.time) or 0) > gap
        if is_new_burst:
            pids.clear()
        if (pid := event.fields.get("pid")) and pid not in pids:
            if pids and gap <= APPLICATION_GAP_S:
                later_s = gap_s(last_new_pid, event.time)
                is_new_burst = later_s is None or later_s > _NEW_PROCESS_GAP_S
            pids.add(pid)
            last_new_pid = event.time
        if is_new_burst:
            found.append([])
        found[-1].append(event)
        end = max(filter(None, (end, event.last_time)), default=None)
    return found


def counted(entry: Entry, events: list[Event], gap: float = FAILURE_GAP_S) -> Incident:
    """One incident for all these events, which counts how many separate times they came."""
    incident, split = Incident.of(entry, events), bursts(events, gap)
    incident.count = len(split)
    incident.evidence[1:1] = [burst[0].evidence[0] for burst in split[1:4]]
    incident.is_repeat = incident.count >= (entry.repeat_after or float("inf"))
    return incident


def are_near(ones: list[Event], others: list[Event]) -> bool:
    """Whether two faults happened close together, or their clocks can't show that they didn't."""
    is_comparable = False
    for is_wall in (True, False):
        spans = sorted(
            (event.time.seconds, (event.last_time or event.time).seconds, side)
            for side, events in enumerate((ones, others))
            for event in events
            if event.time and event.time.is_wall == is_wall
        )
        ends: dict[int, float] = {}  # the latest so far, of each side
        for start, end, side in spans:
            if start - ends.get(1 - side, -math.inf) <= FAILURE_GAP_S:
                return True
            ends[side] = max(end, ends.get(side, end))
        is_comparable |= len(ends) == 2
    return not is_comparable
