"""Read compressed input as a stream. The format is told by content, never by name."""

import bz2
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from megascale._common import limits
from megascale._common.errors import InputError

CHUNK_BYTES = 1 << 20
HEAD_BYTES = 512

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
    """`gzip`, `xz`, `zstd` or `bzip2`, from a file's first 10 bytes or more."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def foreign(head: bytes, name: str) -> InputError | None:
    """The error for a stand-in that a download leaves in place of the real file."""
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
    """Bytes in and out for one stored file, shared by all the layers and members within it."""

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
    """A file over chunks. An error waits until the bytes before it have been read."""

    def __init__(self, chunks: Iterator[bytes], expansion: Expansion | None):
        self.expansion = expansion
        self._chunks = chunks
        self._buffer = b""
        self._at = 0
        self._error: InputError | None = None

    def readable(self) -> bool:
        return True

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
    """The first bytes, and a stream that still starts with them. A pipe will do."""
    if stream.seekable():
        start = stream.tell()
        head = stream.read(size)
        stream.seek(start)
        return head, stream
    chunked = stream if isinstance(stream, _Chunked) else _Chunked(chunks_of(stream), None)
    return chunked.peek(size)[:size], cast(BinaryIO, chunked)


def metered(stream: BinaryIO, size: int = CHUNK_BYTES) -> tuple[Iterator[bytes], Expansion]:
    """A stream's chunks, and the count of the stored file that they come from."""
    if expansion := getattr(stream, "expansion", None):
        return chunks_of(stream, size), expansion
    expansion = Expansion()
    return expansion.stored(chunks_of(stream, size)), expansion


def decompressed(raw: BinaryIO, name: str) -> BinaryIO:
    """The content under any compression. A seekable file with none comes back as it is.

    If the data is cut short or damaged, `read(n)` gives all that was whole and then raises
    InputError. `read()` raises at once, so that a part is never taken for the whole.
    """
    stream = raw
    for _ in range(limits.MAX_NESTING + 1):
        head, stream = peek(stream)
        form = compression(head)
        if form is None:
            return stream
        # Small reads, so that a bomb can't claim credit for input that it has not yet used.
        chunks, expansion = metered(stream, 1 << 16)
        stream = from_chunks(expansion.unpacked(_inflate(chunks, form, name), name), expansion)
    raise over_limit(name, f"it is compressed more than {limits.MAX_NESTING} times over")


def _inflate(chunks: Iterator[bytes], form: str, name: str) -> Iterator[bytes]:
    """Members follow each other, as `cat a.gz b.gz` leaves them, perhaps padded with zeros."""
    member = None
    for data in chunks:
        while data:
            if member is None:
                if not (data := data.lstrip(b"\0")):
                    break
                member = _Member(form)
            try:
                yield from member.feed(data)
            except member.errors as error:
                raise damaged(name, form, error) from error
            data = member.unused
            if member.decoder.eof:
                member = None
    if member:
        raise truncated(name)


class _Member:
    """One compressed member, decoded in pieces of bounded size."""

    def __init__(self, form: str):
        self.form = form
        self.unused = b""
        self.errors: tuple[type[Exception], ...] = (zlib.error, lzma.LZMAError, OSError)
        self.decoder: Any
        if form == "gzip":
            self.decoder = zlib.decompressobj(wbits=31)
        elif form == "xz":
            self.decoder = lzma.LZMADecompressor(memlimit=limits.MAX_WINDOW_BYTES)
        elif form == "bzip2":
            self.decoder = bz2.BZ2Decompressor()
        else:
            import zstandard

            self.errors = (zstandard.ZstdError,)
            decompressor = zstandard.ZstdDecompressor(max_window_size=limits.MAX_WINDOW_BYTES)
            self.decoder = decompressor.decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        decoder, rest = self.decoder, b""
        if self.form == "zstd":  # it takes no cap on output, but 1 KiB in is at most 32 MiB out
            for at in range(0, len(data), 1024):
                yield decoder.decompress(data[at : at + 1024])
                if decoder.eof:
                    rest = data[at + 1024 :]
                    break
        else:
            while True:
                yield (piece := decoder.decompress(data, CHUNK_BYTES))
                data = getattr(decoder, "unconsumed_tail", b"")
                if decoder.eof or (len(piece) < CHUNK_BYTES and not data):
                    break
        self.unused = decoder.unused_data + rest if decoder.eof else b""
