"""`--verify`: run XProf on the same files, and list where it differs."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from megascale._common import remote, streams
from megascale._common.errors import InputError
from megascale._common.text import count
from megascale.read.discover import Capture
from megascale.read.files import File
from megascale.read.riegeli import MAGIC

Row = dict[str, Any]
TOLERANCE_MS = 0.003
_COLUMNS = {
    "occurrences": "occurrences",
    "bytes": "net_tx_bytes",
    "slack_ms": "slack_time",
    "observed_ms": "observed_duration",
    "stall_ms": "stall_duration",
}
# In a process of its own: XProf is large, logs to both streams, and may crash on a bad file.
_SCRIPT = """
import json, sys
from xprof.convert import raw_to_tool_data
for path in sys.argv[1:]:
    data, _ = raw_to_tool_data.xspace_to_tool_data([path], "megascale_stats", {"host": "host"})
    json.dump(json.loads(data) if data else None, open(path + ".json", "w"))
"""


def require_xprof() -> None:
    if not importlib.util.find_spec("xprof"):
        remedy = "In a clone of megascale, run: pip install '.[xprof]'"
        raise InputError("--verify", "XProf is not installed", remedy, "missing_extra")


def verify(capture: Capture, files: dict[str, str], rows: list[Row], dropped: set[str]) -> Row:
    """`files` has the file that was read for each host, and `rows` the table by core."""
    read = {h.name: f for h in capture.hosts for f in h.files if files.get(h.name) == f.label}
    differences: list[Row] = []
    notes, compared = [], 0
    for host, theirs in xprof_tables(read).items():
        ours = [row for row in rows if row["host"] == host and row["core"] == 0]
        if theirs is None or (ours and not theirs):
            notes.append(
                f"{host}: XProf gave no table. It needs a whole xplane with the HLO proto."
            )
            continue
        names = [row["name"] for row in ours]
        shared = {name for name in names if names.count(name) > 1}
        if shared:
            notes.append(
                f"{host}: XProf merges {min(shared)} across modules, so it was not compared."
            )
        found = list(
            _differences(host, [r for r in ours if r["name"] not in shared], theirs, shared)
        )
        if found and files[host] in dropped:
            notes.append(f"{host}: XProf counts occurrences that span a dropped buffer; we don't.")
        differences += found
        compared += len(ours) - sum(name in shared for name in names)
    rows_said = f"{count(compared, 'row')} of TPU:0"
    if differences:
        message = f"XProf has {count(len(differences), 'difference')} in {rows_said}."
    else:
        message = (
            f"XProf agrees on all {rows_said}, within 3 us an occurrence."
            if compared
            else "Nothing could be compared."
        )
    return {"compared": compared, "message": message, "differences": differences, "notes": notes}


def _differences(host: str, ours: list[Row], theirs: list[Row], skipped: set[str]) -> Iterator[Row]:
    mine = {row["name"]: row for row in ours}
    other = {row["rendezvous_name"]: row for row in theirs if row["occurrences"]}
    for name in sorted((mine.keys() | other.keys()) - skipped):
        both = name in mine and name in other
        for column, key in _COLUMNS.items() if both else [("occurrences", "occurrences")]:
            a, b = (
                mine[name][column] if name in mine else 0,
                other[name][key] if name in other else 0,
            )
            if column == "bytes" and (a is None or mine[name]["bytes_is_upper_bound"]):
                continue  # XProf gives 0 for a type that it can't size
            if abs(a - b) > (TOLERANCE_MS if column.endswith("_ms") else 0):
                yield {"host": host, "name": name, "column": column, "megascale": a, "xprof": b}


def xprof_tables(files: dict[str, File]) -> dict[str, list[Row] | None]:
    """XProf writes its caches beside what it reads, so it is given a scratch folder."""
    with tempfile.TemporaryDirectory(prefix="megascale-") as scratch:
        paths = {
            host: _stage(file, Path(scratch, str(i)))
            for i, (host, file) in enumerate(files.items())
        }
        command = [sys.executable, "-c", _SCRIPT, *map(str, paths.values())]
        subprocess.run(command, capture_output=True, cwd=scratch, check=False)
        return {host: _table(Path(f"{path}.json")) for host, path in paths.items()}


def _stage(file: File, folder: Path) -> Path:
    folder.mkdir()
    with file.open() as raw:
        head, stream = streams.peek(streams.decompressed(raw, file.label))
        path = folder / ("host.xplane.riegeli" if head.startswith(MAGIC) else "host.xplane.pb")
        if stream is raw and not remote.is_remote(file.location):
            os.symlink(file.location, path)
        else:
            with path.open("wb") as out:
                out.writelines(streams.chunks_of(stream))
    return path


def _table(path: Path) -> list[Row] | None:
    found = json.loads(path.read_text() or "null") if path.exists() else None
    if not found:
        return None
    names = [column["id"] for column in found[0]["cols"]]
    return [
        dict(zip(names, (cell["v"] for cell in row["c"]), strict=True))
        for row in found[0].get("rows", [])
    ]
