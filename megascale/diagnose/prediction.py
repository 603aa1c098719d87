"""Answer a user's what-if, with what the answer assumes."""

from collections.abc import Iterator

from megascale._common.errors import InputError
from megascale._common.text import count
from megascale._common.units import listing, number, percent
from megascale.analysis.replay.whatif import Change
from megascale.diagnose.measurements import Measurements
from megascale.model.results.prediction import PredictionResult, WhatIf

_MOST_FACTOR = 1e12  # past this, times overflow


def predict(measured: Measurements, asked: WhatIf) -> PredictionResult:
    job, fix = measured.job, asked.fix
    for option, factor in (("--bandwidth", asked.bandwidth), ("--copies", asked.copies)):
        if not 1 / _MOST_FACTOR <= factor <= _MOST_FACTOR:
            cause = f"{factor} is not a positive factor that a machine could have"
            raise InputError(option, cause, "2 doubles the rate.")
    for name in fix:
        if name not in job.names:
            raise InputError(
                name, "the capture has no such host", f"It has {listing(job.names, 8)}."
            )
    hosts = {job.names.index(name) for name in fix}
    late = measured.lateness.stragglers
    whole_slice = any(s.host in hosts and s.cause == "untraced_chip" for s in late)
    change = Change(
        bandwidth=asked.bandwidth,
        copies=asked.copies,
        stragglers=[s for s in late if s.host in hosts or whole_slice],
        slow_links=[link for link in measured.slow_links if hosts.intersection(link.hosts)],
        perfect_overlap=asked.perfect_overlap,
    )
    predicted = measured.replayer.step_ms(change)
    if not job.step or predicted is None:
        cause = "the capture holds no whole run to replay"
        raise InputError(job.hosts[0].file, cause, "Profile at least 4 steps.", "no_whole_step")
    assumptions = _assumptions(measured, change, hosts)
    return PredictionResult(job.step.step_ms, predicted, asked, assumptions)


def _of_the_replay(measured: Measurements, change: Change) -> Iterator[str]:
    job, replayer, recording = measured.job, measured.replayer, measured.replayer.recording
    if replayer.is_rough:
        off = percent(replayer.misfit or 0)
        yield f"This is rough: with nothing changed, the replay is {off} off."
    if not recording or not replayer.send_order:
        yield "No DCN collective runs in a step, so the network's rate changes nothing."
        return
    steps, hosts = (
        count(len(recording.record.stretches.weights) - 1, "step"),
        count(len(set(recording.record.hosts.tolist())), "host"),
    )
    yield f"The job behaves like the replayed sample: {steps} on {hosts}."
    yield (
        "The schedule, each transfer's share of its links and all that is not changed stay as"
        " recorded, and so do waits for hosts outside the sample."
    )
    if not measured.network.is_recorded:
        yield "No host recorded its transfers, so their times are estimated from the stalls."
    if change.copies != 1 and not recording.record.exchanges.copy_back_ps.any():
        yield "No host recorded its copies. Only those that held up a send-done can change."
    if job.hosts_with_untraced_cores:
        yield "Waits for chips that were not traced stay, so the gain may be larger."
    rate = (replayer.gbps or 0) * change.bandwidth
    if change.bandwidth > 1 and job.link.gbps and rate > job.link.gbps:
        yield f"{number(rate)} Gbps is more than this {job.link.gbps:g} Gbps link can give."


def _assumptions(measured: Measurements, change: Change, hosts: set[int]) -> list[str]:
    job, said = measured.job, list(_of_the_replay(measured, change))
    said += [
        f"{job.names[s.host]} computes, launches and copies as its peers do."
        for s in change.stragglers
    ]
    said += [
        f"The slow link reaches {number(link.healthy_gbps)} Gbps." for link in change.slow_links
    ]
    faulty = {s.host for s in change.stragglers} | {
        h for link in change.slow_links for h in link.hosts
    }
    if innocent := [job.names[host] for host in sorted(hosts - faulty)]:
        said.append(
            f"Nothing shows {listing(innocent)} to be late or slow, so fixing changes nothing."
        )
    if job.interruptions:
        said.append("Interruptions are left out, as they are from the step.")
    if job.step and job.step.basis == "run":
        said.append("The step is the module's own run, without the time between runs.")
    if change.perfect_overlap:
        said.append("Every transfer can hide behind any work. Real dependencies allow less.")
    if any(c.bytes is None for c in job.collectives):
        said.append("Collectives of unknown size take as long as they did.")
    if job.collectives and not job.is_whole:
        said.append("The hosts that were not captured don't hold the job up.")
    return said
