"""PCIe links, NVLinks and network interfaces."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from haltdecode.gpu import thresholds
from haltdecode.gpu.clocks import is_loaded
from haltdecode.gpu.devices import Device, shown
from haltdecode.gpu.xid import Entries
from haltdecode.model.clock import gap_s
from haltdecode.model.incidents import Incident
from haltdecode.model.readings import Sample, Topology

# Boards that are always wired with NVLink. On a PCIe card, a bridge is optional.
_ALWAYS_LINKED = re.compile(
    r"(?!.*(?:PCIe|NVL))(?:.*SXM|.*HBM3|.*\b(?:H200|H20|G?B[123]00)\b)", re.I
)
_NVLINK_COUNTERS = ("nvlink_recovery_errors", "nvlink_crc_errors", "nvlink_replay_errors")


def pcie(device: Device, entries: Entries) -> Iterator[Incident]:
    widths, speeds = ("pcie_width", "max_pcie_width"), ("pcie_gen", "max_pcie_gen")
    if narrow := _below(device.having(*widths), *widths):
        yield device.incident(entries["pcie_width"], narrow, *widths)
    # An idle link slows down to save power, and takes a moment to wake.
    loaded = list(filter(is_loaded, device.having(*speeds)))
    if len(slow := _below(loaded, *speeds)) * 2 > len(loaded):
        yield device.incident(entries["pcie_speed"], slow, *speeds, "utilization_pct")
    yield from _replays(device, entries)


def _below(samples: list[Sample], signal: str, most: str) -> list[Sample]:
    return [sample for sample in samples if sample.values[signal] < sample.values[most]]


def _replays(device: Device, entries: Entries) -> Iterator[Incident]:
    signal, entry = "pcie_replays", entries["pcie_replays"]
    limit = thresholds.replays_per_minute(
        device.latest("max_pcie_gen"), device.latest("max_pcie_width")
    )
    for samples in device.series(signal):
        ends = [(samples[0], samples[-1]), *pairwise(samples)]
        for before, after in ends:
            grown, seconds = (
                after.values[signal] - before.values[signal],
                gap_s(before.time, after.time),
            )
            if seconds is None and grown >= thresholds.UNTIMED_GROWTH:
                incident = device.incident(entry, [before, after], signal, growth=shown("", grown))
                incident.remarks.append(
                    f"These snapshots have no times; the limit is {limit} a minute."
                )
            elif seconds is not None and (rate := grown / max(seconds / 60, 1)) > limit:
                fields = {"per_minute": f"{rate:.0f}", "limit_per_minute": str(limit)}
                incident = device.incident(entry, [before, after], signal, **fields)
            else:
                continue
            yield incident
            return


def nvlinks(devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """One host's GPUs. Some links are unused by design, so identical GPUs set the standard."""
    for device in devices:
        if (active := device.latest("nvlinks_active")) is not None:
            peers = [d for d in devices if d.labels.get("model") == device.labels.get("model")]
            sample = device.having("nvlinks_active")[-1]
            most = max(peer.latest("nvlinks_active") or 0 for peer in peers)
            fastest = max(peer.latest("nvlink_gb_per_s") or 0 for peer in peers)
            is_wired = _ALWAYS_LINKED.match(device.labels.get("model", ""))
            is_alone = sum(peer.latest("nvlinks_active") is not None for peer in peers) == 1
            is_unused = not active or (is_alone and "nvlinks_inactive" in sample.values)
            if (active < most and (active or is_wired or len(peers) % 2 == 0)) or (
                is_wired and is_unused
            ):
                fields = {k: v for k, v in sample.labels.items() if k == "inactive_links"}
                incident = device.incident(
                    entries["nvlink_down"], [sample], "nvlinks_active", **fields
                )
                if active == most:
                    incident.remarks.append(
                        "MIG, or a VM with only some of a machine's GPUs, also turns links off."
                    )
                yield incident
            elif sample.values.get("nvlink_gb_per_s", fastest) < fastest * 0.9:
                yield device.incident(entries["nvlink_down"], [sample], "nvlink_gb_per_s")
        for signal in _NVLINK_COUNTERS:
            # One recovery takes the link down for a moment. A few CRC errors and replays are noise.
            least = 1 if "recovery" in signal else thresholds.NVLINK_ERRORS
            growth = device.growth(signal)
            if (growth.amount if growth else device.latest(signal) or 0) >= least:
                yield device.incident(
                    entries["nvlink_errors"], device.having(signal), *_NVLINK_COUNTERS
                )
                break


def topology(matrix: Topology, devices: list[Device], entries: Entries) -> Iterator[Incident]:
    """The matrix names GPUs only by index, so its findings name no UUID."""
    links = {
        gpu: sum(int(path[2:]) for path in paths if path.startswith("NV"))
        for gpu, paths in matrix.paths.items()
    }
    if len(links) < 2:
        return
    most = max(links.values())
    is_wired = any(_ALWAYS_LINKED.match(device.labels.get("model", "")) for device in devices)
    is_mesh = any(all(path.startswith("NV") for path in paths) for paths in matrix.paths.values())
    fewest = min(links.values())
    usual = Counter(links.values()).most_common(1)[0][0]
    is_uneven = fewest < most and (is_wired or is_mesh or fewest < usual)
    if is_uneven or (is_wired and not most):
        odd = [gpu for gpu, number in links.items() if number == fewest]
        fields = {"gpu_index": ", ".join(gpu[3:] for gpu in odd)}
        yield Incident(
            entries["topology"], matrix.origin.host, fields, [matrix.evidence[g] for g in odd]
        )


def interfaces(samples: list[Sample], entries: Entries) -> Iterator[Incident]:
    nics: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in samples:
        nics[sample.origin.host, sample.labels["interface"]].append(sample)
    for (host, _), own in nics.items():
        nic = Device(host, own[0].labels, own)
        for side in ("rx", "tx"):
            signal, packets = f"{side}_errors", f"{side}_packets"
            growth, errors = nic.growth(signal), nic.latest(signal) or 0
            least = max(
                thresholds.NIC_ERRORS, (nic.latest(packets) or 0) * thresholds.NIC_ERROR_SHARE
            )
            if growth.amount if growth else errors >= least:
                yield nic.incident(entries["nic_errors"], nic.having(signal), signal, packets)
                break
