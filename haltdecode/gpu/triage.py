"""Run every GPU rule, and mark the findings that only follow from another."""

from collections import defaultdict
from dataclasses import replace

from haltdecode.gpu import checks, clocks, kernel, links, memory, scope, timeouts, xid
from haltdecode.gpu.bursts import FAILURE_GAP_S, are_near
from haltdecode.gpu.devices import Fleet
from haltdecode.model.clock import gap_s
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Readings

_EARLIER_BOOT_RANK = 50


def incidents(readings: Readings, fleet: Fleet, entries: xid.Entries) -> list[Incident]:
    found = xid.incidents(fleet, entries) + kernel.incidents(readings.events, fleet, entries)
    hosts = fleet.by_host()
    for devices in hosts.values():
        for device in devices:
            for rule in (memory.incidents, clocks.throttle, links.pcie):
                found += rule(device, entries)
        found += [*clocks.stragglers(devices, entries), *links.nvlinks(devices, entries)]
    for matrix in readings.topologies:
        found += links.topology(matrix, hosts.get(matrix.origin.host, []), entries)
    found += [
        *links.interfaces(readings.nics, entries),
        *checks.incidents(readings.checks, entries),
    ]
    by_host = defaultdict(list)
    for incident in found:
        by_host[incident.host].append(incident)
    loads = [event for event in readings.events if event.entry == "gpu:driver"]
    for own in by_host.values():
        for incident in own:
            incident.secondary |= any(
                _follows(incident, other) for other in own if other is not incident
            )
    for incident in found:
        _mark_earlier_boot(incident, loads)
    waits = list(timeouts.incidents(readings.events, entries))
    timeouts.tie(waits, found)
    scope.assign(found, fleet, readings.racks)
    return found + waits


def _follows(incident: Incident, cause: Incident) -> bool:
    """Both are on one host."""
    if cause.entry.rank >= incident.entry.rank or not are_near(incident.events, cause.events):
        return False
    code, name = incident.fields.get("xid"), incident.entry.id
    if cause.entry.id == "sxid_fatal" and (name.startswith("nvlink") or name == "xid_nvlink"):
        return True
    if code in ("43", "45", "154") or name.startswith(
        "recovery_"
    ):  # one fault stops every GPU's work
        return bool(cause.events) or cause.entry.severity == "failure"
    device = incident.fields.get("uuid") or incident.fields.get("pci")
    is_same_gpu = device is not None and device in cause.fields.values()
    return is_same_gpu and name == "straggler"


def _mark_earlier_boot(incident: Incident, loads: list[Event]) -> None:
    """A bug report holds old boots too. Their faults must not hide today's."""
    if not incident.events or incident.is_repeat or incident.entry.rank >= _EARLIER_BOOT_RANK:
        return

    def is_before_a_load(event: Event) -> bool:
        own = [
            load for load in loads if load.host == event.host and load.time and load.time.is_wall
        ]
        return any((gap_s(event.last_time, load.time) or 0) > FAILURE_GAP_S / 10 for load in own)

    if all(map(is_before_a_load, incident.events)):
        incident.entry = replace(incident.entry, rank=_EARLIER_BOOT_RANK)
        incident.remarks.append(
            "The driver has been loaded again since, so this may already be done."
        )
