"""Change a record: put the usual times in place of a fault's, or speed a part of it up."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale.analysis.dcn.slow_hosts import SlowLink
from megascale.analysis.hosts.stragglers import Straggler
from megascale.analysis.replay.record import Record, Stretches


class Change(Struct, frozen=True):
    bandwidth: float = 1.0  # a factor on every link's rate
    copies: float = 1.0  # a factor on the speed of every copy between chip and host
    stragglers: Sequence[Straggler] = ()  # to fix
    slow_links: Sequence[SlowLink] = ()  # to fix
    perfect_overlap: bool = False
    no_dcn: bool = False  # no DCN op waits at all, not even for a late peer
    free: Sequence[int] = ()  # collectives that would take no time, though peers may be late


def changed(record: Record, change: Change) -> Record:
    stretches, own, sent = record.stretches, record.exchanges, record.transfers
    copies = np.full((len(record.hosts), 1), float(change.copies))
    for straggler in change.stragglers:
        is_own = (record.hosts == straggler.host) & arrays.among(record.cores, straggler.cores)
        if straggler.cause == "slow_copies":
            copies[is_own] *= straggler.own_ms / straggler.peers_ms
        else:
            stretches = _with_usual_times(stretches, straggler, is_own[:, None])
    gbps = record.gbps.copy()
    for link in change.slow_links:
        gbps[link.hosts] /= link.ratio

    kept = ~arrays.among(own.collective, change.free)
    own = replace(
        own,
        **{name: getattr(own, name) * kept / copies for name in ("copy_out_ps", "copy_back_ps")},
        **{name: getattr(own, name) * kept for name in ("setup_ps", "reduce_ps", "delay_ps")},
    )
    sent = replace(
        sent,
        **{name: getattr(sent, name) * kept[sent.occurrence] for name in ("bytes", "delay_ps")},
    )
    return Record(record.hosts, record.cores, stretches, own, sent, gbps * change.bandwidth)


def _with_usual_times(own: Stretches, straggler: Straggler, is_own: Array) -> Stretches:
    if straggler.cause == "late_launch":
        # A host that is always late keeps the pauses that any host has.
        most_ps = straggler.excess_ms * 1e9 if straggler.is_steady else np.inf
        late_ps = np.clip(own.launch_ps - straggler.peers_ms * 1e9, 0, most_ps)
        return replace(own, launch_ps=own.launch_ps - late_ps * is_own)
    if straggler.cause == "untraced_chip":
        late_ps = _part(own, own.in_slice_ps, straggler) * is_own
        return replace(own, in_slice_ps=own.in_slice_ps - late_ps)
    late_ps = _part(own, own.compute_ps, straggler) * is_own
    return replace(
        own, compute_ps=own.compute_ps - late_ps, leeway_ps=np.maximum(own.leeway_ps - late_ps, 0)
    )


def _part(own: Stretches, stretches_ps: Array, straggler: Straggler) -> Array:
    """The same share of each stretch, adding up to the straggler's excess in a step if it can."""
    share = straggler.excess_ms * 1e9 / np.maximum(own.a_step_ps(stretches_ps), 1)
    part_ps: Array = stretches_ps * np.minimum(share, 1)[:, None]
    return part_ps
