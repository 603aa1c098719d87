"""NVLinks that are down, slow or making errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from haltdecode.gpu import boards, thresholds
from haltdecode.gpu.devices import Device
from haltdecode.gpu.xid import Entries
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Topology

# One recovery takes a link down for a moment. A few CRC errors and replays are noise.
_ERROR_LIMITS = {
    "nvlink_recovery_errors": 1,
    "nvlink_crc_errors": thresholds.NVLINK_ERRORS,
    "nvlink_replay_errors": thresholds.NVLINK_ERRORS,
}


def incidents(devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """Check the GPUs of one host."""
    models = defaultdict(list)
    for device in devices:
        if device.having("nvlinks_active"):
            models[device.model].append(device)
    for model, peers in models.items():
        yield from _down_or_slow(peers, boards.is_always_linked(model), entries)
    for device in devices:
        for signal, limit in _ERROR_LIMITS.items():
            growth = device.growth(signal)
            errors = growth.amount if growth else device.latest(signal)
            if errors and errors >= limit:
                samples = device.having(signal)
                yield device.incident(entries["nvlink_errors"], samples, *_ERROR_LIMITS)
                break


def _down_or_slow(peers: list[Device], is_wired: bool, entries: Entries) -> Iterator[Incident]:
    """Some links are unused by design, so identical GPUs set the standard."""
    latest = {device: device.having("nvlinks_active")[-1] for device in peers}
    counts = [sample.values["nvlinks_active"] for sample in latest.values()]
    most = max(counts)
    fastest = max(device.latest("nvlink_gb_per_s") or 0 for device in peers)
    # Bridges join PCIe cards in pairs, so a card with no link is at fault only if one is unpaired.
    is_pair_broken = sum(count > 0 for count in counts) % 2 == 1 and len(peers) % 2 == 0
    for device, sample in latest.items():
        active = sample.values["nvlinks_active"]
        if not active:
            is_down = is_wired or is_pair_broken
        elif len(peers) == 1:
            is_down = is_wired and "nvlinks_inactive" in sample.values
        else:
            is_down = active < most
        if is_down:
            fields = {k: v for k, v in sample.labels.items() if k == "inactive_links"}
            incident = device.incident(entries["nvlink_down"], [sample], "nvlinks_active", **fields)
            if active == most:
                incident.remarks.append(
                    "MIG, or a VM with only some of a machine's GPUs, also turns links off."
                )
            yield incident
        elif sample.values.get("nvlink_gb_per_s", fastest) < fastest * 0.9:
            yield device.incident(entries["nvlink_down"], [sample], "nvlink_gb_per_s")


def topology(matrix: Topology, devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """Find GPUs with fewer links than the rest. The matrix names them only by index."""
    links = {
        gpu: sum(int(path[2:]) for path in paths if path.startswith("NV"))
        for gpu, paths in matrix.paths.items()
    }
    if len(links) < 2:
        return
    fewest, most = min(links.values()), max(links.values())
    usual = Counter(links.values()).most_common(1)[0][0]
    odd = [gpu for gpu, number in links.items() if number == fewest]
    is_wired = any(boards.is_always_linked(device.model) for device in devices)
    is_mesh = any(all(path.startswith("NV") for path in paths) for paths in matrix.paths.values())
    is_uneven = fewest < most and (is_wired or is_mesh or fewest < usual)
    if is_uneven or (is_wired and not most):
        fields = {"gpu_index": ", ".join(gpu[3:] for gpu in odd)}
        yield Incident(
            entries["topology"], matrix.origin.host, fields, [matrix.evidence[g] for g in odd]
        )
