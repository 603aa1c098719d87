"""Cut a trace down to the time that --steps or --window chose, before anything reads it."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from megascale._common.arrays import Array
from megascale._common.errors import InputError
from megascale.read.trace import (
    ALL_TIME,
    ENVIRONMENT_PLANE,
    MODULES_LINE,
    SHRINK_STAT,
    TRACEME_LINE,
    Events,
    Plane,
    Stat,
    Trace,
    Values,
)

Span = tuple[int, int]  # a start and an end, in picoseconds on the host's own clock


class Part(Struct, frozen=True):
    """Each core has its own span, since cores start a step a little apart."""

    cores: tuple[tuple[int, Span], ...]
    host: Span


def part_of(trace: Trace, part: Part) -> Trace:
    environment = trace.planes.get(ENVIRONMENT_PLANE)
    if environment and SHRINK_STAT in environment.stats():
        cause = "a fixture holds only sums over all its steps, so no part of it can be chosen"
        remedy = "Give the capture that it was made from, or leave out --steps and --window."
        raise InputError(trace.file, cause, remedy, "bad_option")
    spans = dict(part.cores)
    planes: dict[str, Plane] = {name: _Part(p, part.host) for name, p in trace.planes.items()}
    for number, plane in trace.cores().items():
        planes[plane.name] = _CorePart(plane, spans.get(number, part.host))
    return replace(trace, planes=planes, is_part=True)


class _Part(Plane):
    """Keeps every event that overlaps the span, such as the Python frames around it."""

    def __init__(self, whole: Plane, span: Span):
        self._whole, (self._start_ps, self._end_ps) = whole, span
        self.name, self.careful, self.size_bytes = whole.name, whole.careful, whole.size_bytes

    def _metadata(self) -> dict[str, Values]:
        return self._whole.metadata

    def metadata_stats(self, stats: Sequence[str]) -> dict[str, Values]:
        return self._whole.metadata_stats(stats)

    def stat_names(self) -> list[str]:
        return self._whole.stat_names()

    def stats(self) -> dict[str, Stat]:
        return self._whole.stats()

    def threads(self) -> dict[int, str]:
        return self._whole.threads()

    def lost_spans_ps(self) -> list[Span]:
        lost = self._whole.lost_spans_ps()
        return [
            (start, end) for start, end in lost if start < self._end_ps and end > self._start_ps
        ]

    def batches(
        self,
        line: str | int | None = None,
        keep: Array | None = None,
        stats: Sequence[str] = (),
        ends_ps: Span = ALL_TIME,
    ) -> Iterator[Events]:
        ends_ps = (max(ends_ps[0], self._start_ps), ends_ps[1])
        for events in self._whole.batches(line, keep, stats, ends_ps):
            if len(kept := self._kept(events, line)):
                yield kept

    def _kept(self, events: Events, line: str | int | None) -> Events:
        return events.take(np.flatnonzero(events.start_ps < self._end_ps))


class _CorePart(_Part):
    """Keeps the ops and the runs that lie wholly in the span."""

    def _kept(self, events: Events, line: str | int | None) -> Events:
        has_started, has_ended = events.start_ps >= self._start_ps, events.end_ps <= self._end_ps
        if line == MODULES_LINE:
            # A run that ends later stays with no length, since its start ends the step before it.
            events = replace(events, duration_ps=events.duration_ps * has_ended)
            return events.take(np.flatnonzero(has_started & (events.start_ps <= self._end_ps)))
        if line == TRACEME_LINE:  # a mark of dropped events counts even if it began earlier
            return super()._kept(events, line)
        return events.take(np.flatnonzero(has_started & has_ended))
