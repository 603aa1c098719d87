"""The manifest of an evidence bundle, as `haltdecode collect` writes it."""

from typing import Any

from haltdecode.model.events import Source
from haltdecode.model.readings import Readings
from megascale._common.errors import InputError

VERSION_KEY = "haltdecode_bundle"
VERSION = 1


def manifest(value: dict[str, Any], source: Source, readings: Readings) -> None:
    if value[VERSION_KEY] != VERSION:
        cause = f"this bundle has version {value[VERSION_KEY]!r}, and we read version {VERSION}"
        raise InputError(source.name, cause, "Upgrade haltdecode.", "unknown_version")
    source.own_host = str(value.get("host") or "") or None
    source.formats.add("bundle")
    items = value.get("items")
    for item in items if isinstance(items, list) else []:
        if isinstance(item, dict) and item.get("status") != "ok":
            status = str(item.get("status")).replace("_", " ")
            readings.not_collected.append(f"`{item.get('command')}` on {source.own_host}: {status}")
