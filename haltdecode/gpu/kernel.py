"""Faults in the kernel log other than Xids: NVSwitch, PCIe (AER), IOMMU and AMD GPU errors."""

import re
from collections import defaultdict, deque

from haltdecode.gpu import thresholds
from haltdecode.gpu.bursts import APPLICATION_GAP_S, counted
from haltdecode.gpu.devices import Fleet, address
from haltdecode.gpu.xid import Entries
from haltdecode.model.clock import gap_s
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident

# Bridges, and the drivers and vendors of GPUs, NVSwitches and cluster NICs.
_BRIDGE = "pcieport"
_OUR_DRIVERS = re.compile(r"nvidia.*|nouveau|amdgpu|vfio-pci|pci|mlx\d_core")
_OUR_VENDORS = ("10de", "1002", "15b3")


def incidents(events: list[Event], fleet: Fleet, entries: Entries) -> list[Incident]:
    found = []
    for own in _grouped(events, "gpu:sxid", "sxid"):
        is_fatal = any(event.fields["fatality"].lower() == "fatal" for event in own)
        own.sort(key=lambda event: "switch" not in event.fields)  # the kernel's spelling first
        found.append(counted(entries["sxid_fatal" if is_fatal else "sxid_nonfatal"], own))
    found += _aer(events, fleet, entries)
    for own in _grouped(events, "gpu:iommu"):
        # Bus 0 holds the chipset's own devices, whose faults at boot are common and harmless.
        is_chipset = (address(own[0].fields.get("pci")) or "").startswith("0000:00:")
        if fleet.at(own[0].host, own[0].fields.get("pci")) or (
            _may_be_ours(own[0]) and not is_chipset
        ):
            found.append(_identified(counted(entries["iommu"], own), fleet))
    for device in fleet.devices:
        if own := [event for event in device.events if event.entry == "gpu:amd"]:
            found.append(_amd(own, entries))
    # Older kernels leave the address off the timeout, and give it on the reset that follows.
    addressed = {i.host for i in found if i.entry.kind == "gpu.amd_fault" and "pci" in i.fields}
    return [
        incident
        for incident in found
        if incident.entry.kind != "gpu.amd_fault"
        or "pci" in incident.fields
        or incident.host not in addressed
    ]


def _grouped(events: list[Event], entry: str, *names: str) -> list[list[Event]]:
    groups = defaultdict(list)
    for event in events:
        if event.entry == entry:
            pci = event.fields.get("pci") or event.fields.get("port")
            function = (pci or "").partition(".")[2]
            groups[event.host, address(pci), function, *map(event.fields.get, names)].append(event)
    return list(groups.values())


def _may_be_ours(event: Event) -> bool:
    """Whether the device could matter to a GPU job. Disks and Wi-Fi print the same lines."""
    driver, vendor = event.fields.get("reporter", _BRIDGE), event.fields.get("pci_id", "")[:4]
    return driver == _BRIDGE or bool(_OUR_DRIVERS.fullmatch(driver)) or vendor in _OUR_VENDORS


def _identified(incident: Incident, fleet: Fleet) -> Incident:
    pci = incident.fields.get("pci")
    if device := fleet.at(incident.host, pci):
        device.own(incident)
    elif not _OUR_DRIVERS.fullmatch(incident.fields.get("reporter", "")):
        incident.remarks.append(
            f"The log does not say that a GPU is at or behind {pci or 'this device'}: "
            "check with `lspci -tv`."
        )
    return incident


def _aer(events: list[Event], fleet: Fleet, entries: Entries) -> list[Incident]:
    """Each PCIe error prints a notice and then details. A notice counts only if it has none."""
    groups = _grouped(events, "gpu:aer")
    detailed = {(own[0].host, own[0].fields["pci"]) for own in groups}
    hosts = {host for host, _ in detailed}
    for own in _grouped(events, "gpu:aer_notice"):
        host, pci = own[0].host, own[0].fields.get("pci")
        if (host, pci) not in detailed and (pci or host not in hosts):
            groups.append(own)
    found = []
    for own in filter(lambda own: _may_be_ours(own[0]), groups):
        severe = [e for e in own if e.fields["aer_severity"].lower().startswith("un")]
        fatal = [e for e in severe if "non" not in e.fields["aer_severity"].lower()]
        if fatal:
            name, worst = "aer_fatal", fatal
        elif severe:
            name, worst = "aer_uncorrected", severe
        elif _is_burst(own):
            name, worst = "aer_burst", own
        else:
            continue
        incident = counted(entries[name], worst)
        incident.fields.setdefault("pci", incident.fields.get("port", ""))
        incident.fields["errors"] = str(max(map(_total, _by_log(worst))))
        found.append(_identified(incident, fleet))
    return found


def _total(events: list[Event]) -> int:
    return sum(event.copies for event in events)


def _by_log(events: list[Event]) -> list[list[Event]]:
    logs = defaultdict(list)
    for event in events:
        logs[event.source, event.time and event.time.clock].append(event)
    return list(logs.values())


def _is_burst(events: list[Event]) -> bool:
    """Whether any log has AER_BURST errors within the window. Errors with no time all count."""
    for own in _by_log(events):
        window: deque[Event] = deque()
        errors = 0
        for event in sorted(own, key=lambda event: event.time or ()):
            window.append(event)
            errors += event.copies
            while (gap_s(window[0].time, event.time) or 0) > thresholds.AER_WINDOW_S:
                errors -= window.popleft().copies
            if errors >= thresholds.AER_BURST:
                return True
    return False


def _amd(events: list[Event], entries: Entries) -> Incident:
    def having(name: str) -> list[Event]:
        return [event for event in events if name in event.fields]

    if telling := having("uncorrectable"):
        name = "amd_uncorrectable"
    elif telling := having("ring") + having("reset"):
        is_back = "succeeded" in "".join(e.fields["reset"] for e in having("reset")[-1:]).lower()
        name = "amd_recovered" if is_back else "amd_hung"
    else:
        name, telling = "amd_page_fault", events
    incident = counted(entries[name], telling, APPLICATION_GAP_S)
    incident.evidence += [line for event in events for line in event.evidence]
    if resets := having("reset"):
        incident.fields["reset"] = resets[-1].fields["reset"]
    return incident
