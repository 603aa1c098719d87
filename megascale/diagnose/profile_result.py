"""Put a capture's diagnosis and tables together as the result of `megascale analyze`."""

from collections.abc import Mapping

import pyarrow as pa
from msgspec.structs import replace

from megascale.analysis.compute.op_sets import MOST_LIKE_OPS
from megascale.analysis.compute.roll_ups import costliest_groups, costliest_ops
from megascale.analysis.gaps.tables import shows_compiles
from megascale.analysis.steps.parts import stdev_ms
from megascale.diagnose.diagnosis import Diagnosis
from megascale.diagnose.measurements import Measurements
from megascale.model.results.base import Row
from megascale.model.results.hardware import CaptureFacts, NetworkRates
from megascale.model.results.profile import ProfileResult
from megascale.model.results.steps import DcnStallParts, Step
from megascale.model.tables.dcn import STALL_PARTS
from megascale.model.tables.summary import STEP_PARTS

_MOST_ROWS = 1000  # of ops or scopes; the tables have them all


def profile_result(
    label: str, diagnosis: Diagnosis, tables: Mapping[str, pa.Table]
) -> ProfileResult:
    measured = diagnosis.measured
    job, rates = measured.job, measured.rates
    scatter = {part: ms for part in STEP_PARTS if (ms := stdev_ms(job.steps, part)) is not None}
    return ProfileResult(
        input=label,
        bottleneck=measured.in_slice.bottleneck,
        verdict=diagnosis.verdict,
        findings=diagnosis.findings,
        step=regular_step(measured),
        parts_stdev_ms=scatter or None,
        interruptions=job.interruptions,
        capture=CaptureFacts.on(
            job.link,
            hosts=job.names,
            platform=job.platform,
            device_type=job.device_type,
            job_hosts=job.topology.host_count,
            job_devices=job.topology.device_count,
        ),
        network=NetworkRates(
            records=sorted({host.transfer_record for host in job.hosts if host.transfer_record}),
            achieved_gbps=rates.achieved_gbps,
            achieved_is_estimate=rates.is_estimate,
            in_flight_ms=rates.in_flight_ms,
            wire_ms=rates.wire_ms,
        ),
        problems=diagnosis.problems,
        collectives=[_with_stall_parts(row) for row in tables["collectives"].to_pylist()],
        ici=tables["ici"].to_pylist(),
        hosts=[_with_stall_parts(row) for row in tables["hosts"].to_pylist()],
        host_scores=tables["host_scores"].to_pylist(),
        utilization=measured.in_slice.ops.utilization,
        ops=costliest_ops(measured.in_slice.ops.columns, _MOST_ROWS),
        like_ops=tables["like_ops"].slice(0, MOST_LIKE_OPS).to_pylist(),
        categories=costliest_groups(tables["categories"], _MOST_ROWS),
        scopes=costliest_groups(tables["scopes"], _MOST_ROWS),
        passes=costliest_groups(tables["passes"], _MOST_ROWS),
        ici_groups=tables["ici_groups"].to_pylist(),
        modules=tables["modules"].to_pylist(),
        memory=measured.memory,
        buffers=tables["buffers"].to_pylist() if measured.memory else None,
        gaps=tables["gaps"].to_pylist(),
        compiles=tables["compiles"].to_pylist() if shows_compiles(job) else None,
    )


def regular_step(measured: Measurements) -> Step | None:
    """The job's step, with what its DCN stall was waiting for."""
    job, parts = measured.job, measured.stall_parts.step
    if not job.step or not parts:
        return job.step
    waits = DcnStallParts(**{f"{name}_ms": time_ms for name, time_ms in parts.items()})
    return replace(job.step, dcn_stall_parts=waits)


def _with_stall_parts(row: Row) -> Row:
    return row | {"dcn_stall_parts": {part.name: row[part.name] for part in STALL_PARTS}}
