"""Write results whole or not at all, and never over an input, a capture, a dump or a log."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from megascale._common.errors import InputError
from megascale._common.replacing import refuse_to_replace

StrPath = str | os.PathLike[str]


def refuse_inside(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Stop before writing over an input file or into an input folder."""
    target = Path(output).resolve()
    for given in inputs:
        if os.path.exists(given) and target.is_relative_to(Path(given).resolve()):
            raise InputError(
                output,
                f"this would write into the input, {given}",
                "Choose a place outside it.",
                "bad_output",
            )


@contextmanager
def staged_folder(folder: StrPath, inputs: Sequence[StrPath] = ()) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` only if the `with` block raises nothing.

    They replace files of the same name, unless those are among `inputs` or are a real capture.
    """
    import tempfile  # slow to import, and most commands write no file

    target = Path(folder)
    created = [path for path in (target, *target.parents) if not path.exists()]
    stage = None
    try:
        target.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".partial-", dir=target))
        yield stage
        files = sorted(stage.iterdir())
        for file in files:
            refuse_inside(target / file.name, inputs)
            if ".xplane." in file.name:
                refuse_to_replace(target / file.name, file)
        for file in files:
            os.replace(file, target / file.name)
        created = []
    except OSError as error:
        raise InputError(
            folder,
            f"can't write here ({error.strerror or error})",
            "Free some space, or choose another place.",
            "bad_output",
        ) from error
    finally:
        if stage:
            shutil.rmtree(stage, ignore_errors=True)
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def staged_file(file: StrPath) -> Iterator[Path]:
    """A scratch path that replaces `file` only if the `with` block raises nothing."""
    target = Path(file)
    if target.is_dir():
        raise InputError(file, "this is a folder", "Give a file name.", "bad_output")
    if target.exists() and not target.is_file():  # a pipe or /dev/stdout must not be replaced
        yield target
        return
    target = target.resolve()
    with staged_folder(target.parent) as stage:
        yield stage / target.name
        refuse_to_replace(target, stage / target.name)


def write_text(file: StrPath, text: str) -> None:
    with staged_file(file) as path:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
