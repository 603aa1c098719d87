"""Find the keys and values in a JSON list of trace events. See json_members.h."""

import json
import re
from typing import NamedTuple

import numpy as np

from megascale._common.arrays import Array
from megascale._native import c_extension

EVENT, FIELD, ARG = range(3)
_ENDINGS = {0: "whole", -2: "cut"}
_OUT_OF_ROOM = 1
_SPACE = re.compile(r"[ \t\r\n]*")
# How far before the end of its text the library may report an error that the cut caused.
_CUT_MARGIN = len("-Infinity")


class Members(NamedTuple):
    """A string lies in its span without quotes, unless it has escapes to undo."""

    level: Array
    spans: Array  # rows of (key's start, key's end, value's start, value's end), ascending
    data: bytes  # what the spans point into
    used: int  # bytes of the input, up to the first item that is not whole
    ending: str  # "whole" at the list's end, "cut" or "malformed"


def json_members(data: bytes) -> Members:
    """`data` starts inside the list, before an item."""
    extension = c_extension()
    if not extension:
        return _in_python(data)
    for least_bytes in (24, 3):  # of a member: in the profiler's traces, and in any JSON
        out = np.empty((len(data) // least_bytes + 1, 5), np.int64)
        status, count, used = extension.json_members(data, out)
        if status != _OUT_OF_ROOM:
            break
    return Members(out[:count, 0], out[:count, 1:], data, used, _ENDINGS.get(status, "malformed"))


def _in_python(data: bytes) -> Members:
    exact = data.decode(errors="surrogateescape")  # which keeps count of the bytes
    text = re.sub("[\udc80-\udcff]", "\ufffd", exact)
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    members: list[tuple[int, object, object]] = []
    used, ending = 0, "whole"
    try:
        while not text.startswith("]", at := _after_space(text, used)):
            event, at = decoder.raw_decode(text, at)
            at = _after_space(text, at)
            if not text.startswith((",", "]"), at):
                raise json.JSONDecodeError("no comma", text, at)
            used = at + (text[at] == ",")
            if isinstance(event, dict):
                args = event.pop("args") if isinstance(event.get("args"), dict) else {}
                members.append((EVENT, "", ""))
                members += [(FIELD, key, value) for key, value in event.items()]
                members += [(ARG, key, value) for key, value in args.items()]
    except json.JSONDecodeError as error:
        is_cut = error.msg.startswith("Unterminated") or error.pos >= len(text) - _CUT_MARGIN
        ending = "cut" if is_cut else "malformed"
    except RecursionError:
        ending = "malformed"
    spelt = [_spelt(part) for _, *parts in members for part in parts]
    sizes = np.array([len(part) for part in spelt], np.int64)
    ends = np.cumsum(sizes)
    return Members(
        np.array([level for level, _, _ in members], np.int64),
        np.stack([ends - sizes, ends], axis=1).reshape(-1, 4),
        b"".join(spelt),
        len(exact[:used].encode(errors="surrogateescape")),
        ending,
    )


def _after_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _spelt(value: object) -> bytes:
    text = json.dumps(value)
    return (value if isinstance(value, str) and "\\" not in text else text).encode()
