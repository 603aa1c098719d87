"""What the API returns. Each result shows itself in a terminal or a notebook."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from megascale.analysis.dcn import collectives, detail
from megascale.analysis.dcn.explain import Explainer, resolve
from megascale.analysis.dcn.network import typical
from megascale.analysis.estimate.dump import DumpEstimate
from megascale.analysis.ici.collectives import ici_table
from megascale.analysis.steps import Step
from megascale.diagnose.diagnosis import Diagnosis
from megascale.diagnose.findings.finding import Finding
from megascale.diagnose.prediction import predict
from megascale.diagnose.verdict import Verdict
from megascale.gates.saved import SCHEMA_VERSION
from megascale.model.hardware import Link
from megascale.model.problems import Problem

if TYPE_CHECKING:
    import pandas as pd

    from megascale.report.plots import Plots

Document = dict[str, Any]


class _Shown:
    _document: Document

    def to_dict(self) -> Document:
        """What the command prints with `--format json`."""
        # A copy, so that the caller may change it. deepcopy is ten times slower.
        return {"schema_version": SCHEMA_VERSION, **pickle.loads(pickle.dumps(self._document))}

    def __repr__(self) -> str:
        from megascale.report import terminal, views

        return terminal.render(views.view(self._document)).rstrip()

    def _repr_html_(self) -> str:
        from megascale.report import html, views

        return html.notebook(views.view(self._document))


class _Tables(Mapping[str, pa.Table]):
    """Each is made when it is first asked for."""

    def __init__(self, makers: dict[str, Callable[[], pa.Table]]):
        self._makers = makers
        self._made: dict[str, pa.Table] = {}

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"Arrow tables: {', '.join(self)}"


class _WithCollectives(_Shown):
    tables: Mapping[str, pa.Table]

    @property
    def collectives(self) -> "pd.DataFrame":
        """The DCN collectives, costliest first."""
        return self.tables["collectives"].to_pandas()


def _link_facts(link: Link) -> Document:
    return {
        "chip": link.chip,
        "machine": link.machine,
        "cores_per_host": link.cores or None,
        "link_gbps": link.gbps,
        "link_note": link.note,
        "link_source": link.source,
        "link_dispute": link.dispute,
    }


class Result(_WithCollectives):
    """From `analyze`."""

    def __init__(self, label: str, diagnosis: Diagnosis, by: str):
        self._label, self._evidence, self._by = label, diagnosis.evidence, by
        evidence, job = diagnosis.evidence, diagnosis.evidence.job
        self.verdict: Verdict = diagnosis.verdict
        self.findings: list[Finding] = diagnosis.findings
        self.problems: list[Problem] = diagnosis.problems
        self.step: Step | None = job.step
        self.tables = _Tables(
            {
                "collectives": partial(collectives.collectives_table, evidence, by),
                "ici": partial(ici_table, job, by),
                "groups": partial(collectives.groups_table, evidence),
                "hosts": partial(detail.hosts_table, evidence),
                "steps": partial(detail.steps_table, job),
                "occurrences": partial(detail.occurrences_table, evidence),
                "transfers": partial(detail.transfers_table, evidence),
                "pairs": partial(detail.pairs_table, evidence),
                "throughput": partial(detail.throughput_table, evidence),
            }
        )

    @property
    def ici(self) -> "pd.DataFrame":
        """The in-slice collectives, costliest first."""
        return self.tables["ici"].to_pandas()

    @cached_property
    def plot(self) -> "Plots":
        from megascale.report.plots import Plots

        return Plots(self._evidence, self._overall)

    def explain(self, collective: str) -> "Explanation":
        """One collective, by its rendezvous, send or recv-done name."""
        return Explanation(self._explanation(resolve(self._evidence.job.collectives, collective)))

    def whatif(
        self,
        *,
        bandwidth: float = 1.0,
        fix: str | Sequence[str] = (),
        perfect_overlap: bool = False,
    ) -> "Prediction":
        """The step with the achieved rate times `bandwidth`, hosts fixed, or transfers hidden."""
        hosts = [fix] if isinstance(fix, str) else fix
        return Prediction(
            {"kind": "prediction", **predict(self._evidence, bandwidth, hosts, perfect_overlap)}
        )

    def _explanation(self, key: tuple[str, str | None, str]) -> Document:
        return {"kind": "explanation", "capture": self._capture, **self._explainer.explain(key)}

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._evidence, self._overall["collectives"])

    @cached_property
    def _capture(self) -> Document:
        job = self._evidence.job
        devices = {"job_hosts": job.topology.host_count, "job_devices": job.topology.device_count}
        return {
            "hosts": job.names,
            "device_type": job.device_type,
            **_link_facts(job.link),
            **devices,
        }

    @cached_property
    def _overall(self) -> Document:
        """The document with a row for each collective, whatever `by` is."""
        if self._by == "collective":
            return self._document
        return self._document | {
            "collectives": collectives.collectives_table(self._evidence).to_pylist()
        }

    @cached_property
    def _document(self) -> Document:  # type: ignore[override]
        evidence = self._evidence
        records = sorted(
            {host.transfer_record for host in evidence.job.hosts if host.transfer_record}
        )
        return {
            "kind": "profile",
            "input": self._label,
            "verdict": asdict(self.verdict),
            "findings": [asdict(finding) for finding in self.findings],
            "step": self.step and asdict(self.step),
            "capture": self._capture,
            "network": {
                "records": records,
                "achieved_gbps": evidence.achieved_gbps,
                "achieved_is_estimate": typical(evidence.network.received_gbps) is None,
                "in_flight_ms": evidence.in_flight_ms,
                "wire_ms": evidence.wire_ms,
            },
            "problems": [asdict(problem) for problem in self.problems],
            **{name: self.tables[name].to_pylist() for name in ("collectives", "ici", "hosts")},
        }


class Estimate(_WithCollectives):
    """From `analyze_hlo`. Every time in it is an estimate."""

    def __init__(self, label: str, estimate: DumpEstimate):
        self.tables = {"collectives": estimate.collectives, "ici": estimate.ici}
        self.step: Document = estimate.step
        self.problems: list[Problem] = estimate.problems
        self._document = {
            "kind": "dump",
            "input": label,
            "step": estimate.step,
            "capture": {"device_type": estimate.link.chip, **_link_facts(estimate.link)},
            "problems": [asdict(problem) for problem in estimate.problems],
            **{name: table.to_pylist() for name, table in self.tables.items()},
            "flags": estimate.flags,
        }

    @property
    def ici(self) -> "pd.DataFrame":
        """The in-slice collectives, those that move most first."""
        return self.tables["ici"].to_pandas()


class Comparison(_WithCollectives):
    """From `compare`."""

    def __init__(self, document: Document):
        self._document = document
        self.regressed: bool = document["regressed"]
        self.step: Document = document["step"]
        self.findings: list[Document] = document["findings"]
        self.warnings: list[str] = document["warnings"]
        self.tables = _Tables(
            {"collectives": lambda: pa.Table.from_pylist(document["collectives"])}
        )


class Check(_Shown):
    """From `check`."""

    def __init__(self, document: Document):
        self._document = document
        self.passed: bool = document["passed"]


class Prediction(_Shown):
    """From `Result.whatif`."""

    def __init__(self, document: Document):
        self._document = document
        self.step_ms: float = document["step_ms"]
        self.predicted_step_ms: float = document["predicted_step_ms"]
        self.assumptions: list[str] = document["assumptions"]


class Explanation(_Shown):
    """From `Result.explain`."""

    def __init__(self, document: Document):
        self._document = document
