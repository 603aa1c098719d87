"""The JSON result of `megascale analyze`. Every view of a capture is drawn from it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from megascale.analysis.compute.roll_ups import ROLL_UPS, costliest_groups, costliest_ops
from megascale.analysis.job import Job
from megascale.diagnose.diagnosis import Diagnosis
from megascale.model.hardware import Link

Document = dict[str, Any]
_MOST_ROWS = 1000  # of ops or scopes; the tables have them all


def profile_document(label: str, diagnosis: Diagnosis, tables: Mapping[str, pa.Table]) -> Document:
    job, rates = diagnosis.measured.job, diagnosis.measured.rates
    inside = diagnosis.measured.in_slice
    return {
        "kind": "profile",
        "input": label,
        "bottleneck": inside.bottleneck and asdict(inside.bottleneck),
        "verdict": asdict(diagnosis.verdict),
        "findings": [asdict(finding) for finding in diagnosis.findings],
        "step": job.step and asdict(job.step),
        "interruptions": [asdict(found) for found in job.interruptions],
        "capture": capture_facts(job),
        "network": {
            "records": sorted({host.transfer_record for host in job.hosts if host.transfer_record}),
            "achieved_gbps": rates.achieved_gbps,
            "achieved_is_estimate": rates.is_estimate,
            "in_flight_ms": rates.in_flight_ms,
            "wire_ms": rates.wire_ms,
        },
        "problems": [asdict(problem) for problem in diagnosis.problems],
        **{name: tables[name].to_pylist() for name in ("collectives", "ici", "hosts")},
        "utilization": inside.ops.utilization and asdict(inside.ops.utilization),
        "ops": costliest_ops(tables["ops"], _MOST_ROWS),
        **{name: costliest_groups(tables[name], _MOST_ROWS) for name in ROLL_UPS},
        "ici_groups": tables["ici_groups"].to_pylist(),
    }


def capture_facts(job: Job) -> Document:
    return {
        "hosts": job.names,
        "device_type": job.device_type,
        **link_facts(job.link),
        "job_hosts": job.topology.host_count,
        "job_devices": job.topology.device_count,
    }


def link_facts(link: Link) -> Document:
    return {
        "chip": link.chip,
        "machine": link.machine,
        "cores_per_host": link.cores or None,
        "link_gbps": link.gbps,
        "link_note": link.note,
        "link_source": link.source,
        "link_dispute": link.dispute,
    }
