"""Find the output of nvidia-smi, DCGM or lspci inside a text file, and hand it to its parser."""

from collections import defaultdict
from collections.abc import Callable

from haltdecode.model.events import Source
from haltdecode.model.findings import Problem
from haltdecode.model.readings import Lines, Origin, Readings
from haltdecode.read import dcgm, exporter, links, smi
from haltdecode.read.blocks import Block
from haltdecode.read.thinning import thinned
from haltdecode.read.wrappers import plain, unwrap
from megascale._common.errors import InputError

_Parser = Callable[[Lines, Origin, Readings], None]
TOOL_MARKERS: dict[str, _Parser] = {
    "attached gpus": smi.query_text,
    "gpu 00000000:": smi.query_text,
    "(uuid: gpu-": links.nvlink,
    "\tcpu affinity": links.topology,
    "  cpu affinity": links.topology,
    "lnkcap:": links.lspci,
    "link/ether": links.ip_link,
    "link/infiniband": links.ip_link,
    "dcgm_fi_": exporter.scrape,
    "dcgm_exp_": exporter.scrape,
    "# type dcgm_": exporter.scrape,
    "health monitor report": dcgm.tables,
    "| diagnostic ": dcgm.tables,
    "<nvidia_smi_log>": smi.xml_within,
    "<gpu id=": smi.xml_within,
    '"test_categories"': dcgm.json_within,
    '"runtime_error"': dcgm.json_within,
    '"overall health"': dcgm.json_within,
}
# How far a tool's output may reach around its marker, and how much of it is parsed at once.
_TOOL_BYTES_BEFORE, _TOOL_BYTES_AFTER, _TOOL_BYTES_HELD = 1 << 14, 1 << 16, 1 << 23
_TOOL_LINE_CHARS = 4000


class ToolOutput:
    """Collects the text around each marker, and parses it when the next marker is far away."""

    def __init__(self, source: Source, readings: Readings):
        self._source, self._readings = source, readings
        self._first_gpu = len(readings.gpus)
        self._data = bytearray()
        self._line = self._end = 0
        self._parsers: dict[_Parser, None] = {}
        self._is_wrapped = False

    def add(self, block: Block, marked: list[tuple[int, _Parser]]) -> None:
        data, first, last = block.data, marked[0][0], marked[-1][0]
        start = data.rfind(b"\n", 0, max(0, first - _TOOL_BYTES_BEFORE)) + 1
        end = data.find(b"\n", last + _TOOL_BYTES_AFTER) + 1 or len(data)
        if block.offset + start > self._end or len(self._data) > _TOOL_BYTES_HELD:
            self.parse()
        start = max(start, self._end - block.offset)
        if not self._data:
            self._line = (
                block.line - data.count(b"\n", 0, block.start) + data.count(b"\n", 0, start)
            )
        self._data += data[start:end]
        self._end = max(self._end, block.offset + end)
        self._parsers |= dict.fromkeys(parser for _, parser in marked)
        line = data[data.rfind(b"\n", 0, first) + 1 : first + _TOOL_LINE_CHARS].partition(b"\n")[0]
        record = unwrap(line.decode(errors="replace"), 0)[0]
        self._is_wrapped |= bool(record.stream or record.stamp or record.is_export)

    def parse(self) -> None:
        by_host: dict[str | None, Lines] = defaultdict(list)
        for number, raw in enumerate(self._data.decode(errors="replace").split("\n"), self._line):
            if not self._is_wrapped:
                by_host[None].append((number, plain(raw[:_TOOL_LINE_CHARS]).rstrip("\r")))
                continue
            for record in unwrap(raw, number):
                by_host[record.host].append((record.line, record.text[:_TOOL_LINE_CHARS]))
        for host, lines in by_host.items():
            for parser in self._parsers:
                try:
                    parser(lines, Origin(self._source, host), self._readings)
                except InputError as error:  # the log around it is still worth reading
                    problem = Problem(error.kind, error.file, error.message)
                    if problem not in self._readings.problems[-1:]:
                        self._readings.problems.append(problem)
        gpus = self._readings.gpus
        gpus[self._first_gpu :] = thinned(gpus[self._first_gpu :])
        self._data, self._parsers, self._is_wrapped = bytearray(), {}, False
