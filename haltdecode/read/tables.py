"""Read CSV as tools write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from haltdecode.read import limits
from haltdecode.read.wrappers import plain
from megascale._common import streams
from megascale._common.errors import InputError

_TITLE_ROWS = 20
_NUMBER = re.compile(r"(?<![\w-])\d")  # a heading has none, and nearly every log line has one


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def find_header(head: bytes, is_header: Callable[[list[str]], bool]) -> Header | None:
    """Find the first row that `is_header` accepts, below any title rows, with any delimiter."""
    # csv.Sniffer guesses from the data rows, and fails on title rows and free-text cells.
    for number, line in enumerate(head.split(b"\n", _TITLE_ROWS)[:_TITLE_ROWS], 1):
        text = line.decode(errors="replace").strip("\r")
        delimiters = sorted(filter(text.count, ",;\t|"), key=text.count, reverse=True) or [","]
        if _NUMBER.search(text):
            continue
        for delimiter in delimiters:
            try:
                names = _cells(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
            except csv.Error:
                continue
            if is_header(names):
                return Header(number, delimiter, names)
    return None


def fills(head: bytes, header: Header) -> bool:
    """Whether the table fills most of the file, and is not just the start of a job's log."""
    lines = [line for line in head.split(b"\n")[header.line - 1 :] if line.strip()]
    delimiter = header.delimiter.encode()
    return sum(line.count(delimiter) >= len(header.names) - 1 for line in lines) * 2 > len(lines)


def rows(stream: BinaryIO, header: Header, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_DOCUMENT_BYTES))
    lines = _lines(stream, name)
    for _ in range(header.line):
        next(lines, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    start = header.line + 1
    try:
        for row in reader:
            if any(cells := _cells(row)) and cells != ["```"]:
                yield start, cells
            start = header.line + reader.line_num + 1
    except csv.Error as error:
        cause = f"line {start} is not valid CSV ({error})"
        raise InputError(name, cause, "Export it again.", "bad_csv") from error


def _cells(row: list[str]) -> list[str]:
    return [plain(cell).strip() for cell in row]


def _lines(stream: BinaryIO, name: str) -> Iterator[str]:
    longest = limits.MAX_DOCUMENT_BYTES >> 4
    chunks = streams.from_chunks(streams.chunks_of(stream))  # the wrapper closes what it wraps
    text = io.TextIOWrapper(chunks, "utf-8", errors="replace", newline="\n")
    while line := text.readline(longest):
        if len(line) == longest:
            raise streams.over_limit(name, "one row of this table is too long")
        yield re.sub(r"\r+", " ", line.rstrip("\r\n")) + "\n"
