"""A capture's raw events as Arrow batches, for one's own questions."""

from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._common.errors import InputError
from megascale._common.units import listing
from megascale._native.scan import MalformedError
from megascale.model.intervals import covering
from megascale.model.tables.events import EVENTS, LABEL, STATS
from megascale.model.tables.schema import from_rows
from megascale.read import errors
from megascale.read.discover import Capture
from megascale.read.files import open_trace
from megascale.read.trace import MODULES_LINE, Events, Plane, Trace, Values
from megascale.summary.run.one_host import first_usable

# Given a host's name and a device's number, its regular steps. A host's threads have no number.
StepsOf = Callable[[str, int | None], Columns | None]
_LONGEST_STAT_NAME = 64  # anything longer in a file's list of stats is a shared text
_STATS_AT_ONCE = 16


class _Plane:
    """One plane of one host, with what all of its batches share."""

    def __init__(self, host: str, trace: Trace, plane: Plane):
        self.host, self.file, self.plane = host, trace.file, plane
        self.device = next((n for n, own in trace.cores().items() if own is plane), None)

    def batches(self, line: str, stats: Sequence[str]) -> Iterator[Events]:
        """An event that lacks a stat takes its kind's, as XProf shows it."""
        try:
            of_kinds = self.plane.metadata_stats(stats) if stats else {}
            shared = {stat: values for stat, values in of_kinds.items() if _known(values).any()}
            for events in self.plane.batches(line, stats=stats):
                for stat, values in shared.items():
                    own = events.stats[stat]
                    place = np.where(_known(own), np.arange(len(events)), len(events) + events.row)
                    events.stats[stat] = Values.concat([own, values]).take(place)
                yield events
        except MalformedError as error:
            raise InputError(
                self.file, "it is damaged", errors.COPY_AGAIN, "damaged_file"
            ) from error

    @cached_property
    def labels(self) -> dict[str, pa.DictionaryArray]:
        """A row for each kind of event."""
        text, shown, category, scope, source = (
            self.plane.metadata[key].strings()
            for key in ("name", "display_name", "hlo_category", "tf_op", "source")
        )
        return {
            "name": _labels([short or long for short, long in zip(shown, text, strict=True)]),
            "category": _labels(category),
            "long_name": _labels(text),
            "scope": _labels([name.removesuffix(":") for name in scope]),
            "source": _labels(source),
        }

    @cached_property
    def _runs(self) -> tuple[Events, pa.DictionaryArray]:
        runs = self.plane.events(MODULES_LINE).in_order()
        names = self.plane.metadata["name"].take(runs.row).strings()
        return runs, _labels([name.partition("(")[0] for name in names])

    def columns(self, line: str, events: Events, steps: Columns | None) -> dict[str, pa.Array]:
        same, (runs, modules) = np.zeros(len(events), np.int32), self._runs
        places = {"host": self.host, "plane": self.plane.name, "line": line}
        step = np.full(len(events), MISSING)
        if steps is not None:
            row = covering(steps["start_ps"], steps["step_ps"], events.start_ps)
            step = np.append(steps["step"], MISSING)[row]
        run = covering(runs.start_ps, runs.duration_ps, events.start_ps)
        return {
            **{name: arrays.take(_labels([text]), same) for name, text in places.items()},
            **{name: arrays.take(labels, events.row) for name, labels in self.labels.items()},
            "start_ps": arrays.to_arrow(events.start_ps),
            "duration_ps": arrays.to_arrow(events.duration_ps),
            "device": arrays.take(arrays.column([self.device], np.int32), same),
            "step": arrays.to_arrow(step),
            "module": modules.take(arrays.to_arrow(run, run >= 0)),
        }


