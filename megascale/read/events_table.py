"""A capture's raw events, for one's own questions."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale.read.discover import Capture
from megascale.read.files import use_trace
from megascale.read.trace import Plane, Trace, Values
from megascale.summary.run.one_host import first_usable


class Profile:
    """From `load`. Files are read on each call, and nothing is kept."""

    def __init__(self, capture: Capture):
        self._capture = capture
        self.hosts: list[str] = [host.name for host in capture.hosts]

    def __repr__(self) -> str:
        return f"Profile of {listing(self.hosts)}"

    def events(
        self,
        host: str | None = None,
        line: str | None = None,
        plane: str | None = None,
        stats: Sequence[str] = (),
    ) -> pa.Table:
        """Events of one host or all, on lines of that name, in planes that match a glob.

        Each of `stats` adds a column: integers, or text if any event has text for it.
        """
        if host is not None and host not in self.hosts:
            raise InputError(
                host, "the capture has no such host", f"It has {listing(self.hosts, 8)}."
            )
        stats = [stats] if isinstance(stats, str) else list(stats)
        parts: list[tuple[dict[str, pa.Array], dict[str, Values]]] = []
        for files in self._capture.hosts:
            if host in (None, files.name):

                def read(trace: Trace, name: str = files.name) -> list:
                    planes = [
                        p
                        for n, p in trace.planes.items()
                        if plane in (None, n) or fnmatchcase(n, plane or "")
                    ]
                    return [
                        _line(name, p, own, stats)
                        for p in planes
                        for own in p.line_names()
                        if line in (None, own)
                    ]

                parts += first_usable(files, lambda file: use_trace(file, read))[0]
        if not parts:
            cause = f"it has no line named {line}" if line else "it has no line"
            raise InputError(
                self._capture.label,
                cause + (f" in a plane like {plane}" if plane else ""),
                "Leave the filter out to see them all.",
            )
        textual = {s for s in stats if any(values[s].matching(".").any() for _, values in parts)}
        return pa.concat_tables(
            arrays.table(columns | {s: _stat(values[s], s in textual) for s in stats})
            for columns, values in parts
        )


def _line(
    host: str, plane: Plane, line: str, stats: list[str]
) -> tuple[dict[str, pa.Array], dict[str, Values]]:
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
