"""Results saved with `--format json`."""

import json
from pathlib import Path
from typing import Any

from megascale._common import streams
from megascale._common.errors import InputError
from megascale._common.text import decode

SCHEMA_VERSION = 1
_SAVE_AGAIN = "Save one with `megascale analyze --format json` or `megascale hlo --format json`."
_NUMBER = (int, float, type(None))
_TEXT = (str, type(None))
# What the gates read. Checking it here keeps a hand-edited file from failing in the middle.
_SHAPE: dict[str, Any] = {
    "schema_version": (int, float),
    "capture": {"device_type": _TEXT, "cores_per_host": _NUMBER, "link_gbps": _NUMBER},
    "problems": [{"kind": str, "message": str}],
    "collectives": [
        dict.fromkeys(("module", "program_id", "transfer_type", "shape", "scope"), _TEXT)
        | dict.fromkeys(
            ("group_size", "bytes", "per_step", "bytes_per_step", "schedule_order"), _NUMBER
        )
        | {"name": str}
    ],
}
_PROFILE_TIMES = ("step_ms", "dcn_stall_ms", "host_transfer_ms", "ici_ms", "compute_ms", "idle_ms")
_STEP: dict[str, dict[str, Any]] = {
    "profile": dict.fromkeys(_PROFILE_TIMES, (int, float)) | {"stdev_ms": _NUMBER},
    "dump": {"compute_ms": _NUMBER, "exposed_ms": _NUMBER},
}


def load_saved(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as raw:
            text = decode(streams.decompressed(raw, str(file)).read())
        document = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise InputError(
            file, f"this is not valid JSON ({error})", _SAVE_AGAIN, "damaged_file"
        ) from error
    if not isinstance(document, dict) or document.get("kind") not in ("profile", "dump"):
        raise InputError(file, "this JSON is not the result of a profile or a dump", _SAVE_AGAIN)
    version = document.get("schema_version")
    if isinstance(version, int | float) and version != SCHEMA_VERSION:
        cause = f"it has schema version {version}, and this release reads {SCHEMA_VERSION}"
        raise InputError(file, cause, "Upgrade megascale.", "newer_format")
    shape = dict(_SHAPE)
    if document["kind"] == "profile":
        shape["verdict"] = {"kind": str, "hosts": list, "message": str, "untested": list}
    if document.get("step", ...) is not None:
        shape["step"] = _STEP[document["kind"]] | {"module": str, "dcn_bytes": _NUMBER}
    if wrong := _misfit(document, shape):
        raise InputError(
            file,
            f"its {wrong.strip('.')} is missing or of the wrong type",
            _SAVE_AGAIN,
            "damaged_file",
        )
    return document | {"input": str(file)}


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}, where unknown is written null")


def _misfit(value: Any, shape: Any) -> str:
    """The path to the first value that doesn't fit, or nothing."""
    if isinstance(shape, dict) and isinstance(value, dict):
        paths = (f"{key}.{p}" for key, s in shape.items() if (p := _misfit(value.get(key, ...), s)))
        return next(paths, "")
    if isinstance(shape, list) and isinstance(value, list):
        return next(filter(None, (_misfit(item, shape[0]) for item in value)), "")
    return "" if not isinstance(shape, dict | list) and isinstance(value, shape) else "."
