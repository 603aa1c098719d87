"""Find the files of one capture under the paths that the user gave, and group them by host."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from megascale._common import remote, streams
from megascale._common.errors import InputError
from megascale._common.output import StrPath
from megascale._common.text import count, decode
from megascale.model.problems import Problem
from megascale.read.errors import GIVE_PROFILE
from megascale.read.files import File, is_json, no_scratch_space

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

_PACKED = r"(?:\.(?:gz|xz|zst|zstd|bz2))*"
_XPLANES = (".xplane.pb", ".xplane.riegeli")
# Best first: JSON lacks the chip's name and the HLO, and may be capped.
_FORMS = (*_XPLANES, ".trace.json", ".json")
_TRACE_FILE = re.compile(rf"(.*?)({'|'.join(map(re.escape, _FORMS))}){_PACKED}", re.DOTALL)
_HLO_FILE = re.compile(rf".*\((\d+)\)\.hlo_proto\.pb{_PACKED}", re.DOTALL)
_ARCHIVE_FILE = re.compile(rf".*\.(?:zip|tgz|tar{_PACKED})", re.DOTALL)
_STAMP = re.compile(r"\d{4}(?:_\d\d){5}")
_SAME_RUN_S = 60  # hosts name their folders by their own clocks, up to 28 s apart in reports


class HostFiles(Struct, frozen=True):
    name: str
    files: tuple[File, ...]  # best first; the next is tried when one is unusable
    hlo: tuple[tuple[int, File], ...] = ()  # *.hlo_proto.pb by program id


class Capture(Struct):
    label: str
    hosts: list[HostFiles] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    scratch: "TemporaryDirectory[str] | None" = None  # holds what archives unpacked

    def __enter__(self) -> "Capture":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.scratch:
            self.scratch.cleanup()


class _Run(Struct):
    folders: list[str]
    stamp: float | None
    files: list[File]
    hosts: set[str]


def host_name(file: File) -> str:
    match = _TRACE_FILE.fullmatch(file.name)
    return (match[1] if match else re.sub(rf"(\.pb)?{_PACKED}$", "", file.name)) or "host"


def natural_order(name: str) -> list[str]:
    """A sort key that puts w-2 before w-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def discover(paths: Sequence[StrPath], run: str | None = None) -> Capture:
    if not paths:
        raise InputError("", "no path was given", GIVE_PROFILE)
    given = [os.fspath(path) for path in paths]
    capture = Capture(", ".join(given))
    traces: list[File] = []
    others: list[File] = []
    searched: set[Path] = set()  # the folders where HLO was looked for
    try:
        for path in given:
            files, named = _files(path, capture, searched)
            traces += files[:1] if named else _choose_run(path, files, run, capture)
            others += files
    except BaseException:
        capture.close()
        raise
    matches = ((_HLO_FILE.fullmatch(file.name), file) for file in others)
    hlo = tuple({int(match[1]): file for match, file in matches if match}.items())
    by_host: dict[str, list[File]] = {}
    for file in {file.identity: file for file in traces}.values():
        by_host.setdefault(host_name(file), []).append(file)
    for name in sorted(by_host, key=natural_order):
        files = sorted(by_host[name], key=_form_rank)
        capture.hosts.append(HostFiles(name, tuple(files), hlo))
        if twin := next((f for f in files if _folder(f) != _folder(files[0])), None):
            message = (
                f"Host {name} was given twice. This file is a spare; {files[0].label} is read."
            )
            capture.problems.append(Problem("duplicate_host", twin.label, message))
    return capture


def _form(file: File) -> str | None:
    """Which of _FORMS its name ends in, before any suffix of compression."""
    match = _TRACE_FILE.fullmatch(file.name)
    return match[2] if match else None


def _form_rank(file: File) -> tuple[int, int]:
    return _FORMS.index(_form(file) or _FORMS[0]), len(file.name)


def _folder(file: File) -> str:
    return file.label[: -len(file.name)].rstrip("/" + os.sep)


