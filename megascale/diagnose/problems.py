"""Problems that only show when the hosts are seen together."""

from collections import Counter
from collections.abc import Iterator, Sequence

from megascale._common.text import count
from megascale._common.units import listing
from megascale.analysis.dcn.network import typical
from megascale.analysis.job import Job
from megascale.diagnose.measurements import Measurements
from megascale.model.collective import Collective
from megascale.model.hardware import Link
from megascale.model.problems import Problem


def job_problems(measured: Measurements) -> list[Problem]:
    job = measured.job
    found = [*_missing(job), *size_problems(job.collectives, job.link), *_doubts(measured)]
    return [Problem(kind, None, message) for kind, message in found]


def _missing(job: Job) -> Iterator[tuple[str, str]]:
    if job.topology.host_count and len(job.hosts) < job.topology.host_count:
        yield (
            "missing_hosts",
            f"The capture has {len(job.hosts)} of the job's {job.topology.host_count} hosts."
            " Profile them all"
            " (in MaxText, upload_all_profiler_results=true) to tell which one holds the rest up.",
        )
    if few := job.hosts_with_untraced_cores:
        yield (
            "missing_cores",
            f"Only {len(few[0].cores)} of {job.link.cores} cores were traced on"
            f" {listing([host.host for host in few])}. The link check still counts"
            f" {job.link.cores}.",
        )
    if not job.step:
        yield (
            "no_whole_step",
            "No core has a whole step: that takes three starts of the step's module, with no"
            " dropped buffer between the last two. Profile at least 4 steps.",
        )
    elif job.cores_without_step_module:
        yield (
            "modules_differ",
            f"{count(job.cores_without_step_module, 'core')} never ran {job.step.module}, and have"
            " no part in the step's figures. Choose their module with --step-module.",
        )


def size_problems(collectives: Sequence[Collective], link: Link) -> Iterator[tuple[str, str]]:
    unknown = [c for c in collectives if c.bytes is None]
    if unknown:
        types = sorted({c.kind or "none given" for c in unknown})
        yield (
            "unknown_transfer_type",
            f"The bytes of {listing([c.name for c in unknown])} are unknown: the transfer type"
            f" ({', '.join(types)}), group or shape is not one that we can size.",
        )
    if collectives and link.gbps is None:
        yield "unknown_link", link.note


def _doubts(measured: Measurements) -> Iterator[tuple[str, str]]:
    job, link = measured.job, measured.job.link
    types = Counter(host.device_type for host in job.hosts if host.device_type)
    if len(types) > 1:
        yield (
            "mixed_devices",
            f"The hosts have different chips ({', '.join(types)}); all were held to the link of"
            f" {job.device_type}. If they are different jobs, analyse them apart.",
        )
    achieved = typical(measured.network.received_gbps)
    if link.gbps and achieved and achieved > 1.05 * link.gbps:
        yield (
            "link_exceeded",
            f"Hosts reached {achieved:,.0f} Gbps, so the link is not {link.gbps:g} Gbps. The"
            " verdict uses the rate reached. Give the real one with --link-gbps.",
        )
    if any(host.detail_window_ps for host in job.hosts):
        yield (
            "detail_sampled",
            "To bound memory, single occurrences and transfers were kept for the middle of the"
            " capture only. Percentiles and rates come from those; means and totals from all.",
        )
