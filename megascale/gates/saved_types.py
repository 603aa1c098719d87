"""The keys of a saved result that the gates read, and their types.

The shipped JSON Schemas describe what this release writes. These types describe the least that
any release has written, so a key that was added later must have a default here.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct


class Capture(Struct):
    device_type: str | None
    cores_per_host: float | None
    link_gbps: float | None


class Problem(Struct):
    kind: str
    message: str


class Collective(Struct):
    module: str | None
    program_id: str | None
    name: str
    transfer_type: str | None
    shape: str | None
    scope: str | None
    group_size: float | None
    bytes: float | None
    per_step: float | None
    bytes_per_step: float | None
    schedule_order: float | None


class Verdict(Struct):
    kind: str
    hosts: list[str]
    message: str
    untested: list[str]


class ProfileStep(Struct):
    step_ms: float
    dcn_stall_ms: float
    host_transfer_ms: float
    ici_ms: float
    compute_ms: float
    idle_ms: float
    stdev_ms: float | None
    module: str
    dcn_bytes: float | None


class DumpStep(Struct):
    compute_ms: float | None
    exposed_ms: float | None
    module: str
    dcn_bytes: float | None


class Saved(Struct):
    schema_version: float
    capture: Capture
    problems: list[Problem]
    collectives: list[Collective]


class Profile(Saved):
    verdict: Verdict
    step: ProfileStep | None


class Dump(Saved):
    step: DumpStep | None


def first_wrong_key(document: dict[str, Any]) -> str | None:
    """The first key that is missing or has the wrong type, as a path such as `step.step_ms`."""
    try:
        msgspec.convert(document, Dump if document["kind"] == "dump" else Profile)
    except msgspec.ValidationError as error:
        # Such as "Object missing required field `module` - at `$.collectives[0]`".
        fault, _, place = str(error).partition(" - at `$")
        return ".".join(re.findall(r"\.(\w+)", place) + re.findall(r"field `(\w+)`", fault))
    return None