def _files(path: str, capture: Capture, searched: set[Path]) -> tuple[list[File], bool]:
    """The files at or under a path, and whether the path itself is the first of them."""
    if remote.is_remote(path):
        listed = remote.list_files(path)
        files = [File(f.url, f.url, f.size, f.mtime_ns or 0, repr(tuple(f))) for f in listed]
        named = files[0].label == path
    elif os.path.isdir(path):
        files, named = list(_walk(path, capture)), False
    else:
        files, named = [local_file(path)], True
    if named and _is_archive(files[0]):
        return _unpack(files[0], capture), False
    if named and not remote.is_remote(path):
        if (folder := Path(path).parent) not in searched:  # a shell's glob may name 1,000 hosts
            searched.add(folder)
            files += [local_file(str(f)) for f in folder.glob("*.hlo_proto.pb*") if f.is_file()]
        if not files[0].size and (match := _TRACE_FILE.fullmatch(path)):
            spare = f"{match[1]}.trace.json.gz"
            if os.path.isfile(spare) and spare != path:
                return [files[0], local_file(spare), *files[1:]], False
    if not named and not any(map(_is_profilers_own, files)):
        packed = [file for file in files if _ARCHIVE_FILE.fullmatch(file.name)]
        files += [member for file in packed for member in _unpack(file, capture)]
    return files, named


