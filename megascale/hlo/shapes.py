"""The types and sizes in a shape, which is kept as the text that HLO spells it with."""

import math
import re
from functools import lru_cache

# XLA's PrimitiveType numbers, from xla/xla_data.proto.
ELEMENT_TYPES = dict(
    enumerate(
        "invalid pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128 "  # noqa: SIM905
        "f8e5m2 f8e4m3fn s4 u4 f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 "
        "f4e2m1fn f8e8m0fnu buffer f6e3m2fn f6e2m3fn".split()
    )
)
_ARRAY = re.compile(r"([a-z]\w*)\[([^\]]*)\]")
_BITS = re.compile(r"(?:bf|[sufc])(\d{1,3})")
_PUNCTUATION = re.compile(r"\[[^][]*\]|\{[^{}]*\}|[(),]")  # skips commas in sizes and layouts
_NOISE = re.compile(r"\{[^{}]*\}|/\*[^*]*\*/")


@lru_cache(maxsize=4096)
def without_layout(shape: str) -> str:
    return _NOISE.sub("", shape).strip()


def element(shape: str, index: int) -> str:
    """One element of a tuple shape, or "" if there is none. A plain array gives itself."""
    if not shape.startswith("("):
        return shape
    found = elements(shape)
    return found[index] if 0 <= index < len(found) else ""


@lru_cache(maxsize=256)
def elements(shape: str) -> tuple[str, ...]:
    """The elements of a tuple shape, which may have its layouts."""
    found, depth, start = [], 0, 1
    for match in _PUNCTUATION.finditer(shape):
        mark = match[0]
        if mark == "(":
            depth += 1
        elif mark == ")":
            depth -= 1
        if depth == 0 or (depth == 1 and mark == ","):
            found.append(shape[start : match.start()].rpartition("*/")[2].strip())
            start = match.end()
            if depth == 0:
                break
    return tuple(found)


@lru_cache(maxsize=64)
def element_bits(dtype: str) -> int | None:
    """The width of a type such as `bf16` or `f8e4m3fn`. None if the type is unknown."""
    if dtype == "pred":
        return 8
    width = _BITS.match(dtype)
    return int(width[1]) if width else None


@lru_cache(maxsize=4096)
def size_bytes(shape: str) -> int | None:
    """Elements times their width, without padding. None for a type or size that is unknown."""
    arrays = _ARRAY.findall(shape)
    total = 0
    for dtype, dimensions in arrays:
        if dtype == "token":
            continue
        bits = element_bits(dtype)
        sizes = [size.strip().removeprefix("<=") for size in dimensions.split(",") if size]
        if not bits or not all(re.fullmatch(r"\d{1,18}", s) for s in sizes):
            return None
        total += -(-math.prod(map(int, sizes)) * bits // 8)
    return total if arrays and total < 2**50 else None


@lru_cache(maxsize=4096)
def element_count(shape: str) -> int:
    """The elements of all its arrays, whatever their types. An unreadable size counts as 1."""
    arrays = (re.findall(r"\d{1,18}", sizes) for _, sizes in _ARRAY.findall(shape))
    return min(sum(math.prod(map(int, sizes[:64])) for sizes in arrays), 2**50)


def element_type(shape: str) -> str:
    match = _ARRAY.search(shape)
    return match[1] if match else ""
