"""Decide whether an output may replace an existing file.

A slip such as `report -o capture/*.gz` names the first host's file as the output. Logs can have any
name and content, so we can't list what to protect, and list what may be replaced instead.
"""

import re
from pathlib import Path

from megascale._common import streams
from megascale._common.errors import InputError
from megascale._common.patterns import lazy_pattern

# What each form of our output opens with, once unpacked.
_OPENINGS = {
    "page": rb"\s*<!doctype html",
    "junit": rb"<\?xml[^>]*>\s*<testsuites?\b",
    "markdown": rb"## ",
    "bug report": rb"# TPU core halt",
    "alert rules": rb"# Written by `haltdecode rules`",
    "export": rb'.{0,200}"args": \{"name": "megascale"\}',
    "result": rb'.{0,200}"(?:schema_version|bottleneck|capture|collectives)"\s*:',
    "bundle": rb'.*/manifest\.json\0.*"haltdecode"',
}
_DOCUMENT_SUFFIXES = (".html", ".htm", ".md", ".markdown", ".yml", ".yaml")
_DATA = lazy_pattern(rb'[\x00-\x08]|"traceEvents"|^HloModule ')
_FIXTURE_MARK = b"megascale_shrink_version"


def refuse_to_replace(old: Path, new: Path) -> None:
    """Stop unless `old` is absent, empty, a document, or an earlier output of `new`'s form."""
    if not old.is_file() or not old.stat().st_size:
        return
    try:
        if old.suffix.lower() in _DOCUMENT_SUFFIXES and not _DATA.search(_head(old)):
            return
        if (form := _form(new)) and form == _form(old):
            return
    except InputError:  # it is damaged, so there is no telling what it is
        pass
    raise InputError(
        old,
        "this file is not an earlier output of this command, and may be a capture, a dump or a log",
        "Nothing was written. Choose another name, or delete the file first.",
        "bad_output",
    )


def _head(file: Path) -> bytes:
    with file.open("rb") as raw:
        return streams.decompressed(raw, str(file)).read(4096)


def _form(file: Path) -> str | None:
    head = _head(file)
    for form, opening in _OPENINGS.items():
        if re.match(opening, head, re.DOTALL):
            return form
    return "fixture" if _is_fixture(file) else None


def _is_fixture(file: Path) -> bool:
    tail = b""
    with file.open("rb") as raw:
        for chunk in streams.chunks_of(streams.decompressed(raw, str(file))):
            if _FIXTURE_MARK in tail + chunk:
                return True
            tail = chunk[-len(_FIXTURE_MARK) :]
    return False
