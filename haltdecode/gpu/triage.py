"""Run every GPU rule, and mark the findings that only follow from another."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from haltdecode.gpu import (
    checks,
    clocks,
    kernel,
    memory,
    network,
    nvlink,
    pcie,
    scope,
    timeouts,
    xid,
)
from haltdecode.gpu.bursts import are_near
from haltdecode.gpu.devices import Fleet
from haltdecode.model.clock import Time, gap_s
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Readings

_EARLIER_BOOT_RANK = 50
_RELOAD_GAP_S = 60


def incidents(readings: Readings, fleet: Fleet, entries: xid.Entries) -> list[Incident]:
    found = xid.incidents(fleet, entries) + kernel.incidents(readings.events, fleet, entries)
    hosts = fleet.by_host()
    for devices in hosts.values():
        for device in devices:
            found += [*memory.incidents(device, entries), *clocks.throttle(device, entries)]
        for rule in (pcie.incidents, clocks.stragglers, nvlink.incidents):
            found += rule(devices, entries)
    for matrix in readings.topologies:
        found += nvlink.topology(matrix, hosts.get(matrix.origin.host, []), entries)
    found += network.interfaces(readings.nics, entries)
    found += network.port_errors(readings.events, entries)
    found += checks.incidents(readings.checks, hosts, entries)
    _mark_follow_ons(found)
    _mark_earlier_boots(found, readings.events)
    waits = list(timeouts.incidents(readings.events, entries))
    timeouts.tie(waits, found)
    scope.assign(found, fleet, readings.racks)
    return found + waits


def _mark_follow_ons(found: list[Incident]) -> None:
    """Mark each fault that is a known effect of a better-ranked one near it on its host."""
    by_host, by_gpu = defaultdict(list), defaultdict(list)
    for incident in found:
        by_host[incident.host].append(incident)
        for name in ("uuid", "pci"):
            by_gpu[incident.host, incident.fields.get(name)].append(incident)
    for effect in found:
        name, neighbours = effect.entry.id, by_host[effect.host]
        gpu = effect.fields.get("uuid") or effect.fields.get("pci")
        causes: Iterable[Incident] = ()
        if name.startswith("nvlink") or name == "xid_nvlink":
            causes = (other for other in neighbours if other.entry.id == "sxid_fatal")
        elif effect.fields.get("xid") in ("43", "45", "154") or name.startswith("recovery_"):
            # One fault stops the work on every GPU of its host.
            causes = (o for o in neighbours if o.events or o.entry.severity == "failure")
        elif name == "straggler" and gpu:
            causes = by_gpu[effect.host, gpu]
        effect.secondary |= any(
            cause.entry.rank < effect.entry.rank and are_near(effect.events, cause.events)
            for cause in causes
        )


def _mark_earlier_boots(found: list[Incident], events: list[Event]) -> None:
    """Rank a fault lower if the driver was loaded again after it, so it can't hide today's."""
    last_loads: dict[str, Time] = {}
    for event in events:
        if event.entry == "gpu:driver" and event.time and event.time.is_wall:
            last_loads[event.host] = max(event.time, last_loads.get(event.host, event.time))
    for incident in found:
        if not incident.events or incident.is_repeat or incident.entry.rank >= _EARLIER_BOOT_RANK:
            continue
        gaps = (gap_s(event.last_time, last_loads.get(event.host)) for event in incident.events)
        if all((gap or 0) > _RELOAD_GAP_S for gap in gaps):
            incident.entry = replace(incident.entry, rank=_EARLIER_BOOT_RANK)
            incident.remarks.append(
                "The driver has been loaded again since, so the node may be repaired already."
            )
