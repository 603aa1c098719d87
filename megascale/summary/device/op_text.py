"""The shapes in an op's HLO text, found without parsing all of it."""

from functools import lru_cache
from typing import NamedTuple

from megascale._common.patterns import lazy_pattern
from megascale.hlo.shapes import size_bytes
from megascale.hlo.text import OPCODE, OPERANDS_END

_ARRAY = lazy_pattern(r"\b([a-z]\w*+\[[^\[\]]*+\])(\{[^{}]*+\})?")
_NAME = lazy_pattern(r"%[^\s,]++")
_UPDATE = lazy_pattern(r"\.update\b.*")
_INDEX_COMMENT = lazy_pattern(r"/\*index=\d++\*/")


class Signature(NamedTuple):
    """Shapes with their layouts. Both are empty if the text is only a name."""

    result: str
    operands: str  # joined with ", "


class Array(NamedTuple):
    shape: str  # without its layout
    size: int  # in bytes; 0 if unknown
    in_hbm: bool


def signature(text: str) -> Signature:
    start = text.find(" = ")
    opcode = OPCODE.search(text, start + 2) if start >= 0 else None
    if not opcode:
        return Signature("", "")
    end = OPERANDS_END.search(text, opcode.end())
    inside = text[opcode.end() : end.start() if end else None]
    result, operands = text[start + 3 : opcode.start()], _NAME.sub("", inside.replace(" %", "%"))
    if "/*" in text:
        result, operands = _INDEX_COMMENT.sub("", result), _INDEX_COMMENT.sub("", operands)
    return Signature(result, operands if "[" in operands else "")


@lru_cache(maxsize=4096)
def arrays_in(shapes: str) -> tuple[Array, ...]:
    """Every array in these shapes. A layout with `S(n)` marks an array outside HBM."""
    return tuple(
        Array(shape, size_bytes(shape) or 0, "S(" not in layout)
        for shape, layout in _ARRAY.findall(shapes)
    )


@lru_cache(maxsize=4096)
def largest_shape(shapes: str) -> str | None:
    """The shape of the largest array, without its layout."""
    found = arrays_in(shapes)
    return max(found, key=lambda array: array.size).shape if found else None


def start_name(name: str) -> str:
    """The start op that an `async-update` is named after. An update may not be in a profile."""
    return _UPDATE.sub("", name).replace(".call-update", ".call-start")
