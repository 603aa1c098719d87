"""Read a result that was saved with `--format json`."""

import json
from pathlib import Path
from typing import Any

from megascale._common import streams
from megascale._common.errors import InputError
from megascale._common.text import decode

SCHEMA_VERSION = 1
_SAVE_AGAIN = "Save one with `megascale analyze --format json` or `megascale hlo --format json`."


def load_saved(file: Path) -> dict[str, Any]:
    from megascale.gates.saved_types import first_wrong_key  # keeps msgspec out of start-up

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
    if key := first_wrong_key(document):
        cause = f"its {key} is missing or of the wrong type"
        raise InputError(file, cause, _SAVE_AGAIN, "damaged_file")
    return document | {"input": str(file)}


def _refuse(constant: str) -> None:
    """Python would read NaN and Infinity, which are not JSON."""
    raise ValueError(f"it holds {constant}, where unknown is written null")
