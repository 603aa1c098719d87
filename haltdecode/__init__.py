"""Say why a TPU or GPU job died, from its saved logs.

>>> import haltdecode
>>> haltdecode.decode("logs/").root_cause  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING

from megascale._common import VERSION as __version__
from megascale._common.errors import InputError

if TYPE_CHECKING:
    from haltdecode.api import decode
    from haltdecode.model.findings import Evidence, Finding
    from haltdecode.result import Result

__all__ = ["Evidence", "Finding", "InputError", "Result", "__version__", "decode"]

# Imported on first use, so that `haltdecode --help` starts at once.
_HOMES = {
    "decode": "api",
    "Evidence": "model.findings",
    "Finding": "model.findings",
    "Result": "result",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'haltdecode' has no attribute {name!r}")
    return getattr(import_module(f"haltdecode.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
