"""Find how each process of a job failed: by its own error, by a launcher's word, or by silence."""

import os
from collections import defaultdict
from dataclasses import replace

from haltdecode.job import blame, errors, exits
from haltdecode.job.blame import Suspect
from haltdecode.job.complaints import Complaints, Symptom, complaints, symptom
from haltdecode.job.roster import Key, Member, key_of, members
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event, Source
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Readings
from haltdecode.read.hosts import attempt_of, stem

# Findings of these kinds say that a process waited for another one in vain.
_WAITS = ("job.peer_lost", "gpu.collective_timeout")
# These may be the process's own trouble, or only follow from a peer's.
_VAGUE = ("connection_error", "child_failed", "status_error", "interrupted", "cancelled")


def incidents(
    readings: Readings, known: list[Incident], entries: dict[str, Entry]
) -> list[Incident]:
    """The incidents to add to `known`, which signatures found. Each attempt is judged apart."""
    jobs: dict[str | None, _Job] = defaultdict(lambda: _Job(entries))
    for source in readings.sources:
        jobs[source.attempt].sources.append(source)
    for problem in readings.problems:
        if problem.kind == "empty_file":
            jobs[attempt_of(problem.file)].empty.append(stem(os.path.basename(problem.file)))
    for event in readings.events:
        if event.entry == "job:exit":
            jobs[event.source.attempt].reports.append(event)
        elif event.entry in errors.SHAPES:
            jobs[event.source.attempt].shapes[key_of(event)].append(event)
    for incident in known:
        for attempt in incident.attempts or list(jobs):
            jobs[attempt].known.append(incident)
    return _merged(
        [incident for attempt, job in jobs.items() for incident in job.failures(attempt)]
    )


class _Job:
    """The evidence of one attempt."""

    def __init__(self, entries: dict[str, Entry]):
        self.entries = entries
        self.sources: list[Source] = []
        self.empty: list[str] = []  # hosts whose log has nothing in it
        self.shapes: dict[Key, list[Event]] = defaultdict(list)
        self.reports: list[Event] = []  # of launchers
        self.known: list[Incident] = []

    def failures(self, attempt: str | None) -> list[Incident]:
        shapes = [event for own in self.shapes.values() for event in own]
        own, unclear = errors.first_errors(shapes, self.known, self.entries)
        faults = [incident for incident in self.known + own if _can_end_a_job(incident)]
        if not faults and not self.reports:
            return own
        events = [e for incident in faults for e in incident.events if e.source.attempt == attempt]
        roster = members(self.sources, events, self.empty)
        labelled = {key for key in roster if key[1]}
        reports: dict[Key, list[Event]] = defaultdict(list)
        for report in self.reports:
            reports[exits.subject(report, labelled)].append(report)

        waits = [i for i in faults if i.entry.role == "follow_on"]
        said = complaints([e for i in waits for e in i.events if e.source.attempt == attempt])
        blamed = {*(said.lost or said.late or said.early)}
        for incident in faults:
            member = roster.get(key_of(incident.events[0])) if incident.events else None
            incident.is_blamed |= member is not None and member.task_id in blamed
        troubled = {key_of(event) for event in events}
        suspects = []
        if not any(map(_is_cause, faults)) and any(map(_has_lost_a_peer, waits)):
            suspects = _unless_preempted(
                blame.suspects(roster, said, troubled), faults, said, roster
            )

        lost = []
        if suspects:
            clearest = min(said.events, key=_obscurity)
            lost = [self._lost(suspect, clearest, unclear, reports) for suspect in suspects]
        reported = self._reported(reports, events, unclear, has_waits=bool(said.events))
        if not lost and not any(map(_is_cause, faults + reported)) and said.events:
            lost = self._last_words(unclear)
        if lost:
            for incident in faults + reported:
                incident.secondary = True
        _name_nodes(self.known + own + lost + reported, self.reports, labelled)
        if reported:  # they say more than the launcher's traceback does
            own = [incident for incident in own if incident.entry.id != "child_failed"]
        return own + lost + reported

    def _lost(
        self,
        suspect: Suspect,
        clearest: Event,
        unclear: list[Event],
        reports: dict[Key, list[Event]],
    ) -> Incident:
        """The best account of a process that its peers lost."""
        member = suspect.member
        own_reports = reports.pop(member.key, [])
        if last_words := [event for event in unclear if key_of(event) == member.key]:
            incident = errors.incident_of(last_words[-1], self.entries)
        elif own_reports and suspect.entry in ("vanished", "never_joined"):
            incident = exits.incident_of(own_reports, self.entries)
        else:
            incident = self._silence(suspect, clearest)
        rank = min(incident.entry.rank, self.entries[suspect.entry].rank)
        incident.entry = replace(incident.entry, rank=rank, role="cause")
        incident.host = member.host
        if member.label:
            incident.fields["rank"] = member.label
        if member.task_id is not None and (suspect.is_named or not member.is_id_guessed):
            incident.fields["task"] = str(member.task_id)
        return incident

    def _silence(self, suspect: Suspect, clearest: Event) -> Incident:
        """Its evidence is the process's last line, and then what its peers say of it."""
        member = suspect.member
        incident = Incident(self.entries[suspect.entry], member.host, {}, [])
        printed = [e for e in self.shapes[member.key] if e.fate == "fatal"]
        if not printed:
            for source, record in member.endings:
                incident.evidence.append(source.quote(record))
                incident.time = incident.order = incident.time or record.time
                incident.machine = incident.machine or record.machine
        # When JAX ends a stuck process, faulthandler shows where it was.
        for event in printed:
            if event.entry == "job:crash" and "frame" in event.fields:
                incident.fields["frame"] = event.fields["frame"]
        incident.evidence += clearest.evidence
        if not suspect.is_named:
            incident.remarks.append("It was found by ruling out the job's other hosts.")
        return incident

    def _reported(
        self,
        reports: dict[Key, list[Event]],
        events: list[Event],
        unclear: list[Event],
        has_waits: bool,
    ) -> list[Incident]:
        """Incidents for the processes of whose end only a launcher tells."""
        troubled = {key_of(event) for event in events}
        troubled |= {(event.fields["node"], None) for event in events if "node" in event.fields}
        troubled_streams = {(event.source, event.wrapper.stream) for event in events}
        troubled_sources = {event.source for event in events}
        last_words = {key_of(event): event for event in unclear}
        found = []
        for key, own in reports.items():
            first = own[0]
            is_telling = any(map(exits.is_telling, own))
            # torchrun reports the first of a host's ranks to fail, which may have been silent.
            is_of_one_rank = "launcher" in first.fields and is_telling
            if key in troubled and not is_of_one_rank:
                continue
            # In output with no labels, the errors above the report may be this process's own.
            is_unlabelled = (first.source, first.wrapper.stream) in troubled_streams
            if not is_telling and is_unlabelled and first.source in troubled_sources:
                continue
            if key in last_words and not is_telling:
                incident = errors.incident_of(last_words[key], self.entries)
            else:
                incident = exits.incident_of(own, self.entries)
                incident.secondary = has_waits and not is_telling
            incident.host = key[0]
            if key[1]:
                incident.fields["rank"] = key[1]
            found.append(incident)
        return found

    def _last_words(self, unclear: list[Event]) -> list[Incident]:
        """The job died, and no process is blamed. If one process logged an error, that is why."""
        tracebacks = [event for event in unclear if errors.meaning(event) not in _VAGUE]
        if len({key_of(event) for event in tracebacks}) != 1:
            return []
        return [errors.incident_of(tracebacks[-1], self.entries)]


