"""How many bytes the busiest device and the busiest host send to other slices.

Devices need not be equally busy: a one-to-one may list only some of them. So each device's bytes
are added up over the whole step first, and the largest total is taken afterwards.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from megascale._common.arrays import Array
from megascale.model.collective import Collective
from megascale.model.hardware import Link, link_check
from megascale.model.topology import Topology, index_in_slice


class Traffic(Struct, frozen=True):
    """The arrays have each collective's bytes in one run, and NaN where that is unknown."""

    device_bytes: Array  # from the device that is busiest over the step, which may sit some out
    link_bytes: Array  # on the link of the host that is busiest over the step
    peak_link_bytes: Array  # on the link that this collective alone loads most
    # The step's total for that device and that host, as multiples of its bytes by XProf's formula.
    device_share: float
    host_share: float


def dcn_traffic(collectives: Sequence[Collective], per_step: Array, topology: Topology) -> Traffic:
    """`per_step` is how often each collective runs in a step, and NaN where that is unknown."""
    sizes = np.array([np.nan if c.bytes is None else c.bytes for c in collectives], float)
    # A large job has thousands of collectives, but only a few patterns of who sends to whom.
    patterns = {(c.kind, c.groups_text): c for c in collectives}
    number = {key: row for row, key in enumerate(patterns)}
    pattern = np.array([number[c.kind, c.groups_text] for c in collectives], int)
    device_shares, host_shares = _shares(list(patterns.values()), topology)

    # A collective that runs an unknown number of times counts once in choosing the busiest.
    sent = np.nan_to_num(sizes) * np.nan_to_num(per_step, nan=1)
    sent_by_pattern = np.bincount(pattern, sent, len(patterns))
    device = np.argmax(sent_by_pattern @ device_shares)
    host = np.argmax(sent_by_pattern @ host_shares)
    by_formula = sent.sum() or 1
    return Traffic(
        device_bytes=sizes * device_shares[pattern, device],
        link_bytes=sizes * host_shares[pattern, host],
        peak_link_bytes=sizes * host_shares.max(axis=1)[pattern],
        device_share=float(sent_by_pattern @ device_shares[:, device] / by_formula),
        host_share=float(sent_by_pattern @ host_shares[:, host] / by_formula),
    )


def link_columns(
    sizes: Array, peak_link_bytes: Array, slack_ms: Array, link: Link
) -> dict[str, Array | pa.Array]:
    """The bandwidth columns. Only the busiest host's bytes are compared with the link's rate."""
    columns = link_check(peak_link_bytes / (link.cores or np.nan), slack_ms, link)
    # This one is XProf's column, so it keeps XProf's bytes.
    columns["required_gbps"] = link_check(sizes, slack_ms, link)["required_gbps"]
    return columns


def _shares(collectives: list[Collective], topology: Topology) -> tuple[Array, Array]:
    """For each collective, the multiple of its `bytes` that each device and each host sends."""
    senders = [collective.cross_slice_shares for collective in collectives]
    devices = np.array(sorted({device for shares in senders for device in shares or ()}), int)
    per_host = topology.devices_per_host
    hosts = devices * 0
    if per_host:
        hosts = np.unique(topology.host_of(devices), return_inverse=True)[1]
    device_shares = np.zeros((len(collectives), max(len(devices), 1)))
    host_shares = np.zeros((len(collectives), hosts.max(initial=0) + 1))
    # Where more devices share a link than a slice has, the rest are taken to send alike.
    unlisted = max(per_host / (_slice_size(collectives) or np.inf), 1)
    for row, shares in enumerate(senders):
        if shares is None:  # with no list of devices, assume that all of them send all of it
            device_shares[row], host_shares[row] = 1, per_host
        else:
            columns = np.searchsorted(devices, list(shares))
            device_shares[row, columns] = list(shares.values())
            np.add.at(host_shares[row], hosts[columns], device_shares[row, columns] * unlisted)
    return device_shares, host_shares if per_host else host_shares * np.nan


def _slice_size(collectives: list[Collective]) -> int:
    """Devices in a slice, or 0 if unknown. Every collective but a one-to-one lists them all."""
    listed = (device for c in collectives if not c.is_one_to_one for device in c.groups.devices)
    return int(index_in_slice(np.fromiter(listed, int)).max(initial=-1)) + 1
