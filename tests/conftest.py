import gc
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# As the command does. It spares searches of a large heap for garbage, and idle BLAS threads.
gc.set_threshold(200_000)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared():
    """Reference captures, dumps and logs that are kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("no ../shared folder")
    return SHARED


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
