"""Gather all the evidence about each GPU.

A GPU is known by its UUID, or else by its host and PCI address. Its index can change at any boot.
"""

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
    """Give 0000:3b:00, 00000000:3B:00.0 and 3b:00.0 one spelling."""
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

    @property
    def model(self) -> str:
        """nvidia-smi's name for it, or else lspci's. Empty if it is not known."""
        return self.labels.get("model") or self.labels.get("pci_name", "")

    @property
    def is_in_vm(self) -> bool:
        return self.labels.get("virtualization", "None").lower() in ("pass-through", "vgpu")

    def having(self, *signals: str) -> list[Sample]:
        """The samples with all these signals, in order of time, or else of their files' names."""
        found = [s for s in self.samples if all(signal in s.values for signal in signals)]
        if all(sample.time for sample in found):
            found.sort(key=lambda sample: sample.time or ())
        return found

    def latest(self, signal: str) -> float | None:
        return next((sample.values[signal] for sample in reversed(self.having(signal))), None)

    def series(self, signal: str) -> list[list[Sample]]:
        """Split the samples into those with times and those without, which can't be compared."""
        timed = sorted((s for s in self.having(signal) if s.time), key=lambda s: s.time or ())
        untimed = [sample for sample in self.having(signal) if not sample.time]
        return [part for part in (timed, untimed) if len(part) > 1]

    def growth(self, signal: str) -> Growth | None:
        """How much a counter rose, or None without two snapshots. A fall means it was cleared."""
        found = []
        for samples in self.series(signal):
            steps = [max(0, b.values[signal] - a.values[signal]) for a, b in pairwise(samples)]
            ends = [samples[0].evidence[signal], samples[-1].evidence[signal]]
            found.append(Growth(sum(steps), gap_s(samples[0].time, samples[-1].time) or None, ends))
        return max(found, key=lambda growth: growth.amount, default=None)

    def identity(self) -> dict[str, str]:
        names = list(_SHOWN)
        if not self.labels.keys() & {"uuid", "pci"}:
            names += ["gpu_index", "interface"]
        return {name: self.labels[name] for name in names if name in self.labels}

    def own(self, incident: Incident) -> Incident:
        """Add this GPU's host and identity to an incident from a log."""
        incident.host, incident.fields = self.host, self.identity() | incident.fields
        return incident

    def incident(
        self, entry: Entry, samples: list[Sample], *signals: str, **fields: str
    ) -> Incident:
        """Make an incident that quotes these signals. Its fields are the last sample's values."""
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
    """Every GPU in the evidence, with its samples and its events from the kernel log."""

    def __init__(self, readings: Readings):
        self.devices: list[Device] = []
        self.drivers: dict[str, str] = {}  # the version that each host's kernel loaded last
        self._known: dict[tuple[object, ...], Device] = {}
        self._owners: dict[tuple[str, str | None], list[Device]] = defaultdict(list)
        # UUIDs come first, so that evidence with only an address finds the GPU that has one.
        for event in readings.events:
            if event.entry == "gpu:identity":
                is_named = bool(event.wrapper.host) or event.source.is_named
                self._device(event.host, event.fields, is_named)
        self._add_samples(readings.gpus)
        self._add_events(readings.events)
        for device in self.devices:
            if device.host in self.drivers:
                device.labels.setdefault("driver", self.drivers[device.host])

    def _add_samples(self, samples: list[Sample]) -> None:
        owners = {}
        for sample in sorted(samples, key=lambda sample: "uuid" not in sample.labels):
            origin = sample.origin
            is_named = bool(origin.own_host) or origin.source.is_named
            owners[id(sample)] = self._device(origin.host, sample.labels, is_named, origin.source)
        for sample in samples:
            owners[id(sample)].samples.append(sample)

    def _add_events(self, events: list[Event]) -> None:
        """A slot may have held several GPUs. An Xid belongs to the one that its log named last."""
        named: dict[tuple[object, ...], dict[str, str]] = {}
        for event in events:
            slot = (event.source, event.host, address(event.fields.get("pci")))
            if event.entry == "gpu:identity":
                named[slot] = {"uuid": event.fields["uuid"]}
            elif event.entry == "gpu:driver":
                self.drivers[event.host] = event.fields["driver"]
            elif event.entry in ("gpu:xid", "gpu:lost", "gpu:amd"):
                labels = {"pci": event.fields["pci"]} if "pci" in event.fields else {}
                self._device(event.host, labels | named.get(slot, {}), False).events.append(event)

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
        slot = slot or address(device.labels.get("pci"))
        if slot and device not in self._owners[host, slot]:
            self._owners[host, slot].append(device)
        return device
