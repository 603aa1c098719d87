"""The folder in which a benchmark makes its inputs, and finds those of an earlier run."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def inputs_folder(keep: Path | None) -> Iterator[Path]:
    """`keep`, or else a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        yield (keep or Path(scratch)).resolve()


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """The folder gets its name only when it is whole, so an interrupted run is not reused."""
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder
