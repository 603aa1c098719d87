"""Tell in a few lines how a failure travelled: its cause, who noticed it, and how it spread."""

from collections import defaultdict

from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.names import natural
from haltdecode.model.outcome import Link

_MAX_LINKS = 5
_MESSAGE_CHARS = 120

# What can befall a process when a peer fails, in the order in which that happens.
_CONNECTION = "A collective's connection to a peer broke"
_BARRIER = "Waited at a barrier until it timed out"
_JOIN = "Timed out waiting for all tasks to join"
_HEARTBEAT = "The coordinator missed a task's heartbeats"
_SHUTDOWN = "JAX's shutdown barrier timed out, since not all tasks had finished"
_COORDINATOR = "Lost the connection to the coordinator"
_ABORT = "JAX's distributed service ended the process"
_SIGTERM = "Told to stop (SIGTERM)"
_ORDER = (_CONNECTION, _BARRIER, _JOIN, _HEARTBEAT, _SHUTDOWN, _COORDINATOR, _ABORT, _SIGTERM)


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
        role = "noticed" if len(links) == 1 else "spread"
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
    return {effect for event in incident.events if (effect := _effect(event))}


def _effect(event: Event) -> str | None:
    fields = event.fields
    barrier = fields.get("barrier", "").lower()
    if "transport" in fields:
        return _CONNECTION
    if fields.get("rpc") == "RegisterTask" or "register" in barrier:
        return _JOIN
    if "Failed to send RPC" in fields.get("status", "") or fields.get("rpc") == "Heartbeat":
        return _COORDINATOR
    if barrier and not barrier.startswith("shutdown"):
        return _BARRIER
    if not barrier and "tasks" not in fields:
        return _ABORT
    # Every task repeats what the coordinator found.
    if event.is_from_coordinator:
        return _SHUTDOWN if barrier else _HEARTBEAT
    return _ABORT
