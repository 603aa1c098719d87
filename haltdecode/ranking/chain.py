"""Tell in a few lines how a failure travelled: its cause, who noticed it, and how it spread."""

from collections import defaultdict

from haltdecode.job.complaints import Symptom, symptom
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.names import natural
from haltdecode.model.outcome import Link

_MAX_LINKS = 5
_MESSAGE_CHARS = 120

_SIGTERM = "Told to stop (SIGTERM)"
_ENDINGS = (Symptom.ABORT.value, _SIGTERM)
_ORDER = (*(kind.value for kind in Symptom), _SIGTERM)


def chain(ranked: list[Incident]) -> list[Link]:
    """Empty unless there is a root cause, and something that follows from it."""
    if not ranked or ranked[0].is_follow_on:
        return []
    root = ranked[0]
    effects: dict[str, set[str]] = defaultdict(set)
    for incident in ranked[1:]:
        if incident.is_follow_on and (root.attempts & incident.attempts or not root.attempts):
            for effect in _effects(incident):
                effects[effect].add(incident.name)
    if not effects:
        return []
    # Other findings, such as halts and NCCL timeouts, come before what JAX's coordinator does.
    ordered = sorted(effects, key=lambda effect: _ORDER.index(effect) if effect in _ORDER else -1)
    links = [Link("cause", [root.name] if root.host else [], _described(root))]
    for effect in ordered[: _MAX_LINKS - 1]:
        role = "spread" if effect in _ENDINGS else "noticed"
        links.append(Link(role, sorted(effects[effect], key=natural), effect))
    return links


def _described(root: Incident) -> str:
    fields = root.fields
    if root.entry.kind != "job.exception" or "exception" not in fields:
        return root.entry.title
    text = ": ".join(filter(None, (fields["exception"], fields.get("message"))))
    return text if len(text) <= _MESSAGE_CHARS else f"{text[:_MESSAGE_CHARS]}..."


def _effects(incident: Incident) -> set[str]:
    if incident.entry.id == "preempted":
        return {_SIGTERM}
    if incident.entry.id != "peer_lost":
        return {incident.entry.title}
    return {_seen_first_hand(event).value for event in incident.events}


def _seen_first_hand(event: Event) -> Symptom:
    """Every task repeats what the coordinator found, as it is ended for it."""
    kind = symptom(event.fields)
    is_relayed = kind in (Symptom.HEARTBEAT, Symptom.SHUTDOWN) and not event.is_from_coordinator
    return Symptom.ABORT if is_relayed else kind
