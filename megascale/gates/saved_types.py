"""The keys of a saved result that the gates read, and their types.

The shipped JSON Schemas describe what this release writes. These types describe the least that
any release has written, so a key that was added later must have a default here.
"""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

# JSON's 1e999 is read as infinity, which would pass or fail every comparison.
Amount = Annotated[float, Meta(ge=-1e-6, le=1e30)]


class Capture(Struct):
    device_type: str | None
    cores_per_host: Amount | None
    link_gbps: Amount | None


class Problem(Struct):
    kind: str
    message: str
    file: str | None = None


class Collective(Struct):
    module: str | None
    program_id: str | None
    name: str
    transfer_type: str | None
    shape: str | None
    scope: str | None
    group_size: Amount | None
    bytes: Amount | None
    per_step: Amount | None
    bytes_per_step: Amount | None
    schedule_order: Amount | None
    stall_ms: Amount | None = None
    exposed_ms: Amount | None = None
    source: str | None = None
    cross_slice_bytes_per_step: Amount | None = None
    transfer_ms: Amount | None = None
    weights: str | None = None
    weight_shards: Amount | None = None
    repeats: Annotated[float, Meta(ge=1)] | None = None


class IciOp(Struct):
    module: str | None
    program_id: str | None
    name: str
    phase: str | None = None
    wire_bytes: Amount | None = None
    per_step: Amount | None = None


class DumpIciOp(Struct):
    module: str | None
    program_id: str | None
    name: str
    kind: str | None
    shape: str | None
    per_step: Amount | None
    wire_bytes: Amount | None = None
    source: str | None = None
    scope: str | None = None


class Footprint(Struct):
    state_bytes: Amount
    batch_bytes: Amount
    gathered_bytes: Amount
    gathered_weights: list[str]
    gathered_source: str | None
    state_elements: Amount | None
    batch_elements: Amount | None
    devices: Amount | None
    devices_per_slice: Amount | None


class Buffer(Struct):
    shape: str
    bytes: Amount
    count: Amount | None
    holds: str | None
    argument: str | None
    source: str | None


class OpGroup(Struct):
    name: str | None
    per_step_ms: Amount | None


class Utilization(Struct):
    flops_utilization: Amount | None = None
    hbm_utilization: Amount | None = None
    unknown_cost_share: Amount | None = None


class Finding(Struct):
    kind: str
    evidence: str
    cost_ms: float | None = None


class Verdict(Struct):
    kind: str
    hosts: list[str]
    message: str
    untested: list[str]


class ProfileStep(Struct):
    step_ms: Amount
    dcn_stall_ms: Amount
    host_transfer_ms: Amount
    ici_ms: Amount
    compute_ms: Amount
    idle_ms: Amount
    stdev_ms: Amount | None
    module: str
    dcn_bytes: Amount | None
    count: Amount
    uncertainty_ms: Amount | None = None
    basis: str | None = None
    host_dcn_bytes: Amount | None = None


class DumpStep(Struct):
    compute_ms: Amount | None
    exposed_ms: Amount | None
    module: str
    dcn_bytes: Amount | None
    step_ms: Amount | None = None
    host_dcn_bytes: Amount | None = None
    ici_bytes: Amount | None = None
    hbm_bytes: Amount | None = None
    hbm_capacity_bytes: Amount | None = None
    flops: Amount | None = None
    step_low_ms: Amount | None = None
    step_high_ms: Amount | None = None
    flops_utilization: Amount | None = None
    hbm_utilization: Amount | None = None
    batch: Annotated[float, Meta(gt=0)] = 1
    parts: dict[str, Amount] | None = None


class Saved(Struct):
    schema_version: Amount
    capture: Capture
    problems: list[Problem]
    collectives: list[Collective]


class Profile(Saved):
    verdict: Verdict
    step: ProfileStep | None
    ici: list[IciOp]
    findings: list[Finding] = []
    interruptions: list[Any] = []
    categories: list[OpGroup] = []
    scopes: list[OpGroup] = []
    passes: list[OpGroup] = []
    utilization: Utilization | None = None


class Dump(Saved):
    step: DumpStep | None
    verdict: Verdict | None = None
    findings: list[Finding] = []
    flags: dict[str, str] | None = None
    ici: list[DumpIciOp] = []
    footprint: Footprint | None = None
    buffers: list[Buffer] = []


def first_wrong_key(document: dict[str, Any]) -> str | None:
    """The first key that is missing or has the wrong type, as a path such as `step.step_ms`."""
    try:
        msgspec.convert(document, Dump if document["kind"] == "dump" else Profile)
    except msgspec.ValidationError as error:
        # Such as "Object missing required field `module` - at `$.collectives[0]`".
        fault, _, place = str(error).partition(" - at `$")
        return ".".join(re.findall(r"\.(\w+)", place) + re.findall(r"field `(\w+)`", fault))
    return None
