"""Order incidents so that the root cause comes first."""

from haltdecode.job.roster import mixed_output
from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.names import natural
from haltdecode.model.readings import Readings
from haltdecode.ranking import effects

FOLLOW_ON_WINDOW_S = 3600
_RIVALS = 200  # the best-ranked causes, which are enough to tell whether another incident follows


def rank(incidents: list[Incident], readings: Readings) -> list[Incident]:
    """The root cause first, then the other causes, and then what follows from them."""
    effects.mark_clean_up(incidents)
    processes = {key for source in readings.sources for key in source.job_processes()}
    incidents = effects.merge_shared_errors(incidents, len(processes))
    ranked = effects.blame_no_bystander(_ordered(incidents))
    return effects.name_no_file(ranked, mixed_output(readings.sources))


def _ordered(incidents: list[Incident]) -> list[Incident]:
    # Schedulers send SIGTERM to clean up, so it does not beat a fault whose time is unknown.
    untimed = {i.entry.rank for i in incidents if not i.order and i.entry.severity != "external"}

    def key(incident: Incident) -> tuple[object, ...]:
        entry, order, first = incident.entry, incident.order, incident.evidence[0]
        return (
            incident.secondary,
            entry.rank,
            -incident.count if incident.is_repeat else 0,
            not incident.is_blamed or incident.is_follow_on,
            entry.severity == "external" and entry.rank in untimed,
            (not order.is_wall, order.seconds) if order else (True, float("inf")),
            natural(first.file),
            first.line,
        )

    ranked = sorted(incidents, key=key)
    causes: list[Incident] = []
    for incident in ranked:
        if incident.entry.role == "either" and not incident.is_repeat:
            incident.secondary |= any(_follows(incident, cause) for cause in causes[:_RIVALS])
        if not incident.is_follow_on:
            causes.append(incident)
    return ranked[:1] + sorted(ranked[1:], key=lambda incident: incident.is_follow_on)


def _follows(incident: Incident, cause: Incident) -> bool:
    gap = gap_s(cause.order, incident.order)
    is_near = gap is None or abs(gap) < FOLLOW_ON_WINDOW_S or cause.count > 1
    is_better = cause.entry.kind != incident.entry.kind or cause.entry.rank < incident.entry.rank
    return is_near and is_better and bool(cause.attempts & incident.attempts or not cause.events)
