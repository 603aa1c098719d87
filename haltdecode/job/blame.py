"""Follow the complaints of a job's processes to the process that they are about.

Clocks play no part here, since those of two hosts may differ by more than a failure takes.
"""

from collections import Counter
from dataclasses import dataclass, field

from haltdecode.job.roster import Key, Member, key_of, skeleton, task_ids
from haltdecode.model.events import Event


@dataclass
class Complaints:
    """What a job's processes say of each other. Tasks are listed with the most blamed first."""

    events: list[Event]
    lost: list[int] = field(default_factory=list)  # their heartbeats stopped
    late: list[int] = field(default_factory=list)  # most tasks waited for them at a barrier
    early: list[int] = field(default_factory=list)  # they shut down while most tasks worked on
    addresses: list[str] = field(default_factory=list)  # connections to them broke
    lost_coordinator: set[Key] = field(default_factory=set)
    cut_off: set[Key] = field(default_factory=set)  # a collective's connection broke under them
    at_barrier: set[Key] = field(default_factory=set)  # they waited at one of the program's
    is_at_start: bool = False  # the job died before all of its tasks had joined


@dataclass
class Suspect:
    member: Member
    entry: str  # of remedies.toml
    is_named: bool  # a peer named it, as opposed to its being the only silent one


def complaints(events: list[Event]) -> Complaints:
    said = Complaints(events)
    votes: dict[str, Counter[int]] = {name: Counter() for name in ("lost", "late", "early")}
    addresses: Counter[str] = Counter()
    for event in events:
        fields, key = event.fields, key_of(event)
        tasks = task_ids(fields.get("tasks") or fields.get("restarted_task", ""))
        barrier = fields.get("barrier", "").lower()
        is_shutdown = barrier.startswith("shutdown")
        arrived, _, total = fields.get("reached", "1/1").partition("/")
        share = int(arrived[:9]) / max(1, int(total[:9]))
        if not barrier:
            votes["lost"].update(tasks)
        # When half of the tasks shut down, nothing shows whether they left early or the rest hung.
        elif share > 0.5 or (share == 0.5 and not is_shutdown):
            votes["late"].update(tasks)
        elif share < 0.5 and is_shutdown:
            votes["early"].update(task_ids(fields.get("first_task", "")))
        if barrier and not is_shutdown:
            said.at_barrier.add(key)
        if "transport" in fields:
            said.cut_off.add(key)
        if "Failed to send RPC" in fields.get("status", "") or fields.get("rpc") == "Heartbeat":
            said.lost_coordinator.add(key)
        if address := fields.get("peer") or fields.get("worker"):
            addresses[address.rpartition(":")[0] if address.count(":") == 1 else address] += 1
        said.is_at_start |= fields.get("rpc") == "RegisterTask" or "register" in barrier
    said.lost, said.late, said.early = ([t for t, _ in own.most_common()] for own in votes.values())
    said.addresses = [address for address, _ in addresses.most_common()]
    return said


def suspects(roster: dict[Key, Member], said: Complaints, troubled: set[Key]) -> list[Suspect]:
    """The processes that the job lost. `troubled` are those that logged any error at all."""
    by_id = {member.task_id: member for member in roster.values() if member.task_id is not None}
    silent = {member for key, member in roster.items() if key not in troubled}
    gone = "never_joined" if said.is_at_start else "vanished"

    def named(tasks: list[int]) -> list[Member]:
        return [by_id[task] for task in tasks if task in by_id]

    if lost := [member for member in named(said.lost) if member in silent]:
        return [Suspect(member, gone, True) for member in lost]
    if not said.lost:
        # With no heartbeat missed and no connection broken, a late task was still running.
        is_alive = not said.cut_off and not said.is_at_start and not said.lost_coordinator
        late = [member for member in named(said.late) if member.key not in said.at_barrier]
        if quiet := [member for member in late if member in silent]:
            return [Suspect(member, "stuck" if is_alive else gone, True) for member in quiet]
        if late and not said.cut_off and not said.is_at_start:
            return [Suspect(member, "stuck", True) for member in late]
        early = [m for m in named(said.early) if m.key not in said.cut_off | said.at_barrier]
        if early and not said.cut_off:
            return [Suspect(early[0], "left_early", True)]
        if said.lost_coordinator and by_id.get(0) in silent:
            return [Suspect(by_id[0], gone, True)]
    for address in said.addresses:
        if (member := roster.get((address, None))) and member in silent:
            return [Suspect(member, gone, True)]
    if member := _only_silent_peer(roster, said, silent):
        is_late = bool(said.late) and not (said.lost or said.cut_off or said.is_at_start)
        return [Suspect(member, "stuck" if is_late else gone, False)]
    cut_off = [member for member in named(said.lost) if member.key in said.lost_coordinator]
    return [Suspect(m, "unreachable", True) for m in cut_off if m.key not in said.cut_off]


def _only_silent_peer(
    roster: dict[Key, Member], said: Complaints, silent: set[Member]
) -> Member | None:
    """The one process of the job that logged no error, unless the complaints are of another."""
    complaining = {roster[key_of(event)] for event in said.events}
    skeletons = {skeleton(member.host) for member in complaining}
    shapes = set().union(*(member.shapes for member in complaining))
    # Any other file in the folder is silent too, so a peer must look like those that complain.
    peers = [
        member
        for member in silent
        if skeleton(member.host) in skeletons or len(member.shapes & shapes) >= 2
    ]
    if len(peers) != 1:
        return None
    (member,) = peers
    blamed = said.lost or said.late
    if not blamed or member.task_id is None:
        return member
    # Names may be in another order than the tasks. They are, if the lost task's host lived on.
    is_misnumbered = member.is_id_guessed and any(
        other.is_id_guessed and other.task_id in said.lost for other in complaining
    )
    return member if member.task_id in blamed or is_misnumbered else None