class EventSource:
    """The events of one host or all, on lines of one name, in planes that match a glob.

    Each call reads the files again, one host at a time, so that memory follows one batch.
    """

    def __init__(
        self,
        capture: Capture,
        host: str | None = None,
        line: str | None = None,
        plane: str | None = None,
        steps_of: StepsOf = lambda host, device: None,
    ):
        names = [files.name for files in capture.hosts]
        if host is not None and host not in names:
            raise InputError(host, "the capture has no such host", f"It has {listing(names, 8)}.")
        self._capture, self._host, self._line, self._plane = capture, host, line, plane
        self._steps_of = steps_of

    def _lines(self) -> Iterator[tuple[_Plane, str]]:
        found = False
        for files in self._capture.hosts:
            if self._host not in (None, files.name):
                continue
            trace = first_usable(files, open_trace)[0]
            for name, plane in trace.planes.items():
                if self._plane in (None, name) or fnmatchcase(name, self._plane or ""):
                    own = _Plane(files.name, trace, plane)
                    for line in plane.line_names():
                        if self._line in (None, line):
                            found = True
                            yield own, line
        if not found:
            cause = f"it has no line named {self._line}" if self._line else "it has no line"
            if self._plane:
                cause += f" in a plane like {self._plane}"
            raise InputError(self._capture.label, cause, "Leave the filter out to see them all.")

    @cached_property
    def stat_names(self) -> list[str]:
        """A file also lists texts that many events share here, so not all are stats."""
        names: dict[str, None] = {}
        latest = None
        for own, _ in self._lines():
            if own is not latest:
                names |= dict.fromkeys(own.plane.stat_names())
            latest = own
        return list(names)

    def stat_types(self, stats: Sequence[str]) -> dict[str, pa.DataType]:
        """The narrowest type that holds all values of each. A stat with no value is left out."""
        widths: dict[str, int] = {}
        for own, line in self._lines() if stats else ():
            for events in own.batches(line, stats):
                for stat, values in events.stats.items():
                    if _known(values).any():
                        width = 2 if _has_text(values).any() else int(values.real is not None)
                        widths[stat] = max(width, widths.get(stat, 0))
        types = (pa.int64(), pa.float64(), pa.string())
        return {stat: types[widths[stat]] for stat in stats if stat in widths}

    def reader(self, stat_types: dict[str, pa.DataType]) -> pa.RecordBatchReader:
        fields = [field.remove_metadata() for field in EVENTS if field.name not in stat_types]
        schema = pa.schema([*fields, *stat_types.items()])

        def batches() -> Iterator[pa.RecordBatch]:
            for own, line in self._lines():
                steps = self._steps_of(own.host, own.device)
                for events in own.batches(line, list(stat_types)):
                    columns = own.columns(line, events, steps)
                    columns |= {s: _stat(events.stats[s], kind) for s, kind in stat_types.items()}
                    yield pa.record_batch([columns[name] for name in schema.names], schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def table(self, stats: Sequence[str]) -> pa.Table:
        """All events in one table. It has no `step` column, which would need an analysis."""
        types = self.stat_types(stats)
        for stat in stats:
            if stat not in types:
                close = get_close_matches(stat, [name for name in self.stat_names if name != stat])
                remedy = f"Did you mean {listing(close)}? " if close else ""
                remedy += 'To list the stats, query "FROM stats".'
                raise InputError(stat, "none of these events has this stat", remedy, "not_found")
        order = dict.fromkeys([*EVENTS.names[:8], *stats, *EVENTS.names[8:]])
        return self.reader(types).read_all().select([name for name in order if name != "step"])

    def stats_table(self) -> pa.Table:
        examples: dict[tuple[str, str, str], str] = {}
        for own, line in self._lines():
            if own.host != self._capture.hosts[0].name:
                break
            names = [name for name in own.plane.stat_names() if len(name) <= _LONGEST_STAT_NAME]
            for first in range(0, len(names), _STATS_AT_ONCE):
                for events in islice(own.batches(line, names[first : first + _STATS_AT_ONCE]), 1):
                    for stat, values in events.stats.items():
                        if len(known := np.flatnonzero(_known(values))):
                            example = _stat(values.take(known[:1]), pa.string())[0].as_py()
                            examples.setdefault((stat, own.plane.name, line), example[:200])
        rows = [(*key, example) for key, example in sorted(examples.items())]
        return from_rows(STATS, [dict(zip(STATS.names, row, strict=True)) for row in rows])


def _labels(names: list[str]) -> pa.DictionaryArray:
    """The names as an Arrow array, with null for an empty one."""
    return arrays.strings([name or None for name in names]).dictionary_encode().cast(LABEL)


def _has_text(values: Values) -> Array:
    return arrays.from_arrow(pc.binary_length(values.text), np.int64) > 0


def _known(values: Values) -> Array:
    return np.isfinite(values.reals()) | _has_text(values)


def _stat(values: Values, kind: pa.DataType) -> pa.Array:
    numbers = arrays.to_arrow(values.number if values.real is None else values.real)
    if kind != pa.string():
        return numbers.cast(kind, safe=False)
    names, codes = values.encoded()
    text = arrays.take(arrays.strings([name or None for name in names]), codes)
    return pc.coalesce(text, numbers.cast(pa.string()))
