"""Walk a log a block at a time, and stop only at the blocks that hold a keyword."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from haltdecode.read.scan import Hit, Scanner, count_lines
from megascale._common.errors import InputError

BLOCK_BYTES = 1 << 20
_LARGE_FILE_BYTES = 64 << 20


@dataclass
class Block:
    """`data[start:end]` is the block itself. Its neighbours lie around it, for context."""

    data: bytes
    start: int
    end: int
    offset: int  # of data[0] in the file
    line: int  # of data[start]
    hits: list[Hit]

    @property
    def is_first(self) -> bool:
        return self.offset + self.start == 0

    @property
    def is_last(self) -> bool:
        return self.end == len(self.data)


def blocks(stream: BinaryIO, scanner: Scanner) -> Iterator[Block]:
    """If the stream fails, all that came before is still yielded, and then the error raised."""
    failure = None

    def read() -> bytes:
        nonlocal failure
        try:
            return b"" if failure else stream.read(BLOCK_BYTES)
        except InputError as error:
            failure = error
            return b""

    before, block, offset, line = b"", read(), 0, 1
    while block:
        after = read()
        tail = before[-scanner.longest :]
        seam = scanner.find(tail + block[: scanner.longest]) if tail else []
        hits = [(at - len(tail), index) for at, index in seam if at >= len(tail)]
        hits = sorted(hits + scanner.find(block))
        if hits or not before or not after:
            start = len(before)
            yield Block(
                b"".join((before, block, after)),
                start,
                start + len(block),
                offset - start,
                line,
                [(start + at, index) for at, index in hits],
            )
        offset += len(block)
        if after:
            line += count_lines(block, offset > _LARGE_FILE_BYTES)
        before, block = block, after
    if failure:
        raise failure
