"""The inner loops that see every event: each in C, with a twin in Python."""

import importlib
import os
from types import ModuleType


def c_extension() -> ModuleType | None:
    """None where it was not built, or MEGASCALE_SCANNER asks for protobuf."""
    if os.environ.get("MEGASCALE_SCANNER") == "protobuf":
        return None
    try:
        return importlib.import_module("megascale._native._scanner")
    except ImportError:
        return None


def scanner_name() -> str:
    return "C" if c_extension() else "protobuf"