def _obscurity(complaint: Event) -> tuple[bool, bool, int]:
    """The complaint to quote names a task, comes before the shutdown, and is short."""
    fields = complaint.fields
    length = sum(len(line.text) for line in complaint.evidence)
    return "tasks" not in fields, symptom(fields) is Symptom.SHUTDOWN, length


def _can_end_a_job(incident: Incident) -> bool:
    return incident.entry.action != "monitor" and incident.entry.severity != "degradation"


def _has_lost_a_peer(incident: Incident) -> bool:
    """A halt or a hang may have a cause that no job's log shows, so silence proves less there."""
    return incident.entry.kind in _WAITS or bool(incident.fields.keys() & {"peer", "worker"})


def _is_cause(incident: Incident) -> bool:
    entry = incident.entry
    is_vague = entry.id in _VAGUE or entry.kind == "job.preempted"
    return not (incident.is_follow_on or is_vague)


def _unless_preempted(
    suspects: list[Suspect],
    faults: list[Incident],
    said: Complaints,
    roster: dict[Key, Member],
) -> list[Suspect]:
    """A preemption explains a lost job, unless the SIGTERM came after another task was lost."""
    stopped = {key_of(i.events[0]) for i in faults if i.entry.id == "preempted"}
    if any(roster[key].task_id in said.lost for key in stopped if key in roster):
        return []
    complaining = {key_of(event) for event in said.events}
    if stopped <= complaining:
        return suspects
    return [suspect for suspect in suspects if suspect.is_named]


def _name_nodes(found: list[Incident], reports: list[Event], labelled: set[Key]) -> None:
    """A launcher's line names the node that it is about, and so tells where a Slurm task ran."""
    naming = reports + [event for incident in found for event in incident.events]
    nodes = {
        exits.subject(event, labelled): event.fields["node"]
        for event in naming
        if event.fields.keys() >= {"node", "task"}
    }
    for incident in found:
        if incident.entry.kind.startswith("job.") and "node" in incident.fields:
            incident.host = incident.fields["node"]
        elif (key := (incident.host, incident.fields.get("rank"))) in labelled:
            incident.host = nodes.get(key, incident.host)


def _merged(found: list[Incident]) -> list[Incident]:
    """The same failure of one process in several attempts is one finding."""
    same: dict[tuple[object, ...], Incident] = {}
    for incident in found:
        details = map(incident.fields.get, ("rank", "exception", "message", "signal"))
        first = same.setdefault((incident.entry.id, incident.host, *details), incident)
        if first is not incident:
            first.count += 1
            first.events += incident.events
    return list(same.values())
