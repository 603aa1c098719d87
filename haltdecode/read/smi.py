"""nvidia-smi's reports: `-q` as text and XML, and `--query-gpu` as CSV."""

import re
from collections.abc import Generator
from typing import BinaryIO
from xml.sax import ContentHandler, SAXParseException

from haltdecode.model import clock
from haltdecode.model.findings import Problem
from haltdecode.model.readings import Lines, Origin, Readings, Sample
from haltdecode.read import limits, signals, tables
from haltdecode.read.thinning import thinned
from megascale._common import streams
from megascale._common.errors import InputError

PCI = r"(?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_GPU = re.compile(rf"GPU ({PCI})")
_THIN_AT = 40_000


def query_text(lines: Lines, origin: Origin, readings: Readings) -> None:
    """Read `nvidia-smi -q`. Its keys repeat, so each is named by its path of indented parents."""
    shared: dict[str, str] = {}
    sample = None
    path: list[tuple[int, str]] = []
    margin = 0
    for number, text in lines:
        text = text.expandtabs(4)
        indent = len(text) - len(text.lstrip())
        key, *value = (part.strip() for part in re.split(r":(?:\s|$)", text, maxsplit=1))
        if gpu := _GPU.fullmatch(text.strip()):
            sample, path, margin = _start(origin, gpu[1], shared, readings), [], indent
        elif key and (not sample or indent <= margin):
            sample = None
            if value and key in ("Timestamp", "Driver Version"):
                shared[key.lower().replace(" ", "_")] = value[0]
        elif key and sample:
            while path and path[-1][0] >= indent:
                path.pop()
            path.append((indent, key.lower()))
            # HW Slowdown has both a value and children.
            name = "/".join(part for _, part in path[:8])
            if value:
                signals.record(sample, "query", name, value[0], origin.quote(number, text))


def _start(origin: Origin, pci: str, shared: dict[str, str], readings: Readings) -> Sample:
    sample = Sample(origin, clock.parse(shared.get("timestamp", "")), {"pci": pci} if pci else {})
    if not signals.is_unknown(driver := shared.get("driver_version", "")):
        sample.labels["driver"] = driver
    origin.source.formats.add("nvidia-smi -q")
    readings.gpus.append(sample)
    return sample


class _XmlReport(ContentHandler):
    def __init__(self, origin: Origin, readings: Readings, first_line: int):
        super().__init__()
        self.origin, self.readings, self.first_line = origin, readings, first_line
        self.path: list[str] = []
        self.text = ""
        self.shared: dict[str, str] = {}
        self.sample: Sample | None = None

    def startElement(self, name: str, attrs: object) -> None:
        self.path.append(name.rpartition(":")[2])
        self.text = ""
        if self.path[1:2] == ["gpu"] and len(self.path) == 2:
            pci = attrs.get("id", "")  # type: ignore[attr-defined]
            self.sample = _start(self.origin, pci, self.shared, self.readings)

    def characters(self, content: str) -> None:
        self.text = (self.text + content).lstrip()[:200]

    def endElement(self, name: str) -> None:
        text = " ".join(self.text.split())
        if len(self.path) == 2:
            self.shared[self.path[1]], self.sample = text, None
        elif self.sample and text:
            line = self.first_line - 1 + self._locator.getLineNumber()  # type: ignore[attr-defined]
            evidence = self.origin.quote(line, f"<{name}>{text}</{name}>")
            signals.record(self.sample, "xml", "/".join(self.path[2:10]), text, evidence)
        self.path.pop()
        self.text = ""


def query_xml(stream: BinaryIO, origin: Origin, readings: Readings) -> None:
    name, data, before = origin.source.name, bytearray(), len(readings.gpus)
    for chunk in streams.chunks_of(stream):
        data += chunk
        if len(data) > limits.MAX_DOCUMENT_BYTES:
            raise streams.over_limit(name, "this XML is too large to read whole")
    _xml_reports(data.decode(errors="replace"), 1, origin, readings)
    if len(readings.gpus) == before:
        raise InputError(name, "this XML lists no GPU", "Run `nvidia-smi -q -x` again.", "bad_xml")


