"""Price each late host and slow link in one way: put the usual times in its place, and replay."""

from collections.abc import Sequence

from msgspec import Struct

from megascale.analysis.dcn.copy_rate import CopyRate
from megascale.analysis.dcn.slow_hosts import SlowLink
from megascale.analysis.hosts.stragglers import Straggler
from megascale.analysis.replay.whatif import Change, Replayer
from megascale.diagnose.thresholds import SLOW_COPIES

_MOST_PRICED = 16  # of each kind, since each takes two replays. `host_scores` has the rest


class Fault(Struct):
    """One host's fault, or one that can't be pinned on any of several hosts."""

    stragglers: Sequence[Straggler] = ()
    link: SlowLink | None = None
    hosts: Sequence[int] = ()  # to name. None are if the capture can't tell which is at fault
    cost_ms: float = 0  # what fixing it returns once the other faults are fixed too
    cost_now_ms: float = 0  # what it returns while they stay, as one fault can hide another

    @property
    def kind(self) -> str:
        return "slow_link" if self.link else "straggler"


class SlowCopies(Struct, frozen=True):
    """Copies between chip and host that are slow on a usual host, and so no one host's fault."""

    rate: CopyRate
    cost_ms: float


def priced_faults(
    replayer: Replayer, stragglers: list[Straggler], links: list[SlowLink], captured: int
) -> list[Fault]:
    """Each fault with its cost, the costliest first. `captured` is how many hosts have a file."""
    held = [straggler for straggler in stragglers if straggler.cause == "untraced_chip"]
    faults = [Fault([s], hosts=[s.host]) for s in stragglers if s not in held][:_MOST_PRICED]
    if held:
        faults.append(Fault(held, hosts=[held[0].host] if len(held) == 1 else []))
    for link in links[:_MOST_PRICED]:
        hosts = [] if link.is_in_doubt else [host for host in link.hosts if host < captured]
        faults.append(Fault(link=link, hosts=hosts))
    all_ms = gain_ms(replayer, faults)
    for fault in faults:
        others = [other for other in faults if other is not fault]
        fault.cost_ms = max(all_ms - gain_ms(replayer, others), 0)
        fault.cost_now_ms = gain_ms(replayer, [fault])
    return sorted(faults, key=lambda fault: -fault.cost_ms)


def priced_copies(replayer: Replayer, rate: CopyRate | None) -> SlowCopies | None:
    if not rate or rate.achieved >= SLOW_COPIES * rate.expected:
        return None
    return SlowCopies(rate, replayer.gain_ms(Change(copies=rate.expected / rate.achieved)) or 0)


def gain_ms(replayer: Replayer, faults: Sequence[Fault]) -> float:
    """What a step would gain if these were fixed."""
    if not faults:
        return 0
    stragglers = [straggler for fault in faults for straggler in fault.stragglers]
    links = [fault.link for fault in faults if fault.link]
    return replayer.gain_ms(Change(stragglers=stragglers, slow_links=links)) or 0
