"""Open one host's trace file. Its format is recognised by content, not by name."""

import mmap
import os
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast

from msgspec import Struct

from megascale._common import remote, streams
from megascale._common.errors import InputError
from megascale._common.text import decode
from megascale._native.scan import MalformedError, OutOfOrderError
from megascale.model.problems import Problem
from megascale.read import errors
from megascale.read.cpu import with_cpu_devices
from megascale.read.part import Part, part_of
from megascale.read.trace import Trace

T = TypeVar("T")


class File(Struct, frozen=True):
    label: str  # what messages call it
    location: str  # a local path or a gs:// address
    size: int
    mtime_ns: int
    identity: str  # changes when the content may have
    part: Part | None = None  # of its time, if only that is to be read

    @property
    def name(self) -> str:
        return self.label.replace(os.sep, "/").rpartition("/")[2]

    def open(self) -> BinaryIO:
        if remote.is_remote(self.location):
            return remote.open_remote(self.location)
        try:
            return open(self.location, "rb")
        except OSError as error:
            cause = f"it can't be opened ({error.strerror})"
            raise InputError(self.label, cause, "Check the path and its rights.") from error


def open_trace(file: File) -> Trace:
    """For a caller that can't start again, so the file is read as if it were out of order."""
    return use_trace(file, lambda trace: trace, careful=True)


def use_trace(file: File, use: Callable[[Trace], T], careful: bool = False) -> T:
    """Call `use` on the file's trace, and turn any damage that it meets into an InputError.

    If events turn out to be out of order, `use` is called a second time, on a trace that sorts
    them.
    """
    with file.open() as raw:
        stream = streams.decompressed(raw, file.label)
        head, stream = streams.peek(stream)
        if not head and not stream.read(1):  # reading raises what went wrong in unpacking
            raise errors.empty(file.label)
        if error := streams.foreign(head, file.label):
            raise error
        if is_json(head):
            from megascale.read.json_trace import read_json_trace

            return use(_shown(file, read_json_trace(file.label, stream)))
        in_place = stream is raw and raw.seekable() and not remote.is_remote(file.location)
        data, problems = (_map(raw), []) if in_place else _spool(file, stream)
    from megascale.read import riegeli
    from megascale.read.xplane import read_xspace

    if head.startswith(riegeli.MAGIC):
        packed = data
        data, found = _scratch(file, lambda out: riegeli.unpack(file.label, packed, out))
        problems = found or problems
    if problems and not data:
        raise InputError(file.label, problems[0].message, kind=problems[0].kind)

    def attempt(careful: bool) -> T:
        trace = read_xspace(file.label, data, careful)
        trace.problems += [p for p in problems if p.kind not in {q.kind for q in trace.problems}]
        return use(_shown(file, trace))

    try:
        try:
            return attempt(careful)
        except OutOfOrderError:
            return attempt(careful=True)
    except MalformedError as error:
        raise errors.unusable(file.label, data) from error


def _shown(file: File, trace: Trace) -> Trace:
    trace = with_cpu_devices(trace)
    return part_of(trace, file.part) if file.part else trace


def is_json(head: bytes) -> bool:
    """Whether these first bytes are JSON. An xplane's may also be a newline and a bracket."""
    return decode(head).lstrip(" \t\r\n").startswith(("{", "[")) and b"\x12" not in head


def _map(file: BinaryIO) -> Any:
    empty = os.fstat(file.fileno()).st_size == 0
    return b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _spool(file: File, stream: BinaryIO) -> tuple[Any, list[Problem]]:
    """Copy a stream to a mapped scratch file, so the scanner can free pages as it goes."""

    def copy(out: BinaryIO) -> list[Problem]:
        try:
            out.writelines(streams.chunks_of(stream))
        except InputError as error:
            if error.kind != "truncated_file":
                raise
            return [errors.cut_short(file.label)]
        return []

    return _scratch(file, copy)


def _scratch(file: File, fill: Callable[[BinaryIO], list[Problem]]) -> tuple[Any, list[Problem]]:
    import tempfile

    try:
        with tempfile.TemporaryFile() as out:
            problems = fill(cast(BinaryIO, out))
            out.flush()
            return _map(cast(BinaryIO, out)), problems
    except OSError as error:
        raise no_scratch_space(file.label, error) from error


def no_scratch_space(label: str, error: OSError) -> InputError:
    cause = f"it could not be unpacked ({error.strerror})"
    return InputError(label, cause, "Set TMPDIR to a folder with more room.", "no_scratch_space")
