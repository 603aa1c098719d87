"""Sort the evidence by attempt, since each run of a job dies of its own cause."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from haltdecode.job.errors import SHAPES
from haltdecode.job.roster import Key, key_of
from haltdecode.match.aftermath import says_finished
from haltdecode.model.clock import gap_s
from haltdecode.model.events import Event, Record, Source
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Readings
from haltdecode.read.hosts import attempt_of, stem

_Endings = dict[tuple[str | None, Key], list[tuple[Source, Record]]]  # by attempt and process
_SHUTDOWN_S = 60  # a process that logs for longer than this after an error has survived it


@dataclass
class Attempt:
    label: str | None = None
    sources: list[Source] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # the hosts whose log has nothing in it
    shapes: list[Event] = field(default_factory=list)  # the errors that no signature knows
    reports: list[Event] = field(default_factory=list)  # what launchers say of how processes ended
    known: list[Incident] = field(default_factory=list)  # what signatures found

    def events_of(self, incidents: list[Incident]) -> list[Event]:
        """An incident may span attempts. These are its events in this one."""
        return [e for i in incidents for e in i.events if e.source.attempt == self.label]


def attempts(readings: Readings, known: list[Incident]) -> list[Attempt]:
    found: dict[str | None, Attempt] = defaultdict(Attempt)
    endings: _Endings = defaultdict(list)
    for source in readings.sources:
        found[source.attempt].sources.append(source)
        for key, process in source.job_processes().items():
            endings[source.attempt, key].append((source, process.last))
    for problem in readings.problems:
        if problem.kind == "empty_file":
            found[attempt_of(problem.file)].empty.append(stem(os.path.basename(problem.file)))
    for event in readings.events:
        if event.entry == "job:exit":
            found[event.source.attempt].reports.append(event)
        elif event.entry in SHAPES:
            if event.entry == "job:exception" and _goes_on_elsewhere(event, endings):
                event.fate = "outlived"
            found[event.source.attempt].shapes.append(event)
    for incident in known:
        for label in incident.attempts or list(found):
            found[label].known.append(incident)
    for label, attempt in found.items():
        attempt.label = label
    return list(found.values())


def _goes_on_elsewhere(error: Event, endings: _Endings) -> bool:
    """A caught error may be the last thing on standard error, while standard output goes on."""
    time = error.time or error.time_before
    for source, last in endings[error.source.attempt, key_of(error)]:
        if source is not error.source and source.folder == error.source.folder:
            is_later = (gap_s(time, last.time) or 0) > _SHUTDOWN_S
            if is_later or says_finished(last):
                return True
    return False