def local_file(path: str) -> File:
    try:
        stat = os.stat(path)
    except FileNotFoundError as error:
        raise InputError(path, "no such file or folder", "Check the path.", "not_found") from error
    except OSError as error:
        raise InputError(path, f"it can't be read ({error.strerror})", "Check it.") from error
    identity = (os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return File(path, os.path.abspath(path), stat.st_size, stat.st_mtime_ns, repr(identity))


def _walk(root: str, capture: Capture) -> Iterator[File]:
    def refused(error: OSError) -> None:
        message = f"This folder can't be read ({error.strerror}), so it was left out."
        capture.problems.append(Problem("unreadable_file", error.filename, message))

    seen = set()
    for folder, inner, names in os.walk(root, onerror=refused, followlinks=True):
        seen.add(os.path.realpath(folder))
        fresh = (n for n in inner if os.path.realpath(os.path.join(folder, n)) not in seen)
        inner[:] = sorted(name for name in fresh if not name.startswith("."))
        for name in sorted(filter(_is_wanted, names)):
            try:
                yield local_file(os.path.join(folder, name))
            except InputError as error:
                capture.problems.append(Problem.of(error))


def _is_wanted(name: str) -> bool:
    patterns = (_TRACE_FILE, _HLO_FILE, _ARCHIVE_FILE)
    return not name.startswith("._") and any(pattern.fullmatch(name) for pattern in patterns)


def head_of(file: File) -> bytes:
    """The file's first bytes, decompressed. On failure they are empty; a full read says why."""
    if not remote.is_remote(file.location) and not os.path.isfile(file.location):
        return b""  # a pipe gives its bytes only once
    try:
        with file.open() as raw:
            return streams.peek(streams.decompressed(raw, file.label), 4096)[0]
    except InputError:
        return b""


def _is_archive(file: File) -> bool:
    return streams.is_archive(head_of(file))


def _unpack(archive: File, capture: Capture) -> list[File]:
    """Unpack the wanted members to scratch files, whose names never come from the archive."""
    import tempfile

    from megascale._common import archives

    files = []
    try:
        capture.scratch = capture.scratch or tempfile.TemporaryDirectory(prefix="megascale-")
        with archive.open() as raw:
            stream = streams.decompressed(raw, archive.label)
            for name, content in archives.members(stream, archive.label):
                if _is_wanted(name.rpartition("/")[2]):
                    handle, location = tempfile.mkstemp(dir=capture.scratch.name)
                    with os.fdopen(handle, "wb") as out:
                        out.writelines(streams.chunks_of(content))
                        size = out.tell()
                    label, identity = f"{archive.label}/{name}", archive.identity + name
                    files.append(File(label, location, size, archive.mtime_ns, identity))
    except OSError as error:
        raise no_scratch_space(archive.label, error) from error
    except InputError as error:
        if not files or error.kind == "over_limit":
            raise
        capture.problems.append(Problem.of(error))
    return files


def _is_trace(file: File) -> bool:
    if (form := _form(file)) != ".json":
        return form is not None
    head = head_of(file)
    return is_json(head) and bool(re.search('"traceEvents"|"ph"', decode(head)))


def _is_profilers_own(file: File) -> bool:
    """Whether JAX surely wrote it: an xplane, or a JSON trace in a folder named by its time."""
    form = _form(file)
    return form in _XPLANES or (form == ".trace.json" and _stamp(_folder(file)) is not None)


def _stray_json(files: list[File]) -> list[File]:
    """JSON beside a run's xplanes that is not named like their hosts, such as an export."""
    hosts = {host_name(file) for file in files if _form(file) in _XPLANES}

    def is_named_like_a_host(name: str) -> bool:
        stem = name[: (len(name) + 1) // 2]  # a job's hosts differ only at their names' ends
        return name in hosts or any(host.startswith(stem) for host in hosts)

    return [file for file in files if hosts and not is_named_like_a_host(host_name(file))]


def _choose_run(path: str, files: list[File], wanted: str | None, capture: Capture) -> list[File]:
    runs = _runs([file for file in files if _is_trace(file)])
    runs.sort(key=lambda run: any(map(_is_profilers_own, run.files)))
    if not runs:
        remedy = f"{GIVE_PROFILE} For an XLA dump, use `megascale hlo`."
        raise InputError(path, "no profile is here", remedy, "not_a_profile")
    names = [run.folders[0].removeprefix(path).strip("/" + os.sep) or "." for run in runs]
    listing = ", ".join(name.removeprefix("plugins/profile/") for name in names[-10:])
    if wanted is not None:
        part = f"/{wanted.strip('/')}/"
        runs = [r for r in runs if any(part in f"/{f}/".replace(os.sep, "/") for f in r.folders)]
        if len(runs) != 1:
            cause = f"{count(len(runs), 'run')} here match {wanted}"
            raise InputError(path, cause, f"Give --run one of: {listing}.", "not_found")
    elif len(runs) > 1:
        message = (
            f"There are {len(runs)} runs here. This is the newest, "
            f"{names[-1].removeprefix('plugins/profile/')}. Choose another with --run: {listing}."
        )
        capture.problems.append(Problem("several_runs", path, message))
    if len(runs[-1].folders) > 1:
        message = (
            f"Hosts in {len(runs[-1].folders)} folders made seconds apart were read as one run."
        )
        capture.problems.append(Problem("merged_folders", path, message))
    strays = _stray_json(runs[-1].files)
    message = "This JSON is not named like the hosts beside it. To read it, give its own path."
    capture.problems += [Problem("stray_json", file.label, message) for file in strays]
    return [file for file in runs[-1].files if file not in strays]


def _runs(files: list[File]) -> list[_Run]:
    """List runs, oldest first. Folders stamped seconds apart are one, unless they share a host."""
    by_folder: dict[str, list[File]] = {}
    for file in files:
        by_folder.setdefault(_folder(file), []).append(file)
    folders = []
    for folder, inside in by_folder.items():
        # JAX's perfetto_trace.json.gz is a second copy of one host's trace.
        own = [file for file in inside if host_name(file) != "perfetto_trace"]
        own = own or inside
        folders.append(_Run([folder], _stamp(folder), own, set(map(host_name, own))))
    folders.sort(key=lambda run: run.stamp or max(f.mtime_ns for f in run.files) / 1e9)
    runs: list[_Run] = []
    for run in folders:
        last = runs[-1] if runs else None
        near = last and last.stamp and run.stamp and run.stamp - last.stamp <= _SAME_RUN_S
        if last and near and last.hosts.isdisjoint(run.hosts):
            last.folders += run.folders
            last.files += run.files
            last.hosts |= run.hosts
            last.stamp = run.stamp
        else:
            runs.append(run)
    return runs


def _stamp(folder: str) -> float | None:
    if not (stamps := _STAMP.findall(folder)):
        return None
    try:
        return datetime.fromisoformat(
            "{}-{}-{}T{}:{}:{}".format(*stamps[-1].split("_"))
        ).timestamp()
    except (ValueError, OverflowError):
        return None
