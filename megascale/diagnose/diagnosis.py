"""A job's whole answer: verdict, findings and problems."""

from collections.abc import Sequence
from dataclasses import dataclass

from megascale.analysis.evidence import Evidence
from megascale.analysis.job import Job
from megascale.diagnose.findings import find_all
from megascale.diagnose.findings.finding import Finding
from megascale.diagnose.problems import job_problems
from megascale.diagnose.verdict import Verdict, decide
from megascale.model.problems import Problem


@dataclass
class Diagnosis:
    evidence: Evidence
    verdict: Verdict
    findings: list[Finding]
    problems: list[Problem]


def diagnose(job: Job, problems: Sequence[Problem] = ()) -> Diagnosis:
    evidence = Evidence(job)
    verdict = decide(evidence)
    of_hosts = [problem for host in job.hosts for problem in host.problems]
    every = [*problems, *job_problems(evidence), *of_hosts]
    return Diagnosis(evidence, verdict, find_all(evidence, verdict), every)
