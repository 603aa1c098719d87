"""The loops that see every event: in C, and as Python twins for machines with no compiler."""

import importlib
import os
from functools import cache
from types import ModuleType


def c_extension() -> ModuleType | None:
    """None where it was not built, or MEGASCALE_SCANNER asks for protobuf."""
    if os.environ.get("MEGASCALE_SCANNER") == "protobuf":
        return None
    return _built()


@cache
def _built() -> ModuleType | None:
    try:
        return importlib.import_module("megascale._native._scanner")
    except ImportError:
        return None


def scanner_name() -> str:
    return "C" if c_extension() else "protobuf"
