"""Present any text file as UTF-8 with newlines, and refuse a file that is not text."""

import codecs
import json
import re
from itertools import dropwhile
from typing import BinaryIO

from megascale._common import streams
from megascale._common.errors import InputError

HEAD_BYTES = 1 << 16

_BINARY_MAGIC = (b"\x7fELF", b"\x89PNG", b"%PDF-", b"\xff\xd8\xff", b"\x93NUMPY", b"PAR1")
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_WORDS = re.compile(rb"[ -~]{30}\r?\n")


def as_utf8(stream: BinaryIO, name: str) -> tuple[bytes, BinaryIO]:
    """Return the first bytes of the text, and a stream of all of it."""
    head, stream = streams.peek(stream, HEAD_BYTES)
    if not head:
        stream.read(1)  # an archive that is cut short raises its error here
    if head.startswith(bytes(4)):  # logrotate's copytruncate leaves zeros before the text
        rest = dropwhile(lambda chunk: not chunk.strip(b"\0"), streams.chunks_of(stream))
        after, stream = streams.peek(streams.from_chunks(rest), streams.CHUNK_BYTES)
        stream.read(len(after) - len(after.lstrip(b"\0")))
        after, stream = streams.peek(stream, HEAD_BYTES)
        head = after or head
    encoding = json.detect_encoding(head)
    # That call sees only four bytes, which may be stray ones. Real UTF-16 is also full of zeros.
    if encoding.startswith(("utf-16", "utf-32")) and len(head) // 64 < head.count(0) < len(head):
        texts = codecs.iterdecode(streams.chunks_of(stream), encoding, errors="replace")
        head, stream = streams.peek(streams.from_chunks(map(str.encode, texts)), HEAD_BYTES)
    if head.startswith(codecs.BOM_UTF8):
        stream.read(3)
        head = head[3:]
    _refuse_if_not_text(head, name)
    if b"\r" in head and b"\n" not in head and len(head) < HEAD_BYTES - 3:
        head = head.replace(b"\r", b"\n")
        stream = streams.from_chunks(c.replace(b"\r", b"\n") for c in streams.chunks_of(stream))
    return head, stream


def _refuse_if_not_text(head: bytes, name: str) -> None:
    if error := streams.foreign(head, name):
        raise error
    if not head.strip(b" \t\r\n\v\f\xff\xfe") and len(head) < HEAD_BYTES - 3:
        raise InputError(name, "it is empty", "Check the command that saved it.", "empty_file")
    if _is_binary(head):
        remedy = "Export it as text, CSV or JSON."
        raise InputError(name, "this is a binary file, not a log", remedy, "binary_file")


def _is_binary(head: bytes) -> bool:
    """A log may hold a few stray bytes, or a run of zeros that a crash left, and still be text."""
    text = head.replace(b"\0", b"")
    if not text or head.startswith(_BINARY_MAGIC):
        return True
    odd = len(text) - len(text.translate(None, _CONTROLS)) + len(re.findall(rb"\0+", head))
    odd += text.decode(errors="replace").count("\ufffd") // 4
    in_lines = sum(len(line) for line in text.splitlines(True) if _WORDS.search(line[-32:] + b"\n"))
    return odd > max(2, len(text) * 0.02) and in_lines < len(text) * 0.5
