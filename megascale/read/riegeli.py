"""Unpack the records of a Riegeli file, as continuous profiling writes them.

The layout: https://github.com/google/riegeli/blob/master/doc/riegeli_records_file_format.md
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from megascale._common import streams
from megascale._common.errors import InputError
from megascale._native import c_extension
from megascale._native.scan import MalformedError
from megascale._native.wire import CutShortError, read_varint
from megascale._native.xspace import MESSAGES
from megascale.model.problems import Problem
from megascale.read.errors import COPY_AGAIN
from megascale.read.trace import LOSS_PLANE

MAGIC = bytes.fromhex("83af70d10d884a3f")
BLOCK, BLOCK_HEADER, CHUNK_HEADER = 1 << 16, 24, 40
HASH_KEY = b"Riegeli/records\n" * 2


def unpack(file: str, data: Any, out: BinaryIO) -> list[Problem]:
    """Write the records end to end. A damaged chunk is left out, and reported."""
    expansion = streams.Expansion(len(data))
    position, damaged, cut = 0, 0, False
    while position < len(data) and not cut:
        written, following = out.tell(), None
        try:
            header, body_at = _read(data, position, CHUNK_HEADER)
            header_hash, size, body_hash, kind, decoded = struct.unpack("<5Q", header)
            _verify(header[8:], header_hash)
            body, body_end = _read(data, body_at, size)
            following = _chunk_start(max(body_end, position + (kind >> 8)))
            _verify(body, body_hash)
            if kind & 0xFF == ord("t"):
                cause = "it uses Riegeli's transposed layout, which is not documented"
                raise InputError(
                    file, cause, "Capture again with jax.profiler.", "unsupported_file"
                )
            if kind & 0xFF == ord("r"):
                out.writelines(expansion.unpacked(_records(body), file))
                if out.tell() - written != decoded:
                    raise MalformedError
        except MalformedError as error:
            out.seek(written)
            out.truncate()
            cut = isinstance(error, CutShortError) and following is None
            damaged += not cut
            out.write(b"" if cut else _loss_mark())
        position = following or _resume(data, position)
    problems = []
    if damaged:
        message = f"{damaged} damaged Riegeli chunk(s) were left out, with their events."
        problems.append(Problem("damaged_file", file, f"{message} {COPY_AGAIN}"))
    if cut:
        message = "The file is cut short, so only its whole records were read."
        problems.append(Problem("truncated_file", file, f"{message} {COPY_AGAIN}"))
    return problems


def _read(data: Any, position: int, size: int) -> tuple[bytes, int]:
    """Read `size` bytes, skipping the header at each 64 KiB block. Also returns where they end."""
    if position + size > len(data):
        raise CutShortError
    parts = []
    while size:
        position += BLOCK_HEADER * (position % BLOCK == 0)
        step = min(size, BLOCK - position % BLOCK)
        if position + step > len(data):
            raise CutShortError
        parts.append(data[position : position + step])
        position, size = position + step, size - step
    return b"".join(parts), position


def _chunk_start(position: int) -> int:
    """A chunk starts neither inside a block's header nor straight after it."""
    inside = position % BLOCK
    return position - inside + BLOCK_HEADER + 1 if 0 < inside <= BLOCK_HEADER else position


def _resume(data: Any, position: int) -> int:
    """After a bad chunk header, the next block's header says where a chunk starts."""
    for block in range(position - position % BLOCK + BLOCK, len(data) - BLOCK_HEADER, BLOCK):
        stored, back, onward = struct.unpack("<3Q", data[block : block + BLOCK_HEADER])
        if _matches(data[block + 8 : block + BLOCK_HEADER], stored):
            return int(block + onward if back else block)
    return len(data)


def _matches(data: bytes, stored: int) -> bool:
    """The hash lives in the C extension. Without that, only broken structure is noticed."""
    extension = c_extension()
    if not extension or (stored == 0 and any(data)):  # 0: the writer gave no hash
        return True
    return bool(extension.highway_hash(HASH_KEY, data) == stored)


def _verify(data: bytes, stored: int) -> None:
    if not _matches(data, stored):
        raise MalformedError


def _records(body: bytes) -> Iterator[bytes]:
    """A chunk's records, unpacked and end to end. Protobuf reads those as one XSpace."""
    sizes_length, position = read_varint(body, 1, len(body))
    position += sizes_length
    if body[0] == 0:
        yield body[position:]
        return
    _, position = read_varint(body, position, len(body))
    if body[0] == ord("b"):
        yield from _brotli(body[position:])
    elif body[0] == ord("z"):
        try:
            yield from streams.inflate(iter([body[position:]]), "zstd", "")
        except InputError as error:
            raise MalformedError from error
    else:
        raise MalformedError


def _brotli(data: bytes) -> Iterator[bytes]:
    import brotli

    decoder = brotli.Decompressor()
    try:
        while piece := decoder.process(data, output_buffer_limit=streams.CHUNK_BYTES):
            yield piece
            data = b""
            if decoder.is_finished():
                break
    except brotli.error as error:
        raise MalformedError from error


def _loss_mark() -> bytes:
    """An XSpace with one empty plane, which marks where a damaged chunk was left out."""
    return bytes(MESSAGES["XSpace"](planes=[{"name": LOSS_PLANE.encode()}]).SerializeToString())
