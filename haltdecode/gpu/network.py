"""Faults of a GPU node's network adapters."""

from collections import defaultdict
from collections.abc import Iterator

from haltdecode.gpu import thresholds
from haltdecode.gpu.devices import Device
from haltdecode.gpu.xid import Entries
from haltdecode.model.events import Event
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Sample

_COLLECTIVE_FAILURES = ("gpu:nccl", "gpu:terminated", "infiniband", "nccl_remote", "nccl_failure")


def interfaces(samples: list[Sample], entries: Entries) -> Iterator[Incident]:
    """Interfaces whose error counters grow, or are high for the packets that they carried."""
    nics: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        nics[sample.origin.host, sample.labels["interface"]].append(sample)
    for (host, _), own in nics.items():
        nic = Device(host, own[0].labels, own)
        for errors, packets in (("rx_errors", "rx_packets"), ("tx_errors", "tx_packets")):
            if _has_errors(nic, errors, packets):
                yield nic.incident(entries["nic_errors"], nic.having(errors), errors, packets)
                break


def _has_errors(nic: Device, errors: str, packets: str) -> bool:
    if growth := nic.growth(errors):
        return growth.amount > 0
    share = (nic.latest(packets) or 0) * thresholds.NIC_ERROR_SHARE
    return (nic.latest(errors) or 0) >= max(thresholds.NIC_ERRORS, share)


def port_errors(events: list[Event], entries: Entries) -> Iterator[Incident]:
    """An InfiniBand port may flap without harm, so it counts only if a collective failed too."""
    if not any(event.entry in _COLLECTIVE_FAILURES for event in events):
        return
    hosts = defaultdict(list)
    for event in events:
        if event.entry == "gpu:port_error":
            hosts[event.host].append(event)
    for own in hosts.values():
        yield Incident.of(entries["infiniband_port"], own)
