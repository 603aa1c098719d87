"""Join all evidence on a GPU's UUID, or else its host and PCI address. Never on its index."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from haltdecode.model.clock import gap_s
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event
from haltdecode.model.findings import Evidence
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Readings, Sample

_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?(?:0x)?([0-9a-f]{2}):(?:0x)?([0-9a-f]{2})(?:\.\w+)?")
_SHOWN = ("pci", "uuid", "model", "serial", "driver", "firmware")


def address(pci: str | None) -> str | None:
    """One spelling for 0000:3b:00, 00000000:3B:00.0 and 3b:00.0."""
    match = _PCI.fullmatch((pci or "").lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}" if match else None


class Growth(NamedTuple):
    amount: float
    seconds: float | None
    evidence: list[Evidence]


@dataclass(eq=False)
class Device:
    host: str
    labels: dict[str, str] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    is_named: bool = False

    def having(self, *signals: str) -> list[Sample]:
        """In order of time where all have one, else of their files' names."""
        found = [s for s in self.samples if all(signal in s.values for signal in signals)]
        if all(sample.time for sample in found):
            found.sort(key=lambda sample: sample.time or ())
        return found

    def latest(self, signal: str) -> float | None:
        return next((sample.values[signal] for sample in reversed(self.having(signal))), None)

    def series(self, signal: str) -> list[list[Sample]]:
        """Samples that can be put in order: those with times, and those without."""
        timed = sorted((s for s in self.having(signal) if s.time), key=lambda s: s.time or ())
        untimed = [sample for sample in self.having(signal) if not sample.time]
        return [part for part in (timed, untimed) if len(part) > 1]

    def growth(self, signal: str) -> Growth | None:
        """None without two snapshots. A fall is a counter that was cleared, not a recovery."""
        found = []
        for samples in self.series(signal):
            steps = [max(0, b.values[signal] - a.values[signal]) for a, b in pairwise(samples)]
            ends = [samples[0].evidence[signal], samples[-1].evidence[signal]]
            found.append(Growth(sum(steps), gap_s(samples[0].time, samples[-1].time) or None, ends))
        return max(found, key=lambda growth: growth.amount, default=None)

    def identity(self) -> dict[str, str]:
        names = (
            _SHOWN if self.labels.keys() & {"uuid", "pci"} else (*_SHOWN, "gpu_index", "interface")
        )
        return {name: self.labels[name] for name in names if name in self.labels}

    def own(self, incident: Incident) -> Incident:
        """A logged incident, with all that is known of its GPU."""
        incident.host, incident.fields = self.host, self.identity() | incident.fields
        return incident

    def incident(
        self, entry: Entry, samples: list[Sample], *signals: str, **fields: str
    ) -> Incident:
        """Quotes these signals from the given samples, with their values in the last."""
        last, quoted = samples[-1], [*samples[:2], *samples[2:][-1:]]
        evidence = [s.evidence[name] for s in quoted for name in signals if name in s.evidence]
        printed = {
            name: last.labels[name] for name in ("pci", "mig_instance") if name in last.labels
        }
        values = {name: shown(name, last.values[name]) for name in signals if name in last.values}
        time = samples[0].time
        return Incident(
            entry, self.host, self.identity() | printed | values | fields, evidence, [], time, time
        )


def shown(signal: str, value: float) -> str:
    return f"0x{int(value):016x}" if signal == "throttle_mask" else f"{value:.15g}"


class Fleet:
    def __init__(self, readings: Readings):
        self.devices: list[Device] = []
        self._known: dict[tuple[object, ...], Device] = {}
        self._owners: dict[tuple[str, str | None], list[Device]] = defaultdict(list)
        identities = [event for event in readings.events if event.entry == "gpu:identity"]
        # UUIDs first, so that evidence with only an address finds the GPU that has one.
        for event in identities:
            self._device(
                event.host, event.fields, bool(event.wrapper.host) or event.source.is_named
            )
        for has_uuid in (True, False):
            for sample in readings.gpus:
                if ("uuid" in sample.labels) == has_uuid:
                    origin = sample.origin
                    is_named = bool(origin.own_host) or origin.source.is_named
                    self._device(
                        origin.host, sample.labels, is_named, origin.source
                    ).samples.append(sample)
        order = {id(sample): at for at, sample in enumerate(readings.gpus)}
        for device in self.devices:
            device.samples.sort(key=lambda sample: order[id(sample)])
        # A slot may have held several GPUs: each Xid is of the one that its log named last.
        named: dict[tuple[object, ...], dict[str, str]] = {}
        drivers = {}
        for event in readings.events:
            slot = (event.source, event.host, address(event.fields.get("pci")))
            if event.entry == "gpu:identity":
                named[slot] = {"uuid": event.fields["uuid"]}
            elif event.entry == "gpu:driver":
                drivers[event.host] = event.fields["driver"]
            elif event.entry in ("gpu:xid", "gpu:lost", "gpu:amd"):
                labels = {"pci": event.fields["pci"]} if "pci" in event.fields else {}
                self._device(event.host, labels | named.get(slot, {}), False).events.append(event)
        self.drivers = drivers
        for device in self.devices:
            if device.host in drivers:
                device.labels.setdefault("driver", drivers[device.host])

    def at(self, host: str, pci: str | None) -> Device | None:
        return next(reversed(self._owners.get((host, address(pci)), [])), None) if pci else None

    def by_host(self) -> dict[str, list[Device]]:
        hosts = defaultdict(list)
        for device in self.devices:
            hosts[device.host].append(device)
        return hosts

    def _device(
        self, host: str, labels: dict[str, str], is_named: bool, file: object = None
    ) -> Device:
        uuid, slot = labels.get("uuid", "").lower(), address(labels.get("pci"))
        key: tuple[object, ...] = (uuid,) if uuid else (host, slot)
        if not uuid and not slot:  # an index tells GPUs apart within one file, and no further
            key = (host, file, labels.get("gpu_index"))
        device = self._known.get(key) or (None if uuid else self.at(host, slot))
        if not device:
            device = self._known[key] = Device(host)
            self.devices.append(device)
        if is_named and not device.is_named:
            device.host, device.is_named = host, True
        device.labels = labels | device.labels
        if slot := slot or address(device.labels.get("pci")):
            owners = self._owners[host, slot]
            owners += [device] * (device not in owners)
        return device
