"""Read one text file in one pass: its events, and any tool's output that stands within it."""

from collections.abc import Iterator
from typing import BinaryIO

from haltdecode.match.catalog import Catalog
from haltdecode.match.folding import Folder
from haltdecode.match.shapes import SHAPE_KEYWORDS, Shapes
from haltdecode.match.signatures import events
from haltdecode.model.entry import Entry
from haltdecode.model.events import Event, Source
from haltdecode.model.findings import Problem
from haltdecode.model.readings import Readings
from haltdecode.read import limits
from haltdecode.read.blocks import blocks
from haltdecode.read.census import Census
from haltdecode.read.lines import Lines
from haltdecode.read.passages import Passages
from haltdecode.read.scan import Scanner
from haltdecode.read.tools import TOOL_MARKERS, ToolOutput

_FIRST_SHAPE = len(TOOL_MARKERS)  # the scanner's keywords are those of tools, shapes and signatures
_FIRST_SIGNATURE = _FIRST_SHAPE + len(SHAPE_KEYWORDS)
# grep ends what it has coloured with this. Its colours may split a keyword, so it counts as one.
_GREP_COLOUR = "\x1b[m\x1b[K"


class LogReader:
    def __init__(self, catalog: Catalog, readings: Readings):
        self._catalog, self._readings = catalog, readings
        self._parsers = list(TOOL_MARKERS.values())
        self._scanner = Scanner([*TOOL_MARKERS, *SHAPE_KEYWORDS, *catalog.keywords, _GREP_COLOUR])

    def read(self, source: Source, stream: BinaryIO) -> None:
        readings = self._readings
        folder, passages, census = Folder(), Passages(), Census(source)
        shapes, output = Shapes(source), ToolOutput(source, readings)
        try:
            for block in blocks(stream, self._scanner):
                lines = Lines(block)
                if marked := [(at, self._parsers[i]) for at, i in block.hits if i < _FIRST_SHAPE]:
                    output.add(block, marked)
                hits = [at for at, i in block.hits if _FIRST_SHAPE <= i < _FIRST_SIGNATURE]
                hits = shapes.find(lines, hits)
                hits += [at for at, i in block.hits if i >= _FIRST_SIGNATURE]
                waits = []
                for event in self._matches(source, passages, lines, sorted(hits)):
                    entry = self._catalog.entries.get(event.entry)
                    if _is_wait(event, entry):
                        waits.append(event.wrapper)
                    if not (_may_be_handled(entry) and shapes.keep_if_outlived(lines, event)):
                        folder.add(event)
                census.take(lines, waits)
        finally:
            output.parse()
            found = sorted(folder.events() + shapes.events(), key=lambda event: event.wrapper.line)
            readings.events += found
            source.has_task_labels = any(event.wrapper.task for event in found)
            source.wrapper_hosts.update(filter(None, (event.wrapper.host for event in found)))
        if folder.is_over_limit:
            message = (
                f"it has over {limits.MAX_DISTINCT_FAULTS} different faults of one kind on a host, "
                f"over {limits.MAX_HOSTS:,} hosts, or too many separate repeats of a fault. "
                "The rest are counted with the last."
            )
            readings.problems.append(Problem("over_limit", source.name, message))

    def _matches(
        self, source: Source, passages: Passages, lines: Lines, hits: list[int]
    ) -> Iterator[Event]:
        for passage in passages.of(lines, hits):
            found = events(passage, source, self._catalog)
            passages.learn(any(not event.is_clue for event in found))
            yield from found


def _is_wait(event: Event, entry: Entry | None) -> bool:
    return entry.role == "follow_on" if entry else event.entry == "gpu:nccl"


def _may_be_handled(entry: Entry | None) -> bool:
    """A program can catch these errors and go on. It can't catch a halt or a hardware fault."""
    if not entry or entry.scenario:
        return False
    is_of_program = entry.severity == "application" and entry.kind.startswith(("xla.", "gpu."))
    return is_of_program or entry.can_be_handled
