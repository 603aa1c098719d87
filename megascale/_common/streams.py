"""Read compressed input as a stream. The format is told by content, never by name."""

import bz2
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from megascale._common import limits
from megascale._common.errors import InputError

CHUNK_BYTES = 1 << 20
HEAD_BYTES = 512
_FIRST_PIECE_BYTES = 4096  # a caller may want only the head
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
    "bzip2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
}
_ERROR_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!doctype\s+html|html|error>)",
    re.IGNORECASE | re.DOTALL,
)


def compression(head: bytes) -> str | None:
    """Name the compression of a file from its first 10 bytes, or return None if it has none."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def is_archive(head: bytes) -> bool:
    """Whether a file is a zip or a tar, from its first 512 bytes after any decompression."""
    return head.startswith(ZIP_MAGIC) or head[257:263] in (b"ustar\0", b"ustar ")


def foreign(head: bytes, name: str) -> InputError | None:
    """Return an error if a download left a Git LFS pointer or a web page in the file's place."""
    if head.startswith(b"version https://git-lfs"):
        return InputError(
            name,
            "this is a Git LFS pointer, not the file itself",
            "Run `git lfs pull`.",
            "lfs_pointer",
        )
    if _ERROR_PAGE.match(head):
        return InputError(
            name,
            "this is a web page or a server's error reply, not the file itself",
            "Download it again, signed in and from its raw address.",
            "html_page",
        )
    return None


def truncated(name: str) -> InputError:
    return InputError(
        name, "the file is cut short", "Copy or download it again for the rest.", "truncated_file"
    )


def damaged(name: str, form: str, error: object) -> InputError:
    return InputError(
        name,
        f"the {form} data is damaged ({error})",
        "Copy or download it again, as binary.",
        "damaged_file",
    )


def over_limit(name: str, cause: str) -> InputError:
    return InputError(
        name, cause, "If it is genuine, unpack it yourself and give the result.", "over_limit"
    )


class Expansion:
    """Counts a file's stored and unpacked bytes, so as to refuse a decompression bomb."""

    def __init__(self, stored_bytes: int = 0):
        self.stored_bytes = stored_bytes
        self.unpacked_bytes = 0

    def stored(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.stored_bytes += len(chunk)
            yield chunk

    def unpacked(self, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
        for chunk in chunks:
            self.unpacked_bytes += len(chunk)
            allowed = self.stored_bytes * limits.MAX_EXPANSION_RATIO
            if self.unpacked_bytes > max(limits.FREE_EXPANSION_BYTES, allowed):
                raise over_limit(
                    name, f"it unpacks to over {limits.MAX_EXPANSION_RATIO} times its size"
                )
            yield chunk


class _Chunked(io.BufferedIOBase):
    """Reads chunks as a file. io.BufferedReader would lose the bytes just before an error."""

    def __init__(self, chunks: Iterator[bytes], expansion: Expansion | None):
        self.expansion = expansion
        self._chunks = chunks
        self._buffer = b""
        self._at = self._position = 0
        self._error: InputError | None = None

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, whence: int = 0) -> int:
        """Skip forward, which is all that tarfile needs."""
        while (ahead := position - self._position) > 0 and self.read(min(ahead, CHUNK_BYTES)):
            pass
        return self._position

    def peek(self, size: int = 1) -> bytes:
        size = max(size, HEAD_BYTES)
        self._fill(size)
        return self._buffer[self._at : self._at + size]

    def read(self, size: int | None = -1) -> bytes:
        whole = size is None or size < 0
        wanted = 1 << 62 if size is None or whole else size
        self._fill(wanted)
        data = self._buffer[self._at : self._at + wanted]
        if self._error and (whole or (wanted and not data)):
            raise self._error
        self._at += len(data)
        self._position += len(data)
        return data

    read1 = read

    def _fill(self, size: int) -> None:
        held = len(self._buffer) - self._at
        if held >= size or self._error:
            return
        parts = [self._buffer[self._at :]] if held else []
        try:
            for chunk in self._chunks:
                parts.append(chunk)
                held += len(chunk)
                if held >= size:
                    break
        except InputError as error:
            self._error = error
        self._buffer, self._at = b"".join(parts), 0


def from_chunks(chunks: Iterator[bytes], expansion: Expansion | None = None) -> BinaryIO:
    return cast(BinaryIO, _Chunked(chunks, expansion))


def chunks_of(stream: BinaryIO, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    while chunk := stream.read(size):
        yield chunk


def peek(stream: BinaryIO, size: int = HEAD_BYTES) -> tuple[bytes, BinaryIO]:
    """Return the first bytes, and a stream that still starts with them. It works on pipes too."""
    if stream.seekable():
        start = stream.tell()
        head = stream.read(size)
        stream.seek(start)
        return head, stream
    chunked = stream if isinstance(stream, _Chunked) else _Chunked(chunks_of(stream), None)
    return chunked.peek(size)[:size], cast(BinaryIO, chunked)


def metered(stream: BinaryIO, size: int = CHUNK_BYTES) -> tuple[Iterator[bytes], Expansion]:
    """Return a stream's chunks, and the byte counter of the stored file that they come from."""
    if expansion := getattr(stream, "expansion", None):
        return chunks_of(stream, size), expansion
    expansion = Expansion()
    return expansion.stored(chunks_of(stream, size)), expansion


def decompressed(raw: BinaryIO, name: str) -> BinaryIO:
    """Undo every layer of compression. A seekable file that has none is returned as it is.

    If the data is cut short or damaged, `read(n)` gives all that was whole and then raises
    InputError. `read()` raises at once, so that a part is never taken for the whole.
    """
    stream = raw
    for _ in range(limits.MAX_NESTING + 1):
        head, stream = peek(stream)
        form = compression(head)
        if form is None:
            return stream
        # Read little at a time: the limit on unpacked bytes grows with the stored bytes read.
        chunks, expansion = metered(stream, 1 << 16)
        stream = from_chunks(expansion.unpacked(inflate(chunks, form, name), name), expansion)
    raise over_limit(name, f"it is compressed more than {limits.MAX_NESTING} times over")


def inflate(chunks: Iterator[bytes], form: str, name: str) -> Iterator[bytes]:
    """Decompress members that follow each other, as `cat a.gz b.gz` leaves them."""
    # Not lzma.open or bz2.open: they silently stop at zero padding or at a damaged later member.
    decoder, most = None, _FIRST_PIECE_BYTES
    for data in chunks:
        while decoder or (data := data.lstrip(b"\0")):
            if decoder is None:
                decoder, failure = _decoder(form)
            try:
                piece = decoder.decompress(data, most)
            except failure as error:
                raise damaged(name, form, error) from error
            yield piece
            is_full, most = len(piece) == most, CHUNK_BYTES
            data = getattr(decoder, "unconsumed_tail", b"")  # only zlib hands input back
            if decoder.eof:
                data, decoder = decoder.unused_data, None
            elif not is_full and not data:
                break
    if decoder:
        raise truncated(name)


def _decoder(form: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one member, and the error that it raises on damaged data."""
    if form == "gzip":
        return zlib.decompressobj(wbits=31), zlib.error
    if form == "xz":
        return lzma.LZMADecompressor(memlimit=limits.MAX_WINDOW_BYTES), lzma.LZMAError
    if form == "bzip2":
        return bz2.BZ2Decompressor(), OSError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    window_bits = limits.MAX_WINDOW_BYTES.bit_length() - 1
    options = {int(zstd.DecompressionParameter.window_log_max): window_bits}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError
