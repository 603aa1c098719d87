"""Follow the complaints of a job's processes to the process that they are about.

Clocks play no part here, since those of two hosts may differ by more than a failure takes.
"""

from collections.abc import Callable
from dataclasses import dataclass

from haltdecode.job.complaints import Complaints, Symptom
from haltdecode.job.roster import Key, Member, key_of, skeleton


@dataclass
class Suspect:
    member: Member
    entry: str  # of remedies.toml
    is_silent: bool  # it logged no error, so its last line is of interest
    task_id: int | None = None
    is_named: bool = True  # by a peer, as opposed to found by ruling out the others


def suspects(roster: dict[Key, Member], said: Complaints, troubled: set[Key]) -> list[Suspect]:
    """The processes that the job lost. `troubled` are those that logged any error at all.

    The surest sign is tried first: missed heartbeats, then barriers, a lost coordinator, a peer's
    address, and last of all ruling out every other process.
    """
    silent = {member for key, member in roster.items() if key not in troubled}
    by_id = {task: member for member in roster.values() for task in member.task_ids}
    cut_off, waited = said.sufferers[Symptom.CONNECTION], said.sufferers[Symptom.BARRIER]
    orphaned = said.sufferers[Symptom.COORDINATOR]
    gone = "never_joined" if said.sufferers[Symptom.JOIN] else "vanished"
    # A process that dies breaks its connections, and then misses its heartbeats.
    are_all_alive = not (said.lost or cut_off or said.sufferers[Symptom.JOIN])
    missing = "stuck" if are_all_alive else gone

    def named(tasks: list[int], entry: str, fits: Callable[[Member], object]) -> list[Suspect]:
        pairs = ((task, by_id[task]) for task in tasks if task in by_id)
        return [Suspect(m, entry, m in silent, task) for task, m in pairs if fits(m)]

    def could_be_dead(member: Member) -> bool:
        return member in silent or member.is_mixed

    if found := named(said.lost, gone, could_be_dead):
        return found
    if 2 * len(said.late) > max(len(by_id), len(roster), said.task_count) and not said.lost:
        return []  # the few that waited are the ones that are out of step
    # A process that has seen a peer fail shuts down or waits because of that.
    witnesses = cut_off | waited

    def is_unaware(member: Member) -> bool:
        return member.key not in witnesses

    # Tasks that gave up at a barrier go on to miss their heartbeats, which says nothing new.
    if all(task in by_id and by_id[task].key in waited for task in said.lost):
        found = named(said.late, missing, could_be_dead)
        if not found and (are_all_alive or waited):
            found = named(said.late, "stuck", is_unaware) or _only_absentee(roster, said, troubled)
        found = found or named(said.early[:1], "left_early", is_unaware)
        if not found and orphaned:
            found = named([0], gone, could_be_dead)
        if found:
            return found
    for address in said.addresses:
        if (member := roster.get((address, None))) and member in silent:
            return [Suspect(member, gone, True)]
    if member := _only_silent_peer(roster, said, silent):
        return [Suspect(member, missing if said.late else gone, True, is_named=False)]
    if not silent and (member := _only_one_exiting(roster, said, witnesses)):
        return [Suspect(member, "left_early", False, is_named=False)]
    isolated = orphaned - cut_off
    return named(said.lost, "unreachable", lambda member: member.key in isolated)


def _only_absentee(
    roster: dict[Key, Member], said: Complaints, troubled: set[Key]
) -> list[Suspect]:
    """All tasks but one waited at a barrier, and the one process that did not lived on."""
    waited = said.sufferers[Symptom.BARRIER]
    absent = troubled - waited
    if len(absent) != 1 or len(waited) != said.task_count - 1 or not said.late:
        return []
    return [Suspect(roster[absent.pop()], "stuck", False, is_named=False)]


def _only_one_exiting(
    roster: dict[Key, Member], said: Complaints, witnesses: set[Key]
) -> Member | None:
    """The one process, of three or more, that was shutting down without having seen a failure."""
    exiting = said.exiting - witnesses
    if len(exiting) != 1 or len(roster) < 3 or said.late:
        return None
    member = roster[exiting.pop()]
    return member if not said.lost or member.task_ids <= set(said.lost) else None


def _only_silent_peer(
    roster: dict[Key, Member], said: Complaints, silent: set[Member]
) -> Member | None:
    """The one process of the job that logged no error, unless the complaints are of another."""
    complaining = {roster[key_of(event)] for event in said.events}
    skeletons = {skeleton(member.host) for member in complaining}
    shapes = set().union(*(member.shapes for member in complaining))

    def is_peer(member: Member) -> bool:
        """Any other file in the folder is silent too, so a peer must look like the others."""
        shared_lines = len(member.shapes & shapes)
        if skeleton(member.host) in skeletons:
            return shared_lines >= 1 or len(complaining) >= 2
        return shared_lines >= 2

    peers = list(filter(is_peer, silent))
    blamed = said.lost or said.late
    has_left_early = said.early and not blamed and not said.sufferers[Symptom.CONNECTION]
    if len(peers) != 1 or has_left_early:
        return None
    (member,) = peers
    if not member.task_ids or not blamed:
        # With logs missing, the lost task may be one of those.
        tasks = max(said.task_count, max(blamed, default=0) + 1)
        logged = sum(max(1, len(other.task_ids)) for other in roster.values())
        return member if logged >= tasks else None
    # Names may be in another order than the tasks. They are, if the lost task's host lived on.
    lost = set(said.lost)
    is_misnumbered = member.is_id_guessed and any(
        other.is_id_guessed and other.task_id in lost for other in complaining
    )
    return member if member.task_ids.intersection(blamed) or is_misnumbered else None
