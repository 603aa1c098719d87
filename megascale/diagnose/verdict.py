"""Name the one thing that has to change. The rules, in order, are in docs/diagnosis.md."""

from megascale._common.units import listing, ms
from megascale.diagnose.descriptions import describe_copies, describe_fault, describe_uneven
from megascale.diagnose.faults import Fault, gain_ms
from megascale.diagnose.link_rules import LINK_VERDICTS, Ruling, judge_link, opening
from megascale.diagnose.measurements import Measurements
from megascale.diagnose.problems import straggler_doubts
from megascale.diagnose.thresholds import MATERIAL
from megascale.model.results.findings import Verdict
from megascale.model.results.steps import Step

_DESCRIBED = 3  # faults. The findings describe them all
# What a stall can wait for besides the wire.
_WAITS = {
    "to_host": "copies off the chip",
    "peer": "a peer that had not sent",
    "reduce": "the host's sums",
    "to_device": "copies back",
}


def decide(measured: Measurements) -> Verdict:
    job, step = measured.job, measured.job.step
    material_ms = MATERIAL * step.step_ms if step and step.step_ms else float("inf")
    costly = [fault for fault in measured.faults if fault.cost_ms >= material_ms]
    hosts = list(dict.fromkeys(job.names[host] for fault in costly for host in fault.hosts))
    ruling = _of_faults(measured, costly) if costly else _of_the_job(measured, material_ms)
    sentences = [ruling.reason]
    uneven, copies = measured.uneven_work, measured.slow_copies
    if copies and not hosts and copies.cost_ms >= material_ms:
        gain = f"At that rate the step would be about {ms(copies.cost_ms)} shorter."
        sentences.insert(0, f"{describe_copies(copies.rate)} {gain}")
    if uneven and not hosts and uneven.excess_ms >= material_ms:
        # Devices that wait for a busier one look as if they were waiting for the network.
        waits = "The others wait, and even work would return up to"
        sentences.insert(0, f"{describe_uneven(uneven)} {waits} {ms(uneven.excess_ms)} a step.")
    if step and (job.collectives or ruling.kind != "undetermined"):
        sentences.insert(0, _opening(step))
    untested = [kind for kind in _unseen_faults(measured) if kind != ruling.kind] + ruling.untested
    return Verdict(ruling.kind, hosts, " ".join(sentences), list(dict.fromkeys(untested)))


def _opening(step: Step) -> str:
    basis = " (the module's own run)" if step.basis == "run" else ""
    share = step.dcn_stall_ms / step.step_ms if step.step_ms else 0
    return opening(f"Step {ms(step.step_ms)}{basis}", share)


def _unseen_faults(measured: Measurements) -> list[str]:
    """The kinds of fault that the capture could hold without showing it."""
    job, untested = measured.job, []
    compared = measured.lateness.comparisons["late_launch"].least_seen_ms is not None
    all_traced = job.is_whole and not job.hosts_with_untraced_cores
    if not compared or not all_traced or any(straggler_doubts(measured)):
        untested.append("straggler")
    links = measured.links
    if job.collectives and not (job.is_whole and links.is_timed and links.compared):
        untested.append("slow_link")
    return untested


def _of_faults(measured: Measurements, costly: list[Fault]) -> Ruling:
    """The costliest fault that can be pinned on a host gives the verdict its kind."""
    said = " ".join(describe_fault(measured, fault) for fault in costly[:_DESCRIBED])
    if rest := [measured.job.names[h] for fault in costly[_DESCRIBED:] for h in fault.hosts]:
        said += f" There are faults on {listing(rest)} too."
    named = [fault for fault in costly if fault.hosts]
    if not named:
        return Ruling("undetermined", said, ["straggler", "slow_link", *LINK_VERDICTS[1:]])
    about = "very roughly" if measured.replayer.is_rough else "about"
    if any(s.cause == "untraced_chip" for fault in costly for s in fault.stragglers):
        about = "at least"  # other slices' untraced chips may wait too, which looks usual
    what = {1: "it", 2: "both"}.get(len(costly), "them all")
    said += f" Fixing {what} would return {about} {ms(gain_ms(measured.replayer, costly))} a step"
    if len(costly) > 1:
        said += f", and the first alone {ms(costly[0].cost_now_ms)}"
    said += "."
    if named[0].link and not measured.links.rest_compared:
        said += " Too few other hosts are left to show a second slow link, so profile again after."
    return Ruling(named[0].kind, said, [])


def _of_the_job(measured: Measurements, material_ms: float) -> Ruling:
    job, step, facts = measured.job, measured.job.step, measured.link_facts
    if not job.collectives:
        unread = any(p.kind == "missing_hlo" for host in job.hosts for p in host.problems)
        if unread or (step and step.dcn_stall_ms):
            said = "Its host transfers can't be identified. Give --hlo DUMP."
            return Ruling("undetermined", said, ["slow_link", "no_dcn", *LINK_VERDICTS])
        said = "There is no DCN traffic in this capture: no collective crosses slices."
        return Ruling("no_dcn", said, [])
    waits_ms = measured.stall_parts.step
    if not facts or not waits_ms:
        said = "The capture holds no whole run. Profile at least 4 steps."
        return Ruling("undetermined", said, list(LINK_VERDICTS))
    if not job.is_whole and measured.outside_barrier_ms >= material_ms:
        said = f"Every captured core waits {ms(measured.outside_barrier_ms)} in barrier-cores"
        said += ", so a host is late. Profile every host to see which."
        return Ruling("undetermined", said, list(LINK_VERDICTS))
    ruling = judge_link(facts)
    if ruling.kind == "healthy":
        return ruling
    longest = max(_WAITS, key=waits_ms.__getitem__)
    said = f"The longest wait, {ms(waits_ms[longest])}, is for {_WAITS[longest]}. "
    if waits_ms[longest] < max(material_ms, waits_ms["network"] + waits_ms["unknown"]):
        said = ""
    elif longest == "peer" and not job.is_whole:
        said += "Profile every host to see which is late."
        return Ruling("undetermined", said, list(LINK_VERDICTS[1:]))
    said += ruling.reason
    if not job.is_whole:
        said += " A host that was not captured could still be the cause."
    elif not (measured.network.is_recorded and measured.links.is_timed) and len(job.hosts) > 2:
        said += " Too few transfers have a recorded time to rule out one slow link."
    return ruling._replace(reason=said)
