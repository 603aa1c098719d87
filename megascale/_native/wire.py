"""Protobuf's framing, for where no message class will do."""

from collections.abc import Iterator
from typing import Any

from megascale._native.scan import MalformedError

_MOST_GROUP_DEPTH = 64


class CutShortError(MalformedError):
    """The bytes end in the middle of a field."""


def read_varint(data: Any, position: int, end: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            raise CutShortError
        byte = data[position]
        value, position = value | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            return value & (2**64 - 1), position
    raise MalformedError


def delimited_fields(data: Any, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each length-delimited field."""
    open_groups: list[int] = []
    while position < end or open_groups:
        tag, position = read_varint(data, position, end)
        number, wire_type, size = tag >> 3, tag & 7, 0
        if not 0 < number < 2**29:
            raise MalformedError
        if wire_type in (0, 2):
            value, position = read_varint(data, position, end)
            size = value if wire_type == 2 else 0
        elif wire_type in (1, 5):
            size = 8 if wire_type == 1 else 4
        elif wire_type == 3 and len(open_groups) < _MOST_GROUP_DEPTH:
            open_groups.append(number)
        elif wire_type == 4 and open_groups[-1:] == [number]:
            open_groups.pop()
        else:
            raise MalformedError
        if position + size > end:
            raise CutShortError
        if wire_type == 2 and not open_groups:
            yield number, position, position + size
        position += size
