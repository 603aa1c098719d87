"""Keep users' text as text in terminals, Markdown and spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

from megascale._common.patterns import lazy_pattern

# Control characters, the marks that reorder a line, and bytes that were not text.
_UNSAFE = lazy_pattern("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = lazy_pattern(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """Spell out every character that could steer a terminal. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\t\r\n]+", " ", text))


def markdown(text: str) -> str:
    """Text for a Markdown paragraph or table cell."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns of numbers are aligned right."""
    body = [[markdown(cell) for cell in row] for row in rows]
    rule = [
        "---:" if body and all(re.match(r"[-+]?\d|-$|no slack", row[i]) for row in body) else "---"
        for i in range(len(header))
    ]
    lines = [[markdown(name) for name in header], rule, *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def csv_cell(value: object) -> object:
    """Unknown is empty. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if isinstance(value, str):
        value = printable(value)
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
    return value


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(csv_cell, header))
    writer.writerows([csv_cell(value) for value in row] for row in rows)
    return out.getvalue()


def count(number: int, noun: str) -> str:
    """`1 host`, `3 hosts`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def encoding_of(head: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, from a file's first bytes."""
    return json.detect_encoding(head)


def decode(data: bytes) -> str:
    """The text of a whole file."""
    return data.decode(encoding_of(data), errors="replace")
