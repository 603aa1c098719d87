"""Follow the complaints of a job's processes to the process that they are about.

Clocks play no part here, since those of two hosts may differ by more than a failure takes.
"""

from dataclasses import dataclass

from haltdecode.job.complaints import Complaints, Symptom
from haltdecode.job.roster import Key, Member, key_of, skeleton


@dataclass
class Suspect:
    member: Member
    entry: str  # of remedies.toml
    is_named: bool  # a peer named it, as opposed to its being the only silent one


def suspects(roster: dict[Key, Member], said: Complaints, troubled: set[Key]) -> list[Suspect]:
    """The processes that the job lost. `troubled` are those that logged any error at all."""
    by_id = {member.task_id: member for member in roster.values() if member.task_id is not None}
    silent = {member for key, member in roster.items() if key not in troubled}
    cut_off, waited = said.sufferers[Symptom.CONNECTION], said.sufferers[Symptom.BARRIER]
    orphaned = said.sufferers[Symptom.COORDINATOR]
    is_at_start = bool(said.sufferers[Symptom.JOIN])
    gone = "never_joined" if is_at_start else "vanished"
    # A process that dies breaks its connections, and then misses its heartbeats.
    are_all_alive = not (said.lost or cut_off or is_at_start)

    def named(tasks: list[int]) -> list[Member]:
        return [by_id[task] for task in tasks if task in by_id]

    if lost := [member for member in named(said.lost) if member in silent]:
        return [Suspect(member, gone, True) for member in lost]
    if not said.lost:
        late = [member for member in named(said.late) if member.key not in waited]
        if quiet := [member for member in late if member in silent]:
            return [Suspect(member, "stuck" if are_all_alive else gone, True) for member in quiet]
        if late and are_all_alive:
            return [Suspect(member, "stuck", True) for member in late]
        absent = [member for key, member in roster.items() if key not in waited and key in troubled]
        if not late and are_all_alive and len(absent) == 1 == said.task_count - len(waited):
            return [Suspect(absent[0], "stuck", False)]
        early = [member for member in named(said.early) if member.key not in waited]
        if early and are_all_alive:
            return [Suspect(early[0], "left_early", True)]
        if orphaned and by_id.get(0) in silent:
            return [Suspect(by_id[0], gone, True)]
    for address in said.addresses:
        if (member := roster.get((address, None))) and member in silent:
            return [Suspect(member, gone, True)]
    if member := _only_silent_peer(roster, said, silent):
        return [Suspect(member, "stuck" if said.late and are_all_alive else gone, False)]
    isolated = orphaned - cut_off
    unheard = [member for member in named(said.lost) if member.key in isolated]
    return [Suspect(member, "unreachable", True) for member in unheard]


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
    if member.task_id is None or not blamed:
        # With logs missing, the lost task may be one of those.
        tasks = max(said.task_count, max(blamed, default=0) + 1)
        return member if len(roster) >= tasks else None
    # Names may be in another order than the tasks. They are, if the lost task's host lived on.
    is_misnumbered = member.is_id_guessed and any(
        other.is_id_guessed and other.task_id in said.lost for other in complaining
    )
    return member if member.task_id in blamed or is_misnumbered else None
