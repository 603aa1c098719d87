"""Make any text file UTF-8 with Unix line ends where it matters, and refuse what is not text."""

import codecs
import re
from collections.abc import Iterator
from itertools import dropwhile
from typing import BinaryIO

from megascale._common import streams
from megascale._common.errors import InputError

HEAD_BYTES = 1 << 16

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY_MAGIC = (b"\x7fELF", b"\x89PNG", b"%PDF-", b"\xff\xd8\xff", b"\x93NUMPY", b"PAR1")
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_WORDS = re.compile(rb"[ -~]{30}\r?\n")


def as_utf8(stream: BinaryIO, name: str) -> tuple[bytes, BinaryIO]:
    """The first bytes of the text, and a stream of all of it."""
    head, stream = streams.peek(stream, HEAD_BYTES)
    if not head:
        stream.read(1)  # an archive that is cut short says so here
    if head and not head.strip(b"\0"):  # logrotate's copytruncate leaves a hole before the text
        rest = dropwhile(lambda chunk: not chunk.strip(b"\0"), streams.chunks_of(stream, 512))
        after, stream = streams.peek(streams.from_chunks(rest), HEAD_BYTES)
        head = after or head
    if wide := _wide_encoding(head):
        head, stream = streams.peek(streams.from_chunks(_recoded(stream, wide)), HEAD_BYTES)
    if head.startswith(codecs.BOM_UTF8):
        stream.read(3)
        head = head[3:]
    if named := streams.foreign(head, name):
        raise named
    if not head.strip() and len(head) < HEAD_BYTES - 3:
        raise InputError(name, "it is empty", "Check the command that saved it.", "empty_file")
    if _is_binary(head):
        raise InputError(
            name,
            "this is a binary file, not a log",
            "Export it as text, CSV or JSON.",
            "binary_file",
        )
    if b"\r" in head and b"\n" not in head and len(head) < HEAD_BYTES - 3:
        head = head.replace(b"\r", b"\n")
        stream = streams.from_chunks(c.replace(b"\r", b"\n") for c in streams.chunks_of(stream))
    return head, stream


def _wide_encoding(head: bytes) -> str | None:
    sample = head[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    for mark, encoding in _MARKS:
        if head.startswith(mark) and (even or odd or head == mark):
            return encoding
    if max(even, odd) > len(sample) * 0.35 and min(even, odd) < len(sample) * 0.02:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _recoded(stream: BinaryIO, encoding: str) -> Iterator[bytes]:
    for text in codecs.iterdecode(streams.chunks_of(stream), encoding, errors="replace"):
        yield text.encode(errors="replace")


def _is_binary(head: bytes) -> bool:
    """A log may hold stray bytes, or the run of zeros that a crash or logrotate leaves."""
    if head.startswith(_BINARY_MAGIC):
        return True
    text = head.replace(b"\0", b"")
    if not text:
        return True
    odd = len(text) - len(text.translate(None, _CONTROLS)) + len(re.findall(rb"\0+", head))
    odd += text.decode(errors="replace").count("\ufffd") // 4
    in_lines = sum(len(line) for line in text.splitlines(True) if _WORDS.search(line[-32:] + b"\n"))
    return odd > max(2, len(text) * 0.02) and in_lines < len(text) * 0.5
