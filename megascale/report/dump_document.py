"""The JSON result of `megascale hlo`. Every view of a dump is drawn from it."""

from dataclasses import asdict

from megascale.analysis.estimate.dump import DumpEstimate
from megascale.diagnose.estimate import diagnose
from megascale.report.profile_document import Document, link_facts


def dump_document(label: str, estimate: DumpEstimate) -> Document:
    return {
        "kind": "dump",
        "input": label,
        "step": estimate.step,
        "capture": {"device_type": estimate.link.chip, **link_facts(estimate.link)},
        "problems": [asdict(problem) for problem in diagnose(estimate).problems],
        "collectives": estimate.collectives.to_pylist(),
        "ici": estimate.ici.to_pylist(),
        "flags": estimate.flags,
    }
