"""List and read `gs://` objects.

Credentials are Google's application defaults. `gs://anonymous@bucket/...` reads a public bucket
with none, and STORAGE_EMULATOR_HOST names an emulator to use in place of the service.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple, cast

from megascale._common import limits
from megascale._common.errors import InputError
from megascale._common.patterns import lazy_pattern

_URL = lazy_pattern(r"(gs://(anonymous@)?)(.*?)/*", re.DOTALL)
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a key "
    "file. For a public bucket, write gs://anonymous@BUCKET/PATH."
)


class RemoteFile(NamedTuple):
    url: str
    size: int
    mtime_ns: int | None


def is_remote(path: object) -> bool:
    return isinstance(path, str) and path.startswith("gs://")


def list_files(url: str) -> list[RemoteFile]:
    """The object that `url` names, or all those below it, sorted by name."""
    from pyarrow.fs import FileSelector

    with _named_errors(url):
        system, scheme, path = _locate(url)
        info = system.get_file_info(path)
        found = [info]
        if not info.is_file:
            selector = FileSelector(path, recursive=True, allow_not_found=True)
            found = [entry for entry in system.get_file_info(selector) if entry.is_file]
        if not found:
            raise FileNotFoundError(url)
    return sorted(RemoteFile(scheme + entry.path, entry.size, entry.mtime_ns) for entry in found)


def open_remote(url: str) -> BinaryIO:
    """A seekable stream of the object's bytes. Its failures are InputErrors."""
    with _named_errors(url):
        system, _, path = _locate(url)
        file = system.open_input_file(path)
        size = system.get_file_info(path).size  # file.size() asks anew each time, holding the GIL
    return cast(BinaryIO, io.BufferedReader(_Object(file, size, url), 1 << 20))


class _Object(io.RawIOBase):
    def __init__(self, file: Any, size: int, url: str):
        self._file, self._size, self._url = file, size, url
        self._at = self._file_at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        with _named_errors(self._url):
            if self._file_at != self._at:  # each seek costs a request, so it waits till now
                self._file.seek(self._at)
            size: int = self._file.readinto(buffer)
        self._at = self._file_at = self._at + size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


def _locate(url: str) -> tuple[Any, str, str]:
    match = _URL.fullmatch(url)
    if not match or not match[3]:
        raise InputError(url, "this names no bucket", "Write gs://BUCKET/PATH.", "not_found")
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "")
    anonymous = bool(emulator or match[2])
    key = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    if not anonymous and key and not os.path.isfile(key):
        cause = f"GOOGLE_APPLICATION_CREDENTIALS names {key}, which does not exist"
        raise InputError(url, cause, _SIGN_IN, "no_credentials")
    return _file_system(emulator, anonymous, limits.REMOTE_RETRY_S, os.getpid()), match[1], match[3]


@lru_cache(maxsize=4)
def _file_system(emulator: str, anonymous: bool, retry_s: int, _pid: int) -> Any:
    """One for each process: a forked child must not share its parent's connections."""
    from pyarrow.fs import GcsFileSystem

    options: dict[str, Any] = {}
    if emulator:
        scheme, _, address = emulator.rstrip("/").rpartition("://")
        options = {"scheme": scheme or "http", "endpoint_override": address}
    return GcsFileSystem(
        anonymous=anonymous, retry_time_limit=timedelta(seconds=retry_s), **options
    )


@contextmanager
def _named_errors(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            url, "this build of pyarrow can't read gs://", "Copy it with `gcloud storage cp -r`."
        ) from error
    except FileNotFoundError as error:
        raise InputError(
            url,
            "there is nothing at this address",
            "Check it with `gcloud storage ls`.",
            "not_found",
        ) from error
    except (OSError, ValueError) as error:
        raise _explain(url, str(error)) from error


def _explain(url: str, reply: str) -> InputError:
    if re.search(r"UNAUTHENTICATED|OAuth2|[Cc]redentials|Anonymous caller", reply):
        return InputError(url, "no valid Google Cloud credentials", _SIGN_IN, "no_credentials")
    if "PERMISSION_DENIED" in reply:
        return InputError(
            url,
            "your account may not read this",
            "Ask for the role roles/storage.objectViewer on the bucket.",
            "permission_denied",
        )
    return InputError(
        url,
        f"the bucket could not be read, even with retries ({' '.join(reply.split())[:300]})",
        "Check the network and try again.",
        "remote_failure",
    )
