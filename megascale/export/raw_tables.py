"""A capture's raw events, for one's own questions."""

from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.read.discover import Capture
from megascale.read.files import use_trace
from megascale.read.trace import Plane, Trace, Values
from megascale.summary.run.one_host import first_usable

_Line = tuple[dict[str, pa.Array], dict[str, Values]]  # its fixed columns, and its stats


def events_table(
    capture: Capture, host: str | None, line: str | None, plane: str | None, stats: list[str]
) -> pa.Table:
    names = [files.name for files in capture.hosts]
    if host is not None and host not in names:
        raise InputError(host, "the capture has no such host", f"It has {listing(names, 8)}.")

    def read(name: str, trace: Trace) -> list[_Line]:
        return [
            _line(name, found, line_name, stats)
            for plane_name, found in trace.planes.items()
            if plane in (None, plane_name) or fnmatchcase(plane_name, plane or "")
            for line_name in found.line_names()
            if line in (None, line_name)
        ]

    parts: list[_Line] = []
    for files in capture.hosts:
        if host in (None, files.name):
            parts += first_usable(files, partial(use_trace, use=partial(read, files.name)))[0]
    if not parts:
        cause = f"it has no line named {line}" if line else "it has no line"
        if plane:
            cause += f" in a plane like {plane}"
        raise InputError(capture.label, cause, "Leave the filter out to see them all.")
    textual = {s for s in stats if any(values[s].matching(".").any() for _, values in parts)}
    return pa.concat_tables(
        arrays.table(columns | {s: _stat(values[s], s in textual) for s in stats})
        for columns, values in parts
    )


def _line(host: str, plane: Plane, line: str, stats: list[str]) -> _Line:
    events = plane.events(line, stats=stats)
    used = np.flatnonzero(np.bincount(events.row))
    place, same = (
        np.searchsorted(used, events.row).astype(np.int32),
        np.zeros(len(events), np.int32),
    )
    text, shown, category = (
        plane.metadata[key].take(used).strings() for key in ("name", "display_name", "hlo_category")
    )

    def coded(codes: np.ndarray, names: list[str]) -> pa.Array:
        """A dictionary of distinct names, as pandas needs; an empty name is null."""
        distinct = {name: code for code, name in enumerate(dict.fromkeys(filter(None, names)))}
        recoded = np.array([distinct.get(name, -1) for name in names], np.int32)[codes]
        return pa.DictionaryArray.from_arrays(
            arrays.to_arrow(recoded, recoded >= 0), arrays.strings(list(distinct))
        )

    columns = {
        "host": coded(same, [host]),
        "plane": coded(same, [plane.name]),
        "line": coded(same, [line]),
        "name": coded(place, [short or long for short, long in zip(shown, text, strict=True)]),
        "start_ps": arrays.to_arrow(events.start_ps),
        "duration_ps": arrays.to_arrow(events.duration_ps),
        "category": coded(place, category),
        "long_name": coded(place, text),
    }
    return columns, events.stats


def _stat(values: Values, as_text: bool) -> pa.Array:
    import pyarrow.compute as pc

    numbers = arrays.to_arrow(values.number)
    if not as_text:
        return numbers
    names, codes = values.encoded()
    text = arrays.strings([name or None for name in names]).take(arrays.to_arrow(codes))
    return pc.coalesce(text, numbers.cast(pa.string()))
