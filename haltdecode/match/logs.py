"""Read one text file in one pass: its events, and any tool's output that stands within it."""

from typing import BinaryIO

from haltdecode.match.catalog import Catalog
from haltdecode.match.folding import Folder
from haltdecode.match.signatures import events
from haltdecode.model.events import Source
from haltdecode.model.findings import Problem
from haltdecode.model.readings import Readings
from haltdecode.read import limits
from haltdecode.read.blocks import blocks
from haltdecode.read.passages import Passages
from haltdecode.read.scan import Scanner
from haltdecode.read.tools import TOOL_MARKERS, ToolOutput


class LogReader:
    def __init__(self, catalog: Catalog, readings: Readings):
        self._catalog, self._readings = catalog, readings
        self._parsers = list(TOOL_MARKERS.values())
        self._scanner = Scanner([*TOOL_MARKERS, *catalog.keywords])

    def read(self, source: Source, stream: BinaryIO) -> None:
        readings, tools = self._readings, len(self._parsers)
        folder, passages = Folder(), Passages()
        output = ToolOutput(source, readings)
        try:
            for block in blocks(stream, self._scanner):
                if marked := [(at, self._parsers[i]) for at, i in block.hits if i < tools]:
                    output.add(block, marked)
                for passage in passages.of(block, [at for at, i in block.hits if i >= tools]):
                    found = events(passage, source, self._catalog)
                    passages.learn(any(not event.is_clue for event in found))
                    for event in found:
                        folder.add(event)
        finally:
            output.parse()
            readings.events += (found := folder.events())
            source.wrapper_hosts.update(filter(None, (event.wrapper.host for event in found)))
        if folder.is_over_limit:
            message = (
                f"it has over {limits.MAX_DISTINCT_FAULTS} different faults of one kind on "
                "a host, or "
                f"over {limits.MAX_HOSTS:,} hosts. The rest are counted with the last."
            )
            readings.problems.append(Problem("over_limit", source.name, message))
