"""Keep hosts' summaries between runs. The cache is never needed: any fault means a rebuild."""

import hashlib
import json
import os
import tempfile
import time
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from megascale.model.problems import Problem
from megascale.model.summary import TABLES, Between, Collective, HostSummary, IciOp, Program

DEFAULT_MB = 2048
_ABANDONED_S = 3600
_LAYERS = ("summary", "hlo", "read", "model", "_native", "_common")
_LISTS = {
    "programs": Program,
    "collectives": Collective,
    "ici_ops": IciOp,
    "between": Between,
    "problems": Problem,
}


def folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "megascale")


@cache
def code_identity(package: Path = Path(__file__).parents[2]) -> str:
    """A hash of all the code and data that make a summary. Installs from Git share a version."""
    digest = hashlib.sha256()
    for file in sorted(file for layer in _LAYERS for file in (package / layer).rglob("*.*")):
        if "__pycache__" not in file.parts:
            digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


def key(*identities: str) -> str:
    return hashlib.sha256(json.dumps([code_identity(), *identities]).encode()).hexdigest()[:40]


def load(name: str) -> HostSummary | None:
    """A zip's checksums catch damage, and nothing in it is ever run as code."""
    path = folder() / f"{name}.npz"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            fields = json.loads(stored["fields"].tobytes())
            tables = {t: {c: stored[f"{t}.{c}"] for c in columns} for t, columns in TABLES.items()}
        lists = {n: [kind(*row) for row in fields[n]] for n, kind in _LISTS.items()}
        summary = HostSummary(**(fields | lists), tables=tables)
    except Exception:  # a damaged header can make NumPy or zipfile raise nearly anything
        return None
    with suppress(OSError):
        path.touch()  # recently used entries are the last to go
    return summary


def store(name: str, summary: HostSummary) -> None:
    """Written apart and then renamed, so that another run or a kill never sees half of it."""
    fields = {key: value for key, value in vars(summary).items() if key != "tables"}
    fields |= {n: [list(vars(item).values()) for item in fields[n]] for n in _LISTS}
    columns = {f"{t}.{c}": v for t, table in summary.tables.items() for c, v in table.items()}
    columns["fields"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
    partial = ""
    try:
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        handle, partial = tempfile.mkstemp(dir=folder(), suffix=".partial")
        with os.fdopen(handle, "wb") as out:
            np.savez(out, **columns)  # type: ignore[arg-type]
        os.replace(partial, folder() / f"{name}.npz")
    except (OSError, zipfile.LargeZipFile):
        return
    finally:
        with suppress(OSError):
            os.unlink(partial)
    _prune()


def _prune() -> None:
    setting = os.environ.get("MEGASCALE_CACHE_MB", "")
    room = (int(setting) if setting.isdecimal() else DEFAULT_MB) << 20
    entries = []
    with suppress(OSError):
        for entry in os.scandir(folder()):
            with suppress(OSError):  # another run may be pruning too
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for used, size, path in sorted(entries, reverse=True):
        room -= size * path.endswith(".npz")
        abandoned = path.endswith(".partial") and used < time.time() - _ABANDONED_S
        if abandoned or (room < 0 and path.endswith(".npz")):
            with suppress(OSError):
                os.unlink(path)