def xml_within(lines: Lines, origin: Origin, readings: Readings) -> None:
    """Read XML reports that stand among other text, as in a pasted terminal session."""
    _xml_reports("\n".join(text for _, text in lines), lines[0][0], origin, readings)


def _xml_reports(text: str, line: int, origin: Origin, readings: Readings) -> None:
    """Read one report, or the several that `-l` prints. The prolog and its DTD are skipped."""
    from defusedxml import DefusedXmlException
    from defusedxml.sax import parseString

    for part in re.split(r"(?=<nvidia_smi_log\b)|(?<=</nvidia_smi_log>)", text):
        if part.startswith("<nvidia_smi_log"):
            try:
                parseString(part.encode(errors="replace"), _XmlReport(origin, readings, line))
            except (SAXParseException, DefusedXmlException) as error:
                cause = str(error)
                if isinstance(error, SAXParseException):
                    cause = f"line {line - 1 + (error.getLineNumber() or 1)}: {error.getMessage()}"
                remedy = "It may be cut short: save `nvidia-smi -q -x` again."
                raise InputError(
                    origin.source.name, f"this is not valid XML ({cause})", remedy, "bad_xml"
                ) from error
        line += part.count("\n")


def _column(name: str) -> str:
    return re.split(r"[\[(]", name.lower())[0].strip().replace(" ", "_")


def is_csv_header(names: list[str]) -> bool:
    found = [signals.meaning("csv", _column(name)) for name in names]
    return any(
        section != "labels" or key in ("pci", "driver") for section, key in filter(None, found)
    )


def is_headerless_csv(head: bytes) -> bool:
    cells = re.split(r"[,;\t] ?", head.strip().partition(b"\n")[0].decode(errors="replace").strip())
    telling = rf"GPU-[0-9a-f-]{{36}}|0000{PCI}|[\d.]+ (?:MiB|MHz|W|%)"
    return len(cells) > 2 and any(re.fullmatch(telling, cell) for cell in cells)


def query_csv(
    stream: BinaryIO, header: tables.Header, origin: Origin, readings: Readings
) -> Generator[tuple[int, str], None, None]:
    """Read the rows. Yield the other lines, such as nvidia-smi's message about a lost GPU."""
    names = [_column(name) for name in header.names]
    while not names[-1]:
        names.pop()
    name, samples, thin_at = origin.source.name, list[Sample](), _THIN_AT
    complaints: dict[str, str] = {}
    try:
        for line, cells in tables.rows(stream, header, name):
            if len(cells) < len(names) or any(cells[len(names) :]):
                yield line, ", ".join(cells)
                complaints.setdefault(
                    "row",
                    f"line {line} has {len(cells)} cells under {len(names)} headings, so such rows "
                    "are left out",
                )
            elif cells[: len(names)] != header.names[: len(names)]:
                samples.append(
                    _row(origin, line, dict(zip(names, cells, strict=False)), complaints)
                )
            if len(samples) > thin_at:
                samples = thinned(samples)
                thin_at = len(samples) + _THIN_AT
    finally:
        readings.gpus += (
            kept := [sample for sample in thinned(samples) if sample.labels or sample.values]
        )
        origin.source.formats.add("nvidia-smi CSV")
    remedy = "Give nvidia-smi's own output, from before a spreadsheet saved it."
    if not kept:
        raise InputError(name, complaints.get("row", "this table has no rows"), remedy, "bad_csv")
    readings.problems += [Problem("bad_csv", name, f"{c}. {remedy}") for c in complaints.values()]


def _row(origin: Origin, line: int, cells: dict[str, str], complaints: dict[str, str]) -> Sample:
    sample, evidence = Sample(origin), origin.quote(line, ", ".join(cells.values()))
    for column, cell in cells.items():
        if not signals.record(sample, "csv", column, cell, evidence):
            complaints.setdefault(column, f"line {line}: {column} is {cell!r}, not a number")
    if host := sample.labels.pop("host", None):
        sample.origin = Origin(origin.source, host)
    if printed := sample.labels.pop("time", None):
        sample.time = clock.parse(printed) or clock.parse_spreadsheet(printed)
        if not sample.time:
            complaints.setdefault(
                "time", f"line {line}: the time {printed!r} is ambiguous, so rates are not known"
            )
    return sample
