"""The JSON result of `megascale hlo`. Every view of a dump is drawn from it."""

from dataclasses import asdict

from megascale.analysis.estimate.dump import DumpEstimate
from megascale.analysis.sharding import Sharding
from megascale.diagnose.estimate import EstimateDiagnosis
from megascale.report.profile_document import Document, link_facts

_MOST_OPS = 100  # a baseline is committed, so it should stay small


def dump_document(
    label: str, estimate: DumpEstimate, sharding: Sharding, diagnosis: EstimateDiagnosis
) -> Document:
    step, footprint, link = estimate.step, sharding.footprint, estimate.link
    estimated = {"estimated": True}
    return {
        "kind": "dump",
        "input": label,
        "verdict": asdict(diagnosis.verdict) | estimated,
        "bottleneck": diagnosis.bottleneck,
        "findings": [asdict(finding) | estimated for finding in diagnosis.findings],
        "step": step | {"hbm_high_bytes": footprint.hbm_bytes_at(step["batch"])},
        "capture": {
            "device_type": link.chip,
            **link_facts(link),
            "job_devices": footprint.devices_in(step["slices"]),
        },
        "footprint": asdict(footprint),
        "scaling": estimate.scaling,
        "least_batch": estimate.least_batch,
        "least_batch_hbm_bytes": footprint.hbm_bytes_at(estimate.least_batch),
        "problems": [asdict(problem) for problem in diagnosis.problems],
        "collectives": sharding.collectives.to_pylist(),
        "ici": estimate.ici.to_pylist(),
        "ops": estimate.ops.slice(0, _MOST_OPS).to_pylist(),
        "buffers": sharding.buffers.to_pylist(),
        "flags": estimate.flags,
    }
