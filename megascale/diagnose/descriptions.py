"""Sentences about late hosts, slow links and uneven work, for the verdict and the findings."""

from collections.abc import Sequence

from megascale._common.text import count
from megascale._common.units import listing, ms, number, percent
from megascale.analysis.dcn.copy_rate import CopyRate
from megascale.analysis.dcn.slow_hosts import SlowLink
from megascale.analysis.gaps.culprits import doing_more_than_peers
from megascale.analysis.hosts.stragglers import Straggler
from megascale.analysis.hosts.workload import UnevenWork
from megascale.diagnose.faults import Fault
from megascale.diagnose.measurements import Measurements


def describe_fault(measured: Measurements, fault: Fault) -> str:
    if fault.link:
        return _slow_link(measured, fault.link)
    if fault.stragglers[0].cause == "untraced_chip":
        return _held_slice(measured, fault.stragglers)
    return _straggler(measured, fault.stragglers[0])


def _slow_link(measured: Measurements, link: SlowLink) -> str:
    names = listing([measured.network.names[host] for host in link.hosts])
    where = "between" if len(link.hosts) > 1 else "to and from"
    said = f"Transfers {where} {names} run at {percent(link.ratio)} of the others' rate."
    is_missing = min(link.hosts) >= len(measured.job.hosts)
    if is_missing or (link.is_in_doubt and not measured.job.is_whole):
        return (
            f"{said} That may be a slow link, or a missing host's late sends: profile every host."
        )
    if link.is_in_doubt:
        return f"{said} The capture can't show which link is slow, if any: test each NIC."
    return f"{said} Either may be at fault." if len(link.hosts) > 1 else said


def _held_slice(measured: Measurements, held: Sequence[Straggler]) -> str:
    where = listing([measured.job.names[straggler.host] for straggler in held])
    said = (
        f"The slice of {where} spends {ms(held[-1].excess_ms)} longer a step in in-slice"
        " collectives than the others: a chip that was not traced, or an ICI link, is slow."
    )
    return f"{said} Profile every chip to see on which host." if len(held) > 1 else said


def _straggler(measured: Measurements, late: Straggler) -> str:
    summary, excess = measured.job.hosts[late.host], ms(late.excess_ms)
    host = summary.host
    if late.cause == "late_launch":
        said = f"{host} launches each step {excess} later than its peers."
        if late.pauses:
            steps = "{} of {} steps".format(*late.pauses)
            said = f"{host} launches late in {steps}, which averages {excess} a step."
        doing = doing_more_than_peers(measured.job.hosts, late.host, measured.job.regular.all_gaps)
        return f"{said} It spends that time {doing}." if doing else said
    chips = listing([f"TPU:{core}" for core in late.cores])
    is_all = len(late.cores) >= summary.device_count > 1
    if late.cause == "slow_copies":
        where = f"{host} and {'its chips' if is_all else chips}"
        return f"Copies between {where} take {excess} longer a step than on its peers."
    if is_all:
        return f"Every chip of {host} computes for {excess} longer a step than its peers."
    return f"A slow chip, {chips} of {host}, computes for {excess} longer a step than its peers."


def describe_copies(rate: CopyRate) -> str:
    return (
        f"Copies between chip and host are slow: they run at {number(rate.achieved)} GB/s a device,"
        f" where this chip should reach {number(rate.expected)}."
    )


def describe_uneven(work: UnevenWork) -> str:
    times = f"{ms(work.busiest_ms)} a step, against {ms(work.usual_ms)}"
    if not work.devices:
        return (
            "The work is uneven, and the load moves between chips: the busiest one computes for"
            f" {times} on a usual one."
        )
    where = count(work.devices, "device")
    if work.slices:
        label = "slice" if len(work.slices) == 1 else "slices"
        where += f" of {label} {listing([str(number) for number in work.slices])}"
    what = f" The extra time is in {listing(work.ops)}." if work.ops else ""
    return f"The program gives more work to {where}: compute there is {times} elsewhere.{what}"
